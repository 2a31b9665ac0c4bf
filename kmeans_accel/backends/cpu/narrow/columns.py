"""Centres as narrow kernels read them."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.frame import Frame
from kmeans_accel.backends.cpu.native import F32, U8, Bundle, Kernel, aligned, padded, pieces
from kmeans_accel.backends.cpu.simd import minimum
from kmeans_accel.backends.cpu.source import Source, cell, row_address
from kmeans_accel.backends.cpu.threads import Team

_BLOCK = 256


class Columns(Bundle):
    frame: Frame
    centers: Source
    stride: int
    values: F32
    """In the frame, a line of `stride` for each column, and then a line of |c|² / 2.

    Infinite centres fill up the lines, and one past float32's range becomes such a centre.
    """


def new_columns(frame: Frame, k: int, d: int) -> Columns:
    stride = padded(k, LANES) + LANES
    return Columns(frame=frame, stride=stride, values=aligned((d + 1) * stride, np.float32, np.inf))


@Kernel
def _frame_centers(job: Columns, block: int, scratch: U8) -> None:
    centers = job.centers
    for j in range(block * _BLOCK, minimum((block + 1) * _BLOCK, centers.n)):
        center, square = row_address(centers, j), 0.0
        for column in range(centers.d):
            value = np.float32(
                (cell(centers, center, column) - job.frame.origin[column]) * job.frame.scale
            )
            job.values[column * job.stride + j] = value
            square += np.float64(value) * value
        job.values[centers.d * job.stride + j] = square / 2


def fill_columns(team: Team, columns: Columns, centers: Source) -> None:
    columns.centers = centers
    team.run(_frame_centers, columns, pieces(centers.n, _BLOCK), _BLOCK * 4 * centers.d)
