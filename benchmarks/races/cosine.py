"""The cosine against the Euclidean distance: 20 iterations from the same start."""

from functools import partial

from benchmarks.peers import OURS, estimator
from benchmarks.races.iterations import ITERATIONS
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time
from benchmarks.workloads import Workload, glosses, random_start

_WORKLOADS = (
    Workload("tokens", 512),
    Workload("fashion", 256),
    Workload("noise", 256),
    Workload("flights", 256),
    Workload("glosses", 100),
)
_TURNS, _TURN_SECONDS = 6, 0.5
_ANGULAR = estimator("cosine", "kmeans_accel", backend="cpu", metric="cosine")


def _measure(session: Session, workload: Workload) -> Result:
    if workload.dataset == "glosses":
        X = glosses(session.folders)[: session.options.rows].astype("float32")
    else:
        X = session.load(workload)
    # A row of zeros is no start for the cosine.
    start = random_start(X[abs(X).sum(axis=1) > 0], workload.k)
    # Neither is asked for more iterations than the other makes. These fits also compile.
    count = min(each.iterate(X, start, ITERATIONS).n_iter for each in (OURS, _ANGULAR))
    calls = [partial(each.iterate, X, start, count) for each in (OURS, _ANGULAR)]
    # They take turns, so that one slow spell of the machine cannot decide.
    turns = [[best_time(call, _TURN_SECONDS)[0] for call in calls] for _ in range(_TURNS)]
    euclidean, cosine = map(min, zip(*turns, strict=True))
    return {"euclidean": euclidean, "cosine": cosine}


def _cells(result: Result) -> list[str]:
    ratio = result["cosine"] / result["euclidean"]
    return [f"{result['euclidean']:.3g}", f"{result['cosine']:.3g}", f"**{ratio:.2f}×**"]


def run(session: Session) -> None:
    measure = partial(_measure, session)
    results = session.measure("cosine", _WORKLOADS, measure, lambda each: "  ".join(_cells(each)))
    rows = [[name, *_cells(result)] for name, result in results.items()]
    header = ["workload", "Euclidean (s)", "cosine (s)", "cost"]
    session.publish("cosine", markdown_table(header, rows), "embeddings.md")
