"""A whole fit with default parameters, over three seeds."""

from functools import partial
from statistics import fmean
from typing import NamedTuple

from benchmarks.peers import OURS, PEERS
from benchmarks.report import SSE_TOLERANCE, speed_line, speed_table, sse_gaps
from benchmarks.session import Result, Session
from benchmarks.timing import race, warmed
from benchmarks.workloads import WORKLOADS, Workload

_SEEDS = range(3)
# One seed's SSE can stray by 2% in any library, so a gap over three seeds is measured over more.
_MANY_SEEDS = range(16)
# The seeds already average out noise, so only short fits are repeated.
_BUDGET_SECONDS = 0.5


class Case(NamedTuple):
    workload: Workload
    seed: int

    @property
    def name(self) -> str:
        return f"{self.workload.name}-seed{self.seed}"


def _measure(session: Session, case: Case) -> Result:
    X = session.load(case.workload)
    able = warmed(session.contestants(peer for peer in PEERS if peer.default_fit), X.dtype)
    fits = {
        each.name: partial(each.default_fit, X, case.workload.k, case.seed)
        for each in able
        if each.default_fit
    }
    fits[OURS.name]()
    return race(fits, X, _BUDGET_SECONDS)


def _mean(runs: list[Result]) -> Result:
    return {
        figure: {name: fmean(run[figure][name] for run in runs) for name in by_contestant}
        for figure, by_contestant in runs[0].items()
    }


def _means(session: Session, table: str, cases: list[Case]) -> dict[str, Result]:
    """By workload, over its seeds."""
    results = session.measure(table, cases, partial(_measure, session), speed_line)
    runs: dict[str, list[Result]] = {}
    for case in cases:
        if case.name in results:
            runs.setdefault(case.workload.name, []).append(results[case.name])
    return {name: _mean(each) for name, each in runs.items()}


def _is_worse(result: Result) -> bool:
    return max(sse_gaps(result).values()) > SSE_TOLERANCE


def run(session: Session) -> None:
    means = _means(session, "fit", [Case(each, seed) for each in WORKLOADS for seed in _SEEDS])
    if not means or session.options.ours:
        return
    session.publish("fit", speed_table(means))
    doubtful = [each for each in WORKLOADS if each.name in means and _is_worse(means[each.name])]
    if doubtful:
        cases = [Case(each, seed) for each in doubtful for seed in _MANY_SEEDS]
        means = _means(session, "fit-seeds", cases)
        session.publish("fit-seeds", speed_table(means))
        for name, result in means.items():
            session.check(not _is_worse(result), f"{name}: our SSE is over 1% above a peer's")
