"""A 4 GB file under a limit of 400 MB, against scikit-learn with all of it in memory."""

import threading
from argparse import ArgumentParser
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peers import OURS, SCIKIT_LEARN
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session

LIMIT = 400_000_000
_CELLS = 10**9
_ITERATIONS = 10
_GROUPS, _BLOCK_CELLS = 100, 1 << 22
_SAMPLE_SECONDS = 0.002


class Case(NamedTuple):
    d: int
    k: int

    @property
    def name(self) -> str:
        return f"npy-d{self.d}-k{self.k}"


_CASES = Case(125, 16), Case(125, 256)


def write_rows(path: Path, n: int, d: int) -> None:
    """float32 rows in cubes that overlap, so that rows keep moving."""
    rng = np.random.default_rng(0)
    corners = rng.random((_GROUPS, d), np.float32) / 2
    X, step = np.lib.format.open_memmap(path, "w+", np.float32, (n, d)), _BLOCK_CELLS // d
    for start in range(0, n, step):
        block = rng.random((min(step, n - start), d), np.float32)
        X[start : start + step] = block + corners[rng.integers(_GROUPS, size=len(block))]
    X.flush()


def _private_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])


def _watched(call: Callable[[], Any]) -> tuple[Any, float, int]:
    """The outcome, the seconds, and how far the process's private memory rose."""
    peak = idle = _private_bytes()
    done = threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(_SAMPLE_SECONDS):
            peak = max(peak, _private_bytes())

    threading.Thread(target=sample, daemon=True).start()
    started = perf_counter()
    outcome = call()
    seconds = perf_counter() - started
    done.set()
    return outcome, seconds, peak - idle


def _streamed(path: Path, case: Case) -> Result:
    from kmeans_accel import KMeans

    X = np.load(path, mmap_mode="r")
    make = partial(KMeans, case.k, init=np.array(X[: case.k]), max_iter=_ITERATIONS, tol=0)
    make(memory_limit="8MB", max_iter=2).fit(X[:100_000])
    model, seconds, extra = _watched(lambda: make(memory_limit=LIMIT).fit(X))
    held, held_seconds, _ = _watched(lambda: make(memory_limit="1TB").fit(X))
    return {
        "streamed": seconds,
        OURS.name: held_seconds,
        "extra": extra,
        "labels": model.labels_.nbytes,
        "other labels": int(np.count_nonzero(model.labels_ != held.labels_)),
    }


def streamed(path: Path, case: Case) -> Result:
    """Our fits, with and without the limit, in a new process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(_streamed, path, case).result()


def _measure(session: Session, folder: Path, case: Case) -> Result:
    path = folder / f"{case.d}.npy"
    if not path.exists():
        write_rows(path, session.options.rows or _CELLS // case.d, case.d)
    result = streamed(path, case)
    if not session.options.ours:
        X = np.load(path)
        result[SCIKIT_LEARN.name] = _watched(
            lambda: SCIKIT_LEARN.iterate(X, X[: case.k], _ITERATIONS)
        )[1]
    return result


def _cells(result: Result) -> list[str]:
    times = (result.get(name, np.nan) for name in ("streamed", OURS.name, SCIKIT_LEARN.name))
    sizes = result["extra"], LIMIT + result["labels"]
    return [
        *(f"{t:.3g}" for t in times),
        *(f"{b / 1e6:.0f}" for b in sizes),
        result["other labels"],
    ]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, help="keep the 4 GB file here, for a later run")


def run(session: Session) -> None:
    with TemporaryDirectory() as folder:
        measure = partial(_measure, session, session.options.folder or Path(folder))
        results = session.measure("stream", _CASES, measure, lambda result: str(_cells(result)))
    header = ["case", "streamed (s)", "no limit (s)", "scikit-learn (s)", "peak (MB)"]
    header += ["limit and labels (MB)", "labels that differ"]
    rows = ([name, *_cells(result)] for name, result in results.items())
    session.publish("stream", markdown_table(header, rows), page="large-data.md")
    for name, result in results.items():
        session.check(result["extra"] <= LIMIT + result["labels"], f"{name} is over the limit")
        session.check(not result["other labels"], f"{name}: the limit changed labels")
