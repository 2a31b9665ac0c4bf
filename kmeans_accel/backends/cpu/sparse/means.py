"""Means of sparse rows. One thread sums a cluster, in row order, keeping rounding errors.

If dense sums are small beside the rows, they are kept, and follow the rows that move. Otherwise a
cluster that changed is summed afresh.
"""

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, padded
from kmeans_accel.backends.cpu.operations import at, local, prefetch, present, view
from kmeans_accel.backends.cpu.scales import unit_scale
from kmeans_accel.backends.cpu.simd import (
    HALF,
    absolute,
    full,
    fused_multiply_add,
    greatest,
    load,
    maximum,
    store,
    total,
)
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry, prefetch_row
from kmeans_accel.backends.cpu.sums import SHRUNK, quotient, two_sum
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Indices, Totals

# Each task first clears its scratch, which takes as long as summing a small cluster.
_TASKS_PER_THREAD = 6
# Sums are kept if each has this many entries, and followed if at most one row in so many moved.
_ENTRIES_PER_SUM, _ROWS_PER_MOVE = 4, 3
# A cluster's facts: its weight, that sum's error, and the largest weight and term ever added.
_WEIGHT, _WEIGHT_ERROR, _HEAVIEST, _LARGEST = range(4)
_FACTS = 4


class _MeansJob(Bundle):
    source: SparseSource
    weights: F64
    members: Members
    signs: I64
    """For each member, -1 if it leaves and 1 if it joins. None to sum afresh."""
    kept: F64
    """By cluster: sums and errors as in the scratch. None if they are not kept."""
    facts: F64
    shrunk: I64
    """Set to 1 if what a row left behind in some cluster's sums could show."""
    clusters: I64
    count: int
    tasks: int
    width: int
    """Sums in the scratch. As many errors follow."""
    means: F64
    filled: U8
    """For each mean and run of HALF columns, whether it has a value other than zero."""
    cluster_weights: F64
    sizes: I64


@helper
def _add_members(job: _MeansJob, j: int, sums: F64, errors: F64, touched: U8) -> None:
    """Add cluster j's members to these sums, and to its size and facts."""
    source, members, facts = job.source, job.members, at(job.facts, j * _FACTS)
    size, added, added_error = job.sizes[j], facts[_WEIGHT], facts[_WEIGHT_ERROR]
    heaviest, largest = facts[_HEAVIEST], facts[_LARGEST]
    for member in range(members.starts[j], members.starts[j + 1]):
        prefetch_row(source, members, member)
        i, sign = members.rows[member], job.signs[member] if present(job.signs) else 1
        weight = sign * (job.weights[i] if present(job.weights) else 1.0)
        size += sign * (weight != 0)
        added, dropped = two_sum(added, weight)
        added_error, heaviest = added_error + dropped, maximum(weight, heaviest)
        for place in range(source.starts[i], source.stops[i] if weight else 0):
            column, value = source.columns[place], entry(source, i, place)
            term = value * weight
            sums[column], dropped = two_sum(sums[column], term)
            errors[column] += dropped + fused_multiply_add(value, weight, -term)
            touched[np.uint32(column) // np.uint32(HALF)] = 1
            largest = maximum(absolute(term), largest)
    job.sizes[j], facts[_HEAVIEST], facts[_LARGEST] = size, heaviest, largest
    facts[_WEIGHT], facts[_WEIGHT_ERROR] = two_sum(added, added_error)


@helper
def _keep(job: _MeansJob, j: int, sums: F64, touched: U8) -> None:
    """Make the kept sums and these, which may hold only the moves, both the whole sums."""
    kept, facts = at(job.kept, 2 * j * job.width), at(job.facts, j * _FACTS)
    extent = full(0, np.float64, HALF)
    for column in range(0, job.width, HALF):
        whole, errors = load(sums, column, HALF), load(sums, job.width + column, HALF)
        if present(job.signs):
            whole, dropped = two_sum(load(kept, column, HALF), whole)
            whole, errors = two_sum(whole, dropped + errors + load(kept, job.width + column, HALF))
        for target in (sums, kept):
            store(target, column, whole)
            store(target, job.width + column, errors)
        touched[column // HALF], extent = 1, maximum(absolute(whole), extent)
    if greatest(extent) < SHRUNK * facts[_LARGEST] or facts[_WEIGHT] < SHRUNK * facts[_HEAVIEST]:
        job.shrunk[0] = 1


@Kernel
def _sum_clusters(job: _MeansJob, task: int, scratch: U8) -> None:
    """Most of a mean is zero and stays so. Only the other runs of HALF columns are visited."""
    sums, errors = view(scratch, np.float64), at(view(scratch, np.float64), job.width)
    runs, per_mean = view(at(errors, job.width), np.int64), job.width // HALF
    touched, zero = view(at(runs, per_mean), np.uint8), full(0, np.float64, HALF)
    lanes = local(np.float64, LANES)
    for run in range(per_mean):
        store(sums, 2 * run * HALF, full(0, np.float64, LANES))
        touched[run] = 0
    for position in range(task, job.count, job.tasks):
        j, count, scale = job.clusters[position], 0, 1.0
        mean, filled = at(job.means, j * job.source.d), at(job.filled, j * per_mean)
        _add_members(job, j, sums, errors, touched)
        weight, weight_error = (
            job.facts[j * _FACTS + _WEIGHT],
            job.facts[j * _FACTS + _WEIGHT_ERROR],
        )
        if present(job.kept):
            _keep(job, j, sums, touched)
        for run in range(per_mean):
            runs[count] = run * HALF
            count += touched[run] | filled[run]
            filled[run], touched[run] = touched[run], 0
        # Squares are summed lane by lane, as those of a dense mean are, to give the same bits.
        store(lanes, 0, full(0, np.float64, LANES))
        for run in range(count if weight else 0):
            column = runs[run]
            prefetch(at(mean, column))
            some = quotient(
                load(sums, column, HALF), load(errors, column, HALF), weight, weight_error
            )
            store(sums, column, some)
            store(lanes, column & HALF, load(lanes, column & HALF, HALF) + some * some)
        if present(job.source.scales) and weight:
            scale = unit_scale(total(load(lanes, 0, LANES)), 1.0)
        for run in range(count):
            store(mean, runs[run], load(sums, runs[run], HALF) * scale, job.source.d)
            store(sums, runs[run], zero)
            store(errors, runs[run], zero)
        job.cluster_weights[j] = weight / scale if scale else 0
        if scale == 0:
            mean[0], filled[0] = 1, 1


class SparseMeans:
    """The totals of the latest labels, in which -1 leaves a row out.

    For the cosine, means have unit length, and a cluster's weight is the length of its rows' sum.
    """

    def __init__(self, team: Team, source: SparseSource, weights: Floats | None, k: int) -> None:
        self._team, self._counted = team, np.full(source.n, -1, np.int32)
        width = padded(source.d, LANES)
        keeps = _ENTRIES_PER_SUM * k * width <= source.entries
        self._job = _MeansJob(
            source=source,
            weights=weights,
            kept=np.zeros((k, 2, width)) if keeps else None,
            facts=np.zeros((k, _FACTS)),
            shrunk=np.zeros(1, np.int64),
            width=width,
            means=np.zeros((k, source.d)),
            filled=np.zeros((k, width // HALF), np.uint8),
            cluster_weights=np.zeros(k),
            sizes=np.zeros(k, np.int64),
        )

    def update(self, labels: I32) -> Totals:
        job, k = self._job, len(self._job.sizes)
        moved = (labels != self._counted).nonzero()[0]
        sides = np.concatenate([labels[moved], self._counted[moved]])
        # The last entry serves the label -1.
        changed = np.zeros(k + 1, bool)
        changed[sides] = True
        follows = job.kept is not None and _ROWS_PER_MOVE * len(moved) <= len(labels)
        if follows:
            self._follow(moved, sides, changed)
        if not follows or job.shrunk[0]:
            job.members, job.signs = members_of(self._team, labels, k), None
            job.facts[changed[:k]] = job.sizes[changed[:k]] = 0
            self._sum(changed)
        self._counted = labels
        return Totals(job.means, job.cluster_weights.copy(), job.sizes.copy(), len(moved))

    def _follow(self, moved: Indices, sides: I32, changed: NDArray[np.bool_]) -> None:
        """`sides` are the moved rows' new labels, and then their old ones."""
        job, k = self._job, len(self._job.sizes)
        job.members = members = members_of(self._team, sides, k)
        places = members.rows[: members.starts[k]]
        job.signs = np.where(places < len(moved), 1, -1)
        places[:] = moved.take(places, mode="wrap")
        job.shrunk[0] = 0
        self._sum(changed)

    def _sum(self, changed: NDArray[np.bool_]) -> None:
        job, k = self._job, len(self._job.sizes)
        # Text tends to have one huge cluster, which must not be left until last.
        starts = job.members.starts
        largest_first = (starts[:k] - starts[1 : k + 1]).argsort()
        job.clusters = largest_first[changed[largest_first]]
        job.count = len(job.clusters)
        job.tasks = min(job.count, _TASKS_PER_THREAD * self._team.size)
        each = job.width / (4 if job.kept is None else 1)
        each += job.members.n / k * (20 + 8 * job.source.row_entries)
        cost = job.width + each * job.count / max(job.tasks, 1)
        self._team.run(_sum_clusters, job, job.tasks, cost, 22 * job.width)
