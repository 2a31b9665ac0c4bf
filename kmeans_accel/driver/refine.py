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
from kmeans_accel.driver.sample import sample_around
from kmeans_accel.driver.summary import Prepare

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
_SAMPLE_WAVES = 2
# What a search finds on a sample is tried on all rows only if it saves this share of the SSE.
_WORTH_TRYING = 1e-3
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
    """A fit of lower inertia than this one, or else this one. `prepare` allows a sample."""
    k = len(fit.centers)
    if k == 1 or not fit.inertia:
        return fit
    searched = sample_around(rows, fit, prepare, random_state) if prepare else rows
    moves = new_moves(searched, random_state)
    start = moves.settle(rows.to_host(fit.centers), k, fit.inertia)
    search = Search(moves, start)
    search.breathe(start)
    for _ in range(spare_waves(rows, k) if searched is rows else _SAMPLE_WAVES):
        search.wave([k - 1, k], shaken=True)
    best = search.best[k]
    if searched is not rows:
        if best.sse > start.sse * (1 - _WORTH_TRYING):
            return fit
        # The gain may be chance, and then a long descent would only find its way back.
        best = Moves(rows, random_state).settle(best.centers, k, best.sse)
        if best.sse >= fit.inertia:
            return fit
    refined = finish(rows, best.centers, best.sse, stopping, observe)
    return refined if refined.inertia < fit.inertia else fit
