"""The origin and scale in which screens see the data.

Centring keeps an offset from using up float32's digits, and scaling by a power of two keeps squares
in range. Any frame gives the same labels; a poor one only leaves more to the float64 decision.
"""

import math
from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import F32, F64, U8, Bundle, Kernel, helper, padded, pieces
from kmeans_accel.backends.cpu.operations import at, local, present, view
from kmeans_accel.backends.cpu.simd import (
    absolute,
    convert,
    full,
    greatest,
    load,
    maximum,
    minimum,
    store,
    where,
)
from kmeans_accel.backends.cpu.source import Source, cells, row_at
from kmeans_accel.backends.cpu.threads import Team

ROUNDOFF = 2.0**-24
"""The relative error of one float32 operation."""

WILD = 2.0**40
"""No screen rules on a row that lies this far out in the frame, or that is not finite."""

TINY = 2.0**-80
"""In the frame, this exceeds all that underflow can take from a squared distance."""

# The typical distance from the middle is the median over this many rows.
_SPREAD_ROWS = 15
# Rows this many times farther out than the typical one do not pull the origin.
_OUTLYING = 4
# The origin's error adds to every centre's norm, and so to the int8 screen's error. A fit averages
# one row in 32 for it, within these limits.
_LEAST_SAMPLE, _MOST_SAMPLE = 63, 2047
# Values from here on will be refused, and must only not spoil the frame.
_REFUSED = 1e160


class Frame(Bundle):
    origin: F64
    single_origin: F32
    """The same values, if the rows are float32 and subtracting these cannot overflow."""
    scale: float
    reach: float
    """No cell of a row that is not wild is larger than this."""


def repeated(frame: Frame, d: int, times: int) -> Frame:
    """The frame for this many rows laid end to end."""
    origin = np.tile(frame.origin[:d], times)
    single_origin = None if frame.single_origin is None else origin.astype(np.float32)
    return Frame(origin=origin, single_origin=single_origin, scale=frame.scale)


class _Survey(Bundle):
    source: Source
    step: int
    width: int
    origin: F64
    """`width` values, and then the typical distance from them in the farthest column."""


@helper
def _median(a: Any, b: Any, c: Any) -> Any:
    return maximum(minimum(a, b), minimum(maximum(a, b), c))


@helper
def _spread(source: Source, row: U8, middle: F64) -> Any:
    spreads = full(0, np.float64, LANES)
    for column in range(0, source.d, LANES):
        gaps = absolute(cells(source, row, column) - load(middle, column, LANES))
        spreads = maximum(spreads, where(gaps < _REFUSED, gaps, _REFUSED))
    return greatest(spreads)


@Kernel
def _survey(job: _Survey, _: int, scratch: U8) -> None:
    """Find a middle that outliers cannot move, a median of medians, and average rows near it."""
    source, width = job.source, job.width
    middle = view(at(scratch, source.buffer_size), np.float64)
    for pick in range(9):
        row = row_at(source, (2 * pick + 1) * source.n // 18, scratch)
        for column in range(0, width, LANES):
            store(middle, pick * width + column, cells(source, row, column))
    for turn in range(4):
        first, step = (3 * turn * width, width) if turn < 3 else (0, 3 * width)
        for place in range(first, first + width, LANES):
            values = load(middle, place, LANES)
            values = _median(
                values, load(middle, place + step, LANES), load(middle, place + 2 * step, LANES)
            )
            store(middle, place, where(absolute(values) < _REFUSED, values, 0))
    spreads = local(np.float64, _SPREAD_ROWS)
    for pick in range(_SPREAD_ROWS):
        spread = _spread(source, row_at(source, pick * source.n // _SPREAD_ROWS, scratch), middle)
        for place in range(pick):
            spreads[place], spread = (
                minimum(spreads[place], spread),
                maximum(spreads[place], spread),
            )
        spreads[pick] = spread
    typical, usual = spreads[_SPREAD_ROWS // 2], 0
    for i in range(0, source.n, job.step):
        row = row_at(source, i, scratch)
        spread = _spread(source, row, middle)
        # If most rows are equal, the first that differs gives the scale.
        typical = typical if typical else spread
        if spread <= _OUTLYING * typical and spread < _REFUSED:
            usual += 1
            for column in range(0, width, LANES):
                gaps = cells(source, row, column) - load(middle, column, LANES)
                store(job.origin, column, load(job.origin, column, LANES) + gaps)
    for column in range(width):
        job.origin[column] = middle[column] + job.origin[column] / maximum(usual, 1)
    job.origin[width] = typical


def frame_of(team: Team, source: Source, fitting: bool) -> Frame:
    """A frame around a sample's mean, less its outliers, in which rows have about unit size."""
    single, width = source.single, padded(source.d, LANES)
    sample = min(max(source.n // 32 if fitting else 0, _LEAST_SAMPLE), _MOST_SAMPLE)
    job = _Survey(
        source=source, step=pieces(source.n, sample), width=width, origin=np.zeros(width + 1)
    )
    team.run(_survey, job, 1, 1, source.buffer_size + 72 * width)
    origin = job.origin[:width].astype(np.float32 if single else np.float64)
    offset = float(np.abs(origin).max())
    typical = job.origin.item(width) or offset
    # A larger scale would not fit float32, or would lift float64's own underflow above TINY.
    limit = 120 if single else 450
    scale = 2.0 ** min(max(-math.frexp(typical)[1], -limit), limit)
    return Frame(
        origin=origin.astype(np.float64),
        single_origin=origin if single and offset < 2.0**100 else None,
        scale=scale,
        reach=offset + WILD / scale,
    )


@helper
def framed_cells(frame: Frame, source: Source, row: U8, column: int) -> Any:
    """LANES cells in the frame, as float32, each within one ROUNDOFF (and 2⁻⁵³) of the truth."""
    if source.single and present(frame.single_origin):
        singles = load(view(row, np.float32), column, LANES, source.d)
        return (singles - load(frame.single_origin, column, LANES)) * frame.scale
    doubles = cells(source, row, column)
    return convert((doubles - load(frame.origin, column, LANES)) * frame.scale, np.float32)
