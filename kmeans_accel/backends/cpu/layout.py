"""Rows that kernels cannot read as they lie, such as a data frame's, copied in their own dtype."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import at, local, prefetch, view
from kmeans_accel.backends.cpu.simd import HALF, load, minimum, store, transpose
from kmeans_accel.backends.cpu.threads import Team

# A patch of this many rows and LANES columns stays in L1 on both sides of the copy.
_ROWS = 128
_PATCH, _SQUARE = _ROWS * LANES, LANES * LANES
# Below this, NumPy's own copy is done before threads would help.
_LEAST_CELLS = 1 << 15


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
        first, patch, square = block * _ROWS, local(word, _PATCH), local(word, _SQUARE)
        n, copy = minimum(_ROWS, job.n - first), at(view(job.copy, word), first * job.d)
        for start in range(0, job.d, LANES):
            for line in range(minimum(LANES, job.d - start)):
                top = job.start + first * job.row_stride + (start + line) * job.column_stride
                if job.row_stride == itemsize:
                    for r in range(0, n, LANES):
                        prefetch(at(view(top, word), _ROWS + r))
                        prefetch(at(view(top, word), _ROWS + r + HALF))
                        store(patch, line * _ROWS + r, load(view(top, word), r, LANES, n))
                else:
                    for r in range(n):
                        patch[line * _ROWS + r] = view(top + r * job.row_stride, word)[0]
            for r in range(0, n, LANES):
                transpose(at(patch, r), _ROWS, square)
                for line in range(minimum(LANES, n - r)):
                    cells = load(square, line * LANES, LANES)
                    store(at(copy, (r + line) * job.d), start, cells, job.d)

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
    team.run(_copier(X.itemsize), job, pieces(n, _ROWS), _ROWS * (4 + d))
    return copy
