"""20 iterations from the same start, in float32 and float64."""

from argparse import ArgumentParser
from functools import partial

from benchmarks.peers import PEERS
from benchmarks.session import Result, Session
from benchmarks.standard import race_workloads
from benchmarks.timing import race_iterations
from benchmarks.workloads import Workload, random_start

ITERATIONS = 20
_DTYPES = ("float32", "float64")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--dtype", nargs="+", choices=_DTYPES, default=_DTYPES)


def measure(session: Session, dtype: str, workload: Workload) -> Result:
    X = session.load(workload, dtype)
    return race_iterations(session.contestants(PEERS), X, random_start(X, workload.k), ITERATIONS)


def run(session: Session) -> None:
    for dtype in session.options.dtype:
        race_workloads(session, f"iterations-{dtype}", partial(measure, session, dtype))
