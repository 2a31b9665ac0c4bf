"""Passes over a sparse matrix's entries that need no centres: checks, and column moments."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import F64, I64, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import at, count_bits, low_bits, view
from kmeans_accel.backends.cpu.simd import absolute, bits, convert, load, minimum
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array, Moments

_BLOCK_ENTRIES = 1 << 16
# Partial moments take 24·d bytes a block, so a block has several entries for each column.
_MOST_MOMENT_BLOCKS, _ENTRIES_PER_COLUMN = 16, 32


class _Job(Bundle):
    source: SparseSource
    block_rows: int
    limit: float
    failed: I64
    origin: F64
    sums: F64
    """By block and column: the stored entries' count, and their sum and squares less the origin."""


@Kernel
def _check_columns(job: _Job, block: int, scratch: U8) -> None:
    """Columns rise within rows if every place where they do not is the start of a row."""
    source, first = job.source, block * job.block_rows
    last, columns, falls, outside = minimum(first + job.block_rows, source.n), source.columns, 0, 0
    start, stop = source.starts[first], source.stops[last - 1]
    for place in range(start, stop, LANES):
        these, following = load(columns, place, LANES, stop), load(columns, place + 1, LANES, stop)
        outside |= bits((these < 0) | (these >= source.d))
        falls += count_bits(bits(following <= these) & low_bits(stop - place - 1))
    for i in range(first, last):
        place = source.starts[i]
        if start < place < source.stops[i]:
            falls -= columns[place] <= columns[place - 1]
    if falls or outside:
        job.failed[0] = 1


@Kernel
def _check_values(job: _Job, block: int, scratch: U8) -> None:
    source, stop = job.source, minimum((block + 1) * _BLOCK_ENTRIES, job.source.entries)
    for place in range(block * _BLOCK_ENTRIES, stop, LANES):
        if source.single:
            values = convert(load(view(source.values, np.float32), place, LANES, stop), np.float64)
        else:
            values = load(view(source.values, np.float64), place, LANES, stop)
        if bits(absolute(values) <= job.limit) != low_bits(LANES):
            job.failed[0] = 1


@Kernel
def _add_moments(job: _Job, block: int, scratch: U8) -> None:
    source, first = job.source, block * job.block_rows
    for i in range(first, minimum(first + job.block_rows, source.n)):
        for place in range(source.starts[i], source.stops[i]):
            column = source.columns[place]
            gap = entry(source, i, place) - job.origin[column]
            sums = at(job.sums, 3 * (block * source.d + column))
            sums[0] += 1
            sums[1] += gap
            sums[2] += gap * gap


def is_canonical(team: Team, X: Array) -> bool:
    """Whether a CSR matrix with int32 columns is valid, and each row's columns rise."""
    ends = X.indptr
    if len(ends) != X.shape[0] + 1 or ends[0] or (ends[1:] < ends[:-1]).any():
        return False
    if not ends[-1] == len(X.indices) == len(X.data):
        return False
    source = SparseSource.of(X)
    size = 1 + int(_BLOCK_ENTRIES / source.row_entries)
    job = _Job(source=source, block_rows=size, failed=np.zeros(1, np.int64))
    team.run(_check_columns, job, pieces(source.n, size), _BLOCK_ENTRIES)
    return not job.failed[0]


def is_within(team: Team, source: SparseSource, limit: float) -> bool:
    """Whether every entry's magnitude is at most the limit."""
    job = _Job(source=source, limit=limit, failed=np.zeros(1, np.int64))
    team.run(_check_values, job, pieces(source.entries, _BLOCK_ENTRIES), _BLOCK_ENTRIES)
    return not job.failed[0]


def moments(team: Team, source: SparseSource) -> Moments:
    """Sums are taken around the first row, so at most log2(n) bits cancel in the variance."""
    n, d, first = source.n, source.d, slice(source.starts[0], source.stops[0])
    origin = np.zeros(d)
    origin[source.columns[first]] = source.values.view(source.dtype)[first]
    if source.scales is not None:
        origin *= source.scales[0]
    blocks = min(_MOST_MOMENT_BLOCKS, 1 + source.entries // (_ENTRIES_PER_COLUMN * d))
    sums = np.zeros((blocks, d, 3))
    job = _Job(source=source, block_rows=pieces(n, blocks), origin=origin, sums=sums)
    team.run(_add_moments, job, blocks, 1 + 5 * source.entries / blocks)
    stored, offset, square = sums.sum(axis=0).T
    offset, square = (offset - (n - stored) * origin) / n, (square + (n - stored) * origin**2) / n
    return Moments(origin + offset, np.maximum(square - offset**2, 0))
