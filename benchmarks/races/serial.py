"""The share of each fit that more cores could not shorten."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any
from unittest.mock import patch

from benchmarks.peers import estimator
from benchmarks.races.iterations import ITERATIONS
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time
from benchmarks.workloads import WORKLOADS, Workload, random_start

_CORES = 64
# The least work for which the backend wakes a thread.
_SECONDS_PER_THREAD = 25e-6
_ONE_THREAD = estimator("one thread", "kmeans_accel", backend="cpu", n_threads=1)


def _profile(fit: Callable[[], object]) -> dict[str, float]:
    """Time each launch of a kernel, and note how many threads could have shared it."""
    from kmeans_accel.backends.cpu.threads import Team

    launches: list[tuple[float, int]] = []
    launch = Team.run

    def timed(team: Team, kernel: Any, job: Any, blocks: int, *more: Any, **named: Any) -> None:
        started = perf_counter()
        launch(team, kernel, job, blocks, *more, **named)
        launches.append((perf_counter() - started, blocks))

    with patch.object(Team, "run", timed):
        started = perf_counter()
        fit()
        total = perf_counter() - started
    spread = [(time, min(_CORES, blocks, time // _SECONDS_PER_THREAD)) for time, blocks in launches]
    shared = [(time, threads) for time, threads in spread if threads > 1]
    serial = total - sum(time for time, _ in shared)
    shortest = serial + sum(time / threads for time, threads in shared)
    return {"seconds": total, "serial": serial / total, "ceiling": total / shortest}


def _measure(session: Session, workload: Workload) -> Result:
    X, k = session.load(workload), workload.k
    assert _ONE_THREAD.default_fit
    fits = {
        "iterations": partial(_ONE_THREAD.iterate, X, random_start(X, k), ITERATIONS),
        "fit": partial(_ONE_THREAD.default_fit, X, k, 0),
    }
    for fit in fits.values():
        fit()
    return {name: best_time(partial(_profile, fit), budget=0)[1] for name, fit in fits.items()}


def _cells(result: Result) -> list[str]:
    return [
        cell
        for each in result.values()
        for cell in (f"{each['seconds']:.3g}", f"{each['serial']:.1%}", f"{each['ceiling']:.0f}×")
    ]


def run(session: Session) -> None:
    results = session.measure(
        "serial", WORKLOADS, partial(_measure, session), lambda result: "  ".join(_cells(result))
    )
    shares = "serial share", f"ceiling on {_CORES} cores"
    header = ["workload", "20 iterations (s)", *shares, "default fit (s)", *shares]
    rows = ([name, *_cells(result)] for name, result in results.items())
    session.publish("serial", markdown_table(header, rows))
