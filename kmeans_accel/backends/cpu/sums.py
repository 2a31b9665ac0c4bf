"""Cluster sums, kept up to date from the rows that moved.

The rows are cut into slabs by shape alone. Each slab has its own sums, which take its moves in row
order, and slabs are added in order: the bits cannot depend on the threads.

Each sum is a pair of float64, the rounded sum and the rounding errors so far. That makes means
correctly rounded in all but freak cases, so equal rows give that very row, and a row that passes
through a cluster leaves about 2⁻¹⁰⁶ of itself behind. If even that could show, the cluster is
summed afresh. The weight is summed as one more column, of ones.
"""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    aligned,
    helper,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import (
    at,
    fetch_add,
    local,
    lowest_bit,
    prefetch,
    present,
    view,
)
from kmeans_accel.backends.cpu.path import SUMS_PART
from kmeans_accel.backends.cpu.simd import (
    HALF,
    TILE,
    absolute,
    bits,
    full,
    fused_multiply_add,
    greatest,
    lane_numbers,
    load,
    maximum,
    minimum,
    reinterpret,
    store,
    where,
)
from kmeans_accel.backends.cpu.source import Source, half_cells, row_address, row_at
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Totals

_MOST_SLABS = 64
_SLAB_BYTES = 24 << 20
# Adding up a slab's sums must stay cheap beside reading the few percent of its rows that move.
_SLAB_ROWS, _SLAB_ROWS_PER_CLUSTER = 8192, 128
# Fewer rows than a slab's are shared among threads only if they have this many cells.
_SHARED_CELLS = 1 << 19
# One task's sums should fit in a core's L2 cache.
_TASK_BYTES = 512 << 10
# Moves are listed this many rows at a time, so that their rows can be prefetched.
_WINDOW = 4096
# A cluster is summed afresh when its sums or weight are this far below those of a row that left.
SHRUNK = 2.0**-20
# float32 rows at unit length are rounded to 32 bits, 8 more than their centres keep, so that their
# sums are mostly exact too.
_TRIM = 1 << 21
_CLUSTERS_PER_BLOCK = 8
_MOVED_ROWS, _SHRUNK_CLUSTERS = range(2)


class _Ledger(Bundle):
    source: Source
    weights: F64
    weights_are_counts: int
    trims: int
    k: int
    labels: I32
    counted: I32
    """The labels that the sums reflect, -1 for a row that is in none."""
    slabs: int
    slab_rows: int
    parts: int
    """Tasks per slab, each with a range of the clusters."""
    width: int
    sums: F64
    """By slab and cluster: `width` sums, and then their errors."""
    tallies: I64
    """For each slab and cluster: its size, and whether it changed since the last means."""
    counters: I64
    shrunk: U8
    departed: F64
    """By slab and cluster: the largest term and weight that left since it was summed afresh."""
    means: F64
    cluster_weights: F64
    sizes: I64


@helper
def two_sum(before: Any, term: Any) -> Any:
    """Knuth's: the rounded sum, and what rounding dropped from it."""
    after = before + term
    added = after - before
    return after, (before - (after - added)) + (term - added)


@helper
def quotient(sums: Any, errors: Any, weight: float, weight_error: float) -> Any:
    """The means, from sums and a weight that each come with their rounding errors."""
    rough = (sums + errors) / weight
    rest = fused_multiply_add(rough, -weight, sums) + (errors - rough * weight_error)
    return rough + rest / weight


@helper
def _accumulate(sums: F64, width: int, term: Any, error: Any) -> None:
    """Add a register of terms, and keep what rounding drops."""
    after, dropped = two_sum(load(sums, 0, HALF), term)
    dropped += error
    store(sums, 0, after)
    # Sums of float32 or integers are nearly always exact, and then touch half the memory.
    if bits(dropped != 0):
        store(sums, width, load(sums, width, HALF) + dropped)


@helper
def _add_row(job: _Ledger, sums: F64, row: U8, weight: float, upcoming: U8) -> Any:
    """Add a weighted row, and return the magnitudes that its cells reach, lane by lane."""
    source, zero = job.source, full(0, np.float64, HALF)
    largest = zero
    for column in range(0, source.d + 1, HALF):
        prefetch(at(upcoming, column * source.cell_bytes))
        values = half_cells(source, row, column)
        if job.trims:
            values = reinterpret((reinterpret(values, np.int64) + _TRIM // 2) & -_TRIM, np.float64)
        largest = maximum(absolute(values), largest)
        if column + HALF > source.d:
            values = where(lane_numbers(HALF) == source.d - column, 1, values)
        term = values * weight
        error = fused_multiply_add(values, weight, zero - term) if present(job.weights) else zero
        _accumulate(at(sums, column), job.width, term, error)
    return largest


@Kernel
def _apply_moves(job: _Ledger, task: int, scratch: U8) -> None:
    source, slab, part = job.source, task // job.parts, task % job.parts
    low, high = part * job.k // job.parts, (part + 1) * job.k // job.parts
    end = minimum((slab + 1) * job.slab_rows, source.n)
    moves, moved = local(np.int32, _WINDOW), np.int64(0)
    for window in range(slab * job.slab_rows, end, _WINDOW):
        count = 0
        for first in range(window, minimum(window + _WINDOW, end), TILE):
            old, new = load(job.counted, first, TILE), load(job.labels, first, TILE)
            ours = ((old >= low) & (old < high)) | ((new >= low) & (new < high))
            changed = bits((old != new) & ours)
            while changed:
                i = first + lowest_bit(changed)
                prefetch(row_address(source, i))
                prefetch(at(row_address(source, i), LINE - 1))
                prefetch(at(job.weights, i if present(job.weights) else 0))
                moves[count] = i - window
                count += 1
                changed &= changed - 1
        for move in range(count):
            upcoming = row_address(
                source, window + moves[minimum(move + source.lookahead, count - 1)]
            )
            i = window + moves[move]
            weight = job.weights[i] if present(job.weights) else 1.0
            rows = np.int64(weight) if job.weights_are_counts else 1
            row = row_at(source, i, scratch)
            for sign in range(-1, 2, 2):
                j = job.labels[i] if sign > 0 else job.counted[i]
                if (j >= low) & (j < high):
                    moved += rows * (sign > 0)
                    if weight > 0:
                        place = slab * job.k + j
                        sums, left = (
                            at(job.sums, 2 * place * job.width),
                            at(job.departed, 2 * place),
                        )
                        largest = _add_row(job, sums, row, sign * weight, upcoming)
                        if sign < 0:
                            left[0] = maximum(greatest(largest) * weight, left[0])
                            left[1] = maximum(weight, left[1])
                        job.tallies[2 * place] += sign * rows
                        job.tallies[2 * place + 1] = 1
            if job.parts == 1:
                job.counted[i] = job.labels[i]
    fetch_add(at(job.counters, _MOVED_ROWS), moved)


@Kernel
def _find_means(job: _Ledger, block: int, scratch: U8) -> None:
    d, width, combined = job.source.d, job.width, view(scratch, np.float64)
    zero = full(0, np.float64, HALF)
    for j in range(block * _CLUSTERS_PER_BLOCK, minimum((block + 1) * _CLUSTERS_PER_BLOCK, job.k)):
        size = changed = 0
        for slab in range(job.slabs):
            tally = at(job.tallies, 2 * (slab * job.k + j))
            size += tally[0]
            changed |= tally[1]
            tally[1] = 0
        if not changed:
            continue
        largest = zero
        for column in range(0, d + 1, HALF):
            store(combined, column, zero)
            store(combined, width + column, zero)
            magnitude = zero
            for slab in range(job.slabs):
                part = at(job.sums, 2 * (slab * job.k + j) * width + column)
                term, error = load(part, 0, HALF), load(part, width, HALF)
                _accumulate(at(combined, column), width, term, error)
                magnitude = maximum(magnitude, absolute(term + error))
            largest = maximum(largest, where(lane_numbers(HALF) < d - column, magnitude, 0))
        weight = combined[d] + combined[width + d]
        weight_error = (combined[d] - weight) + combined[width + d]
        for column in range(0, d, HALF):
            sums, errors = load(combined, column, HALF), load(combined, width + column, HALF)
            means = quotient(sums, errors, weight, weight_error)
            store(at(job.means, j * d), column, means if size else zero, d)
        job.sizes[j], job.cluster_weights[j] = size, weight if size else 0.0
        extent, shrunk = greatest(largest), False
        for slab in range(job.slabs):
            left = at(job.departed, 2 * (slab * job.k + j))
            shrunk |= (extent < SHRUNK * left[0]) | (weight < SHRUNK * left[1])
        job.shrunk[j] = shrunk
        if job.shrunk[j]:
            fetch_add(at(job.counters, _SHRUNK_CLUSTERS), 1)


def new_labels(n: int, label: int | None = -1) -> I32:
    """Labels padded to whole tiles: by default, for rows that are in no cluster yet."""
    return aligned(padded(n, TILE), np.int32, label)


class ClusterSums:
    """The totals of `labels`, an array from `new_labels` that its owner keeps changing."""

    def __init__(
        self,
        team: Team,
        source: Source,
        weights: Floats | None,
        weights_are_counts: bool,
        labels: I32,
        k: int,
        memory: int | None = None,
    ) -> None:
        n, d = source.n, source.d
        width = padded(d + 1, HALF)
        slab_bytes = 16 * k * width
        most_bytes = _SLAB_BYTES if memory is None else min(_SLAB_BYTES, memory // SUMS_PART)
        wanted = n // max(_SLAB_ROWS, min(_SLAB_ROWS_PER_CLUSTER, 24 + d) * k)
        most = max(1, min(wanted, _MOST_SLABS, most_bytes // slab_bytes))
        # A power of two shares out evenly among the usual numbers of threads.
        slab_rows = padded(pieces(n, 1 << (most.bit_length() - 1)), 64)
        slabs = pieces(n, slab_rows)
        for_threads = 1 if n < _SLAB_ROWS and n * d < _SHARED_CELLS else pieces(team.size, slabs)
        # Every part scans the slab's labels, which must stay cheap beside adding the rows.
        for_cache = min(
            pieces(slab_bytes // (2 if source.cell_bytes <= 4 else 1), _TASK_BYTES), 1 + d // 16
        )
        self._team = team
        self._ledger = _Ledger(
            source=source,
            weights=weights,
            weights_are_counts=weights_are_counts,
            trims=source.scales is not None and source.array.dtype == np.float32,
            k=k,
            labels=labels,
            counted=new_labels(n),
            slabs=slabs,
            slab_rows=slab_rows,
            parts=min(k, max(for_threads, for_cache)),
            width=width,
            sums=aligned(2 * slabs * k * width, np.float64, 0),
            tallies=np.zeros((slabs, k, 2), np.int64),
            counters=np.zeros(2, np.int64),
            shrunk=np.zeros(k, np.uint8),
            departed=np.zeros((slabs, k, 2)),
            means=np.zeros((k, d)),
            cluster_weights=np.zeros(k),
            sizes=np.zeros(k, np.int64),
        )

    def update(self) -> Totals:
        """Catch up with the labels."""
        ledger = self._ledger
        moved = self._catch_up()
        if ledger.counters[_SHRUNK_CLUSTERS]:
            shrunk = ledger.shrunk.astype(bool)
            ledger.sums.reshape(ledger.slabs, ledger.k, -1)[:, shrunk] = 0
            ledger.tallies[:, shrunk] = 0, 1
            ledger.departed[:, shrunk] = 0
            if ledger.sizes[shrunk].any():
                ledger.counted[shrunk[ledger.counted]] = -1
            self._catch_up()
        return Totals(ledger.means, ledger.cluster_weights.copy(), ledger.sizes.copy(), moved)

    def _catch_up(self) -> int:
        ledger, source = self._ledger, self._ledger.source
        ledger.counters.fill(0)
        cost = ledger.slab_rows * (2 + source.d // 4) / ledger.parts
        self._team.run(_apply_moves, ledger, ledger.slabs * ledger.parts, cost, source.buffer_size)
        if ledger.parts > 1:
            ledger.counted[:] = ledger.labels
        cost = _CLUSTERS_PER_BLOCK * (50 + (2 + ledger.slabs) * ledger.width)
        blocks = pieces(ledger.k, _CLUSTERS_PER_BLOCK)
        self._team.run(_find_means, ledger, blocks, cost, 16 * ledger.width)
        return ledger.counters.item(_MOVED_ROWS)
