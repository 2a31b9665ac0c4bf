"""Sparse text at k = 100: 20 iterations from the same start, and a default fit."""

from functools import partial
from typing import NamedTuple

from benchmarks.peers import INTELEX, OURS, SCIKIT_LEARN
from benchmarks.races.iterations import ITERATIONS
from benchmarks.report import SSE_TOLERANCE, speed_line, speed_table, sse_gaps
from benchmarks.session import Result, Session
from benchmarks.timing import race, race_iterations, warmed
from benchmarks.workloads import glosses, random_start

_K = 100


class Case(NamedTuple):
    task: str
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.task}-{self.dtype}"


def _measure(session: Session, case: Case) -> Result:
    X = glosses(session.folders)[: session.options.rows].astype(case.dtype)
    contestants = session.contestants([INTELEX, SCIKIT_LEARN])
    if case.task == "iterations":
        return race_iterations(contestants, X, random_start(X, _K), ITERATIONS)
    # On these rows in float64, intelex raises an internal error as it works out its tolerance.
    failing = INTELEX if case.dtype == "float64" else None
    able = warmed((each for each in contestants if each is not failing), X.dtype)
    fits = {each.name: partial(each.default_fit, X, _K, 0) for each in able if each.default_fit}
    fits[OURS.name]()
    return race(fits, X)


def run(session: Session) -> None:
    cases = [
        Case(task, dtype) for task in ("iterations", "fit") for dtype in ("float32", "float64")
    ]
    results = session.measure("sparse", cases, partial(_measure, session), speed_line)
    if not results or session.options.ours:
        return
    session.publish("sparse", speed_table(results), "embeddings.md")
    for name, result in results.items():
        for peer, gap in sse_gaps(result).items():
            session.check(gap <= SSE_TOLERANCE, f"{name}: our SSE is {gap:.1%} above {peer}'s")
