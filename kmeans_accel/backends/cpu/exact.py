"""The float64 decision, on the caller's own values."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cosine import ALIGNED
from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import U8, helper
from kmeans_accel.backends.cpu.operations import local, lowest_bit, present
from kmeans_accel.backends.cpu.simd import absolute, bits, full, multiply_add, store, total
from kmeans_accel.backends.cpu.source import Source, cell, cells, prefetch_cells, row_address


@helper
def distance_by_lane(source: Source, row: U8, centers: Source, j: int, upcoming: U8) -> Any:
    """A vector whose total is the `distance`. The row at the upcoming address is prefetched."""
    center = row_address(centers, j)
    squares = full(0, np.float64, LANES)
    for column in range(0, source.d, LANES):
        prefetch_cells(source, upcoming, column)
        gap = cells(source, row, column) - cells(centers, center, column)
        squares = multiply_add(gap, gap, squares)
    return squares


@helper
def streamed_distance(source: Source, row: U8, centers: Source, j: int, upcoming: U8) -> Any:
    return total(distance_by_lane(source, row, centers, j, upcoming))


@helper
def distance(source: Source, row: U8, centers: Source, j: int) -> Any:
    """The squared distance to centre j, summed in whatever order is fastest."""
    return streamed_distance(source, row, centers, j, row)


@helper
def defined_distance(source: Source, row: U8, centers: Source, j: int) -> Any:
    """The squared distance as it is defined: in column order, with no fused multiply-add."""
    center = row_address(centers, j)
    if present(source.scales):
        cosine = 0.0
        for start in range(0, source.d, LANES):
            filled = bits(cells(source, row, start) != 0)
            while filled:
                column = start + lowest_bit(filled)
                filled &= filled - 1
                cosine += cell(source, row, column) * cell(centers, center, column)
        if cosine < ALIGNED:
            return 2 - 2 * cosine
    result, squares = 0.0, local(np.float64, LANES)
    for start in range(0, source.d, LANES):
        gaps = cells(source, row, start) - cells(centers, center, start)
        store(squares, 0, gaps * gaps)
        # Adding 0 changes nothing, and the rows that tie most are mostly zeros.
        filled = bits(gaps != 0)
        while filled:
            result += squares[lowest_bit(filled)]
            filled &= filled - 1
    return result


@helper
def is_nearer(
    source: Source, row: U8, centers: Source, j: int, to_j: float, best: int, to_best: float
) -> Any:
    """Whether centre j beats centre `best`, given the `distance` to each.

    Any order of summing d squares is within (d + 2) · 2⁻⁵³ of the truth, relatively, beside
    underflow. So two fast sums rank as the defined sums do if they differ by four times that.
    """
    if absolute(to_j - to_best) > to_j * (source.d + 2) * 2.0**-50 + 2.0**-1000:
        return to_j < to_best
    to_j = defined_distance(source, row, centers, j)
    to_best = defined_distance(source, row, centers, best)
    return (to_j < to_best) | ((to_j == to_best) & (j < best))


def distance_cost(d: int) -> int:
    """Rough cycles for one `distance`, with the row's trip from memory."""
    return 10 + 8 * d // LANES
