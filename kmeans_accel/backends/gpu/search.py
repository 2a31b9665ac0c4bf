"""The search for nearest centres: a chain of kernels that never waits for the host.

Bounds keep most rows in place. The others pass through the float16 screen, the float32 screen and
the float64 definition, each of which settles the rows that it can prove. Sorted narrow rows take
the screen by boxes in place of the bounds and both screens.
"""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Launch, Queue, Table
from kmeans_accel.backends.gpu.screens import Halves, Points
from kmeans_accel.backends.gpu.source import BLOCK, BOX_ROWS, RUN, SHORTLIST, WARP
from kmeans_accel.backends.gpu.survey import Frame
from kmeans_accel.backends.protocol import Array

# Two staged blocks fit on a multiprocessor, and each runs through many tiles.
_STAGED_SHARE = 1 / 8


class Assignment(NamedTuple):
    labels: Array
    upper: Array
    lower: Array


class Centers(NamedTuple):
    exact: Table
    by_column: Array
    drifts: Array
    largest_drift: Array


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
        # Four queue lengths and three peaks, in one array that one call resets.
        self._counters = counters = xp.zeros(7, np.uint64)
        self.assignment = Assignment(
            xp.zeros(n, np.int32), xp.full(n, np.inf, np.float32), xp.zeros(n, np.float32)
        )
        self._centers = Centers(
            Table.of(xp.zeros((k, d), np.float64)),
            xp.empty((d, k), np.float64),
            xp.empty(k, np.float32),
            counters[4:5],
        )
        self.labels, self.centers = self.assignment.labels, self._centers.exact

        # A stage reads one queue and fills the next, so two arrays can take turns.
        storage = xp.empty(n, np.uint32), xp.empty(n, np.uint32)
        self.queues = queues = [
            Queue(storage[stage % 2], counters[stage : stage + 1]) for stage in range(4)
        ]
        self._move = device.bind("move_centers", k * WARP, frame, self._centers)
        if isinstance(packed, Points):
            self._chain = self._box_stages(packed, queues[0])
            return
        self._chain = [
            device.bind("loosen_bounds", n // RUN, n, self._centers, self.assignment, queues[0])
        ]
        if packed is None:
            self._chain += self._plain_stages(queues[0], queues[1], few=0)
        else:
            self._chain += self._tensor_stages(packed, *queues[:3])
            self._chain += self._plain_stages(queues[2], queues[3], few=device.max_blocks)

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

    def _tensor_stages(self, rows: Halves, queue: Queue, close: Queue, rest: Queue) -> list[Launch]:
        xp, bind = self._device.xp, self._device.bind
        X, assignment = self._X, self.assignment
        n, k = X.n, self.centers.n
        centers, pack = Halves.for_centers(
            self._device, self.centers, self._frame, self._counters[5:]
        )
        lists = Shortlists(
            close,
            xp.empty(n, np.float32),
            xp.empty(n, np.int32),
            xp.empty((n, SHORTLIST), np.int32),
        )
        return [
            pack,
            bind("screen_tensor", n, rows, centers, k, assignment, queue, share=_STAGED_SHARE),
            bind("prove_scores", 2 * n // RUN, rows, centers, assignment, queue, lists),
            bind("fill_shortlists", n, rows, centers, k, lists, share=_STAGED_SHARE),
            bind("decide_shortlists", n * SHORTLIST, X, self._centers, assignment, lists, rest),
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
