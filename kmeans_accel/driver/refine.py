"""Better optima than Lloyd's, by moving centres from where they help least to the largest errors.

Adding centres and then dropping as many is from Fritzke's "Breathing k-means".
"""

from collections.abc import Callable, Iterable
from typing import Any

from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Rows
from kmeans_accel.driver.lloyd import Fit, Observer, Stopping, lloyd
from kmeans_accel.driver.moves import Layout, Moves, descend
from kmeans_accel.driver.summary import Prepare, summarize

# The first breath moves this share of the centres, and at least so many.
_FIRST_SHARE = 0.2
_FIRST_COUNT = 4
# A breath pays if it saves this share of an average cluster's error for each centre that it adds.
_PAYS = 0.03
# Large clusters have optima that differ by little, so breathing starts over once for every so
# many cells in an average cluster.
_CELLS_PER_ROUND = 1500
_MAX_ROUNDS = 4
# A wave runs this far past each k, so that it can come back down to it.
_CREST = 2
# Small data has the most optima, and time to spare: it gets this work, in cells × k, for waves.
_SPARE_WORK = 500_000
_MAX_WAVES = 40
# From this many rows per cluster, a summary saves seconds for a slightly coarser search.
_SUMMARY_CLUSTER_SIZE = 20_000
# The winning layout descends until a pass gains this share of the SSE, before `lloyd` takes over.
_FINISHED = 1e-5


class Search:
    """The best layout seen so far at each k."""

    def __init__(self, moves: Moves, start: Layout) -> None:
        self.moves, self.best = moves, {start.k: start}

    def climb(self, layout: Layout, k: int) -> Layout:
        """Grow to k centres, by half at a time. Stops short when no error is left."""
        while layout.k < k and layout.sse:
            layout = self.moves.grow(layout, min(k - layout.k, (layout.k + 1) // 2))
        return self._keep(layout)

    def breathe(self, layout: Layout) -> Layout:
        """Add centres and drop as many. If that does not pay, try half as many, shaken."""
        k, (n, d) = layout.k, self.moves.rows.shape
        best, shaken = self._keep(layout), False
        for _ in range(min(_MAX_ROUNDS, 1 + n * d // (k * _CELLS_PER_ROUND))):
            count = min(k, max(_FIRST_COUNT, int(_FIRST_SHARE * k)))
            while count and best.sse:
                layout = self.moves.shrink(self.moves.grow(best, count, shaken), count)
                shaken = layout.sse > best.sse * (1 - _PAYS * count / k)
                count = count // 2 if shaken else count
                best = self._keep(layout)
        return best

    def wave(self, ks: Iterable[int], shaken: bool) -> None:
        """Step up through these ks one centre at a time, then down, always from the best so far."""
        steps = sorted({k + rise for k in ks for rise in range(_CREST)})
        for k in steps:
            if k in self.best and self.best[k].sse and (shaken or k + 1 not in self.best):
                self._keep(self.moves.grow(self.best[k], 1, shaken))
        for k in reversed(steps):
            if k > 1 and k + 1 in self.best:
                self._keep(self.moves.shrink(self.best[k + 1], 1, shaken))

    def _keep(self, layout: Layout) -> Layout:
        if layout.k not in self.best or layout.sse < self.best[layout.k].sse:
            self.best[layout.k] = layout
        return self.best[layout.k]


def spare_waves(rows: Rows, k: int) -> int:
    """How many shaken waves data of this size gets. The clock has no say, so results repeat."""
    n, d = rows.shape
    return min(_MAX_WAVES, _SPARE_WORK // (n * d * k))


def finish(
    rows: Rows, centers: NDArray[Any], sse: float, stopping: Stopping, observe: Observer | None
) -> Fit:
    """Turn a layout's centres, with about this SSE, into an exact fit."""
    partition = rows.partition(len(centers))
    centers = descend(rows, partition, centers, _FINISHED * sse).means
    return lloyd(rows, partition, centers, stopping, observe)


def refine(
    rows: Rows,
    fit: Fit,
    stopping: Stopping,
    random_state: RandomState,
    observe: Observer | None = None,
    prepare: Prepare | None = None,
    new_moves: Callable[[Rows, RandomState], Moves] = Moves,
) -> Fit:
    """A fit of lower inertia than this one, or else this one. `prepare` allows a summary."""
    k = len(fit.centers)
    if k == 1 or not fit.inertia:
        return fit
    searched, hidden = rows, 0.0
    if prepare and rows.shape[0] >= k * _SUMMARY_CLUSTER_SIZE:
        searched, hidden = summarize(rows, k, prepare, random_state)
    moves = new_moves(searched, random_state)
    search = Search(moves, moves.settle(rows.to_host(fit.centers), k, fit.inertia))
    search.breathe(search.best[k])
    for _ in range(spare_waves(searched, k)):
        search.wave([k - 1, k], shaken=True)
    best = search.best[k]
    refined = finish(rows, best.centers, best.sse + hidden, stopping, observe)
    return refined if refined.inertia < fit.inertia else fit
