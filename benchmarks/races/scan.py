"""A search for cliffs, over about 150 shapes of synthetic data."""

import warnings
from collections.abc import Iterator, Mapping
from functools import partial
from math import isqrt, log2
from typing import NamedTuple

import numpy as np

from benchmarks.peers import OURS, PEERS, SCIKIT_LEARN, Array, Contestant
from benchmarks.report import (
    DOCS,
    SSE_TOLERANCE,
    of_peers,
    speed_line,
    speed_summary,
    speedup,
    sse_gaps,
)
from benchmarks.session import Result, Session
from benchmarks.synthetic import KINDS
from benchmarks.timing import best_time, race_iterations, warmed
from benchmarks.workloads import random_start

_ITERATIONS = 10
_WIDTHS = (1, 2, 3, 7, 16, 33, 100, 257, 768, 1536)
_CLUSTERS = (2, 7, 33, 255, 1500)
# The (n, d, k) that reach the limits of the scan: 1e7 rows, 2 GB, k = 16,384 and n·d·k = 1e11.
_CORNERS = (
    (10_000_000, 1, 2),
    (9_999_991, 3, 7),
    (325_001, 1536, 2),
    (43_399, 1536, 1500),
    (163_841, 2, 16_384),
    (163_841, 33, 16_384),
)
_PANELS = ("few rows", "more rows", "many rows", "at the limits")
_BUDGET_SECONDS = 0.6
# Under this time the race is of call overhead, where faiss checks no input and offers no estimator.
_OVERHEAD_SECONDS = 0.005
# A peer this many times slower than another on a sample is left out of a long race.
_HOPELESS = 2.5


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    kind: str
    panel: int

    @property
    def name(self) -> str:
        return f"d{self.d}-k{self.k}-n{self.n}-{self.kind}"


def _row_counts(d: int, k: int) -> list[int]:
    """The fewest rows allowed, about as many as a peer labels in 50 ms, and a count between."""
    fewest = max(100, 10 * k) + 1
    most = int(1e10 / (k * (d + 100) + 80 * d + 1600)) | 1
    return [fewest, isqrt(fewest * most), most] if most > 1.5 * fewest else [fewest]


def _shapes() -> Iterator[Shape]:
    kinds = list(KINDS)
    for column, d in enumerate(_WIDTHS):
        for row, k in enumerate(_CLUSTERS):
            for panel, n in enumerate(_row_counts(d, k)):
                yield Shape(n, d, k, kinds[(column + row + 2 * panel) % len(kinds)], panel)
    for position, (n, d, k) in enumerate(_CORNERS):
        yield Shape(n, d, k, kinds[position % len(kinds)], len(_PANELS) - 1)


def _contenders(X: Array, k: int) -> list[Contestant]:
    """The peers that might be fastest. Where labelling is most of the work, a sample tells."""
    if k < 100 or len(X) * k * (X.shape[1] + 100) < 5e9:
        return list(PEERS)
    sample = X[: max(len(X) // 10, 2 * k)]
    start = random_start(X, k)
    times = [
        best_time(partial(peer.iterate, sample, start, 1), budget=0)[0]
        for peer in warmed(PEERS, X.dtype)
    ]
    return [peer for peer, time in zip(PEERS, times, strict=True) if time < _HOPELESS * min(times)]


def _measure(session: Session, shape: Shape) -> Result:
    n = max(min(shape.n, session.options.rows or shape.n), 10 * shape.k)
    X = KINDS[shape.kind](np.random.default_rng(shape[:3]), n, shape.d, shape.k)
    contestants = session.contestants(() if session.options.ours else _contenders(X, shape.k))
    result = race_iterations(contestants, X, random_start(X, shape.k), _ITERATIONS, _BUDGET_SECONDS)
    peers = of_peers(result["seconds"])
    if SCIKIT_LEARN.name in peers and min(peers.values()) < _OVERHEAD_SECONDS:
        result["seconds"] = {
            name: result["seconds"][name] for name in (OURS.name, SCIKIT_LEARN.name)
        }
    return result


def _plot(shapes: list[Shape], results: Mapping[str, Result]) -> None:
    from matplotlib.figure import Figure

    clusters = sorted({shape.k for shape in shapes})
    figure = Figure(figsize=(14, 8), layout="constrained")
    figure.suptitle("The fastest peer's time over ours, above the number of rows and kind of data")
    for panel, axes in enumerate(figure.subplots(2, 2).flat):
        grid = np.full((len(clusters), len(_WIDTHS)), np.nan)
        for shape in (shape for shape in shapes if shape.panel == panel):
            row, column = clusters.index(shape.k), _WIDTHS.index(shape.d)
            ratio = speedup(results[shape.name])
            grid[row, column] = log2(ratio)
            write = partial(axes.text, column, ha="center", color="w" if ratio > 20 else "k")
            write(row + 0.1, f"{ratio:.3g}×", size=9, weight="bold")
            write(row - 0.38, f"{shape.n:,}\n{shape.kind}", size=7)
        axes.imshow(grid, cmap="RdBu", vmin=-7, vmax=7, origin="lower", aspect="auto")
        axes.set_xticks(range(len(_WIDTHS)), map(str, _WIDTHS))
        axes.set_yticks(range(len(clusters)), map(str, clusters))
        axes.set(title=_PANELS[panel], xlabel="columns", ylabel="clusters")
    figure.savefig(DOCS / "scan.png", dpi=100)


def run(session: Session) -> None:
    warnings.filterwarnings("ignore", "Number of distinct clusters")
    shapes = list(_shapes())
    results = session.measure("scan", shapes, partial(_measure, session), speed_line)
    if not results or session.options.ours:
        return
    slower = [name for name, result in results.items() if speedup(result) < 1]
    worse = [
        name for name, result in results.items() if min(sse_gaps(result).values()) > SSE_TOLERANCE
    ]
    session.publish(
        "scan",
        "![Heat map of the speed-up by columns, clusters and rows](scan.png)\n\n"
        f"{len(results)} shapes. {speed_summary(results)} Slower than a peer on: "
        f"{', '.join(slower) or 'none'}. SSE over 1% above every peer's on: "
        f"{', '.join(worse) or 'none'}.",
    )
    if session.is_complete("scan"):
        _plot(shapes, results)
