"""Which centres a tile must be measured against: found from its box, or from its margins.

A tile's margin for a centre is a lower bound, over its rows, on how much farther that centre is
than the row's own (not squared, in the frame). It is at most 0 for the centres that own a row.
"""

from functools import cache

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.drifts import DOWN, FAR, UP
from kmeans_accel.backends.cpu.narrow.tiles import MOST_COLUMNS, stretch
from kmeans_accel.backends.cpu.native import F32, I32, I64, Kernel
from kmeans_accel.backends.cpu.operations import local, low_bits, lowest_bit, present
from kmeans_accel.backends.cpu.simd import (
    bits,
    convert,
    full,
    greatest,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    store,
    where,
)

_ENDS = 2 * MOST_COLUMNS


@cache
def box_shortlister(fixed_d: int) -> Kernel:
    """The kernel for rows of this many columns, 0 for any.

    Take the centre m nearest to the box's middle. |x - c|² - |x - m|² is linear in x, so its least
    value over the box, the excess, is a sum over columns of the lesser end. With F bounding
    |x - m|, centre c is farther than m by at least √(F² + excess) - F. One stretch covers the
    rounding of the cells, and one that of these sums.
    """

    def shortlist_by_box(
        box: F32, d: int, columns: F32, stride: int, count: int, margins: F32, kept: I32, found: I64
    ) -> None:
        """List the centres that may be nearest to some point in the box, and set any margins."""
        d = fixed_d or d
        nearest, firsts = full(np.inf, np.float32, LANES), full(0, np.int32, LANES)
        for first in range(0, count, LANES):
            squares = full(0, np.float32, LANES)
            for column in range(d):
                middle = (box[column] + box[d + column]) * np.float32(0.5)
                gap = load(columns, column * stride + first, LANES) - middle
                squares = multiply_add(gap, gap, squares)
            firsts, nearest = where(squares < nearest, first, firsts), minimum(squares, nearest)
        places = firsts + convert(lane_numbers(LANES), np.int32)
        pivot = least(where(nearest == least(nearest), places, count - 1))
        ends, farthest = local(np.float32, _ENDS), np.float32(0)
        for column in range(d):
            below = box[column] - columns[column * stride + pivot]
            above = box[d + column] - columns[column * stride + pivot]
            ends[2 * column], ends[2 * column + 1] = -below * below, -above * above
            farthest += maximum(below * below, above * above)
        leeway = stretch(d) * stretch(d)
        reach, listed = sqrt(farthest) * leeway + box[2 * d], 0
        for first in range(0, count, LANES):
            bounds = full(farthest, np.float32, LANES)
            for column in range(d):
                values = load(columns, column * stride + first, LANES)
                low, high = values - box[column], values - box[d + column]
                low = multiply_add(low, low, ends[2 * column])
                bounds += minimum(low, multiply_add(high, high, ends[2 * column + 1]))
            if present(margins):
                store(
                    margins, first, maximum(sqrt(minimum(FAR, bounds)) * (2 - leeway) - reach, -1)
                )
            survivors = ~bits(bounds > reach * reach) & low_bits(minimum(LANES, count - first))
            while survivors:
                kept[listed] = first + lowest_bit(survivors)
                listed += 1
                survivors &= survivors - 1
        found[0] = listed

    return Kernel(shortlist_by_box, str(fixed_d))


@Kernel
def shortlist_by_margins(margins: F32, drifts: F32, count: int, kept: I32, found: I64) -> None:
    """Loosen a tile's margins, and list the centres with none left, if any of those moved."""
    owners = full(0, np.float32, LANES)
    for first in range(0, count, LANES):
        owned = load(margins, first, LANES) <= 0
        owners = maximum(where(owned, load(drifts, first, LANES), 0), owners)
    own_drift, listed, moved = greatest(owners), 0, 0
    for first in range(0, count, LANES):
        loss = (load(drifts, first, LANES) + own_drift) * UP
        left = (load(margins, first, LANES) - loss) * DOWN
        store(margins, first, left)
        survivors = bits(left <= 0) & low_bits(minimum(LANES, count - first))
        moved |= survivors & bits(loss > 0)
        while survivors:
            kept[listed] = first + lowest_bit(survivors)
            listed += 1
            survivors &= survivors - 1
    found[0] = listed if moved else 0
