"""The copies of rows and centres that the screens read."""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Launch, Table
from kmeans_accel.backends.gpu.source import BOX_COLUMNS, PADDING_OFFSET, PANEL
from kmeans_accel.backends.gpu.survey import Frame
from kmeans_accel.backends.protocol import Array

# The columns of one tensor-core instruction.
_PRODUCT_COLUMNS = 16
_PACKING_LANES = 8
# With few columns and few centres, the tensor cores would multiply mostly padding.
_MIN_TENSOR_COLUMNS, _MIN_TENSOR_CENTERS = 12, 48


def suits_tensor_cores(device: Device, d: int, k: int) -> bool:
    return device.tensor_cores and (d >= _MIN_TENSOR_COLUMNS or k >= _MIN_TENSOR_CENTERS)


class Halves(NamedTuple):
    """In float16, for the tensor cores."""

    cells: Array
    offsets: Array
    residuals: Array
    peaks: Array | None
    width: int

    @classmethod
    def empty(cls, device: Device, n: int, d: int, peaks: Array | None = None) -> "Halves":
        xp, width = device.xp, -(-d // _PRODUCT_COLUMNS) * _PRODUCT_COLUMNS
        offsets, residuals = xp.empty(n, np.float32), xp.empty(n, np.float32)
        return cls(xp.empty((n, width), np.uint16), offsets, residuals, peaks, width)

    @classmethod
    def of_rows(cls, device: Device, X: Table, frame: Frame) -> "Halves":
        halves = cls.empty(device, X.n, X.d)
        device.run("pack_halves", X.n * _PACKING_LANES, X, frame, 1, halves)
        return halves

    @classmethod
    def for_centers(
        cls, device: Device, centers: Table, frame: Frame, peaks: Array
    ) -> tuple["Halves", Launch]:
        """Whole panels, and the launch that fills them in."""
        halves = cls.empty(device, -(-centers.n // PANEL) * PANEL, centers.d, peaks)
        halves.cells.fill(0)
        halves.offsets.fill(PADDING_OFFSET)
        threads = centers.n * _PACKING_LANES
        return halves, device.bind("pack_halves", threads, centers, frame, -1, halves)

    def like(self, device: Device) -> "Halves":
        """Room for some of these."""
        return self.empty(device, len(self.cells), self.width, self.peaks)


class Points(NamedTuple):
    """In float32, for the screen by boxes."""

    cells: Array
    order: Array | None

    @classmethod
    def of_rows(cls, device: Device, X: Table, frame: Frame) -> "Points":
        places = device.xp.empty(X.n, np.uint32)
        device.run("place_on_curve", X.n, X, frame, places)
        order = device.xp.argsort(places)
        points = cls(device.xp.empty((X.n, BOX_COLUMNS), np.float32), order)
        device.run("pack_points", X.n, X, frame, points)
        return points

    @classmethod
    def for_centers(cls, device: Device, centers: Table, frame: Frame) -> tuple["Points", Launch]:
        points = cls(device.xp.empty((centers.n, BOX_COLUMNS), np.float32), None)
        return points, device.bind("pack_points", centers.n, centers, frame, points)
