"""Times of contestants side by side, and the SSE of what they return."""

import gc
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import perf_counter, sleep
from typing import Any

import numpy as np
from scipy.sparse import issparse

from benchmarks.peers import OURS, Array, Clustering, Contestant
from benchmarks.report import of_peers

# OpenBLAS's idle threads spin for about a tenth of a second, which would slow the next contestant.
_SETTLE_SECONDS = 0.12
_REPEATS = 5
# Calls this short are repeated further, as one interruption is a large part of them.
_LEAST_SECONDS = 0.05
# A peer that takes this many times as long as another cannot win by being repeated.
_CLEARLY_SLOWER = 1.5
_SSE_CELLS = 1 << 18

_warmed: set[tuple[str, Any]] = set()


def best_time[Outcome](
    call: Callable[[], Outcome], budget: float = 3.0, hopeless: float = np.inf
) -> tuple[float, Outcome]:
    """The least time of a few calls, and the last outcome.

    No repeat starts that would overrun `budget` seconds, nor while the best is over `hopeless`.
    """
    gc.collect(1)
    sleep(_SETTLE_SECONDS)
    times: list[float] = []
    while True:
        started = perf_counter()
        outcome = call()
        times.append(perf_counter() - started)
        best, spent = min(times), sum(times)
        enough = len(times) >= _REPEATS or best > hopeless or spent + best > budget
        if enough and spent >= _LEAST_SECONDS:
            return best, outcome


def race(
    calls: Mapping[str, Callable[[], Clustering]], X: Array, budget: float = 3.0
) -> dict[str, Any]:
    """Each contestant's best `seconds`, and the `sse` of its answer. Ours goes first."""
    seconds: dict[str, float] = {}
    errors = {}
    for name, call in calls.items():
        fastest_peer = min(of_peers(seconds).values(), default=np.inf)
        seconds[name], answer = best_time(call, budget, _CLEARLY_SLOWER * fastest_peer)
        errors[name] = sse(X, answer.centers, answer.labels)
    return {"seconds": seconds, "sse": errors}


def race_iterations(
    contestants: Iterable[Contestant], X: Array, start: Array, most: int, budget: float = 3.0
) -> dict[str, Any]:
    """Race from one start. If the labels settle early, nobody is asked for further iterations."""
    # This untimed fit also compiles whatever these rows need.
    iterations = OURS.iterate(X, start, most).n_iter
    calls = {
        contestant.name: partial(contestant.iterate, X, start, iterations)
        for contestant in warmed(contestants, X.dtype)
    }
    return race(calls, X, budget)


def warmed(contestants: Iterable[Contestant], dtype: Any) -> list[Contestant]:
    """Those that take this dtype, with their libraries loaded and their threads started."""
    able = [contestant for contestant in contestants if dtype in contestant.dtypes]
    for contestant in able:
        if (contestant.name, dtype) not in _warmed:
            _warmed.add((contestant.name, dtype))
            X = np.random.default_rng(0).random((4000, 32)).astype(dtype)
            contestant.iterate(X, X[:16], 2)
    return able


def sse(X: Array, centers: Array, labels: Array) -> float:
    """The float64 sum of squared distances from rows to the centres that they are labelled with."""
    centers, step, total = centers.astype(np.float64), max(1, _SSE_CELLS // X.shape[1]), 0.0
    if issparse(X):
        cells = X.tocoo()
        own = centers[labels[cells.row], cells.col]
        return float(
            np.square(centers).sum(axis=1)[labels].sum() + cells.data @ (cells.data - 2 * own)
        )
    for first in range(0, len(X), step):
        gaps = centers.take(labels[first : first + step], axis=0)
        gaps -= X[first : first + step]
        total += float(np.einsum("ij,ij->", gaps, gaps))
    return total
