"""A CSR matrix as kernels read it."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cosine import FAINT, MAGNIFIED
from kmeans_accel.backends.cpu.batches import picked
from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    U8,
    Bundle,
    Kernel,
    helper,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, local, prefetch, present, view
from kmeans_accel.backends.cpu.scales import unit_scale
from kmeans_accel.backends.cpu.simd import full, load, minimum, store, total
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array, Floats, Indices, center_dtype

_ROWS_PER_BLOCK = 1024
_ROWS_AHEAD, _MOST_PREFETCHED = 8, 32


class SparseSource(Bundle):
    """Rows whose columns rise, with no repeats."""

    n: int
    d: int
    starts: I64
    stops: I64
    """Row i's entries are those from `starts[i]` up to `stops[i]`."""
    entries: int
    columns: I32
    values: U8
    single: int
    row_entries: float
    scales: F64
    """For the cosine: what brings each row to unit length."""

    @classmethod
    def of(cls, X: Array) -> "SparseSource":
        values = np.require(X.data, center_dtype(X.dtype), ["C", "A"])
        ends = np.require(X.indptr, np.int64, ["C", "A"])
        return cls(
            n=X.shape[0],
            d=X.shape[1],
            starts=ends[:-1],
            stops=ends[1:],
            entries=int(ends[-1]),
            columns=np.require(X.indices, np.int32, ["C", "A"]),
            values=values.view(np.uint8),
            single=values.dtype == np.float32,
            row_entries=1 + int(ends[-1]) / X.shape[0],
        )

    def part(self, rows: Indices) -> "SparseSource":
        """These rows, with their entries left where they are."""
        shared = "d", "entries", "columns", "values", "single", "row_entries"
        return SparseSource(
            n=len(rows),
            starts=self.starts[rows],
            stops=self.stops[rows],
            scales=picked(self.scales, rows),
            **{name: getattr(self, name) for name in shared},
        )

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self.single else np.float64)


@helper
def entry(source: SparseSource, i: int, place: int) -> Any:
    """The stored value at this place, which is in row i, as float64."""
    scale = source.scales[i] if present(source.scales) else 1.0
    if source.single:
        return np.float64(view(source.values, np.float32)[place]) * scale
    return view(source.values, np.float64)[place] * scale


@helper
def prefetch_row(source: SparseSource, members: Members, member: int) -> None:
    """Start to load what a pass through the members will need some rows after this one."""
    last = members.starts[members.k] - 1
    later = members.rows[minimum(member + 2 * _ROWS_AHEAD, last)]
    prefetch(at(source.starts, later))
    if present(source.scales):
        prefetch(at(source.scales, later))
    start = source.starts[members.rows[minimum(member + _ROWS_AHEAD, last)]]
    for place in range(start, start + minimum(int(source.row_entries) + 4, _MOST_PREFETCHED), 8):
        prefetch(at(source.columns, place))
        prefetch(at(source.values, place * (4 if source.single else 8)))


class _ScalesJob(Bundle):
    source: SparseSource
    scales: F64


@Kernel
def _scale_block(job: _ScalesJob, block: int, scratch: U8) -> None:
    """Squares are summed lane by lane, as those of a dense row are, to give the same bits."""
    source, lanes = job.source, local(np.float64, LANES)
    for i in range(block * _ROWS_PER_BLOCK, minimum((block + 1) * _ROWS_PER_BLOCK, source.n)):
        for factor in (1.0, MAGNIFIED):
            store(lanes, 0, full(0, np.float64, LANES))
            for place in range(source.starts[i], source.stops[i]):
                value = entry(source, i, place) * factor
                lanes[source.columns[place] % LANES] += value * value
            square = total(load(lanes, 0, LANES))
            job.scales[i] = unit_scale(square, factor)
            if not square < FAINT:
                break


def unit_scales(team: Team, source: SparseSource) -> Floats:
    """What brings each row to unit length, or 0 if it has none."""
    job = _ScalesJob(source=source, scales=np.empty(source.n))
    cost = _ROWS_PER_BLOCK * (40 + 4 * source.row_entries)
    team.run(_scale_block, job, pieces(source.n, _ROWS_PER_BLOCK), cost)
    return job.scales
