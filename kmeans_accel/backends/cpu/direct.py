"""No screen: for jobs so small that preparing one would take longer than doing them."""

import numpy as np

from kmeans_accel.backends.cpu.exact import distance, distance_cost, is_nearer
from kmeans_accel.backends.cpu.native import I32, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.path import Nearness
from kmeans_accel.backends.cpu.simd import minimum
from kmeans_accel.backends.cpu.source import Source, row_at
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats

_BLOCK = 64


class _DirectJob(Bundle):
    source: Source
    centers: Source
    labels: I32


@Kernel
def _assign_directly(job: _DirectJob, block: int, scratch: U8) -> None:
    source, centers = job.source, job.centers
    for i in range(block * _BLOCK, minimum((block + 1) * _BLOCK, source.n)):
        row = row_at(source, i, scratch)
        best, to_best = 0, distance(source, row, centers, 0)
        for j in range(1, centers.n):
            to_j = distance(source, row, centers, j)
            if is_nearer(source, row, centers, j, to_j, best, to_best):
                best, to_best = j, to_j
        job.labels[i] = best


class _DirectAssigner:
    def __init__(self, team: Team, source: Source, labels: I32) -> None:
        self._team, self._job = team, _DirectJob(source=source, labels=labels)

    def assign(self, centers: Source) -> None:
        job, source = self._job, self._job.source
        job.centers = centers
        cost = _BLOCK * centers.n * distance_cost(source.d) / 2
        self._team.run(_assign_directly, job, pieces(source.n, _BLOCK), cost, source.buffer_size)


class DirectPath:
    def __init__(self, team: Team, source: Source) -> None:
        self._team, self._source = team, source

    @property
    def largest_cell(self) -> float:
        array = self._source.array
        if array.dtype == np.float64:
            return max(array.max(), -array.min())
        # No finite value of another dtype is too large.
        return 0 if array.dtype.kind != "f" or np.isfinite(array).all() else np.inf

    def assigner(self, labels: I32, k: int) -> _DirectAssigner:
        return _DirectAssigner(self._team, self._source, labels)

    def nearness(self) -> Nearness:
        return Nearness(order=None)

    def propose(self, nearness: Nearness) -> tuple[Floats, Floats]:
        nearness.hits.fill(-1)
        count = nearness.candidates.n
        return np.zeros(count), np.full(count, np.inf)
