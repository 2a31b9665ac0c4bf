"""The extra peak memory of a default fit, against the promised limit."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import Array
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.workloads import WORKLOADS, Workload

_MB = 1e6


class Case(NamedTuple):
    workload: Workload
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.workload.name}-{self.dtype}"


def _limit(X: Array, k: int) -> float:
    n, d = X.shape
    by_rows = X.nbytes / 2 if X.dtype == "float32" and d >= 64 else 2 * X.nbytes + 32 * n
    return by_rows + 100 * _MB + 40 * k * d


def _status_bytes(field: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _fit(session: Session, case: Case) -> Result:
    from kmeans_accel import KMeans

    X, k = session.load(case.workload, case.dtype), case.workload.k
    # Linux sets the process's peak back to its present size.
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    KMeans(k, random_state=0, backend="cpu").fit(X)
    return {"input": X.nbytes, "extra": _status_bytes("VmHWM") - before, "limit": _limit(X, k)}


def _measure(session: Session, case: Case) -> Result:
    # A fit here leaves the kernels in Numba's cache, so that the compiler's memory is left out.
    _fit(session, case)
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        return fresh.submit(_fit, session, case).result()


def _cells(result: Result) -> list[str]:
    sizes = [f"{result[figure] / _MB:.0f}" for figure in ("input", "extra", "limit")]
    return [*sizes, f"{result['extra'] / result['limit']:.0%}"]


def run(session: Session) -> None:
    cases = [Case(workload, dtype) for workload in WORKLOADS for dtype in ("float32", "float64")]
    line = "  input {} MB, extra {} MB, limit {} MB: {}".format
    results = session.measure(
        "memory", cases, partial(_measure, session), lambda result: line(*_cells(result))
    )
    header = ["workload", "input (MB)", "extra peak (MB)", "limit (MB)", "share of the limit"]
    rows = ([name, *_cells(result)] for name, result in results.items())
    session.publish("memory", markdown_table(header, rows))
    for name, result in results.items():
        session.check(result["extra"] <= result["limit"], f"{name} is over the memory limit")
