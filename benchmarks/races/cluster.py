"""Dask on two local workers: against dask-ml and our own in-memory fit, and what a pass costs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time, sse
from benchmarks.workloads import Workload, random_start

_K, _CHUNKS, _PAGE = 256, 8, "large-data.md"
_TRAFFIC_COLUMNS, _TRAFFIC_PASSES = 128, 10


class Fit(NamedTuple):
    name: str
    iterations: int | None
    """From one start. With None, each library seeds and stops by its own defaults."""
    has_peer: bool = True


class Traffic(NamedTuple):
    chunks: int

    @property
    def name(self) -> str:
        return f"chunks{self.chunks}"


_FITS = Fit("fashion-20", 20), Fit("fashion-default", None), Fit("noise-150", 150, has_peer=False)


@contextmanager
def _two_workers() -> Iterator[Any]:
    from distributed import Client, LocalCluster

    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": scheduler, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as workers, Client(workers) as client:
        yield client


def _scattered(client: Any, X: Any, count: int) -> Any:
    import dask.array as da

    chunks, workers = np.array_split(X, count), list(client.nthreads())
    held = [client.scatter(c, workers[i % 2], hash=False) for i, c in enumerate(chunks)]
    return da.concatenate(
        [da.from_delayed(future, c.shape, c.dtype) for future, c in zip(held, chunks, strict=True)]
    ).persist()


def _labelled(model: Any, X: Any) -> tuple[Any, Any]:
    return model.fit(X), np.asarray(model.labels_)


def _race(session: Session, client: Any, case: Fit) -> Result:
    if case.name.startswith("fashion"):
        X = session.load(Workload("fashion", _K))
    else:
        X = np.random.default_rng(0).standard_normal((session.options.rows or 2_000_000, 128), "f")
    chunked = _scattered(client, X, _CHUNKS)
    options: dict[str, Any] = {"random_state": 0}
    if case.iterations:
        options = {"init": random_start(X, _K), "max_iter": case.iterations, "tol": 0}
    entrants = {"Dask": ("kmeans_accel", chunked), "in memory": ("kmeans_accel", X)}
    if case.has_peer and not session.options.ours:
        entrants["dask-ml"] = "dask_ml.cluster", chunked
    result: Result = {"seconds": {}, "sse": {}}
    for name, (module, data) in entrants.items():
        make = partial(import_module(module).KMeans, _K)
        _labelled(make(init=X[:_K], max_iter=2), data[:: len(X) // 8000])
        seconds, (model, labels) = best_time(partial(_labelled, make(**options), data), budget=5)
        result["seconds"][name] = seconds
        result["sse"][name] = sse(X, np.asarray(model.cluster_centers_), labels)
    return result


def _fit_cells(result: Result) -> list[str]:
    seconds, errors = result["seconds"], result["sse"]
    cells = [f"{seconds['Dask']:.3g}", f"{seconds['in memory']:.3g}", "", "", ""]
    if "dask-ml" in seconds:
        ratio, gap = seconds["dask-ml"] / seconds["Dask"], errors["Dask"] / errors["dask-ml"] - 1
        cells[2:] = f"{seconds['dask-ml']:.3g}", f"**{ratio:.1f}×**", f"{gap:+.2%}"
    return cells


def _traffic(client: Any, case: Traffic) -> Result:
    """The difference between a long and a short fit, on chunks too small to take any work."""
    import psutil

    from kmeans_accel import KMeans

    X = np.random.default_rng(0).standard_normal((case.chunks * 512, _TRAFFIC_COLUMNS), "f")
    chunked = _scattered(client, X, case.chunks)

    def meters() -> Any:
        sent = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
        return np.array([sent, client.run_on_scheduler(time.thread_time), time.perf_counter()])

    def cost(iterations: int) -> tuple[Any, int]:
        before = meters()
        model = KMeans(_K, init=X[:_K] / 100, max_iter=iterations, tol=0).fit(chunked)
        return meters() - before, model.n_iter_

    with patch("kmeans_accel.backends.cluster._JOINED_BYTES", 0):
        _, (short, few), (long, many) = cost(1), cost(2), cost(2 + _TRAFFIC_PASSES)
    return dict(zip(("bytes", "scheduler", "wall"), (long - short) / (many - few), strict=True))


def _traffic_cells(result: Result) -> list[str]:
    return [
        f"{result['bytes'] / 1e6:.1f}",
        *(f"{1e3 * result[t]:.0f}" for t in ("scheduler", "wall")),
    ]


def run(session: Session) -> None:
    with _two_workers() as client:
        race, measure = partial(_race, session, client), partial(_traffic, client)
        fits = session.measure("cluster", _FITS, race, lambda each: str(_fit_cells(each)))
        cases = map(Traffic, (8, 32, 128))
        passes = session.measure("traffic", cases, measure, lambda each: str(_traffic_cells(each)))
    header = ["case", "Dask (s)", "in memory (s)", "dask-ml (s)", "speed-up", "our SSE against its"]
    rows = ([name, *_fit_cells(result)] for name, result in fits.items())
    session.publish("cluster", markdown_table(header, rows), _PAGE)
    header = ["case", "sent (MB)", "scheduler's CPU (ms)", "whole iteration (ms)"]
    rows = ([name, *_traffic_cells(result)] for name, result in passes.items())
    session.publish("traffic", markdown_table(header, rows), _PAGE)
