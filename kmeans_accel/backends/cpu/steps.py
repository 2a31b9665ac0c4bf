"""The step from centres to means, in one pass. Very wide centres can outweigh sparse rows."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import F64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.simd import convert, full, multiply_add, total
from kmeans_accel.backends.cpu.source import Source, cells, centers_source, row_address, set_cells
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Totals

# With fewer cells in the centres, NumPy takes the step sooner than a kernel is launched.
_LEAST_CELLS = 1 << 14


class _StepJob(Bundle):
    previous: Source
    means: Source
    centers: Source
    shifts: F64


@Kernel
def _step_center(job: _StepJob, j: int, scratch: U8) -> None:
    previous, mean = row_address(job.previous, j), row_address(job.means, j)
    center, squares = row_address(job.centers, j), full(0, np.float64, LANES)
    for column in range(0, job.means.d, LANES):
        values = cells(job.means, mean, column)
        if job.centers.single:
            values = convert(convert(values, np.float32), np.float64)
        set_cells(job.centers, center, column, values)
        gap = values - cells(job.previous, previous, column)
        squares = multiply_add(gap, gap, squares)
    job.shifts[j] = total(squares)


def step_to(
    team: Team, dtype: np.dtype[Any], previous: NDArray[Any], means: Floats
) -> tuple[NDArray[Any], float]:
    """The means in this dtype, and their summed squared distance from the previous centres."""
    (k, d), centers = means.shape, np.empty(means.shape, dtype)
    job = _StepJob(
        previous=centers_source(previous, d),
        means=Source(means),
        centers=Source(centers),
        shifts=np.empty(k),
    )
    team.run(_step_center, job, k, d)
    return centers, float(job.shifts.sum())


def with_step(team: Team, dtype: np.dtype[Any], previous: NDArray[Any], totals: Totals) -> Totals:
    """The totals, with this shortcut if it is one."""
    if previous.size < _LEAST_CELLS:
        return totals
    return totals._replace(step=partial(step_to, team, dtype, previous, totals.means))
