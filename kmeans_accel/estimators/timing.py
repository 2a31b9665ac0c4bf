"""Timing backends, thread counts and scikit-learn on a caller's rows, from one start."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import sklearn.cluster
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from kmeans_accel.backends.choice import prepare
from kmeans_accel.backends.cpu.threads import default_threads
from kmeans_accel.backends.protocol import Array, Floats, Job
from kmeans_accel.estimators.inputs import as_rows, as_weights, require_enough_rows
from kmeans_accel.estimators.kmeans import KMeans
from kmeans_accel.estimators.parameters import check_parameters

# Short runs are noisy, so the best of a few counts.
_MOST_RUNS = 3
_ENOUGH_SECONDS = 2.0


class Timing(NamedTuple):
    """One contestant's figures."""

    name: str
    """A backend, or "scikit-learn"."""
    threads: int
    seeding_seconds: float | None
    """None for scikit-learn if it has no function for this seeding."""
    fit_seconds: float
    """A whole `fit` from the common start."""
    n_iter: int
    sse: float
    """Of the centres found, worked out the same exact way for every contestant."""


def time_fits(
    X: ArrayLike,
    n_clusters: int,
    backends: Sequence[str] = ("cpu",),
    threads: Sequence[int] = (),
    *,
    sample_weight: ArrayLike | None = None,
    init: str = "auto",
    random_state: int = 0,
    **stopping: Any,
) -> Iterator[Timing]:
    """Time each backend and scikit-learn at each thread count, by default all the threads.

    Each seeds on its own, and then fits from the start that the first found. An untimed run comes
    first, so that compiling is left out. `stopping` may hold `tol` and `max_iter`.
    """
    array = as_rows(X)
    weights = as_weights(sample_weight, len(array))
    for backend in backends:
        check_parameters("time_fits", {"n_clusters": n_clusters, "backend": backend, "init": init})
    require_enough_rows(len(array), n_clusters)
    counts = sorted(threads) or [default_threads()]
    seed = partial(_seed, array, weights, n_clusters, init, random_state)
    start = seed(backends[0], counts[-1])
    settings = {"n_clusters": n_clusters, "init": start, "n_init": 1, **stopping}

    def timed(name: str, count: int, seeding: Callable[[], Any] | None, model: Any) -> Timing:
        seeding_seconds = _best_time(seeding) if seeding else None
        seconds = _best_time(partial(model.fit, array, sample_weight=weights))
        judge = KMeans.from_centers(model.cluster_centers_, backend="cpu")
        sse = -judge.score(array, sample_weight=weights)
        return Timing(name, count, seeding_seconds, seconds, int(model.n_iter_), sse)

    for backend in backends:
        for count in counts[-1:] if backend == "gpu" else counts:
            model = KMeans(backend=backend, n_threads=count, **settings)
            seed(backend, count)
            model.fit(array, sample_weight=weights)
            yield timed(model.backend_, count, partial(seed, backend, count), model)
    theirs = partial(
        sklearn.cluster.kmeans_plusplus,
        array,
        n_clusters,
        sample_weight=weights,
        random_state=random_state,
    )
    seeding = theirs if init in ("auto", "k-means++") else None
    for count in counts:
        with threadpool_limits(count):
            timing = timed("scikit-learn", count, seeding, sklearn.cluster.KMeans(**settings))
        yield timing


def _seed(
    X: Array, weights: Floats | None, k: int, init: str, seed: int, backend: str, threads: int
) -> Array:
    job, model = Job(k, fitting=True), KMeans(k, init=init, n_threads=threads)
    rows = prepare(X, weights, job, backend, threads)
    return rows.to_host(next(model._starts(X, rows, k, np.random.RandomState(seed), 1)))


def _best_time(run: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
        started = perf_counter()
        run()
        times.append(perf_counter() - started)
    return min(times)
