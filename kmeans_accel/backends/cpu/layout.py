"""Rows that kernels cannot read as they lie, such as a data frame's, copied in their own dtype."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.native import U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import view
from kmeans_accel.backends.cpu.simd import minimum
from kmeans_accel.backends.cpu.threads import Team

# A patch of this many rows and columns stays in L1 on both sides of the copy.
_ROWS, _COLUMNS = 256, 16
# Below this, NumPy's own copy is done before threads would help.
_LEAST_CELLS = 1 << 17


class _CopyJob(Bundle):
    n: int
    d: int
    start: int
    row_stride: int
    column_stride: int
    copy: U8


@cache
def _copier(itemsize: int) -> Kernel:
    word = np.dtype(f"u{itemsize}").type

    def copy_block(job: _CopyJob, block: int, scratch: U8) -> None:
        copy = view(job.copy, word)
        for first in range(0, job.d, _COLUMNS):
            for i in range(block * _ROWS, minimum((block + 1) * _ROWS, job.n)):
                row = job.start + i * job.row_stride
                for column in range(first, minimum(first + _COLUMNS, job.d)):
                    copy[i * job.d + column] = view(row + column * job.column_stride, word)[0]

    return Kernel(copy_block, str(itemsize))


def readable(team: Team, X: NDArray[Any]) -> NDArray[Any]:
    """X itself if each row's cells are adjacent, aligned and in native byte order; else a copy."""
    plain = X.dtype.isnative and X.flags.aligned
    n, d = X.shape
    if plain and (X.strides[1] == X.itemsize or d == 1):
        return X
    if not plain or X.size < _LEAST_CELLS:
        return X.astype(X.dtype.newbyteorder("="), order="C")
    copy = np.empty((n, d), X.dtype)
    job = _CopyJob(
        n=n,
        d=d,
        start=X.ctypes.data,
        row_stride=X.strides[0],
        column_stride=X.strides[1],
        copy=copy.view(np.uint8),
    )
    team.run(_copier(X.itemsize), job, pieces(n, _ROWS), 2 * _ROWS * d)
    return copy
