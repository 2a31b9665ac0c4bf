"""Rows and centres as the screen multiplies them: 32-bit words of four bytes, or of one float32.

The screen estimates |x - c|² as |x|² + |c|² - 2 x̂·ĉ, where x̂ is what the words hold. Since
x·c - x̂·ĉ = (x - x̂)·ĉ + x·(c - ĉ), Cauchy-Schwarz bounds the estimate's error by

    2 |x - x̂| |ĉ| + 2 |x| |c - ĉ| + rounding(d) (|x|² + |c|²) + TINY.

The third term covers all float32 rounding, in units of ROUNDOFF (|x|² + |c|²), which is at least
2 ROUNDOFF |x| |c|: d for the product, d / LANES for each of three sums of squares, and 32 for the
cells and the single steps.
"""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.frame import ROUNDOFF, Frame, framed_cells
from kmeans_accel.backends.cpu.native import F32, I32, I64, LINE, U8, Bundle, Kernel, helper
from kmeans_accel.backends.cpu.operations import at, view
from kmeans_accel.backends.cpu.simd import (
    absolute,
    convert,
    full,
    greatest,
    load,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    rint,
    sqrt,
    store,
    total,
)
from kmeans_accel.backends.cpu.source import Source, prefetch_cells, row_address, row_at

SCALE, RESIDUAL, NORM, SQUARE = range(4)
"""A packed row's facts: the value of one unit, |x - x̂|, |x| and |x|²."""
FACTS = 4


class Packing(Bundle):
    source: Source
    frame: Frame
    pack: Kernel
    depth: int
    """Words in a row."""
    levels: int
    """The largest byte value, before the bias."""
    bias: int
    wild_square: float
    """From this |x|² on, a row is packed as zeros, with an infinite SQUARE."""
    wild: I64
    """Set to 1 once that happens."""
    residual_cap: float
    """RESIDUAL is at most this many units. Unless it is infinite, bounds are only likely."""


def rounding(d: int) -> float:
    return 2 * (d + 16) * ROUNDOFF


def packing_scratch(source: Source) -> int:
    return 2 * source.buffer_size + 2 * LINE


@helper
def _frame_row(job: Packing, i: int, out: F32, facts: F32, scratch: U8) -> Any:
    """Write row i in the frame, up to a whole vector, and return its largest magnitude."""
    source = job.source
    row = row_at(source, i, scratch)
    upcoming = row_address(source, i + source.lookahead)
    squares = largest = full(0, np.float32, LANES)
    for column in range(0, source.d, LANES):
        prefetch_cells(source, upcoming, column)
        values = framed_cells(job.frame, source, row, column)
        store(out, column, values)
        squares = multiply_add(values, values, squares)
        largest = maximum(absolute(values), largest)
    square = total(squares)
    facts[SCALE], facts[RESIDUAL], facts[NORM], facts[SQUARE] = 1, 0, sqrt(square), square
    if square < job.wild_square:
        return greatest(largest)
    for column in range(0, source.d, LANES):
        store(out, column, full(0, np.float32, LANES))
    facts[NORM], facts[SQUARE], job.wild[0] = 0, np.inf, 1
    return np.float32(0)


@Kernel
def pack_floats(job: Packing, i: int, words: I32, facts: F32, scratch: U8) -> None:
    """May write a vector past the row's end."""
    _frame_row(job, i, view(words, np.float32), facts, scratch)


@Kernel
def pack_bytes(job: Packing, i: int, words: I32, facts: F32, scratch: U8) -> None:
    framed = view(at(scratch, job.source.buffer_size), np.float32)
    largest = maximum(_frame_row(job, i, framed, facts, scratch), 2.0**-60)
    unit, per_unit = largest / np.float32(job.levels), np.float32(job.levels) / largest
    errors = full(0, np.float32, LANES)
    for column in range(0, job.source.d, LANES):
        values = load(framed, column, LANES)
        levels = rint(values * per_unit)
        error = multiply_add(levels, -unit, values)
        errors = multiply_add(error, error, errors)
        octets = convert(convert(levels, np.int32) + job.bias, np.int8)
        store(words, column >> 2, reinterpret(octets, np.int32), job.depth)
    facts[SCALE], facts[RESIDUAL] = unit, minimum(unit * job.residual_cap, sqrt(total(errors)))
