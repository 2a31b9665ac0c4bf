"""For the cosine: the factor that brings each dense row to unit length."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cosine import FAINT, MAGNIFIED
from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance_cost
from kmeans_accel.backends.cpu.native import F64, U8, Bundle, Kernel, helper, pieces
from kmeans_accel.backends.cpu.operations import at, present
from kmeans_accel.backends.cpu.simd import full, minimum, sqrt, store, total
from kmeans_accel.backends.cpu.source import (
    Source,
    cells,
    centers_source,
    prefetch_cells,
    row_address,
    row_at,
)
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats

_BLOCK_CELLS = 1 << 14


class _ScalesJob(Bundle):
    source: Source
    block_rows: int
    scales: F64
    units: F64


@helper
def unit_scale(square: float, factor: float) -> Any:
    """From the squared length of a row times this factor. NaN if that is not finite."""
    scale = factor / sqrt(square)
    return np.nan if not square < np.inf else scale if scale < np.inf else 0.0


@helper
def row_scale(source: Source, row: U8, upcoming: U8) -> Any:
    """What brings this row to unit length, while the one at the upcoming address is prefetched."""
    for factor in (1.0, MAGNIFIED):
        squares = full(0, np.float64, LANES)
        for column in range(0, source.d, LANES):
            prefetch_cells(source, upcoming, column)
            values = cells(source, row, column) * factor
            squares += values * values
        if not total(squares) < FAINT:
            break
    return unit_scale(total(squares), factor)


@Kernel
def _scale_block(job: _ScalesJob, block: int, scratch: U8) -> None:
    source = job.source
    for i in range(block * job.block_rows, minimum((block + 1) * job.block_rows, source.n)):
        row = row_at(source, i, scratch)
        job.scales[i] = row_scale(source, row, row_address(source, i + source.lookahead))
        for column in range(0, source.d if present(job.units) else 0, LANES):
            unit = cells(source, row, column) * job.scales[i]
            store(at(job.units, i * source.d), column, unit, source.d)


def unit_scales(team: Team, source: Source, units: Floats | None = None) -> Floats:
    """0 for a row of zeros, and NaN for one with a cell that is NaN, infinite or too large.

    `units`, if given, receives the scaled rows.
    """
    size = pieces(_BLOCK_CELLS, source.d)
    job = _ScalesJob(source=source, block_rows=size, scales=np.empty(source.n), units=units)
    cost = size * distance_cost(source.d)
    team.run(_scale_block, job, pieces(source.n, size), cost, source.buffer_size)
    return job.scales


class Directions:
    """Brings centres to unit length. One with no length becomes the first axis."""

    lengths: Floats
    """Those of the last centres."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._units: Floats = np.empty(0)

    def of(self, centers: NDArray[Any]) -> Floats:
        """In float64, and valid until the next call."""
        if self._units.shape != centers.shape:
            self._units = np.empty(centers.shape)
        scales = unit_scales(self._team, centers_source(centers, centers.shape[1]), self._units)
        self._units[scales == 0, 0] = 1
        self.lengths = np.divide(1, scales, out=np.zeros(len(scales)), where=scales > 0)
        return self._units
