"""A whole fit with default parameters, over three seeds."""

from functools import partial
from statistics import fmean
from typing import NamedTuple

from benchmarks.peers import OURS, PEERS
from benchmarks.report import SSE_TOLERANCE, speed_line, speed_table, sse_gaps
from benchmarks.session import Result, Session
from benchmarks.timing import race, warmed
from benchmarks.workloads import WORKLOADS, Workload

_SEEDS = (0, 1, 2)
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


def run(session: Session) -> None:
    cases = [Case(workload, seed) for workload in WORKLOADS for seed in _SEEDS]
    results = session.measure("fit", cases, partial(_measure, session), speed_line)
    if not results or session.options.ours:
        return
    runs: dict[str, list[Result]] = {}
    for case in cases:
        if case.name in results:
            runs.setdefault(case.workload.name, []).append(results[case.name])
    means = {name: _mean(each) for name, each in runs.items()}
    session.publish("fit", speed_table(means))
    for name, result in means.items():
        for peer, gap in sse_gaps(result).items():
            session.check(gap <= SSE_TOLERANCE, f"{name}: our SSE is {gap:.1%} above {peer}'s")
