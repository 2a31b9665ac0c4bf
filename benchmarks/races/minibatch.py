"""A default MiniBatchKMeans at k = 1024, against the quickest way to the same SSE.

The goal is 0.2% above the lower SSE of 25 Lloyd iterations and of 3 e-means epochs. Every time
includes the start and the final labels.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import fmean

from benchmarks.peers import FAISS, OURS, SCIKIT_LEARN, Array, Clustering, import_faiss
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time, sse
from benchmarks.workloads import Workload, random_start

_WORKLOADS = Workload("fashion", 1024), Workload("tokens", 1024)
_SEEDS = 0, 1, 2
_ITERATIONS, _EPOCHS = 25, 3
_MARGIN = 1.002


def _minibatch(module: str, X: Array, k: int, seed: int) -> Clustering:
    model = import_module(module).MiniBatchKMeans(k, random_state=seed).fit(X)
    return Clustering(model.cluster_centers_, model.labels_, model.n_iter_)


def _e_means(X: Array, start: Array, epochs: int) -> Clustering:
    import_faiss()
    model = import_module("faiss.contrib.e_means").NumpyEmeans(*start.shape[::-1], nepochs=epochs)
    centers, _ = model.train(X, init_centroids=start)
    return Clustering(centers, model.assign(X)[1].ravel(), epochs)


def _super_k_means(X: Array, k: int) -> Clustering:
    model = import_module("superkmeans").SuperKMeans(
        k,
        X.shape[1],
        hierarchical=False,
        quantizer="f32",
        iters=_ITERATIONS,
        sampling_fraction=1.0,
        early_termination=False,
    )
    centers = model.train(X)
    return Clustering(centers, model.assign_training_points(X, centers), _ITERATIONS)


def _measure(session: Session, workload: Workload) -> Result:
    X, k = session.load(workload), workload.k
    start = random_start(X, k)

    def timed(call: Callable[[], Clustering], budget: float = 4.0) -> tuple[float, float]:
        seconds, answer = best_time(call, budget)
        return seconds, sse(X, answer.centers, answer.labels)

    _minibatch("kmeans_accel", X, k, 0)
    ours = [timed(partial(_minibatch, "kmeans_accel", X, k, seed), 1.0) for seed in _SEEDS]
    runs = {OURS.name: (fmean(run[0] for run in ours), max(run[1] for run in ours))}
    peers = {
        f"e-means, {_EPOCHS} epochs": partial(_e_means, X, start, _EPOCHS),
        f"e-means, {_EPOCHS - 1} epochs": partial(_e_means, X, start, _EPOCHS - 1),
        f"faiss, {_ITERATIONS} iterations": partial(FAISS.iterate, X, start, _ITERATIONS),
        f"SuperKMeans, {_ITERATIONS} iterations": partial(_super_k_means, X, k),
        f"scikit-learn, {_ITERATIONS} iterations": partial(
            SCIKIT_LEARN.iterate, X, start, _ITERATIONS
        ),
        "scikit-learn's MiniBatchKMeans": partial(_minibatch, "sklearn.cluster", X, k, 0),
    }
    if not session.options.ours:
        runs |= {name: timed(call) for name, call in peers.items()}
    return {
        "seconds": {name: run[0] for name, run in runs.items()},
        "sse": {name: run[1] for name, run in runs.items()},
    }


def _reference(result: Result) -> float:
    return min(
        result["sse"][name]
        for name in (f"e-means, {_EPOCHS} epochs", f"faiss, {_ITERATIONS} iterations")
    )


def _speedup(result: Result) -> float:
    goal, seconds = _MARGIN * _reference(result), result["seconds"]
    reaching = [name for name in seconds if name != OURS.name and result["sse"][name] <= goal]
    return min(seconds[name] for name in reaching) / seconds[OURS.name]


def _line(result: Result) -> str:
    return f"{result['seconds'][OURS.name]:.3g} s  SSE {result['sse'][OURS.name]:.6g}"


def run(session: Session) -> None:
    results = session.measure("minibatch", _WORKLOADS, partial(_measure, session), _line)
    if not results or session.options.ours:
        return
    rows = [[name] for name in next(iter(results.values()))["seconds"]]
    for row in rows:
        for result in results.values():
            gap = result["sse"][row[0]] / _reference(result) - 1
            row += [f"{result['seconds'][row[0]]:.3g}", f"{gap:+.2%}"]
    header = ["", *(f"{name} {what}" for name in results for what in ("(s)", "SSE"))]
    speedups = ", ".join(f"**{_speedup(each):.1f}×** on {name}" for name, each in results.items())
    summary = f"Against the fastest peer that comes within 0.2%: {speedups}."
    session.publish("minibatch", f"{markdown_table(header, rows)}\n\n{summary}", "embeddings.md")
    for name, result in results.items():
        reached = result["sse"][OURS.name] <= _MARGIN * _reference(result)
        session.check(reached, f"{name}: our SSE misses the goal")
