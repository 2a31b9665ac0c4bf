"""What the ways of finding nearest centres have in common."""

import math
from typing import Any, Protocol

import numpy as np

from kmeans_accel.backends.cpu.native import F32, F64, I32, I64, Bundle, helper
from kmeans_accel.backends.cpu.operations import present
from kmeans_accel.backends.cpu.source import Source
from kmeans_accel.backends.protocol import Floats, Job

_SPARE_BYTES = 40 << 20
SUMS_PART = 8
"""One part in so many of a job's memory goes to the slabs of its sums."""


class Nearness(Bundle):
    """Seeding's state. Rows are taken a tile at a time, in the order of the path's positions."""

    source: Source
    weights: F64
    distances: F64
    """By row: the distance to the nearest centre so far."""
    order: I32
    """The row at each position, counted from the start of its slab; None if they are the same."""
    slab_rows: int
    scale: float
    ceilings: F32
    """By position: the distance in the frame, rounded up. Zero past the last row."""
    tile_ceilings: F32
    candidates: Source
    hits: I64
    """By candidate and tile: a bit for each row that the candidate may be nearer to."""
    tiles: int


class Assigner(Protocol):
    def assign(self, centers: Source) -> None:
        """Bring the labels that this was made for up to date. The last centres must be intact."""


class Path(Protocol):
    """A screen over one set of rows."""

    @property
    def largest_cell(self) -> float:
        """A bound on the magnitudes in the rows seen so far. Infinite if one may be NaN."""

    def assigner(self, labels: I32, k: int) -> Assigner:
        """The labels may hold anything until the first assignment."""

    def nearness(self) -> Nearness:
        """A bundle with this path's `order`, `slab_rows` and `scale` filled in."""

    def propose(self, nearness: Nearness) -> tuple[Floats, Floats]:
        """Fill in `hits`, and bound each candidate's gain from below and above."""


@helper
def row_at_position(order: I32, slab_rows: int, position: int) -> Any:
    """Undo a path's order. Slabs are a power of two long."""
    return (position & -slab_rows) + order[position] if present(order) else position


@helper
def clear_hits(nearness: Nearness, first_tile: int, last_tile: int) -> None:
    for j in range(nearness.candidates.n):
        for tile in range(first_tile, last_tile):
            nearness.hits[j * nearness.tiles + tile] = 0


def gain_bounds(low: Floats, high: Floats, scale: float) -> tuple[Floats, Floats]:
    """Bounds summed in float32 in the frame, as true bounds in the data's units.

    Wild rows make them infinite or NaN, and then they say nothing.
    """
    low, high = low * (scale**-2 * (1 - 1e-5)), high * (scale**-2 * (1 + 1e-5))
    if math.isfinite(sum(low.tolist()) + sum(high.tolist())):
        return low, high
    known = np.isfinite(low) & np.isfinite(high)
    return np.where(known, low, 0), np.where(known, high, np.inf)


def memory_allowance(source: Source, job: Job) -> int:
    """Bytes that a path may keep, beside labels and seeding's distances."""
    wide = source.array.dtype == np.float32 and source.d >= 64
    per_row = source.row_bytes // 2 - 20 if wide else 2 * source.row_bytes + 8
    usual = source.n * per_row + _SPARE_BYTES
    return usual if job.memory is None else min(usual, job.memory - job.memory // SUMS_PART)
