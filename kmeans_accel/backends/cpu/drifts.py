"""How far each centre has moved, which is how far the bounds that paths keep must loosen."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance, distance_cost
from kmeans_accel.backends.cpu.frame import ROUNDOFF, TINY
from kmeans_accel.backends.cpu.native import F32, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.simd import bits, minimum, sqrt
from kmeans_accel.backends.cpu.source import Source, cells, row_at
from kmeans_accel.backends.cpu.threads import Team

UP, DOWN = np.float32(1 + 8 * ROUNDOFF), np.float32(1 - 8 * ROUNDOFF)
"""Every step on a bound is followed by one of these, which outweighs its rounding."""

FAR = np.float32(1e36)
"""Squared lower bounds are capped here, so that taking an infinite drift from one gives no NaN."""

_BLOCK = 32


class _DriftJob(Bundle):
    centers: Source
    previous: Source
    scale: float
    drifts: F32


@Kernel
def _measure_drifts(job: _DriftJob, block: int, scratch: U8) -> None:
    centers = job.centers
    for j in range(block * _BLOCK, minimum((block + 1) * _BLOCK, centers.n)):
        now, before = row_at(centers, j, scratch), row_at(job.previous, j, scratch)
        changed = 0
        for column in range(0, centers.d, LANES):
            changed |= bits(cells(centers, now, column) != cells(job.previous, before, column))
        drift = sqrt(distance(centers, now, job.previous, j) * job.scale * job.scale + TINY)
        job.drifts[j] = np.float32(drift) * UP if changed else 0


class Drifts:
    """Keeps an array of drifts in the frame: rounded up, and 0 only for an unchanged centre."""

    def __init__(self, team: Team, scale: float, drifts: F32) -> None:
        self._team, self._job = team, _DriftJob(scale=scale, drifts=drifts)

    def follow(self, centers: Source) -> bool:
        """Measure from the last centres to these, and say whether there were any."""
        job = self._job
        job.previous, job.centers = job.centers, centers
        if job.previous is None:
            return False
        cost = _BLOCK * 2 * distance_cost(centers.d)
        self._team.run(_measure_drifts, job, pieces(centers.n, _BLOCK), cost)
        return True
