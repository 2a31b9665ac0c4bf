"""The CPU's `Partition`: a path's labels, and the sums that follow them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.measures import defined_distances, inertia
from kmeans_accel.backends.cpu.merging import Merged, spread_labels
from kmeans_accel.backends.cpu.native import I32
from kmeans_accel.backends.cpu.pairwise import runner_up_distances
from kmeans_accel.backends.cpu.path import Path
from kmeans_accel.backends.cpu.source import Source
from kmeans_accel.backends.cpu.steps import with_step
from kmeans_accel.backends.cpu.sums import ClusterSums, new_labels
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array, Floats, Indices, Outliers, Totals, center_dtype


def _nearly_largest(values: Floats, count: int, slack: float) -> Indices:
    """The positive values that reach the count-th largest, less a relative slack."""
    bar = np.partition(values, -count)[-count] if count < len(values) else 0
    return np.flatnonzero(values >= max(bar * (1 - slack), np.finfo(float).smallest_subnormal))


def _largest(values: Floats, count: int) -> Indices:
    """The `count` largest positive values in order, the first on a tie."""
    reaching = _nearly_largest(values, count, 0)
    return reaching[np.argsort(-values[reaching], kind="stable")[:count]]


class HostPartition(ABC):
    """What follows from labels and each row's distances, for dense and sparse rows alike."""

    _source: Any
    _weights: Floats | None
    _labels: I32
    _k: int
    _roughness = 1.0
    """The error of `_distances`, over that of a plain sum of squares."""

    def farthest(self, count: int) -> Outliers:
        rough = self._distances()
        if self._weights is not None:
            rough[self._weights == 0] = 0
        rows = _nearly_largest(rough, count, self._roughness * (self._source.d + 2) * 2.0**-50)
        distances = self._defined_distances(rows)
        order = _largest(distances, count)
        return Outliers(rows[order], self._labels[rows[order]].astype(np.int64), distances[order])

    def errors(self) -> Floats:
        return self._by_cluster(self._distances())

    def removal_costs(self) -> Floats:
        return self._by_cluster(np.maximum(self._runners_up() - self._distances(), 0))

    def labels(self) -> I32:
        return self._labels[: self._source.n]

    @abstractmethod
    def _distances(self) -> Floats: ...

    @abstractmethod
    def _defined_distances(self, rows: Indices) -> Floats: ...

    @abstractmethod
    def _runners_up(self) -> Floats: ...

    def _require_shape(self, centers: Array) -> None:
        if centers.shape != (self._k, self._source.d):
            raise ValueError(f"Expected {self._k} × {self._source.d} centres, not {centers.shape}.")

    def _donors(self, outliers: Outliers) -> tuple[I32, Indices]:
        """Labels that number only the outliers' clusters, and each outlier's number."""
        donors, places = np.unique(outliers.clusters, return_inverse=True)
        # The last entry serves the padding's label, -1.
        renumbered = np.full(self._k + 1, -1, np.int32)
        renumbered[donors] = np.arange(len(donors))
        return renumbered[self._labels], places

    def _by_cluster(self, values: Floats) -> Floats:
        weighted = values if self._weights is None else values * self._weights
        return np.bincount(self._labels[: len(values)], weighted, self._k).astype(np.float64)


class CpuPartition(HostPartition):
    _weights_are_counts = False

    def __init__(
        self,
        team: Team,
        path: Path,
        source: Source,
        weights: Floats | None,
        k: int,
        memory: int | None = None,
    ) -> None:
        self._team, self._source, self._weights, self._k = team, source, weights, k
        self._labels = new_labels(source.n)
        self._centers: Any = None
        self._previous: Source | None = None
        self._assigner = path.assigner(self._labels, k)
        self._sums = ClusterSums(
            team, source, weights, self._weights_are_counts, self._labels, k, memory
        )

    def assign(self, centers: Array) -> Totals:
        self._require_shape(centers)
        # Paths compare these centres with the last ones, so two copies take turns.
        spare, self._previous = self._previous, self._centers
        if spare is None or spare.array.dtype != centers.dtype:
            spare = Source(np.empty(centers.shape, centers.dtype))
        spare.array[:] = centers
        self._centers = spare
        self._assigner.assign(self._centers)
        dtype = center_dtype(self._source.array.dtype)
        return with_step(self._team, dtype, centers, self._sums.update())

    def means_without(self, outliers: Outliers) -> Array:
        labels, places = self._donors(outliers)
        weights = self._remove(outliers.rows, labels)
        sums = ClusterSums(self._team, self._source, weights, False, labels, int(places.max()) + 1)
        return sums.update().means[places]

    def inertia(self) -> float:
        return inertia(self._team, self._source, self._centers, self._labels, self._weights)

    def _remove(self, rows: Indices, labels: I32) -> Floats | None:
        """Take rows out, through these labels or the weights returned."""
        labels[rows] = -1
        return self._weights

    def _distances(self) -> Floats:
        distances = np.empty(self._source.n)
        inertia(self._team, self._source, self._centers, self._labels, distances=distances)
        return distances

    def _defined_distances(self, rows: Indices) -> Floats:
        return defined_distances(self._team, self._source, self._centers, self._labels, rows)

    def _runners_up(self) -> Floats:
        return runner_up_distances(self._team, self._source, self._centers, self._labels)


class MergedPartition(CpuPartition):
    """Works on merged rows, and answers about the caller's."""

    _weights_are_counts = True

    def __init__(self, team: Team, path: Path, source: Source, merged: Merged, k: int) -> None:
        super().__init__(team, path, source, merged.counts, k)
        self._merged = merged

    def farthest(self, count: int) -> Outliers:
        merged, stand_ins = super().farthest(count), self._merged.stand_ins
        ranks = np.full(self._source.n, -1, np.int32)
        ranks[merged.rows] = np.arange(len(merged.rows))
        ranks = spread_labels(self._team, ranks, stand_ins)
        copies = np.flatnonzero(ranks >= 0)
        rows = copies[_largest(merged.distances[ranks[copies]], count)]
        return Outliers(rows, merged.clusters[ranks[rows]], merged.distances[ranks[rows]])

    def labels(self) -> I32:
        return spread_labels(self._team, self._labels, self._merged.stand_ins)

    def _remove(self, rows: Indices, labels: I32) -> Floats:
        counts = self._merged.counts.copy()
        np.subtract.at(counts, self._merged.stand_ins[rows], 1)
        return counts
