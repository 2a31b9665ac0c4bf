"""Means of sparse rows. One thread sums a cluster afresh, in row order, keeping rounding errors."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, padded
from kmeans_accel.backends.cpu.operations import at, prefetch, present, view
from kmeans_accel.backends.cpu.simd import bits, full, fused_multiply_add, load, minimum, store
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry
from kmeans_accel.backends.cpu.sums import quotient, two_sum
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Totals

_ROWS_AHEAD = 8


class _MeansJob(Bundle):
    source: SparseSource
    weights: F64
    members: Members
    clusters: I64
    width: int
    """Sums in the scratch. As many errors follow."""
    means: F64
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
        prefetch(at(source.starts, members.rows[minimum(member + 2 * _ROWS_AHEAD, stop - 1)]))
        upcoming = source.starts[members.rows[minimum(member + _ROWS_AHEAD, stop - 1)]]
        prefetch(at(source.columns, upcoming))
        prefetch(at(source.values, upcoming * (4 if source.single else 8)))
        i = members.rows[member]
        weight = job.weights[i] if present(job.weights) else 1.0
        size += weight > 0
        added, dropped = two_sum(added, weight)
        added_error += dropped
        for place in range(source.starts[i], source.starts[i + 1]):
            _add(sums, errors, source.columns[place], entry(source, i, place), weight)
    weight, weight_error = two_sum(added, added_error)
    job.sizes[j], job.cluster_weights[j] = size, weight
    for column in range(0, d, LANES):
        mean, error = load(sums, column, LANES), load(errors, column, LANES)
        if bits((mean != 0) | (error != 0)):
            mean = quotient(mean, error, weight, weight_error)
        store(at(job.means, j * d), column, mean, d)


class SparseMeans:
    """The totals of the latest labels, in which -1 leaves a row out."""

    def __init__(self, team: Team, source: SparseSource, weights: Floats | None, k: int) -> None:
        self._team, self._counted = team, np.full(source.n, -1, np.int32)
        self._job = _MeansJob(
            source=source,
            weights=weights,
            width=padded(source.d, LANES),
            means=np.zeros((k, source.d)),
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
        self._team.run(_sum_cluster, job, len(job.clusters), cost, 16 * job.width)
        self._counted = labels
        return Totals(job.means, job.cluster_weights.copy(), job.sizes.copy(), len(moved))
