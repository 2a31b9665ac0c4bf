"""Nearest centres for narrow rows."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.drifts import FAR
from kmeans_accel.backends.cpu.exact import distance, is_nearer
from kmeans_accel.backends.cpu.narrow.tiles import (
    BLOCK,
    BLOCK_TILES,
    MOST_COLUMNS,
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

_BOX = 2 * MOST_COLUMNS + 1


class NarrowJob(Bundle):
    tiles: Tiles
    centers: Source
    columns: F32
    """The centres in the frame, column by column, `stride` apart, and then infinite ones."""
    stride: int
    every_center: I32
    labels: I32
    placed: I32
    """The labels by position. The same array unless the rows are sorted."""
    margins: F32
    """By tile and centre, `stride` apart. None if they are not kept."""
    drifts: F32
    by_box: Kernel | None
    by_margins: Kernel | None
    """At most one way to shortlist is set."""
    label: Kernel
    measured: I64
    """Adds up the centres that tiles were measured against."""


@helper
def _row_at_position(tiles: Tiles, position: int) -> Any:
    if present(tiles.order):
        return (position & -tiles.slab_rows) + tiles.order[position]
    return position


@Kernel
def assign_block(job: NarrowJob, block: int, scratch: U8) -> None:
    """Shortlist centres for each tile, label it, and record the labels that changed."""
    tiles, stride, d = job.tiles, job.stride, job.tiles.source.d
    tile_count = minimum(BLOCK_TILES, tiles.count - block * BLOCK_TILES)
    cells, boxes = fetch_block(tiles, block, scratch)
    columns, names, listed = job.columns, job.every_center, job.centers.n
    spare, found = view(at(scratch, tiles.block_size), np.int32), local(np.int64, 1)
    kept = spare if job.by_box | job.by_margins else job.every_center
    if job.by_box and listed > LANES and not present(job.margins):
        # The block's box spares its tiles most of the centres.
        box = local(np.float32, _BOX)
        for side in range(2 * d + 1):
            sign, extreme = np.float32(1 if side >= d else -1), np.float32(-np.inf)
            for tile in range(tile_count):
                extreme = maximum(sign * boxes[tile * (2 * d + 1) + side], extreme)
            box[side] = sign * extreme
        call(job.by_box, box, d, columns, stride, listed, job.margins, at(spare, stride), found)
        if 4 * found[0] < 3 * listed:
            names, listed = at(spare, stride), found[0]
            columns = view(at(spare, 2 * stride), np.float32)
            for column in range(d):
                for place in range(listed):
                    columns[column * stride + place] = job.columns[column * stride + names[place]]
                store(columns, column * stride + listed, full(np.inf, np.float32, LANES))
    winners, measured = local(np.int32, TILE), 0
    for tile in range(tile_count):
        box, first = at(boxes, tile * (2 * d + 1)), block * BLOCK + tile * TILE
        margins = at(job.margins, first // TILE * stride if present(job.margins) else 0)
        found[0] = listed
        if job.by_margins:
            call(job.by_margins, margins, job.drifts, listed, kept, found)
            if found[0] <= 1:
                continue
        elif job.by_box:
            call(job.by_box, box, d, columns, stride, listed, margins, kept, found)
        measured += found[0]
        labels = full(names[kept[0]], np.int32, TILE)
        if found[0] > 1:
            tile_cells, slack = at(cells, tile * TILE * d), np.float64(box[2 * d])
            call(
                job.label,
                job,
                first,
                tile_cells,
                slack,
                columns,
                names,
                listed,
                kept,
                found[0],
                margins,
                winners,
                scratch,
            )
            labels = load(winners, 0, TILE)
        changed = bits(labels != load(job.placed, first, TILE))
        changed &= low_bits(minimum(TILE, tiles.source.n - first))
        if changed:
            store(job.placed, first, labels, tiles.source.n)
            while (changed != 0) & present(tiles.order):
                position = first + lowest_bit(changed)
                job.labels[_row_at_position(tiles, position)] = job.placed[position]
                changed &= changed - 1
    fetch_add(job.measured, measured)


@Kernel
def label_tile(
    job: NarrowJob,
    first: int,
    cells: F32,
    slack: float,
    columns: F32,
    names: I32,
    listed: int,
    kept: I32,
    count: int,
    margins: F32,
    winners: I32,
    scratch: U8,
) -> None:
    """Measure a tile against the `kept` of the `listed` centres. Float64 decides close calls."""
    source, stride, d = job.tiles.source, job.stride, job.tiles.source.d
    saved = view(at(scratch, job.tiles.block_size + 4 * (2 + d) * stride), np.float32)
    best = second = full(np.inf, np.float32, TILE)
    labels = full(names[kept[0]], np.int32, TILE)
    # Two centres at a time keep enough sums in flight. An odd one pairs with an infinite one.
    for entry in range(0, count, 2):
        one, other = kept[entry], kept[entry + 1] if entry + 1 < count else listed
        to_one = to_other = full(0, np.float32, TILE)
        for column in range(d):
            values = load(cells, column * TILE, TILE)
            gap = values - columns[column * stride + one]
            to_one = multiply_add(gap, gap, to_one)
            gap = values - columns[column * stride + other]
            to_other = multiply_add(gap, gap, to_other)
        if present(margins):
            store(saved, entry * TILE, to_one)
            store(saved, (entry + 1) * TILE, to_other)
        labels = where(to_one < best, names[one], labels)
        second, best = minimum(maximum(to_one, best), second), minimum(to_one, best)
        labels = where(to_other < best, names[other], labels)
        second, best = minimum(maximum(to_other, best), second), minimum(to_other, best)
    store(winners, 0, labels)
    limits = multiply_add(sqrt(best), stretch(d), slack)
    for entry in range(count if present(margins) else 0):
        lengths = sqrt(minimum(FAR, load(saved, entry * TILE, TILE))) * (2 - stretch(d))
        margins[kept[entry]] = least(maximum(lengths - limits, -1))
    limits *= limits
    close = ~bits(second > limits) & low_bits(minimum(TILE, source.n - first))
    if not close:
        return
    exact = local(np.float64, TILE)
    store(exact, 0, full(np.inf, np.float64, TILE))
    for entry in range(count):
        squares = tile_distances(cells, d, at(columns, kept[entry]), stride)
        j, contested = np.int64(names[kept[entry]]), ~bits(squares > limits) & close
        while contested:
            r = lowest_bit(contested)
            contested &= contested - 1
            row = row_at(source, _row_at_position(job.tiles, first + r), scratch)
            to_j = distance(source, row, job.centers, j)
            if is_nearer(source, row, job.centers, j, to_j, np.int64(winners[r]), exact[r]):
                winners[r], exact[r] = j, to_j
