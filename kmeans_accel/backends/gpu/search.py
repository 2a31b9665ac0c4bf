"""The search for nearest centres: a chain of kernels that never waits for the host.

Bounds keep most rows in place. The others pass through the float16 screen, the float32 screen and
the float64 definition, each of which settles the rows that it can prove. Sorted narrow rows take
the screen by boxes in place of the bounds and both screens.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Launch, Queue, Table
from kmeans_accel.backends.gpu.screens import Halves, Points
from kmeans_accel.backends.gpu.source import BLOCK, BOX_ROWS, PANEL, RUN, SHORTLIST, WARP
from kmeans_accel.backends.gpu.survey import Frame
from kmeans_accel.backends.protocol import Array

# Two staged blocks fit on a multiprocessor, and each runs through many tiles.
_STAGED_SHARE = 1 / 8
# Rows first meet the movers alone if these are at most this share of so many centres or more.
_FEW_MOVERS, _MANY_CENTERS = 0.75, 2 * PANEL + 1


class Assignment(NamedTuple):
    labels: Array
    upper: Array
    lower: Array


class Centers(NamedTuple):
    exact: Table
    by_column: Array
    drifts: Array
    largest_drift: Array
    movers: Queue


class Ranks(NamedTuple):
    best: Array
    second: Array
    winners: Array


class Shortlists(NamedTuple):
    queue: Queue
    thresholds: Array
    lengths: Array
    centers: Array


class Search:
    """Labels for k centres, with bounds that spare work when the centres move but little."""

    def __init__(
        self, device: Device, X: Table, frame: Frame, packed: Halves | Points | None, k: int
    ) -> None:
        self._device, self._X, self._frame = device, X, frame
        xp, n, d = device.xp, X.n, X.d
        # Six queue lengths and three peaks, in one array that one call resets.
        self._counters = counters = xp.zeros(9, np.uint64)
        self.assignment = Assignment(
            xp.zeros(n, np.int32), xp.full(n, np.inf, np.float32), xp.zeros(n, np.float32)
        )
        self._centers = Centers(
            Table.of(xp.zeros((k, d), np.float64)),
            xp.empty((d, k), np.float64),
            xp.empty(k, np.float32),
            counters[6:7],
            Queue(xp.empty(k, np.uint32), counters[5:6]),
        )
        self.labels, self.centers = self.assignment.labels, self._centers.exact

        # A stage reads one queue and fills the next, so two arrays can take turns.
        storage = xp.empty(n, np.uint32), xp.empty(n, np.uint32)
        self.queues = [Queue(storage[i % 2], counters[i : i + 1]) for i in range(5)]
        stirred, loose, close, unsure, rest = self.queues
        self._move = device.bind("move_centers", k * WARP, frame, self._centers)
        if isinstance(packed, Points):
            self._chain = self._box_stages(packed, rest)
        elif packed is None:
            self._chain = [self._loosen(-1), *self._plain_stages(loose, rest, few=0)]
        else:
            self._chain = self._tensor_stages(packed, stirred, loose, close, unsure)
            self._chain += self._plain_stages(unsure, rest, few=device.max_blocks)

    def run(self, centers: Array) -> None:
        """Bring `labels` up to these centres."""
        fresh = self._device.table(centers)
        if (fresh.n, fresh.d) != (self.centers.n, self.centers.d):
            raise ValueError(f"Expected {self.centers.cells.shape} centres, not {centers.shape}.")
        self._counters.fill(0)
        self._move(fresh)
        for launch in self._chain:
            launch()

    def distances(self) -> Array:
        """Each row's distance to its centre."""
        X = self._X
        distances = self._device.xp.empty(X.n, np.float64)
        self._device.run("measure_own", X.n, X, self.centers, self.labels, distances)
        return distances

    def margins(self) -> Array:
        """How much farther each row's second nearest centre is."""
        X = self._X
        margins = self._device.xp.empty(X.n, np.float64)
        self._device.run("measure_margins", X.n, X, self.centers, margins)
        return margins

    def _loosen(self, few: int) -> Launch:
        n, (stirred, loose) = self._X.n, self.queues[:2]
        return self._device.bind(
            "loosen_bounds", n // RUN, n, self._centers, self.assignment, loose, few, stirred
        )

    def _tensor_stages(
        self, rows: Halves, stirred: Queue, loose: Queue, close: Queue, unsure: Queue
    ) -> list[Launch]:
        device, X, exact, assignment = self._device, self._X, self._centers, self.assignment
        xp, bind, n, k = device.xp, device.bind, X.n, self.centers.n
        staged, proving = partial(bind, share=_STAGED_SHARE), 2 * n // RUN
        centers, pack = Halves.for_centers(device, self.centers, self._frame, self._counters[7:])
        ranks = Ranks(xp.empty(n, np.float32), xp.empty(n, np.float32), xp.empty(n, np.int32))
        listed = xp.empty((n, SHORTLIST), np.int32)
        lists = Shortlists(close, xp.empty(n, np.float32), xp.empty(n, np.int32), listed)
        if k < _MANY_CENTERS:
            stages = [self._loosen(-1), pack]
        else:
            moved = centers.like(device)
            stages = [
                self._loosen(int(_FEW_MOVERS * k)),
                pack,
                bind("gather_halves", k * WARP, centers, exact.movers, moved),
                staged("screen_tensor", n, rows, stirred, moved, exact.movers.length, ranks),
                bind(
                    "prove_stirred", proving, rows, stirred, moved, ranks, exact, assignment, loose
                ),
            ]
        return [
            *stages,
            staged("screen_tensor", n, rows, loose, centers, xp.full(1, k, np.uint64), ranks),
            bind("prove_scores", proving, rows, loose, centers, ranks, assignment, lists),
            staged("fill_shortlists", n, rows, centers, k, lists),
            bind("decide_shortlists", n * SHORTLIST, X, exact, assignment, lists, unsure),
        ]

    def _box_stages(self, rows: Points, rest: Queue) -> list[Launch]:
        bind, n, k = self._device.bind, self._X.n, self.centers.n
        centers, pack = Points.for_centers(self._device, self.centers, self._frame)
        written, threads = self._device.xp.full(n, -1, np.int32), -(-n // BOX_ROWS) * WARP
        return [
            pack,
            bind("screen_boxes", threads, n, rows, k, centers, written, self.labels, rest),
            bind("decide_exactly", n * BLOCK, *self._problem(), rest),
        ]

    def _plain_stages(self, queue: Queue, rest: Queue, few: int) -> list[Launch]:
        bind, n = self._device.bind, self._X.n
        return [
            bind("screen_plain", n, *self._problem(), queue, rest, few),
            bind("decide_exactly", n * BLOCK, *self._problem(), rest),
        ]

    def _problem(self) -> tuple[Table, Frame, Centers, Assignment]:
        return self._X, self._frame, self._centers, self.assignment
