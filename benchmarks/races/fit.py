"""A whole fit with default parameters, over three seeds."""

from functools import partial
from statistics import fmean

from benchmarks.peers import OURS, PEERS
from benchmarks.session import Result, Session
from benchmarks.standard import race_workloads
from benchmarks.timing import race, warmed
from benchmarks.workloads import Workload

_SEEDS = (0, 1, 2)
# The seeds already average out noise, so only short fits are repeated.
_BUDGET_SECONDS = 0.5


def _measure(session: Session, workload: Workload) -> Result:
    X = session.load(workload)
    able = warmed(session.contestants(peer for peer in PEERS if peer.default_fit), X.dtype)
    fits = {
        each.name: partial(each.default_fit, X, workload.k) for each in able if each.default_fit
    }
    fits[OURS.name](_SEEDS[0])
    runs = [
        race({name: partial(fit, seed) for name, fit in fits.items()}, X, _BUDGET_SECONDS)
        for seed in _SEEDS
    ]
    return {
        figure: {name: fmean(run[figure][name] for run in runs) for name in fits}
        for figure in ("seconds", "sse")
    }


def run(session: Session) -> None:
    race_workloads(session, "fit", partial(_measure, session), same_start=False)
