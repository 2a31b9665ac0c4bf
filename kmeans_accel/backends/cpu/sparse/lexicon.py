"""Centres laid out to be multiplied with sparse rows."""

from functools import cache
from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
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
from kmeans_accel.backends.cpu.operations import at, lowest_bit, prefetch, view
from kmeans_accel.backends.cpu.scales import row_scale
from kmeans_accel.backends.cpu.simd import (
    HALF,
    bits,
    convert,
    full,
    load,
    minimum,
    multiply_add,
    sqrt,
    store,
)
from kmeans_accel.backends.cpu.source import Source, cell, cells, centers_source, row_address
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array

# So many neighbours in a line of the table share a cache line, and so a thread.
_CENTERS_PER_BLOCK = 16
STRIDE = 8 * HALF
"""The most centres that a row meets at a time. Kernels read up to so many past a line's end."""
UNDERFLOW = 2.0**-1000
"""More than underflow can take from a sum of squares."""
# A larger table leaves a core's cache, so the lines of upcoming entries are prefetched.
_CACHED_BYTES, _ENTRIES_AHEAD = 768 << 10, 16


class Lexicon(Bundle):
    """Centres by column, so that one stored entry meets them all in one line."""

    directions: int
    """Whether centres are brought to unit length, as by `Directions`."""
    k: int
    d: int
    width: int
    table: U8
    """d lines of `width` values, in the centres' dtype."""
    single: int
    scales: F64
    """What each centre's values in the table must still be multiplied by."""
    squares: F64
    """Each centre's squared length. Past the last centre it is infinite."""
    drifts: F64
    """How far each centre is from the one that it replaced."""
    counts: I64
    columns: I32
    """For each centre, room for d columns, of which the first `counts[j]` are those not zero."""
    multiply: Kernel
    """Writes a row's product with every centre, and its own squared length."""
    prefetched: int
    given: Source

    def load(self, team: Team, centers: Array, d: int) -> "Lexicon":
        """Hold a copy of these centres from now on."""
        given = centers_source(centers, d)
        if afresh := (self.k, self.d, self.single) != (given.n, given.d, given.single):
            self._make_room(given)
        self.given = given
        cost = min(self.k, _CENTERS_PER_BLOCK) * self.d
        team.run(_load_block, self, pieces(self.k, _CENTERS_PER_BLOCK), cost)
        if afresh:
            self.drifts.fill(np.inf)
        self.given = None  # type: ignore[assignment]
        return self

    def _make_room(self, given: Source) -> None:
        width = padded(given.n, HALF)
        table = aligned(width * given.row_bytes + 8 * STRIDE, np.uint8, 0)
        lanes = min(STRIDE, 1 << (width - 1).bit_length())
        super().__init__(
            directions=self.directions,
            k=given.n,
            d=given.d,
            width=width,
            table=table,
            single=given.single,
            scales=np.zeros(width + STRIDE),
            squares=np.full(width, np.inf),
            drifts=np.empty(given.n),
            counts=np.zeros(given.n, np.int64),
            columns=np.empty((given.n, given.d), np.int32),
            multiply=_multiplier(lanes, given.array.dtype.type),
            prefetched=width * given.cell_bytes * (len(table) > _CACHED_BYTES),
        )


@helper
def center_cell(lexicon: Lexicon, j: int, column: int) -> Any:
    if lexicon.single:
        return view(lexicon.table, np.float32)[column * lexicon.width + j] * lexicon.scales[j]
    return view(lexicon.table, np.float64)[column * lexicon.width + j]


@helper
def meets_no_center(lexicon: Lexicon, source: SparseSource, i: int) -> Any:
    """Whether every centre is zero in all of row i's columns."""
    size = lexicon.width * (4 if lexicon.single else 8)
    for place in range(source.starts[i], source.stops[i]):
        line = at(lexicon.table, source.columns[place] * size)
        for offset in range(0, size, LINE):
            if bits(load(line, offset, LINE, size) != 0):
                return False
    return True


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
        scale = row_scale(given, center, center) if lexicon.directions else 1.0
        drift, lexicon.drifts[j] = UNDERFLOW, np.inf
        for place in range(lexicon.counts[j]):
            if scale == 0 or cell(given, center, columns[place]) == 0:
                before = center_cell(lexicon, j, columns[place])
                drift += before * before
                _set_cell(lexicon, j, columns[place], 0.0)
        if scale == 0:
            _set_cell(lexicon, j, 0, 1.0)
            columns[0], lexicon.counts[j], lexicon.squares[j], lexicon.scales[j] = 0, 1, 1, 1
            continue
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
            step = value * scale - center_cell(lexicon, j, columns[place])
            drift += step * step
            _set_cell(lexicon, j, columns[place], value if lexicon.single else value * scale)
            square += (value * scale) * (value * scale)
        lexicon.counts[j], lexicon.squares[j], lexicon.drifts[j] = count, square, sqrt(drift)
        lexicon.scales[j] = scale if lexicon.single else 1


@cache
def _multiplier(lanes: int, dtype: type[np.floating[Any]]) -> Kernel:
    """For so many centres at a time, whose sums stay in registers meanwhile."""
    # Few sums would wait for their own last additions, so odd entries get a second set.
    paired = lanes < STRIDE

    def multiply(
        lexicon: Lexicon, source: SparseSource, i: int, products: F64, square: F64
    ) -> None:
        start, stop, width = source.starts[i], source.stops[i], lexicon.width
        for place in range(start, stop if lexicon.prefetched else start):
            column = source.columns[minimum(place + _ENTRIES_AHEAD, source.entries - 1)]
            for offset in range(0, lexicon.prefetched, LINE):
                prefetch(at(lexicon.table, column * lexicon.prefetched + offset))
        for j in range(0, lexicon.k, lanes):
            table, place = at(view(lexicon.table, dtype), j), start
            sums = others = full(0, np.float64, lanes)
            own = own_others = 0.0
            while place < stop:
                value = entry(source, i, place)
                line = convert(load(table, source.columns[place] * width, lanes), np.float64)
                sums, own = multiply_add(line, value, sums), multiply_add(value, value, own)
                place += 1
                if paired:
                    sums, others, own, own_others = others, sums, own_others, own
            store(products, j, (sums + others) * load(lexicon.scales, j, lanes))
            square[0] = own + own_others

    return Kernel(multiply, f"{lanes}{dtype.__name__}")
