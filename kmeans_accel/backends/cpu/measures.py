"""Plain float64 passes over the rows: column moments, and distances to given centres."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import defined_distance, distance_by_lane, distance_cost
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, padded, pieces
from kmeans_accel.backends.cpu.operations import at, prefetch, present
from kmeans_accel.backends.cpu.simd import HALF, full, load, minimum, multiply_add, store, total
from kmeans_accel.backends.cpu.source import Source, half_cells, row_address, row_at
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Moments

_BLOCK = 1024
# Partial moments take 16·d bytes a block, so their blocks grow to stay this few.
_MOMENT_BLOCKS = 256


class _MomentsJob(Bundle):
    source: Source
    origin: F64
    width: int
    block_rows: int
    sums: F64
    """For each block, the sums and then the summed squares around the origin."""


@Kernel
def _add_moments(job: _MomentsJob, block: int, scratch: U8) -> None:
    source, first = job.source, block * job.block_rows
    sums = at(job.sums, 2 * block * job.width)
    squares = at(sums, job.width)
    for i in range(first, minimum(first + job.block_rows, source.n)):
        row, upcoming = row_at(source, i, scratch), row_address(source, i + source.lookahead)
        for column in range(0, source.d, HALF):
            prefetch(at(upcoming, column * source.cell_bytes))
            gap = half_cells(source, row, column) - load(job.origin, column, HALF)
            store(sums, column, load(sums, column, HALF) + gap)
            store(squares, column, multiply_add(gap, gap, load(squares, column, HALF)))


def moments(team: Team, source: Source) -> Moments:
    """Sums are taken around the first row, so at most log2(n) bits cancel in the variance."""
    n, d = source.n, source.d
    width, block_rows = padded(d, LANES), max(_BLOCK, pieces(n, _MOMENT_BLOCKS))
    origin = np.zeros(width)
    origin[:d] = source.array[0]
    if source.scales is not None:
        origin *= source.scales[0]
    sums = np.zeros((pieces(n, block_rows), 2, width))
    job = _MomentsJob(source=source, origin=origin, width=width, block_rows=block_rows, sums=sums)
    team.run(_add_moments, job, len(sums), block_rows * distance_cost(d), source.buffer_size)
    offset, square = sums.sum(axis=0)[:, :d] / n
    return Moments(origin[:d] + offset, np.maximum(square - offset**2, 0))


class _DistancesJob(Bundle):
    source: Source
    centers: Source
    labels: I32
    weights: F64
    distances: F64
    block_sums: F64


@Kernel
def _measure(job: _DistancesJob, block: int, scratch: U8) -> None:
    source, result = job.source, full(0, np.float64, LANES)
    for i in range(block * _BLOCK, minimum((block + 1) * _BLOCK, source.n)):
        row, upcoming = row_at(source, i, scratch), row_address(source, i + source.lookahead)
        squares = distance_by_lane(source, row, job.centers, job.labels[i], upcoming)
        if present(job.distances):
            job.distances[i] = total(squares)
        result += squares * job.weights[i] if present(job.weights) else squares
    job.block_sums[block] = total(result)


def inertia(
    team: Team,
    source: Source,
    centers: Source,
    labels: I32,
    weights: Floats | None = None,
    distances: Floats | None = None,
) -> float:
    """The weighted sum of each row's distance to its centre.

    `distances`, if given, receives the distances themselves.
    """
    sums = np.empty(pieces(source.n, _BLOCK))
    job = _DistancesJob(
        source=source,
        centers=centers,
        labels=labels,
        weights=weights,
        distances=distances,
        block_sums=sums,
    )
    team.run(_measure, job, len(sums), _BLOCK * distance_cost(source.d), source.buffer_size)
    return float(sums.sum())


class _ChosenJob(Bundle):
    source: Source
    centers: Source
    labels: I32
    rows: I64
    count: int
    distances: F64


@Kernel
def _measure_chosen(job: _ChosenJob, block: int, scratch: U8) -> None:
    for position in range(block * _BLOCK, minimum((block + 1) * _BLOCK, job.count)):
        i = job.rows[position]
        row = row_at(job.source, i, scratch)
        job.distances[position] = defined_distance(job.source, row, job.centers, job.labels[i])


def defined_distances(
    team: Team, source: Source, centers: Source, labels: I32, rows: I64
) -> Floats:
    """These rows' distances to their centres, to the last bit."""
    distances = np.empty(len(rows))
    job = _ChosenJob(
        source=source,
        centers=centers,
        labels=labels,
        rows=rows,
        count=len(rows),
        distances=distances,
    )
    blocks = pieces(len(rows), _BLOCK)
    team.run(_measure_chosen, job, blocks, _BLOCK * 4 * source.d, source.buffer_size)
    return distances
