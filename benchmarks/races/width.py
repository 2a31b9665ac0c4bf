"""Every public call beside scikit-learn's, on each form of input, at three sizes."""

import warnings
from argparse import ArgumentParser
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_iris

from benchmarks.entries import ENTRIES, FORMS, Call
from benchmarks.peers import OURS, SCIKIT_LEARN
from benchmarks.report import markdown_table, of_peers, speed_summary, speedup
from benchmarks.session import Result, Session
from benchmarks.synthetic import KINDS
from benchmarks.timing import best_time

_MODULES = {OURS.name: "kmeans_accel", SCIKIT_LEARN.name: "sklearn.cluster"}
_BUDGET_SECONDS = 0.3
# A call that takes scikit-learn longer than this must be faster by a margin.
_LONG_SECONDS = 0.1


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    kind: str

    @classmethod
    def parse(cls, text: str) -> "Shape":
        n, d, k, kind = text.split(",")
        return cls(int(n), int(d), int(k), kind)


_SHAPES = (
    Shape(150, 5, 4, "tails"),
    Shape(10_000, 90, 20, "sheet"),
    Shape(2_000_000, 20, 8, "blobs"),
)


class Cell(NamedTuple):
    entry: str
    form: str
    shape: Shape

    @property
    def name(self) -> str:
        return f"{self.entry}-{self.form}-{self.shape.n}"


_IRIS = Shape(150, 4, 3, "iris")
_SMALLEST = Cell("fit", "iris", _IRIS), Cell("predict", "iris", _IRIS._replace(n=1))


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--shape", type=Shape.parse, metavar="N,D,K,KIND", help="a trial, which saves nothing"
    )


@lru_cache(1)
def _input(form: str, shape: Shape) -> Any:
    return FORMS[form](KINDS[shape.kind](np.random.default_rng(9), *shape[:3]))


def _call(cell: Cell, name: str) -> Call:
    library = import_module(_MODULES[name])
    if cell not in _SMALLEST:
        return ENTRIES[cell.entry](library, _input(cell.form, cell.shape), cell.shape.k)
    X = load_iris().data
    fit = ENTRIES["fit"](library, X, cell.shape.k)
    return fit if cell.entry == "fit" else partial(fit().predict, X[:1])


def _measure(session: Session, cell: Cell) -> Result:
    calls = {each.name: _call(cell, each.name) for each in session.contestants([SCIKIT_LEARN])}
    calls[OURS.name]()
    seconds = {name: best_time(call, _BUDGET_SECONDS)[0] for name, call in calls.items()}
    # Short calls get more turns, so that one slow spell of the machine cannot decide.
    longest = max(seconds.values())
    for _ in range(3 if longest <= _LONG_SECONDS else int(longest <= 10 * _LONG_SECONDS)):
        for name, call in calls.items():
            seconds[name] = min(seconds[name], best_time(call, _BUDGET_SECONDS)[0])
    return {"seconds": seconds}


def _goal(cell: Cell, result: Result) -> float:
    if cell not in _SMALLEST and result["seconds"][SCIKIT_LEARN.name] <= _LONG_SECONDS:
        return 1
    return 1.2 if cell.entry == "transform" else 2


def _line(result: Result) -> str:
    times = "  ".join(f"{name} {time:<9.3g}" for name, time in result["seconds"].items())
    return f" {speedup(result):5.1f}×  {times}" if of_peers(result["seconds"]) else f" {times}"


def _tables(shapes: list[Shape], results: Mapping[str, Result]) -> Iterator[str]:
    def figure(cell: Cell) -> str:
        if not (result := results.get(cell.name)):
            return "-"
        long = result["seconds"][SCIKIT_LEARN.name] > _LONG_SECONDS
        return f"**{speedup(result):.1f}**" if long else f"{speedup(result):.1f}"

    for shape in shapes:
        rows = [[entry, *(figure(Cell(entry, form, shape)) for form in FORMS)] for entry in ENTRIES]
        title = f"{shape.n:,} × {shape.d}, k = {shape.k}, {shape.kind}"
        yield markdown_table([title, *FORMS], rows)
    fit, predict = map(figure, _SMALLEST)
    yield f"A fit on Iris: {fit}×. `predict` on one of its rows: {predict}×."
    yield speed_summary(results)


def run(session: Session) -> None:
    warnings.filterwarnings("ignore", "Number of distinct clusters")
    trial = session.options.shape
    session.official &= not trial
    shapes = [trial] if trial else list(_SHAPES)
    cells = [Cell(entry, form, shape) for shape in shapes for form in FORMS for entry in ENTRIES]
    cells += [] if trial else _SMALLEST
    results = session.measure("width", cells, partial(_measure, session), _line)
    if not results or session.options.ours:
        return
    session.publish("width", "\n\n".join(_tables(shapes, results)))
    for cell in cells:
        if result := results.get(cell.name):
            goal = _goal(cell, result)
            session.check(speedup(result) >= goal, f"{cell.name} is under {goal}×")
