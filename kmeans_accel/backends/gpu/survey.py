"""One pass over a matrix: its bad cells, its moments, and the bits that its columns use."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.gpu.device import Device, Table
from kmeans_accel.backends.gpu.source import TYPICAL_EXPONENT
from kmeans_accel.backends.protocol import Array, Floats, Indices, Moments

# Rows whose medians place the screens' frame. Unlike means, they ignore outliers.
_SAMPLE = 63
# Threads that share the pass, whatever the device, so that its sums have one order.
_THREADS = 1 << 18
_MIN_ROWS_PER_THREAD = 16
# Past this scale the screens would tell apart distances that underflow in float64.
_MAX_SCALE_EXPONENT = 400


class Frame(NamedTuple):
    """The screens see each row as (x - origin) * scale. A poor frame costs time, not accuracy."""

    origin: Array
    scale: float


class Survey(NamedTuple):
    moments: Moments
    frame: Frame
    lowest: Indices
    """Every cell of each column is a multiple of 2 to this power."""
    highest: Indices
    """Every cell of each column is smaller than 2 to this power."""


def take(device: Device, X: Table, rows: Indices, dtype: np.dtype[np.floating] | type) -> Array:
    """These rows, as float32 or float64."""
    taken = device.xp.empty((len(rows), X.d), dtype)
    device.run("take_rows", taken.size, X, device.put(np.asarray(rows, np.int64)), Table.of(taken))
    return taken


def survey(device: Device, X: Table, limit: float = math.inf) -> Survey:
    """Survey X, or raise `CellError` for its first cell that is NaN or beyond ±limit."""
    spaced = np.linspace(0, X.n - 1, min(X.n, _SAMPLE)).astype(np.int64)
    sample = take(device, X, spaced, np.float64).get()
    origin = np.sort(sample, axis=0)[len(sample) // 2]
    device_origin = device.put(origin)

    strands = max(1, min(_THREADS // X.d, X.n // _MIN_ROWS_PER_THREAD))
    sums, peaks = (device.xp.empty((count, X.d, strands), np.float64) for count in (2, 3))
    device.run("survey", X.d * strands, X, device_origin, limit, strands, sums, peaks)
    highest, lowest, first_bad = peaks.max(axis=2).get().astype(np.int64) * [[1], [-1], [-1]]
    if (row := int(first_bad.min())) < X.n:
        column = int(first_bad.argmin())
        raise CellError(float(take(device, X, np.array([row]), float)[0, column]), row, column)

    shift, square = sums.sum(axis=2).get() / X.n
    moments = Moments(origin + shift, np.maximum(square - shift * shift, 0))
    frame = Frame(device_origin, _scale(sample - origin, moments))
    used = lowest < highest
    return Survey(moments, frame, lowest * used, highest * used)


def _scale(centred_sample: Floats, moments: Moments) -> float:
    reaches = np.abs(centred_sample).max(axis=1)
    typical = np.median(reaches[reaches > 0]) if reaches.any() else moments.variance.max() ** 0.5
    return 2.0 ** min(TYPICAL_EXPONENT - math.frexp(typical)[1], _MAX_SCALE_EXPONENT)
