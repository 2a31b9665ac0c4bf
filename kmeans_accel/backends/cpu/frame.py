"""The origin and scale in which screens see the data.

Centring keeps an offset from using up float32's digits, and scaling by a power of two keeps squares
in range. Any frame gives the same labels; a poor one only leaves more to the float64 decision.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import F32, F64, U8, Bundle, helper, padded
from kmeans_accel.backends.cpu.operations import present, view
from kmeans_accel.backends.cpu.simd import convert, load
from kmeans_accel.backends.cpu.source import Source, cells

ROUNDOFF = 2.0**-24
"""The relative error of one float32 operation."""

WILD = 2.0**40
"""No screen rules on a row that lies this far out in the frame, or that is not finite."""

TINY = 2.0**-80
"""In the frame, this exceeds all that underflow can take from a squared distance."""

_SAMPLE_ROWS = 127
_MEDIAN_ROWS = 15
# Rows this many times farther out than the typical one do not pull the origin.
_OUTLYING = 4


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


def frame_of(X: NDArray[Any]) -> Frame:
    """A frame around a sample's mean, less its outliers, in which rows have about unit size."""
    n, d = X.shape
    single = X.dtype == np.float32
    sample = X[:: 1 + (n - 1) // _SAMPLE_ROWS].astype(np.float64)
    # Values that will be refused count as 0 here.
    sample[~(np.abs(sample) < 1e160)] = 0
    few = np.sort(sample[:: 1 + (len(sample) - 1) // _MEDIAN_ROWS], axis=0)
    middle = few[len(few) // 2]
    sample -= middle
    spreads = np.abs(sample).max(axis=1)
    typical = np.sort(spreads)[len(spreads) // 2] or spreads.max() or np.abs(middle).max()
    usual = sample[spreads <= _OUTLYING * typical]
    origin = np.zeros(padded(d, LANES), np.float32 if single else np.float64)
    origin[:d] = middle + usual.sum(axis=0) / len(usual)
    # A larger scale would not fit float32, or would lift float64's own underflow above TINY.
    limit = 120 if single else 450
    scale = 2.0 ** min(max(-math.frexp(typical)[1], -limit), limit)
    offset = float(np.abs(origin).max())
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
