"""What ten times the rows cost, in time and in memory, for each public call."""

import tracemalloc
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

import kmeans_accel
from benchmarks.entries import ENTRIES, FORMS
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.synthetic import KINDS
from benchmarks.timing import best_time

_TIMES, _MOST_COST = 10, 12
_BUDGET_SECONDS = 5
# A fit's iterations are fixed, since their number by default differs with each set of rows.
_ENTRIES = {name: entry for name, entry in ENTRIES.items() if name not in ("weights", "n_init=10")}
_ENTRIES["fit"] = partial(ENTRIES["fit"], max_iter=20, tol=0)


class Data(NamedTuple):
    """The smaller input. It does not fit a cache either."""

    n: int
    d: int
    k: int
    kind: str
    form: str


_INPUTS = {
    "narrow": Data(2_000_000, 6, 12, "blobs", "float32"),
    "wide": Data(150_000, 200, 24, "sheet", "float32"),
    # With fewer rows, malloc would reuse the pages of only the smaller `transform`.
    "sparse": Data(400_000, 20, 12, "blobs", "sparse"),
}


class Case(NamedTuple):
    entry: str
    rows: str

    @property
    def name(self) -> str:
        return f"{self.entry}-{self.rows}"


@lru_cache(1)
def _both_sizes(data: Data) -> tuple[Any, Any]:
    X = KINDS[data.kind](np.random.default_rng(9), _TIMES * data.n, data.d, data.k)
    return FORMS[data.form](X[: data.n]), FORMS[data.form](X)


def _measure(case: Case) -> Result:
    data, result = _INPUTS[case.rows], Result(seconds=[], bytes=[])
    for X in _both_sizes(data):
        call = _ENTRIES[case.entry](kmeans_accel, X, data.k)
        if not result["seconds"]:
            call()
        tracemalloc.start()
        call()
        result["bytes"].append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        result["seconds"].append(best_time(call, _BUDGET_SECONDS)[0])
    return result


def _costs(result: Result) -> list[float]:
    return [large / small for small, large in result.values()]


def _cell(result: Result | None) -> str:
    return " / ".join(f"{cost:.1f}" for cost in _costs(result)) if result else "-"


def run(session: Session) -> None:
    cases = [Case(entry, rows) for rows in _INPUTS for entry in _ENTRIES]
    results = session.measure("growth", cases, _measure, lambda each: f" {_cell(each)} {each}")
    header = ["time / memory", *(f"{name}, {n:,} × {d}" for name, (n, d, *_) in _INPUTS.items())]
    rows = [
        [entry, *(_cell(results.get(Case(entry, rows).name)) for rows in _INPUTS)]
        for entry in _ENTRIES
    ]
    session.publish("growth", markdown_table(header, rows))
    for name, result in results.items():
        session.check(max(_costs(result)) <= _MOST_COST, f"{name} grows faster than its rows")
