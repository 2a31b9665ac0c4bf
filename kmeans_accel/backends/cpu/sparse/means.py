"""Means of sparse rows. One thread sums a cluster afresh, in row order, keeping rounding errors."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, padded
from kmeans_accel.backends.cpu.operations import at, local, prefetch, present, view
from kmeans_accel.backends.cpu.scales import unit_scale
from kmeans_accel.backends.cpu.simd import (
    HALF,
    full,
    fused_multiply_add,
    load,
    store,
    total,
)
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry, prefetch_row
from kmeans_accel.backends.cpu.sums import quotient, two_sum
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Totals

# Each task first clears its scratch, which takes as long as summing a small cluster.
_TASKS_PER_THREAD = 6


class _MeansJob(Bundle):
    source: SparseSource
    weights: F64
    members: Members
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
def _add(sums: F64, errors: F64, column: int, value: float, weight: float) -> None:
    term = value * weight
    sums[column], dropped = two_sum(sums[column], term)
    errors[column] += dropped + fused_multiply_add(value, weight, -term)


@helper
def _add_members(job: _MeansJob, j: int, sums: F64, errors: F64, touched: U8) -> Any:
    """Sum cluster j and count its rows. Return its weight, and that sum's rounding error."""
    source, members = job.source, job.members
    size, added, added_error = 0, 0.0, 0.0
    for member in range(members.starts[j], members.starts[j + 1]):
        prefetch_row(source, members, member)
        i = members.rows[member]
        weight = job.weights[i] if present(job.weights) else 1.0
        size += weight > 0
        added, dropped = two_sum(added, weight)
        added_error += dropped
        for place in range(source.starts[i], source.stops[i] if weight else 0):
            column = source.columns[place]
            _add(sums, errors, column, entry(source, i, place), weight)
            touched[np.uint32(column) // np.uint32(HALF)] = 1
    job.sizes[j] = size
    return two_sum(added, added_error)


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
        weight, weight_error = _add_members(job, j, sums, errors, touched)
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
        self._job = _MeansJob(
            source=source,
            weights=weights,
            width=padded(source.d, LANES),
            means=np.zeros((k, source.d)),
            filled=np.zeros((k, padded(source.d, LANES) // HALF), np.uint8),
            cluster_weights=np.zeros(k),
            sizes=np.zeros(k, np.int64),
        )

    def update(self, labels: I32) -> Totals:
        job, k = self._job, len(self._job.sizes)
        moved = np.flatnonzero(labels != self._counted)
        # The last entry serves the label -1.
        changed = np.zeros(k + 1, bool)
        changed[labels[moved]] = changed[self._counted[moved]] = True
        job.members = members_of(self._team, labels, k)
        # Text tends to have one huge cluster, which must not be left until last.
        largest_first = np.argsort(-np.diff(job.members.starts[: k + 1]))
        job.clusters = largest_first[changed[largest_first]]
        job.count = len(job.clusters)
        job.tasks = min(job.count, _TASKS_PER_THREAD * self._team.size)
        each = job.width / 4 + len(labels) / k * (20 + 8 * job.source.row_entries)
        cost = job.width + each * job.count / max(job.tasks, 1)
        self._team.run(_sum_clusters, job, job.tasks, cost, 22 * job.width)
        self._counted = labels
        return Totals(job.means, job.cluster_weights.copy(), job.sizes.copy(), len(moved))
