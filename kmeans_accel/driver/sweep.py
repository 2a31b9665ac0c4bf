"""Good centres for each of many k, carried from one k to the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Rows
from kmeans_accel.driver.lloyd import Fit, Iteration, Observer, Stopping, lloyd
from kmeans_accel.driver.moves import Moves
from kmeans_accel.driver.refine import Search, finish
from kmeans_accel.driver.summary import MOST_DENSE_COLUMNS, Prepare, summarize
from kmeans_accel.driver.trials import (
    Proposal,
    RunTrials,
    search_by_trials,
    suits_trials,
    trial_waves,
)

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


class Tools(NamedTuple):
    """What a search draws on."""

    prepare: Prepare
    run_trials: RunTrials
    random_state: RandomState


class Plan(NamedTuple):
    """How to sweep."""

    refined: bool
    stopping: Stopping
    tools: Tools
    rival: Callable[[int], Fit] | None = None
    """Makes a fit from fresh starts, to compete with the carried centres at this k."""
    observe: Observer | None = None


def optima(rows: Rows, ks: Sequence[int], plan: Plan) -> Iterator[Optimum]:
    """The optimum at each of these rising ks, of which the first is 1. The SSE never rises."""
    ks = [min(k, rows.shape[0]) for k in ks]
    summary, hidden = summarize(rows, ks[-1], plan.tools.prepare, plan.tools.random_state)
    waves = _count_waves(rows, summary) if plan.refined else None
    starts = _propose(summary, ks, waves, plan.tools)
    best = None
    for k in ks:
        if best is None or best.sse:
            fit = _finish_at(rows, k, starts[k], hidden, best, plan)
            best = Optimum(rows.to_host(fit.centers), fit.inertia, fit.history)
        yield best


def _count_waves(rows: Rows, summary: Rows) -> int:
    if rows.shape[1] > MOST_DENSE_COLUMNS:
        # With no summary, a wave would cost as much as a fit at every k.
        return 0
    saving = math.prod(rows.shape) // (math.prod(summary.shape) + _CELLS_PER_CALL)
    return max(_LEAST_WAVES, min(_MOST_WAVES, saving // _SAVING_PER_WAVE))


def _propose(rows: Rows, ks: Sequence[int], waves: int | None, tools: Tools) -> dict[int, Proposal]:
    """Starts for these rising ks. They are unrefined if `waves` is None."""
    if not suits_trials(rows.shape, ks):
        return _search_by_moves(rows, ks, waves, tools.random_state)
    waves = 1 if waves is None else trial_waves(rows.shape, ks[-1], waves)
    X = rows.to_host(rows.take(np.arange(rows.shape[0])))
    return search_by_trials(X, rows.weights, ks, waves, tools.run_trials, tools.random_state)


def propose_roughly(X: Floats, k: int, tools: Tools) -> dict[int, Proposal]:
    """Centres for 1 and for k, within a few percent of the best SSE."""
    if suits_trials(X.shape, [k]):
        return search_by_trials(X, None, [k], 1, tools.run_trials, tools.random_state)
    return _search_by_moves(tools.prepare(X, None), [k], 0, tools.random_state)


def _search_by_moves(
    rows: Rows, ks: Sequence[int], waves: int | None, random_state: RandomState
) -> dict[int, Proposal]:
    """Starts for 1 and these rising ks, with fewer centres once no error is left."""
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
    layouts = {k: search.best.get(k, layout) for k in [1, *ks]}
    return {k: Proposal(each.centers, each.sse) for k, each in layouts.items()}


def _finish_at(
    rows: Rows, k: int, start: Proposal, hidden: float, previous: Optimum | None, plan: Plan
) -> Fit:
    """The best exact fit at k: from its start, from the rival, or from the previous centres."""

    def resume(centers: NDArray[Any]) -> Fit:
        return lloyd(rows, rows.partition(k), padded(centers, k), plan.stopping, plan.observe)

    fits = [finish(rows, start.centers, start.sse + hidden, plan.stopping, plan.observe)]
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
