"""Labelling all rows, with the same centres."""

from collections.abc import Callable
from functools import partial

from benchmarks.peers import OURS, PEERS, Array, Clustering, Contestant
from benchmarks.races.iterations import ITERATIONS
from benchmarks.session import Result, Session
from benchmarks.standard import race_workloads
from benchmarks.timing import race, warmed
from benchmarks.workloads import Workload, random_start


def _measure(session: Session, workload: Workload) -> Result:
    X = session.load(workload)
    centers = OURS.iterate(X, random_start(X, workload.k), ITERATIONS).centers

    def labelling(contestant: Contestant) -> Callable[[], Clustering]:
        predict: Callable[[Array], Array] = contestant.predictor(centers)
        return lambda: Clustering(centers, predict(X), 0)

    calls = {each.name: labelling(each) for each in warmed(session.contestants(PEERS), X.dtype)}
    calls[OURS.name]()
    return race(calls, X, budget=1.0)


def run(session: Session) -> None:
    race_workloads(session, "predict", partial(_measure, session))
