"""Spherical k-means over any backend that reads its rows at unit length.

Between unit vectors the distance is 2 (1 - cosine). So centres go down at unit length, in float64,
means come back at unit length, and sums of distances are halved.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.scales import Directions
from kmeans_accel.backends.cpu.steps import step_to
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import (
    Array,
    Codebook,
    Draw,
    Floats,
    Groups,
    Indices,
    Moments,
    Outliers,
    Partition,
    Rows,
    Seeder,
    Totals,
)


def directions_of(centers: NDArray[Any], n_threads: int | None) -> tuple[Floats, Floats]:
    """Host centres at unit length, and the lengths that they had."""
    directions = Directions(Team(n_threads))
    return directions.of(centers), directions.lengths


def unit_centers(centers: NDArray[Any], n_threads: int | None) -> NDArray[Any]:
    """Centres that a caller gave, at unit length. Those that have it already keep their bits."""
    units, lengths = directions_of(centers, n_threads)
    if not lengths.all():
        raise ValueError(f"Centre {lengths.argmin()} is all zeros, so it has no direction.")
    is_unit = np.abs(lengths - 1) <= np.finfo(centers.dtype).eps + centers.shape[1] * 2.0**-52
    return np.where(is_unit[:, None], centers, units.astype(centers.dtype))


def _directing(rows: Any, team: Team) -> Callable[[Array], Array]:
    """What brings centres to unit length for these rows, unless they see to that themselves."""
    return np.asarray if _finds_directions(rows) else Directions(team).of


def _finds_directions(rows: Any) -> bool:
    """Such rows take centres of any length, and give unit means that weigh their sums' lengths."""
    return getattr(rows, "finds_directions", False)


class SphericalRows:
    """Centres and means are on the host. It answers `WholeRows` if the rows within do."""

    def __init__(self, rows: Any, team: Team) -> None:
        self._rows, self._team, self._units = rows, team, _directing(rows, team)
        self.shape, self.dtype, self.weights = rows.shape, rows.dtype, rows.weights

    @property
    def backend(self) -> str:
        return str(self._rows.backend)

    def moments(self) -> Moments:
        return self._rows.moments()

    def take(self, indices: Indices) -> Array:
        return Directions(self._team).of(self.to_host(self._rows.take(indices))).astype(self.dtype)

    def seeder(self) -> Seeder:
        return self._rows.seeder()

    def partition(self, n_clusters: int) -> Partition:
        return SphericalPartition(self._rows, n_clusters, self._team)

    def draw(self, centers: Array, count: int, seed: int) -> Draw:
        return self._rows.draw(self._units(centers), count, seed)

    def nearest(self, centers: Array) -> Array:
        return self._rows.nearest(self._units(centers))

    def closest(self, centers: Array) -> tuple[NDArray[Any], Floats]:
        labels, distances = self._rows.closest(self._units(centers))
        return labels, distances / 2

    def inertia(self, centers: Array) -> float:
        return self._rows.inertia(self._units(centers)) / 2

    def transform(self, centers: Array) -> Array:
        """1 - cosine."""
        matrix = self._rows.transform(self._units(centers))
        matrix *= matrix
        matrix *= 0.5
        dtype = np.result_type(self.dtype, centers.dtype)
        return matrix if matrix.dtype == dtype else matrix.astype(dtype)

    def add(self, labels: NDArray[np.int32], book: Codebook) -> Floats:
        return self._rows.add(labels, book)

    def absorb(
        self, indices: Indices, centers: Array, book: Codebook, groups: Groups | None = None
    ) -> Floats:
        return self._rows.absorb(indices, self._units(centers), book, groups)

    def to_host(self, array: Array) -> NDArray[Any]:
        return self._rows.to_host(array)


class SphericalPartition:
    """A cluster's weight is half the length of its rows' sum.

    Then a step from a centre to the mean still saves the weight times the step's square.
    """

    def __init__(self, rows: Rows, k: int, team: Team) -> None:
        self._rows, self._partition, self._team = rows, rows.partition(k), team
        self._units, self._means = _directing(rows, team), Directions(team)
        # Rounding a direction to the centres' dtype leaves less than this between it and its rows.
        self._rounding = (2 * float(np.finfo(rows.dtype).eps)) ** 2

    def assign(self, centers: Array) -> Totals:
        totals = self._partition.assign(self._units(centers))
        means, weights = totals.means, totals.weights
        if not _finds_directions(self._rows):
            means = self._means.of(self._rows.to_host(means))
            means[totals.sizes == 0], weights = 0, weights * self._means.lengths
        step = partial(step_to, self._team, self._rows.dtype, centers, means)
        return totals._replace(step=step, means=means, weights=weights / 2)

    def farthest(self, count: int) -> Outliers:
        rows, clusters, distances = self._partition.farthest(count)
        far = distances > self._rounding
        return Outliers(rows[far], clusters[far], distances[far] / 2)

    def means_without(self, outliers: Outliers) -> Array:
        means = self._rows.to_host(self._partition.means_without(outliers))
        return Directions(self._team).of(means)

    def errors(self) -> Floats:
        return self._partition.errors() / 2

    def removal_costs(self) -> Floats:
        return self._partition.removal_costs() / 2

    def inertia(self) -> float:
        return self._partition.inertia() / 2

    def labels(self) -> Array:
        return self._partition.labels()
