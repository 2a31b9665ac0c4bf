"""The moves of a search for better optima: add centres or drop centres, and settle the rest.

A search only ranks layouts, so it settles them roughly. `lloyd` finishes the one that wins.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Partition, Rows

# Any step of less than twice the way to the mean lowers the SSE. Long steps need fewer passes,
# and they jump over shallow optima.
_OVERSHOOT = 1.8
_MAX_PASSES = 100
# A move has settled when a pass gains this share of a cluster's error, over d². With more columns
# a centre saves less, and a split takes longer to find its direction; but real data varies along
# only so many of them.
_SETTLED = 0.16
_EFFECTIVE_COLUMNS = 12
# The halves of a split start this share of the cluster's radius from its centre.
_SPLIT_OFFSET = 0.2
# The nearest centres inherit a dropped centre's rows, so their costs of removal are out of date.
_HEIRS = 3
# A shaken move blurs its ranking of clusters by this log-normal factor, and displaces every centre
# by this share of a typical radius. With few rows per cluster, that is what escapes an optimum.
_BLUR = 0.3
_DISPLACEMENT = 0.6


class Layout(NamedTuple):
    """Centres on the host, with their clusters' weights and closely estimated errors."""

    centers: NDArray[Any]
    weights: Floats
    errors: Floats
    sse: float

    @property
    def k(self) -> int:
        return len(self.centers)


class Descent(NamedTuple):
    """The means of the last assignment, and how much error each saves over its centre."""

    means: NDArray[Any]
    weights: Floats
    gains: Floats


def descend(rows: Rows, partition: Partition, centers: NDArray[Any], enough: float) -> Descent:
    """Step past the means until a pass gains no more than `enough`. Empty clusters stay put."""
    for _ in range(_MAX_PASSES):
        centers = _rounded(centers, rows.dtype)
        totals = partition.assign(centers)
        means = rows.to_host(totals.means).astype(rows.dtype)
        if not totals.sizes.all():
            means[totals.sizes == 0] = centers[totals.sizes == 0]
        step = np.subtract(means, centers, dtype=np.float64)
        gains = totals.weights * np.einsum("ij,ij->i", step, step)
        if gains.sum() <= enough:
            break
        centers = centers + _OVERSHOOT * step if totals.moved else means
    return Descent(means, totals.weights.copy(), gains)


def _rounded(centers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if centers.dtype == dtype:
        return centers
    largest = float(np.finfo(dtype).max)
    return centers.clip(-largest, largest).astype(dtype)


class Moves:
    """Moves on one set of rows. Only the latest layout keeps its partition."""

    _latest: Layout | None = None
    _partition: Partition

    def __init__(self, rows: Rows, random_state: RandomState) -> None:
        self.rows, self._random = rows, random_state

    def settle(self, centers: NDArray[Any], changed: int, sse: float = np.inf) -> Layout:
        """Descend after a change to so many centres. `sse` is a guess at the outcome."""
        k, d = centers.shape
        share = _SETTLED / min(d, _EFFECTIVE_COLUMNS) ** 2 * changed / k
        self._partition = self.rows.partition(k)
        while True:
            centers, weights, gains = descend(self.rows, self._partition, centers, share * sse)
            errors = self._partition.errors() - gains
            guess, sse = sse, abs(float(errors.sum()))
            if not (sse < guess / 2 and gains.sum() > share * sse):
                self._latest = Layout(centers, weights, errors.clip(0), sse)
                return self._latest

    def grow(self, layout: Layout, count: int, shaken: bool = False) -> Layout:
        """Split the `count` clusters of largest error, each in a random direction."""
        k, d = layout.centers.shape
        split = np.argsort(-self._blurred(layout.errors, shaken), kind="stable")[:count]
        weights = layout.weights[split]
        radii = np.sqrt(layout.errors[split] / np.where(weights > 0, weights, 1))
        offsets = self._random.standard_normal((count, d))
        offsets *= (_SPLIT_OFFSET * radii / np.linalg.norm(offsets, axis=1))[:, None]
        centers = np.concatenate([layout.centers, layout.centers[split] + offsets])
        centers[split] -= offsets
        if shaken:
            spread = _DISPLACEMENT * (layout.sse / layout.weights.sum() / d) ** 0.5
            centers += self._random.normal(0, spread, (k + count, d))
        return self.settle(centers, count, layout.sse)

    def shrink(self, layout: Layout, count: int, shaken: bool = False) -> Layout:
        """Drop the `count` centres that are missed least, but no two that are neighbours."""
        if layout is not self._latest:
            self._latest, self._partition = layout, self.rows.partition(layout.k)
            self._partition.assign(layout.centers)
        costs = self._blurred(self._partition.removal_costs(), shaken)
        heirs = min(_HEIRS, layout.k // count - 1)
        spared = np.zeros(layout.k, bool)
        dropped = []
        for center in np.argsort(costs, kind="stable"):
            if not spared[center]:
                dropped.append(center)
                if len(dropped) == count:
                    break
                gaps = np.subtract(layout.centers, layout.centers[center], dtype=np.float64)
                distances = np.einsum("ij,ij->i", gaps, gaps)
                distances[center] = np.inf
                spared[np.argsort(distances, kind="stable")[:heirs]] = True
        return self.settle(np.delete(layout.centers, dropped, axis=0), count, layout.sse)

    def _blurred(self, values: Floats, shaken: bool) -> Floats:
        return values * self._random.lognormal(0, _BLUR, len(values)) if shaken else values
