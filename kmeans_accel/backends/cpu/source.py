"""The caller's rows, as kernels read them: in place, whatever their dtype."""

from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import (
    F64,
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    address_of,
    helper,
    padded,
)
from kmeans_accel.backends.cpu.operations import at, call, prefetch, present, view
from kmeans_accel.backends.cpu.simd import HALF, convert, load, minimum, reinterpret, store, where
from kmeans_accel.backends.protocol import Array, Floats, center_dtype

_PREFETCH_BYTES = 2048


class Source(Bundle):
    """Rows whose cells are adjacent and in native byte order."""

    n: int
    d: int
    start: int
    stride: int
    cell_bytes: int
    row_bytes: int
    lookahead: int
    """How many rows ahead a pass should prefetch."""
    single: int
    """Whether `row_at` gives float32. Otherwise it gives float64."""
    widen: Kernel | None
    """For any other dtype: turns one row into float64."""
    scales: F64
    """For the cosine: `row_at` multiplies each row by its own."""
    picks: I64
    """For a batch: its rows' places in `array`. Only `row_address` can then find a row."""
    span: int
    """The cells that `row_at` gives. A row that it writes ends in zeros, up to a whole vector,
    because a load of part of a vector must wait for recent stores."""
    buffer_size: int
    """Bytes at the start of a kernel's scratch that `row_at` may write."""

    def __init__(
        self, array: NDArray[Any], scales: Floats | None = None, picks: I64 = None
    ) -> None:
        (n, d), floats = array.shape, array.dtype.char in "fd"
        width = padded(d, LANES)
        super().__init__(
            n=n if picks is None else len(picks),
            d=d,
            start=address_of(array),
            stride=array.strides[0],
            cell_bytes=array.itemsize,
            row_bytes=d * array.itemsize,
            lookahead=1 + _PREFETCH_BYTES // max(d * array.itemsize, LINE),
            single=array.dtype.char == "f" and scales is None,
            widen=None if floats else widener(array.dtype),
            scales=scales,
            picks=picks,
            span=d if floats and scales is None else width,
            buffer_size=padded(8 * width, LINE),
        )
        vars(self)["array"] = array


def centers_source(centers: Array, d: int) -> Source:
    """Centres as kernels read them. They trust the width, so it is checked."""
    if centers.shape[1] != d:
        raise ValueError(f"Expected centres of {d} columns, not {centers.shape[1]}.")
    return Source(np.require(centers, center_dtype(centers.dtype), ["C", "A"]))


@cache
def widener(dtype: np.dtype[Any]) -> Kernel:
    """A kernel that writes adjacent cells as float64, up to a whole vector."""
    if dtype == np.float16:
        return _widen_halves

    number = np.uint8 if dtype.kind == "b" else dtype.type

    def widen(row: Annotated[Any, number], d: int, out: F64) -> None:
        for column in range(0, d, LANES):
            store(out, column, convert(load(row, column, LANES, d), np.float64))

    return Kernel(widen, np.dtype(number).name)


@Kernel
def _widen_halves(row: Annotated[Any, np.int16], d: int, out: F64) -> None:
    """Numba has no float16: move the bits into a float64, and scale to fix the exponent."""
    for column in range(0, d, LANES):
        half = convert(load(row, column, LANES, d), np.int64)
        moved = (half & -0x8000) * (1 << 48) | (half & 0x7FFF) * (1 << 42)
        moved = where(half & 0x7C00 == 0x7C00, moved | 0x7FF << 52, moved)
        store(out, column, reinterpret(moved, np.float64) * 2.0 ** (1023 - 15))


@helper
def row_address(source: Source, i: int) -> U8:
    if present(source.picks):
        i = source.picks[minimum(i, source.n - 1)]
    return view(source.start + i * source.stride, np.uint8)


@helper
def row_at(source: Source, i: int, scratch: U8) -> U8:
    """Row i, for `cells` and `cell`. It lasts until the next call with the same scratch."""
    row = row_address(source, i)
    if source.widen:
        call(source.widen, row, source.d, scratch)
        row = scratch
    if present(source.scales):
        scale, out = source.scales[i], view(scratch, np.float64)
        end = source.span if source.widen else source.d
        for column in range(0, source.d, LANES):
            if source.cell_bytes == 4 and not source.widen:
                values = convert(load(view(row, np.float32), column, LANES, end), np.float64)
            else:
                values = load(view(row, np.float64), column, LANES, end)
            store(out, column, values * scale)
        row = scratch
    return row


@helper
def cells(source: Source, row: U8, column: int) -> Any:
    """LANES cells from this column on, as float64, with zeros past the row's end."""
    if source.single:
        return convert(load(view(row, np.float32), column, LANES, source.d), np.float64)
    return load(view(row, np.float64), column, LANES, source.span)


@helper
def set_cells(table: Source, row: U8, column: int, values: Any) -> None:
    """Write LANES float64 values, rounded to the table's dtype, but not past the row's end."""
    if table.single:
        store(view(row, np.float32), column, convert(values, np.float32), table.d)
    else:
        store(view(row, np.float64), column, values, table.d)


@helper
def half_cells(source: Source, row: U8, column: int) -> Any:
    """As `cells`, but one register of them."""
    if source.single:
        return convert(load(view(row, np.float32), column, HALF, source.d), np.float64)
    return load(view(row, np.float64), column, HALF, source.span)


@helper
def cell(source: Source, row: U8, column: int) -> Any:
    if source.single:
        return np.float64(view(row, np.float32)[column])
    return view(row, np.float64)[column]


@helper
def prefetch_cells(source: Source, address: U8, column: int) -> None:
    """Start to load LANES cells. Spread through a loop, this overlaps memory with arithmetic."""
    prefetch(at(address, column * source.cell_bytes))
    prefetch(at(address, (column + HALF) * source.cell_bytes))
