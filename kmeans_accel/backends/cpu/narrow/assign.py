"""Nearest centres for narrow rows."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.narrow.columns import Columns
from kmeans_accel.backends.cpu.narrow.label import CLOSE, WINNERS
from kmeans_accel.backends.cpu.narrow.tiles import (
    BLOCK,
    BLOCK_TILES,
    MOST_COLUMNS,
    Tiles,
    fetch_block,
)
from kmeans_accel.backends.cpu.native import F32, I32, I64, LINE, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    fetch_add,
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
    load,
    maximum,
    minimum,
    store,
)

_BOX = 2 * MOST_COLUMNS + 1
# Once products have left this many of a block's tiles in doubt, the rest start with differences.
_MOST_RETRIES = 3


class NarrowJob(Bundle):
    tiles: Tiles
    columns: Columns
    every_center: I32
    labels: I32
    placed: I32
    """The labels by position. The same array unless the rows are sorted."""
    margins: F32
    """By tile and centre, as far apart as in `columns`. None if they are not kept."""
    drifts: F32
    by_box: Kernel | None
    by_margins: Kernel | None
    """At most one way to shortlist is set."""
    by_products: Kernel | None
    by_differences: Kernel
    decide: Kernel
    measured: I64
    """Adds up the centres that tiles were measured against."""


@Kernel
def assign_block(job: NarrowJob, block: int, scratch: U8) -> None:
    """Shortlist centres for each tile, label it, and record the labels that changed."""
    tiles, stride, d = job.tiles, job.columns.stride, job.tiles.source.d
    tile_count = minimum(BLOCK_TILES, tiles.count - block * BLOCK_TILES)
    cells, boxes = fetch_block(tiles, block, scratch)
    columns, names, listed = job.columns.values, job.every_center, job.columns.centers.n
    spare, found = view(at(scratch, tiles.block_size), np.int32), local(np.int64, 1)
    shortlists = job.by_box or job.by_margins
    kept = spare if shortlists else job.every_center
    results = view(at(spare, (3 + d) * stride), np.float32)
    close = view(at(results, CLOSE), np.int64)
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
            for column in range(d + 1):
                for place in range(listed):
                    columns[column * stride + place] = job.columns.values[
                        column * stride + names[place]
                    ]
                store(columns, column * stride + listed, full(np.inf, np.float32, LANES))
    measured, retries = 0, 0 if job.by_products else _MOST_RETRIES
    for tile in range(tile_count):
        box, first = at(boxes, tile * (2 * d + 1)), block * BLOCK + tile * TILE
        margins = at(job.margins, first // TILE * stride if present(job.margins) else 0)
        found[0] = listed
        for r in range(0, TILE, LINE // 4):
            prefetch(at(job.placed, first + TILE + r))
            prefetch(at(tiles.order if present(tiles.order) else job.placed, first + TILE + r))
        if job.by_margins:
            call(job.by_margins, margins, job.drifts, listed, kept, found)
            if found[0] <= 1:
                continue
        elif job.by_box:
            call(job.by_box, box, d, columns, stride, listed, margins, kept, found)
        count, tile_cells = found[0], at(cells, tile * TILE * d)
        measured += count
        labels = full(names[kept[0]], np.int32, TILE)
        if count > 1:
            if shortlists:
                kept[count] = listed
            label = job.by_products if retries < _MOST_RETRIES else job.by_differences
            while True:
                call(
                    label, d, tile_cells, box, columns, stride, names, kept, count, margins, results
                )
                if label == job.by_differences or not close[0]:
                    break
                label, retries = job.by_differences, retries + 1
            if close[0]:
                call(
                    job.decide,
                    tiles,
                    job.columns.centers,
                    first,
                    tile_cells,
                    columns,
                    stride,
                    names,
                    kept,
                    count,
                    results,
                    scratch,
                )
            labels = load(view(results, np.int32), WINNERS, TILE)
        changed = bits(labels != load(job.placed, first, TILE))
        changed &= low_bits(minimum(TILE, tiles.source.n - first))
        if changed:
            store(job.placed, first, labels, tiles.source.n)
            while (changed != 0) & present(tiles.order):
                position = first + lowest_bit(changed)
                job.labels[row_at_position(tiles.order, tiles.slab_rows, position)] = job.placed[
                    position
                ]
                changed &= changed - 1
    fetch_add(job.measured, measured)
