"""Fits with refine=True, against known optima and against breathing k-means."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean
from typing import NamedTuple

from benchmarks.known import FRANTI_SMALL, NEAR, Known
from benchmarks.peers import OURS, SCIKIT_LEARN, Array, Clustering, estimator
from benchmarks.report import markdown_table, speed_line, speed_table
from benchmarks.session import Result, Session
from benchmarks.timing import race, warmed
from benchmarks.workloads import DATASETS, Workload

_PAGE = "choosing-k.md"
_FRANTI_SEEDS, _BREATHING_SEEDS = range(10), range(5)
_BREATHING = [("pcb3038", 100), ("d15112", 200), ("places", 100), ("flights", 64)]
# The seeds already average out noise, so only short fits are repeated.
_BUDGET_SECONDS = 0.3


class Peer(NamedTuple):
    name: str
    fit: Callable[[Array, int, int], Clustering]


def _breathing_fit(X: Array, k: int, seed: int) -> Clustering:
    from bkmeans import BKMeans

    model = BKMeans(n_clusters=k, random_state=seed).fit(X)
    return Clustering(model.cluster_centers_, model.labels_, model.n_iter_)


def _race_seeds(session: Session, X: Array, k: int, peer: Peer, seeds: Iterable[int]) -> Result:
    """The mean `seconds` and `sse` of each contestant, and its SSE `by_seed`."""
    refined = estimator(OURS.name, "kmeans_accel", backend="cpu", refine=True).default_fit
    fits = {OURS.name: refined} | ({} if session.options.ours else {peer.name: peer.fit})
    warmed([SCIKIT_LEARN], X.dtype)
    refined(X, k, 0)
    runs = [
        race({name: partial(fit, X, k, seed) for name, fit in fits.items()}, X, _BUDGET_SECONDS)
        for seed in seeds
    ]
    means = {
        figure: {name: fmean(run[figure][name] for run in runs) for name in fits}
        for figure in ("seconds", "sse")
    }
    return {**means, "by_seed": {name: [run["sse"][name] for run in runs] for name in fits}}


def _measure_franti(session: Session, case: Known) -> Result:
    ((k, reference),) = case.references(session).items()
    peer = Peer(SCIKIT_LEARN.name, SCIKIT_LEARN.default_fit)
    result = _race_seeds(session, case.load(session), k, peer, _FRANTI_SEEDS)
    found = {
        name: sum(sse <= reference * (1 + NEAR) for sse in errors)
        for name, errors in result["by_seed"].items()
    }
    session.check(found[OURS.name] == len(_FRANTI_SEEDS), f"{case.name}: a seed missed the optimum")
    return {**result, "found": found}


def _measure_breathing(session: Session, case: Workload) -> Result:
    X = session.load(case) if case.dataset in DATASETS else Known(case.dataset).load(session)
    result = _race_seeds(session, X, case.k, Peer("bkmeans", _breathing_fit), _BREATHING_SEEDS)
    session.check(
        result["sse"][OURS.name] == min(result["sse"].values()), f"{case.name}: worse SSE"
    )
    return result


def run(session: Session) -> None:
    cases = map(Known, [*FRANTI_SMALL, "birch1", "birch2"])
    results = session.measure("refine-franti", cases, partial(_measure_franti, session), speed_line)
    names = [each.name for each in session.contestants([SCIKIT_LEARN])]
    header = ["set", *(f"{name} ({unit})" for unit in ("seeds", "s") for name in names)]
    rows = [
        [case, *result["found"].values(), *(f"{time:.3g}" for time in result["seconds"].values())]
        for case, result in results.items()
    ]
    session.publish("refine-franti", markdown_table(header, rows), _PAGE)

    workloads = [Workload(*case) for case in _BREATHING]
    measure = partial(_measure_breathing, session)
    results = session.measure("refine-breathing", workloads, measure, speed_line)
    if results and not session.options.ours:
        session.publish("refine-breathing", speed_table(results), _PAGE)
