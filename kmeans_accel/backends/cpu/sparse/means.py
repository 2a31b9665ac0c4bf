"""Means of sparse rows. One thread sums a cluster afresh, in row order, keeping rounding errors."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, padded
from kmeans_accel.backends.cpu.operations import at, prefetch, present, view
from kmeans_accel.backends.cpu.scales import row_scale
from kmeans_accel.backends.cpu.simd import (
    HALF,
    bits,
    full,
    fused_multiply_add,
    load,
    store,
)
from kmeans_accel.backends.cpu.source import Source, row_address
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry, prefetch_row
from kmeans_accel.backends.cpu.sums import quotient, two_sum
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Totals


class _MeansJob(Bundle):
    source: SparseSource
    weights: F64
    members: Members
    clusters: I64
    width: int
    """Sums in the scratch. As many errors follow."""
    means: Source
    filled: U8
    """For each mean and run of HALF columns, whether it has a value other than zero."""
    cluster_weights: F64
    sizes: I64


@helper
def _add(sums: F64, errors: F64, column: int, value: float, weight: float) -> None:
    term = value * weight
    sums[column], dropped = two_sum(sums[column], term)
    errors[column] += dropped + fused_multiply_add(value, weight, -term)


@Kernel
def _sum_cluster(job: _MeansJob, task: int, scratch: U8) -> None:
    source, members, j, d = job.source, job.members, job.clusters[task], job.source.d
    sums, errors = view(scratch, np.float64), at(view(scratch, np.float64), job.width)
    for column in range(0, 2 * job.width, LANES):
        store(sums, column, full(0, np.float64, LANES))
    size, stop, added, added_error = 0, members.starts[j + 1], 0.0, 0.0
    for member in range(members.starts[j], stop):
        prefetch_row(source, members, member)
        i = members.rows[member]
        weight = job.weights[i] if present(job.weights) else 1.0
        size += weight > 0
        added, dropped = two_sum(added, weight)
        added_error += dropped
        for place in range(source.starts[i], source.stops[i]):
            _add(sums, errors, source.columns[place], entry(source, i, place), weight)
    weight, weight_error = two_sum(added, added_error)
    # Most of a mean is zero and stays so. Only the other runs of columns are written.
    runs, count = view(at(errors, job.width), np.int64), 0
    filled = at(job.filled, j * (job.width // HALF))
    for run in range(job.width // HALF):
        now = bits((load(sums, run * HALF, HALF) != 0) | (load(errors, run * HALF, HALF) != 0)) != 0
        runs[count] = run * HALF
        count += now | (filled[run] != 0)
        filled[run] = now
    mean, scale = view(row_address(job.means, j), np.float64), 1.0
    for run in range(count if size else 0):
        prefetch(at(mean, runs[run]))
        some, error = load(sums, runs[run], HALF), load(errors, runs[run], HALF)
        store(sums, runs[run], quotient(some, error, weight, weight_error))
    if present(source.scales) and size:
        scale = row_scale(job.means, scratch, scratch)
        weight = weight / scale if scale else 0
    for run in range(count):
        store(mean, runs[run], load(sums, runs[run], HALF) * scale, d)
    if scale == 0:
        mean[0], filled[0] = 1, 1
    job.sizes[j], job.cluster_weights[j] = size, weight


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
            means=Source(np.zeros((k, source.d))),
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
        cost = job.width + len(labels) / k * (20 + 8 * job.source.row_entries)
        self._team.run(_sum_cluster, job, len(job.clusters), cost, 20 * job.width)
        self._counted = labels
        return Totals(job.means.array, job.cluster_weights.copy(), job.sizes.copy(), len(moved))
