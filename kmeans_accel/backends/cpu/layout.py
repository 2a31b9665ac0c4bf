"""Rows that kernels cannot read as they lie, such as a data frame's, copied so that they can."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import I64, LINE, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import at, call, local, prefetch, present, view
from kmeans_accel.backends.cpu.simd import load, minimum, store, transpose
from kmeans_accel.backends.cpu.source import widener
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats

# A patch of this many rows and LANES columns stays in L1 on both sides of the copy.
_ROWS = 128
_PATCH, _SQUARE = _ROWS * LANES, LANES * LANES
# Below this, NumPy's own copy is done before threads would help.
_LEAST_CELLS = 1 << 15


class _CopyJob(Bundle):
    n: int
    d: int
    tops: I64
    """The address of each column's first cell."""
    steps: I64
    """The bytes between each column's cells."""
    wideners: I64
    """The address of each column's `widener`, if they are to become float64."""
    copy: U8


@cache
def _copier(itemsize: int) -> Kernel:
    word = np.dtype(f"u{itemsize}").type

    def copy_block(job: _CopyJob, block: int, scratch: U8) -> None:
        first, patch, square = block * _ROWS, local(word, _PATCH), local(word, _SQUARE)
        n, copy = minimum(_ROWS, job.n - first), at(view(job.copy, word), first * job.d)
        for start in range(0, job.d, LANES):
            for column in range(start, minimum(start + LANES, job.d)):
                step, line = job.steps[column], at(patch, (column - start) * _ROWS)
                top = view(job.tops[column] + first * step, np.uint8)
                for offset in range(0, minimum(step, 8) * _ROWS, LINE):
                    prefetch(at(top, _ROWS * step + offset))
                if present(job.wideners):
                    call(job.wideners[column], top, n, line)
                elif step == itemsize:
                    for r in range(0, n, LANES):
                        store(line, r, load(view(top, word), r, LANES, n))
                else:
                    for r in range(n):
                        line[r] = view(at(top, r * step), word)[0]
            for r in range(0, n, LANES):
                transpose(at(patch, r), _ROWS, square)
                for lane in range(minimum(LANES, n - r)):
                    cells = load(square, lane * LANES, LANES)
                    store(at(copy, (r + lane) * job.d), start, cells, job.d)

    return Kernel(copy_block, str(itemsize))


def _filled(team: Team, copy: NDArray[Any], **columns: I64) -> NDArray[Any]:
    n, d = copy.shape
    job = _CopyJob(n=n, d=d, copy=copy.view(np.uint8), **columns)
    team.run(_copier(copy.itemsize), job, pieces(n, _ROWS), _ROWS * (4 + 2 * d))
    return copy


def readable(team: Team, X: NDArray[Any]) -> NDArray[Any]:
    """X itself if each row's cells are adjacent, aligned and in native byte order; else a copy."""
    plain, d = X.dtype.isnative and X.flags.aligned, X.shape[1]
    if plain and (X.strides[1] == X.itemsize or d == 1):
        return X
    if not plain or X.size < _LEAST_CELLS:
        return X.astype(X.dtype.newbyteorder("="), order="C")
    tops = X.ctypes.data + X.strides[1] * np.arange(d)
    return _filled(team, np.empty(X.shape, X.dtype), tops=tops, steps=np.full(d, X.strides[0]))


def rows_of_columns(team: Team, columns: list[NDArray[Any]]) -> Floats:
    """Columns of numbers, each in its own dtype, as float64 rows."""
    columns = [np.require(each, each.dtype.newbyteorder("="), ["C", "A"]) for each in columns]
    return _filled(
        team,
        np.empty((len(columns[0]), len(columns))),
        tops=np.array([each.ctypes.data for each in columns]),
        steps=np.array([each.itemsize for each in columns]),
        wideners=np.array([widener(each.dtype).address for each in columns]),
    )
