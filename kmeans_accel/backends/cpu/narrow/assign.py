"""Nearest centres for narrow rows."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance, is_nearer
from kmeans_accel.backends.cpu.narrow.tiles import (
    BLOCK,
    BLOCK_TILES,
    Tiles,
    fetch_block,
    stretch,
    tile_distances,
)
from kmeans_accel.backends.cpu.native import F32, I32, I64, U8, Bundle, Kernel, helper
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    fetch_add,
    local,
    low_bits,
    lowest_bit,
    present,
    view,
)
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
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_at

MOST_COLUMNS = 64
_ENDS = 2 * MOST_COLUMNS
_BOX = 2 * MOST_COLUMNS + 1


class NarrowJob(Bundle):
    tiles: Tiles
    centers: Source
    columns: F32
    """The centres in the frame, column by column, `stride` apart."""
    stride: int
    every_center: I32
    labels: I32
    placed: I32
    """The labels by position. The same array unless the rows are sorted."""
    shortlist: Kernel | None
    """None when boxes are not worth testing."""
    measured: I64
    """Adds up the centres that tiles were measured against."""


@Kernel
def shortlist_centers(
    job: NarrowJob, box: F32, columns: F32, count: int, kept: I32, kept_count: I64
) -> None:
    """Find which of `count` centres may be nearest to some point in the box.

    Take the centre m nearest to the box's middle. |x - c|² - |x - m|² is linear in x, so its least
    value over the box is a sum over columns of the lesser end. If c truly matched m for some row,
    that value would be at most (F · stretch + slack)² - F², where F bounds |x - m|; the second
    stretch covers this sum's own rounding.
    """
    d, stride = job.tiles.source.d, job.stride
    pivot, to_pivot = 0, np.float32(np.inf)
    for first in range(0, count, LANES):
        squares = full(0, np.float32, LANES)
        for column in range(d):
            middle = (box[column] + box[d + column]) * np.float32(0.5)
            gap = load(columns, column * stride + first, LANES) - middle
            squares = multiply_add(gap, gap, squares)
        nearest = least(squares)
        pivot = where(nearest < to_pivot, first + lowest_bit(bits(squares == nearest)), pivot)
        to_pivot = minimum(nearest, to_pivot)
    ends, farthest = local(np.float32, _ENDS), np.float32(0)
    for column in range(d):
        below = box[column] - columns[column * stride + pivot]
        above = box[d + column] - columns[column * stride + pivot]
        ends[2 * column], ends[2 * column + 1] = -below * below, -above * above
        farthest += maximum(below * below, above * above)
    reach = sqrt(farthest) * stretch(d) * stretch(d) + box[2 * d]
    margin, found = reach * reach - farthest, 0
    for first in range(0, count, LANES):
        excess = full(0, np.float32, LANES)
        for column in range(d):
            values = load(columns, column * stride + first, LANES)
            low, high = values - box[column], values - box[d + column]
            low = multiply_add(low, low, ends[2 * column])
            excess += minimum(low, multiply_add(high, high, ends[2 * column + 1]))
        survivors = ~bits(excess > margin) & low_bits(minimum(LANES, count - first))
        while survivors:
            kept[found] = first + lowest_bit(survivors)
            found += 1
            survivors &= survivors - 1
    kept_count[0] = found


@helper
def _row_at_position(tiles: Tiles, position: int) -> Any:
    if present(tiles.order):
        return (position & -tiles.slab_rows) + tiles.order[position]
    return position


@Kernel
def assign_block(job: NarrowJob, block: int, scratch: U8) -> None:
    """Shortlist centres for the block, then for each tile, and measure the tile against those."""
    tiles, stride, source = job.tiles, job.stride, job.tiles.source
    d, tile_count = source.d, minimum(BLOCK_TILES, tiles.count - block * BLOCK_TILES)
    cells, boxes = fetch_block(tiles, block, scratch)
    columns, names, listed = job.columns, job.every_center, job.centers.n
    spare = view(at(scratch, tiles.block_size), np.int32)
    kept, kept_count = spare, local(np.int64, 1)
    if (job.shortlist != 0) & (listed > LANES):
        box = local(np.float32, _BOX)
        for side in range(2 * d + 1):
            sign, extreme = np.float32(1 if side >= d else -1), np.float32(-np.inf)
            for tile in range(tile_count):
                extreme = maximum(sign * boxes[tile * (2 * d + 1) + side], extreme)
            box[side] = sign * extreme
        call(job.shortlist, job, box, columns, listed, at(spare, stride), kept_count)
        if 4 * kept_count[0] < 3 * listed:
            names, listed = at(spare, stride), kept_count[0]
            columns = view(at(spare, 2 * stride), np.float32)
            for column in range(d):
                for place in range(listed):
                    columns[column * stride + place] = job.columns[column * stride + names[place]]
                store(columns, column * stride + listed, full(np.inf, np.float32, LANES))
    if not job.shortlist:
        kept = job.every_center
    winners, exact, measured = local(np.int32, TILE), local(np.float64, TILE), 0
    for tile in range(tile_count):
        tile_cells, box = at(cells, tile * TILE * d), at(boxes, tile * (2 * d + 1))
        first, count = block * BLOCK + tile * TILE, listed
        rows = low_bits(minimum(TILE, source.n - first))
        if (job.shortlist != 0) & (listed > 1):
            call(job.shortlist, job, box, columns, listed, kept, kept_count)
            count = kept_count[0]
        measured += count
        labels = full(names[kept[0] if listed > 1 else 0], np.int32, TILE)
        if count > 1:
            best = second = full(np.inf, np.float32, TILE)
            for entry in range(count):
                squares = tile_distances(tile_cells, d, at(columns, kept[entry]), stride)
                labels = where(squares < best, names[kept[entry]], labels)
                second = minimum(maximum(squares, best), second)
                best = minimum(squares, best)
            limits = multiply_add(sqrt(best), stretch(d), box[2 * d])
            limits *= limits
            close = ~bits(second > limits) & rows
            if close:
                store(winners, 0, labels)
                store(exact, 0, full(np.inf, np.float64, TILE))
                for entry in range(count):
                    squares = tile_distances(tile_cells, d, at(columns, kept[entry]), stride)
                    j, contested = np.int64(names[kept[entry]]), ~bits(squares > limits) & close
                    while contested:
                        r = lowest_bit(contested)
                        contested &= contested - 1
                        row = row_at(source, _row_at_position(tiles, first + r), scratch)
                        to_j = distance(source, row, job.centers, j)
                        if is_nearer(
                            source, row, job.centers, j, to_j, np.int64(winners[r]), exact[r]
                        ):
                            winners[r], exact[r] = j, to_j
                labels = load(winners, 0, TILE)
        changed = bits(labels != load(job.placed, first, TILE)) & rows
        if changed:
            store(job.placed, first, labels, source.n)
            while (changed != 0) & present(tiles.order):
                position = first + lowest_bit(changed)
                job.labels[_row_at_position(tiles, position)] = job.placed[position]
                changed &= changed - 1
    fetch_add(job.measured, measured)
