"""Merging equal rows into one that counts for all of them, where there are many.

Rows merge within slabs, through a table that fits a core's cache and forgets a row on a collision.
A few equal rows stay apart that way, which costs a little time and changes no label.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, pieces
from kmeans_accel.backends.cpu.operations import at, view
from kmeans_accel.backends.cpu.simd import load, minimum, total, where
from kmeans_accel.backends.cpu.source import Source
from kmeans_accel.backends.cpu.threads import Team

_SLAB_ROWS = 1 << 18
_TABLE_BITS = 17
_SPREAD_ROWS = 1 << 14
_LEAST_ROWS = 1 << 15
# Merging is tried if this share of a sample repeats, and kept if at most half the rows remain.
_SAMPLE_ROWS, _SAMPLE_REPEATS = 4096, 0.03
_MIXER = 0x2545F4914F6CDD1D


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
    found: I64
    """By slab: its number of merged rows, and then the number in the slabs before it."""
    rows: U8
    counts: F64


@helper
def _word(source: Source, row: int, offset: int) -> Any:
    """Eight bytes of the row at this address, or all that it has. The last word overlaps."""
    octets = view(row, np.uint8)
    if source.row_bytes >= 8:
        return total(load(view(at(octets, minimum(offset, source.row_bytes - 8)), np.int64), 0, 1))
    word = 0
    for position in range(source.row_bytes):
        word = word << 8 | octets[position]
    return word


@Kernel
def _match_rows(job: _MergeJob, slab: int, scratch: U8) -> None:
    source, first, found = job.source, slab * job.slab_rows, 0
    start, stand_ins = source.start + first * source.stride, at(job.stand_ins, first)
    seen = view(scratch, np.int32)
    for slot in range(1 << _TABLE_BITS):
        seen[slot] = 0
    for r in range(minimum(job.slab_rows, source.n - first)):
        row, mixed = start + r * source.stride, 0
        for offset in range(0, source.row_bytes, 8):
            mixed = (mixed ^ (mixed >> 29) ^ _word(source, row, offset)) * _MIXER
        slot = (mixed ^ (mixed >> 29)) * _MIXER >> (64 - _TABLE_BITS) & ((1 << _TABLE_BITS) - 1)
        twin, differences = seen[slot], np.int64(r == 0)
        for offset in range(0, source.row_bytes, 8):
            differences |= _word(source, row, offset) ^ _word(
                source, start + twin * source.stride, offset
            )
        stand_ins[r] = where(differences != 0, found, stand_ins[twin])
        seen[slot] = r
        found += differences != 0
    job.found[slab] = found


@Kernel
def _gather_rows(job: _MergeJob, slab: int, scratch: U8) -> None:
    source, before, found = job.source, job.found[slab], 0
    counts, firsts = view(scratch, np.int32), at(view(scratch, np.int32), job.slab_rows)
    first, size = slab * job.slab_rows, minimum(job.slab_rows, source.n - slab * job.slab_rows)
    for r in range(size):
        counts[r] = 0
    for r in range(size):
        stand_in = job.stand_ins[first + r]
        job.stand_ins[first + r] = before + stand_in
        counts[stand_in] += 1
        firsts[found] = r
        found += stand_in == found
    for stand_in in range(found):
        job.counts[before + stand_in] = counts[stand_in]
        row = view(source.start + (first + firsts[stand_in]) * source.stride, np.uint8)
        for position in range(source.row_bytes):
            job.rows[(before + stand_in) * source.row_bytes + position] = row[position]


def _match(team: Team, source: Source) -> _MergeJob:
    slabs = pieces(source.n, _SLAB_ROWS)
    job = _MergeJob(
        source=source,
        slab_rows=pieces(source.n, slabs),
        stand_ins=np.empty(source.n, np.int32),
        found=np.empty(slabs, np.int64),
    )
    team.run(_match_rows, job, slabs, job.slab_rows * (10 + source.row_bytes / 2), 4 << _TABLE_BITS)
    return job


def merge_equal_rows(team: Team, source: Source) -> Merged | None:
    """The merged rows, or None if merging would not pay."""
    n = source.n
    if not _LEAST_ROWS <= n < 2**31:
        return None
    sample = Source(source.array[:: max(32, n // _SAMPLE_ROWS) | 1])
    if _match(team, sample).found[0] > (1 - _SAMPLE_REPEATS) * sample.n:
        return None
    job = _match(team, source)
    count = int(job.found.sum())
    if 2 * count > n or (source.d >= 64 and 4 * count > n):
        return None
    rows = np.empty((count, source.d), source.array.dtype)
    job.found, job.rows, job.counts = (
        job.found.cumsum() - job.found,
        rows.view(np.uint8),
        np.empty(count),
    )
    team.run(_gather_rows, job, len(job.found), 5 * job.slab_rows, 8 * job.slab_rows)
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
