"""Merging equal rows into one that counts for all of them, where there are many.

Rows merge within slabs, through a table that fits a core's cache and forgets a row on a collision.
A few equal rows stay apart that way, which costs a little time and changes no label.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.native import F64, I32, I64, LINE, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import at, local, prefetch, view
from kmeans_accel.backends.cpu.simd import (
    bits,
    convert,
    lane_numbers,
    load,
    minimum,
    store,
    total,
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_address
from kmeans_accel.backends.cpu.threads import Team

_SLAB_ROWS = 1 << 18
_TABLE_BITS = 17
_SPREAD_ROWS = 1 << 14
_LEAST_ROWS = 1 << 15
# Wider rows seldom repeat, and have no memory to spare for a copy.
_MOST_COLUMNS = 63
# Merging is tried if this share of a sample repeats, and kept if at most half the rows remain.
_SAMPLE_ROWS, _SAMPLE_REPEATS = 4096, 0.03
_MIXER, _SPREADER = 0x2545F4914F6CDD1D, 0x1E3779B97F4A7C15
# Rows are hashed this many at a time, so that their table slots can be prefetched.
_BATCH = 64


class Merged(NamedTuple):
    rows: NDArray[Any]
    """In order of first appearance."""
    counts: F64
    stand_ins: I32
    """For each of the caller's rows, one in `rows` that equals it."""


class _MergeJob(Bundle):
    source: Source
    slab_rows: int
    stand_ins: I32
    """Counted within the slab, until the rows are gathered."""
    slab_cells: U8
    """Each slab's merged rows, from the slab's own place on. Little of it is ever touched."""
    slab_counts: I32
    found: I64
    """By slab: its number of merged rows, and then the number in the slabs before it."""
    rows: U8
    counts: F64


@cache
def _matcher(chunk_bytes: int) -> Kernel:
    """The kernel for rows of at least this many bytes, a power of two. The last chunk overlaps."""
    word, lanes = np.dtype(f"i{min(chunk_bytes, 8)}").type, pieces(chunk_bytes, 8)

    def match_rows(job: _MergeJob, slab: int, scratch: U8) -> None:
        source, first, found = job.source, slab * job.slab_rows, 0
        stand_ins, last = at(job.stand_ins, first), source.row_bytes - chunk_bytes
        counts, cells = at(job.slab_counts, first), at(job.slab_cells, first * source.row_bytes)
        seen, slots = view(scratch, np.int32), local(np.int32, _BATCH)
        for slot in range(1 << _TABLE_BITS):
            seen[slot] = 0
        for start in range(0, minimum(job.slab_rows, source.n - first), _BATCH):
            size = minimum(_BATCH, minimum(job.slab_rows, source.n - first) - start)
            for r in range(size):
                row = row_address(source, first + start + r)
                prefetch(row_address(source, first + start + r + _BATCH))
                mixed = convert(load(view(at(row, last), word), 0, lanes), np.int64)
                mixed += lane_numbers(lanes)
                offset = 0
                while offset < last:
                    chunk = convert(load(view(at(row, offset), word), 0, lanes), np.int64)
                    mixed = (mixed ^ (mixed >> 29)) * _MIXER + chunk
                    offset += chunk_bytes
                mixed = (mixed ^ (mixed >> 29)) * (lane_numbers(lanes) * 2 * _SPREADER + _MIXER)
                slots[r] = total(mixed) >> (64 - _TABLE_BITS) & ((1 << _TABLE_BITS) - 1)
                prefetch(at(seen, slots[r]))
            for r in range(size):
                stand_in, row = seen[slots[r]], row_address(source, first + start + r)
                twin, differences = at(cells, stand_in * source.row_bytes), np.int64(found == 0)
                offset = -chunk_bytes
                while offset < last:
                    offset = minimum(offset + chunk_bytes, last)
                    chunk = load(view(at(row, offset), word), 0, lanes)
                    differences |= bits(chunk != load(view(at(twin, offset), word), 0, lanes))
                    # Copied in any case, to spare a branch: only a new row's copy is kept.
                    store(view(at(cells, found * source.row_bytes + offset), word), 0, chunk)
                counts[found] = 0
                stand_in = seen[slots[r]] = where(differences != 0, found, stand_in)
                found += differences != 0
                stand_ins[start + r] = stand_in
                counts[stand_in] += 1
        job.found[slab] = found

    return Kernel(match_rows, str(chunk_bytes))


@Kernel
def _gather_rows(job: _MergeJob, slab: int, scratch: U8) -> None:
    source, before, first = job.source, job.found[slab], slab * job.slab_rows
    for i in range(first, minimum(first + job.slab_rows, source.n)):
        job.stand_ins[i] += np.int32(before)
    for stand_in in range(job.found[slab + 1] - before):
        job.counts[before + stand_in] = job.slab_counts[first + stand_in]
    cells, rows = (
        at(job.slab_cells, first * source.row_bytes),
        at(job.rows, before * source.row_bytes),
    )
    for position in range((job.found[slab + 1] - before) * source.row_bytes):
        rows[position] = cells[position]


def _match(team: Team, source: Source) -> _MergeJob:
    slabs = pieces(source.n, _SLAB_ROWS)
    job = _MergeJob(
        source=source,
        slab_rows=pieces(source.n, slabs),
        stand_ins=np.empty(source.n, np.int32),
        slab_cells=np.empty(source.n * source.row_bytes, np.uint8),
        slab_counts=np.empty(source.n, np.int32),
        found=np.empty(slabs, np.int64),
    )
    kernel = _matcher(min(1 << (source.row_bytes.bit_length() - 1), LINE))
    team.run(kernel, job, slabs, job.slab_rows * (10 + source.row_bytes / 2), 4 << _TABLE_BITS)
    return job


def merge_equal_rows(team: Team, source: Source) -> Merged | None:
    """The merged rows, or None if merging would not pay."""
    n = source.n
    if not _LEAST_ROWS <= n < 2**31 or source.d > _MOST_COLUMNS:
        return None
    sample = Source(source.array[:: max(32, n // _SAMPLE_ROWS) | 1])
    if _match(team, sample).found[0] > (1 - _SAMPLE_REPEATS) * sample.n:
        return None
    job = _match(team, source)
    count = int(job.found.sum())
    if 2 * count > n:
        return None
    rows = np.empty((count, source.d), source.array.dtype)
    slabs, job.found = len(job.found), np.append(0, job.found.cumsum())
    job.rows, job.counts = rows.view(np.uint8), np.empty(count)
    team.run(_gather_rows, job, slabs, 5 * job.slab_rows)
    return Merged(rows, job.counts, job.stand_ins)


class _SpreadJob(Bundle):
    n: int
    stand_ins: I32
    merged_labels: I32
    labels: I32


@Kernel
def _spread_block(job: _SpreadJob, block: int, scratch: U8) -> None:
    for i in range(block * _SPREAD_ROWS, minimum((block + 1) * _SPREAD_ROWS, job.n)):
        job.labels[i] = job.merged_labels[job.stand_ins[i]]


def spread_labels(team: Team, merged_labels: I32, stand_ins: I32) -> I32:
    """The label of each of the caller's rows."""
    n = len(stand_ins)
    job = _SpreadJob(
        n=n, stand_ins=stand_ins, merged_labels=merged_labels, labels=np.empty(n, np.int32)
    )
    team.run(_spread_block, job, pieces(n, _SPREAD_ROWS), 2 * _SPREAD_ROWS)
    return job.labels
