"""Good centres for each of many k, carried from one k to the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Rows
from kmeans_accel.driver.lloyd import Fit, Iteration, Observer, Stopping, lloyd
from kmeans_accel.driver.moves import Layout, Moves
from kmeans_accel.driver.refine import Search, finish, spare_waves
from kmeans_accel.driver.summary import Prepare, summarize

# A refined sweep gets one shaken wave for every so many times that a pass over its summary is
# cheaper than one over the rows, within limits. Any pass costs as much as some cells.
_SAVING_PER_WAVE = 5
_LEAST_WAVES, _MOST_WAVES = 2, 8
_CELLS_PER_CALL = 50_000


class Optimum(NamedTuple):
    """What is kept of a fit. It has fewer than k centres if those already leave no error."""

    centers: NDArray[Any]
    sse: float
    history: list[Iteration]


class Plan(NamedTuple):
    """How to sweep."""

    refined: bool
    stopping: Stopping
    random_state: RandomState
    prepare: Prepare
    rival: Callable[[int], Fit] | None = None
    """Makes a fit from fresh starts, to compete with the carried centres at this k."""
    observe: Observer | None = None


def optima(rows: Rows, ks: Sequence[int], plan: Plan) -> Iterator[Optimum]:
    """The optimum at each of these rising ks, of which the first is 1. The SSE never rises."""
    ks = [min(k, rows.shape[0]) for k in ks]
    summary, hidden = summarize(rows, ks[-1], plan.prepare, plan.random_state)
    waves = _count_waves(rows, summary, ks[-1]) if plan.refined else None
    layouts = search_layouts(summary, ks, plan.random_state, waves)
    best = None
    for k in ks:
        if best is None or best.sse:
            fit = _finish_at(rows, k, layouts[k], hidden, best, plan)
            best = Optimum(rows.to_host(fit.centers), fit.inertia, fit.history)
        yield best


def _count_waves(rows: Rows, summary: Rows, k: int) -> int:
    saving = math.prod(rows.shape) // (math.prod(summary.shape) + _CELLS_PER_CALL)
    return max(_LEAST_WAVES, min(_MOST_WAVES, saving // _SAVING_PER_WAVE), spare_waves(rows, k))


def search_layouts(
    rows: Rows, ks: Sequence[int], random_state: RandomState, waves: int | None
) -> dict[int, Layout]:
    """Layouts for 1 and these rising ks, with fewer centres once no error is left.

    They are unrefined if `waves` is None.
    """
    moves = Moves(rows, random_state)
    layout = moves.settle(np.zeros((1, rows.shape[1])), 1)
    search = Search(moves, layout)
    for k in ks:
        leap = k - layout.k > 1
        layout = search.climb(layout, k)
        if leap and waves is not None:
            layout = search.breathe(layout)
    if waves is not None:
        for wave in range(1 + waves):
            search.wave(ks, shaken=wave > 0)
    return {k: search.best.get(k, layout) for k in [1, *ks]}


def _finish_at(
    rows: Rows, k: int, layout: Layout, hidden: float, previous: Optimum | None, plan: Plan
) -> Fit:
    """The best exact fit at k: from its layout, from the rival, or from the previous centres."""

    def resume(centers: NDArray[Any]) -> Fit:
        return lloyd(rows, rows.partition(k), padded(centers, k), plan.stopping, plan.observe)

    fits = [finish(rows, layout.centers, layout.sse + hidden, plan.stopping, plan.observe)]
    if plan.rival:
        fits.append(plan.rival(k))
    if previous and all(fit.inertia >= previous.sse for fit in fits):
        fits.append(resume(previous.centers))
    best = min(fits, key=lambda fit: fit.inertia)
    # A run can stop with a cluster still empty, though rows are left to fill it.
    while best.inertia and np.count_nonzero(best.totals.sizes) < k:
        fit = resume(rows.to_host(best.centers))
        if fit.inertia >= best.inertia:
            break
        best = fit
    return best


def padded(centers: NDArray[Any], k: int) -> NDArray[Any]:
    """k centres, of which those added are copies and so get no rows."""
    return np.resize(centers, (k, centers.shape[1]))
