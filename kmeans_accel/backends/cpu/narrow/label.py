"""Labelling one tile, given the centres that it must be measured against."""

from functools import cache

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.drifts import FAR
from kmeans_accel.backends.cpu.exact import distance, is_nearer
from kmeans_accel.backends.cpu.frame import ROUNDOFF
from kmeans_accel.backends.cpu.narrow.tiles import Tiles, row_slacks, stretch, tile_distances
from kmeans_accel.backends.cpu.native import F32, I32, LINE, U8, Kernel
from kmeans_accel.backends.cpu.operations import (
    at,
    local,
    low_bits,
    lowest_bit,
    prefetch,
    present,
    view,
)
from kmeans_accel.backends.cpu.path import row_at_position
from kmeans_accel.backends.cpu.simd import (
    TILE,
    bits,
    full,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    store,
    subtract_product,
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_at

WINNERS, CLOSE, LIMITS, SAVED = 0, TILE, TILE + LANES, 2 * TILE + LANES
"""Where a tile's results lie, in 32-bit words: each row's label; a bit for each row whose label is
in doubt; the squared distance within which its nearest centre measures; and room for margins."""

# Past this slack a tile holds an outlier, and its rows each get their own.
_OUTLYING_SLACK = 100 * ROUNDOFF


@cache
def tile_labeller(fixed_d: int, by_products: bool) -> Kernel:
    """The kernel for rows of this many columns (0 for any), in one of two forms.

    Differences are accurate wherever a row lies. Products, |x|² + |c|² - 2x·c, take half the
    operations but err by up to g(|x| + |c|)² ≤ 8g|x|² + 2gD², where g = (d + 4) ROUNDOFF and D is
    the distance. Their measures are lowered by the first term; `stretch` covers the second.
    """

    def label_tile(
        d: int,
        cells: F32,
        box: F32,
        columns: F32,
        stride: int,
        names: I32,
        kept: I32,
        count: int,
        margins: F32,
        results: F32,
    ) -> None:
        """`kept[count]` must be the place of an infinite centre in `columns`."""
        d = fixed_d or d
        start = doubt = full(0, np.float32, TILE)
        slacks, outlying = full(box[2 * d], np.float32, TILE), box[2 * d] > _OUTLYING_SLACK
        if by_products or outlying:
            norms = start
            for column in range(d):
                values = load(cells, column * TILE, TILE)
                norms = multiply_add(values, values, norms)
            if outlying:
                slacks = row_slacks(norms)
            if by_products:
                doubt = norms * ((d + 4) * 10 * ROUNDOFF)
                # Products measure half the square, which saves doubling them.
                start = (norms - doubt) * 0.5
        best = second = full(np.inf, np.float32, TILE)
        labels = full(names[kept[0]], np.int32, TILE)
        # Two centres at a time keep enough sums in flight.
        for entry in range(0, count, 2):
            one, other = at(columns, kept[entry]), at(columns, kept[entry + 1])
            to_one = to_other = start
            if by_products:
                to_one, to_other = start + one[d * stride], start + other[d * stride]
            for column in range(d):
                # The next tile arrives a line at a time, over this tile's first turns.
                prefetch(at(cells, (d + column) * TILE + (entry * (LINE // 8) & (TILE - 1))))
                values = load(cells, column * TILE, TILE)
                if by_products:
                    to_one = subtract_product(values, one[column * stride], to_one)
                    to_other = subtract_product(values, other[column * stride], to_other)
                else:
                    gap, other_gap = values - one[column * stride], values - other[column * stride]
                    to_one = multiply_add(gap, gap, to_one)
                    to_other = multiply_add(other_gap, other_gap, to_other)
            if present(margins):
                store(results, SAVED + entry * TILE, to_one)
                store(results, SAVED + (entry + 1) * TILE, to_other)
            # An infinite centre may measure NaN, which these pass over.
            labels = where(to_one < best, names[kept[entry]], labels)
            second, best = minimum(maximum(best, to_one), second), minimum(to_one, best)
            labels = where(to_other < best, names[kept[entry + 1]], labels)
            second, best = minimum(maximum(best, to_other), second), minimum(to_other, best)
        unit = np.float32(2 if by_products else 1)
        if by_products:
            best = maximum(best + doubt, 0) * unit
        limits = multiply_add(sqrt(best), stretch(d), slacks)
        if present(margins):
            shrink, tame = (
                sqrt(unit) * (2 - stretch(d)),
                bits(limits * limits < FAR / 4) == low_bits(TILE),
            )
            below = full(0, np.float32, TILE) - limits
            for entry in range(count):
                squares = load(results, SAVED + entry * TILE, TILE)
                lengths = sqrt(maximum(squares, 0) if by_products else squares)
                margin = minimum(least(multiply_add(lengths, shrink, below)), sqrt(FAR / 4))
                margins[kept[entry]] = margin if tame else -1
        limits *= limits
        store(view(results, np.int32), WINNERS, labels)
        store(results, LIMITS, limits)
        view(at(results, CLOSE), np.int64)[0] = ~bits(second * unit > limits) & low_bits(TILE)

    return Kernel(label_tile, f"{fixed_d}{by_products}")


@Kernel
def decide_tile(
    tiles: Tiles,
    centers: Source,
    first: int,
    cells: F32,
    columns: F32,
    stride: int,
    names: I32,
    kept: I32,
    count: int,
    results: F32,
    scratch: U8,
) -> None:
    """Settle in float64 the rows that differences left in doubt."""
    source, winners = tiles.source, view(at(results, WINNERS), np.int32)
    close = view(at(results, CLOSE), np.int64)[0] & low_bits(minimum(TILE, source.n - first))
    exact = local(np.float64, TILE)
    store(exact, 0, full(np.inf, np.float64, TILE))
    for entry in range(count):
        squares = tile_distances(cells, source.d, at(columns, kept[entry]), stride)
        j = np.int64(names[kept[entry]])
        contested = ~bits(squares > load(results, LIMITS, TILE)) & close
        while contested:
            r = lowest_bit(contested)
            contested &= contested - 1
            row = row_at(source, row_at_position(tiles.order, tiles.slab_rows, first + r), scratch)
            to_j = distance(source, row, centers, j)
            if not to_j < np.inf:
                # This row will be refused, whatever its label.
                close &= ~(1 << r)
            elif is_nearer(source, row, centers, j, to_j, np.int64(winners[r]), exact[r]):
                winners[r], exact[r] = j, to_j
