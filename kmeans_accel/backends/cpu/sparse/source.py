"""A CSR matrix as kernels read it, and centres laid out to be multiplied with it."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cosine import FAINT, MAGNIFIED
from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    U8,
    Bundle,
    Kernel,
    aligned,
    helper,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, local, lowest_bit, present, view
from kmeans_accel.backends.cpu.scales import unit_scale
from kmeans_accel.backends.cpu.simd import HALF, bits, full, load, minimum, store, total
from kmeans_accel.backends.cpu.source import Source, cell, cells, centers_source, row_address
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array, Floats, center_dtype

# So many neighbours in a line of the table share a cache line, and so a thread.
_CENTERS_PER_BLOCK = 16
_ROWS_PER_BLOCK = 1024
STRIDE = 8 * HALF
"""Centres that a row meets at a time. Kernels read up to so many past a line's end."""


class SparseSource(Bundle):
    """Rows whose columns rise, with no repeats."""

    n: int
    d: int
    starts: I64
    columns: I32
    values: U8
    single: int
    scales: F64
    """For the cosine: what brings each row to unit length."""

    def __init__(self, X: Array, scales: Floats | None = None) -> None:
        values = np.require(X.data, center_dtype(X.dtype), ["C", "A"])
        super().__init__(
            n=X.shape[0],
            d=X.shape[1],
            starts=np.require(X.indptr, np.int64, ["C", "A"]),
            columns=np.require(X.indices, np.int32, ["C", "A"]),
            values=values.view(np.uint8),
            single=values.dtype == np.float32,
            scales=scales,
        )
        vars(self).update(dtype=values.dtype, row_entries=1 + len(values) / X.shape[0])


@helper
def entry(source: SparseSource, i: int, place: int) -> Any:
    """The stored value at this place, which is in row i, as float64."""
    scale = source.scales[i] if present(source.scales) else 1.0
    if source.single:
        return np.float64(view(source.values, np.float32)[place]) * scale
    return view(source.values, np.float64)[place] * scale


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
            for place in range(source.starts[i], source.starts[i + 1]):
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


class Lexicon(Bundle):
    """Centres by column, so that one stored entry meets them all in one line."""

    k: int
    d: int
    width: int
    table: U8
    """d lines of `width` values, in the centres' dtype."""
    single: int
    squares: F64
    """Each centre's squared length. Past the last centre it is infinite."""
    counts: I64
    columns: I32
    """For each centre, room for d columns, of which the first `counts[j]` are those not zero."""
    given: Source

    def load(self, team: Team, centers: Array, d: int) -> "Lexicon":
        """Hold a copy of these centres from now on."""
        given = centers_source(centers, d)
        if (self.k, self.d, self.single) != (given.n, given.d, given.single):
            self.k, self.d, self.single = given.n, given.d, given.single
            self.width = padded(given.n, HALF)
            self.table = aligned(self.width * given.row_bytes + 8 * STRIDE, np.uint8, 0)
            self.squares = np.full(self.width, np.inf)
            self.counts = np.zeros(given.n, np.int64)
            self.columns = np.empty((given.n, given.d), np.int32)
        self.given = given
        cost = min(self.k, _CENTERS_PER_BLOCK) * self.d / 2
        team.run(_load_block, self, pieces(self.k, _CENTERS_PER_BLOCK), cost)
        self.given = None  # type: ignore[assignment]
        return self


@helper
def center_cell(lexicon: Lexicon, j: int, column: int) -> Any:
    if lexicon.single:
        return np.float64(view(lexicon.table, np.float32)[column * lexicon.width + j])
    return view(lexicon.table, np.float64)[column * lexicon.width + j]


@helper
def _set_cell(lexicon: Lexicon, j: int, column: int, value: float) -> None:
    if lexicon.single:
        view(lexicon.table, np.float32)[column * lexicon.width + j] = value
    else:
        view(lexicon.table, np.float64)[column * lexicon.width + j] = value


@Kernel
def _load_block(lexicon: Lexicon, block: int, scratch: U8) -> None:
    given, first = lexicon.given, block * _CENTERS_PER_BLOCK
    for j in range(first, minimum(first + _CENTERS_PER_BLOCK, lexicon.k)):
        columns, center = at(lexicon.columns, j * lexicon.d), row_address(given, j)
        for place in range(lexicon.counts[j]):
            if cell(given, center, columns[place]) == 0:
                _set_cell(lexicon, j, columns[place], 0.0)
        count, square = 0, 0.0
        for start in range(0, lexicon.d, 64):
            filled = 0
            for offset in range(0, minimum(64, lexicon.d - start), LANES):
                filled |= bits(cells(given, center, start + offset) != 0) << offset
            while filled:
                columns[count] = start + lowest_bit(filled)
                filled &= filled - 1
                count += 1
        for place in range(count):
            value = cell(given, center, columns[place])
            _set_cell(lexicon, j, columns[place], value)
            square += value * value
        lexicon.counts[j], lexicon.squares[j] = count, square
