"""20 iterations from the same start on a GPU, against the GPU libraries that are installed.

The rows are on the device before any clock starts, in each contestant's own form.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

import kmeans_accel
from benchmarks.peers import OURS
from benchmarks.report import markdown_table, speed_summary, speedup
from benchmarks.session import Result, Session
from benchmarks.timing import best_time
from kmeans_accel.backends.gpu.cuda import GpuUnavailableError, current_device

_ITERATIONS = 20
_SHAPES = (10**6, 64, 64), (10**6, 128, 4096), (10**6, 96, 16_384), (10**7, 3, 256)
# Clustered rows lie around k points that are this many times as spread out as each cluster.
_SEPARATION = 4
# Distances that the matmul baseline and the float64 check hold at a time.
_BATCH_CELLS = 1 << 27
# A row is mislabelled if another centre is nearer by more than float64's rounding.
_ROUNDING = 1 + 1e-12


class Case(NamedTuple):
    kind: str
    n: int
    d: int
    k: int

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.d}-{self.k}"

    def rows(self, most: int | None) -> Any:
        random, n = np.random.default_rng(0), max(self.k, min(self.n, most or self.n))
        X = random.standard_normal((n, self.d), np.float32)
        if self.kind == "clustered":
            points = _SEPARATION * random.standard_normal((self.k, self.d), np.float32)
            X += points[random.integers(self.k, size=n)]
        return X


CASES = [Case(kind, *shape) for shape in _SHAPES for kind in ("clustered", "noise")]


class Entry(NamedTuple):
    """A contestant. Its functions take rows and centres in the form that `load` gives them."""

    name: str
    iterate: Callable[[Any, Any, int], object]
    label: Callable[[Any, Any], Any]
    """The labels for exactly these centres, as a CuPy array."""
    load: Callable[[Any], Any] = lambda array: array


def _fit_ours(X: Any, start: Any, iterations: int) -> Any:
    model = kmeans_accel.KMeans(len(start), init=start, max_iter=iterations, tol=0, backend="gpu")
    return model.fit(X)


def _label_ours(X: Any, centers: Any) -> Any:
    return kmeans_accel.KMeans.from_centers(centers, backend="gpu").predict(X)


def _batches(X: Any, k: int) -> list[slice]:
    step = max(1, _BATCH_CELLS // max(k, X.shape[1]))
    return [slice(first, first + step) for first in range(0, len(X), step)]


def _matmul_labels(X: Any, centers: Any) -> Any:
    labels = import_module("cupy").empty(len(X), np.int64)
    offsets = (centers * centers).sum(axis=1) / 2
    for batch in _batches(X, len(centers)):
        labels[batch] = (offsets - X[batch].astype(centers.dtype) @ centers.T).argmin(axis=1)
    return labels


def _matmul_iterate(X: Any, centers: Any, iterations: int) -> Any:
    cupy = import_module("cupy")
    for _ in range(iterations):
        labels = _matmul_labels(X, centers)
        sums, sizes = cupy.zeros(centers.shape, X.dtype), cupy.zeros((len(centers), 1), X.dtype)
        np.add.at(sums, labels, X)
        np.add.at(sizes, labels, 1)
        centers = (sums + centers * (sizes == 0)) / np.maximum(sizes, 1)
    return centers


def _flash(module: str, function: str, dtype: str) -> Entry:
    """Both libraries take a batch of problems, and return labels from before the last update."""

    def load(array: Any) -> Any:
        torch = import_module("torch")
        return torch.from_dlpack(array).to(getattr(torch, dtype))[None]

    def iterate(X: Any, start: Any, iterations: int) -> Any:
        kmeans = getattr(import_module(module), function)
        return kmeans(
            X, start.shape[1], max_iters=iterations, tol=0.0, init_centroids=start.clone()
        )

    def label(X: Any, centers: Any) -> Any:
        return import_module("cupy").from_dlpack(iterate(X, centers, 1)[0][0])

    return Entry(f"{module} {dtype}", iterate, label, load)


def _fit_cuml(X: Any, start: Any, iterations: int) -> Any:
    # cuML refuses a tolerance of 0.
    model = import_module("cuml.cluster").KMeans(
        n_clusters=len(start), init=start, n_init=1, max_iter=iterations, tol=1e-30
    )
    return model.fit(X)


def _label_cuml(X: Any, centers: Any) -> Any:
    # Each centre is the mean of its two copies.
    return _fit_cuml(centers.repeat(2, axis=0), centers, 1).predict(X)


def _entries(session: Session) -> list[Entry]:
    ours = Entry(OURS.name, _fit_ours, _label_ours)
    flash = {"flashlib": "flash_kmeans", "flash_kmeans": "batch_kmeans_Euclid"}
    peers = [Entry("CuPy matmul", _matmul_iterate, _matmul_labels)]
    peers += [
        _flash(module, function, dtype)
        for module, function in flash.items()
        for dtype in ("float32", "float16")
        if find_spec(module)
    ]
    peers += [Entry("cuML", _fit_cuml, _label_cuml)] if find_spec("cuml") else []
    return [ours] if session.options.ours else [ours, *peers]


def _own_distances(X: Any, centers: Any, labels: Any) -> Any:
    distances = import_module("cupy").empty(len(X), np.float64)
    for batch in _batches(X, 1):
        gaps = centers[labels[batch]].astype(np.float64) - X[batch]
        distances[batch] = (gaps * gaps).sum(axis=1)
    return distances


def _measure(session: Session, cupy: Any, case: Case) -> Result:
    X = cupy.asarray(case.rows(session.options.rows))
    start = X[: case.k].copy()
    # If the labels settle early, nobody is asked for further iterations.
    model = _fit_ours(X, start, _ITERATIONS)
    centers = cupy.asarray(model.cluster_centers_)
    least = _own_distances(X, centers, _matmul_labels(X, centers.astype(np.float64)))

    def finish(entry: Entry, rows: Any, first: Any) -> None:
        entry.iterate(rows, first, model.n_iter_)
        cupy.cuda.runtime.deviceSynchronize()

    result: Result = {"seconds": {}, "mislabelled": {}}
    for entry in _entries(session):
        rows = entry.load(X)
        call = partial(finish, entry, rows, entry.load(start))
        try:
            call()
            labels = entry.label(rows, entry.load(centers))
        except Exception as error:
            if entry.name == OURS.name:
                raise
            print(f"{entry.name} cannot run {case.name}: {error!r}")
            continue
        wrong = _own_distances(X, centers, labels) > least * _ROUNDING
        result["mislabelled"][entry.name] = int(wrong.sum().get())
        result["seconds"][entry.name] = best_time(call)[0]
    return result


def _cell(result: Result, name: str) -> str:
    if name not in result["seconds"]:
        return "cannot run"
    return f"{result['seconds'][name] * 1000:.1f} ms, {result['mislabelled'][name]:,} wrong"


def _line(result: Result) -> str:
    return "; ".join(f"{name} {_cell(result, name)}" for name in result["seconds"])


def run(session: Session) -> None:
    try:
        device = current_device()
    except GpuUnavailableError as error:
        raise SystemExit(str(error)) from None
    results = session.measure("gpu", CASES, partial(_measure, session, device.xp), _line)
    for case, result in results.items():
        session.check(not result["mislabelled"][OURS.name], f"{case}: we mislabelled rows")
    if not results or session.options.ours:
        return
    names = list(dict.fromkeys(name for result in results.values() for name in result["seconds"]))
    rows = [
        [case, *(_cell(result, name) for name in names), f"**{speedup(result):.1f}×**"]
        for case, result in results.items()
    ]
    table = markdown_table(["data-d-k", *names, "speed-up"], rows)
    session.publish("gpu", f"{table}\n\n{speed_summary(results)} GPU: {device.name}.", "gpu.md")
