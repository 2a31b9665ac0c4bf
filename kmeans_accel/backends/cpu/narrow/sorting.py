"""Sorting the rows of a slab in space, so that each tile's box is small.

A range of rows is ordered roughly along its widest column, by a counting sort, and cut into up to
four ranges of whole tiles, until each is one tile. No result depends on the order.
"""

import numpy as np

from kmeans_accel.backends.cpu.narrow.tiles import BLOCK, Tiles, fetch_block
from kmeans_accel.backends.cpu.native import U8, Kernel
from kmeans_accel.backends.cpu.operations import at, call, local, view
from kmeans_accel.backends.cpu.simd import (
    TILE,
    absolute,
    full,
    load,
    maximum,
    minimum,
    store,
    total,
)

_BINS = 64
_PARTS = 4
_SAMPLE = 16
# Ranges that wait to be cut: three at each level, for slabs of up to 2³¹ rows.
_PENDING = 2 * 64


@Kernel
def sort_slab(tiles: Tiles, slab: int, scratch: U8) -> None:
    """Pack a slab, sort it, and enclose its tiles."""
    d, first = tiles.source.d, slab * tiles.slab_rows
    size = minimum(tiles.slab_rows, tiles.count * TILE - first)
    cells, order = at(tiles.cells, first * d), at(tiles.order, first)
    for start in range(0, size, BLOCK):
        call(tiles.pack, tiles, (first + start) // BLOCK, at(cells, start * d), scratch)
    # Until the end, a row is known by the place of its first cell.
    for r in range(size):
        order[r] = (r & -TILE) * d + (r & (TILE - 1))
    spare = view(scratch, np.int32)
    bins = at(scratch, 4 * size)
    counts, pending, sample = (
        local(np.int32, _BINS),
        local(np.int64, _PENDING),
        local(np.float32, _SAMPLE),
    )
    # The filling of the last tile stays last.
    pending[0], pending[1], waiting = 0, minimum(size, tiles.source.n - first), 2
    while waiting:
        waiting -= 2
        start, stop = pending[waiting], pending[waiting + 1]
        widest, middle, spread = 0, np.float32(0), np.float32(0)
        for column in range(d):
            for s in range(_SAMPLE):
                sample[s] = cells[order[start + (s * (stop - start) >> 4)] + column * TILE]
            values = load(sample, 0, _SAMPLE)
            mean = total(values * (1 / _SAMPLE))
            deviation = total(absolute(values - mean))
            if deviation > spread:
                widest, middle, spread = column, mean, deviation
        keys, scale = at(cells, widest * TILE), np.float32(_BINS * _SAMPLE / 4) / spread
        store(counts, 0, full(0, np.int32, _BINS))
        for r in range(start, stop):
            place = (keys[order[r]] - middle) * scale + np.float32(_BINS / 2)
            bins[r] = np.int32(minimum(maximum(place, 0), _BINS - 1))
            counts[bins[r]] += 1
            spare[r] = order[r]
        filled = start
        for key in range(_BINS):
            counts[key], filled = filled, filled + counts[key]
        for r in range(start, stop):
            order[counts[bins[r]]] = spare[r]
            counts[bins[r]] += 1
        spanned = (stop - start + TILE - 1) // TILE
        step = TILE
        while step * _PARTS < spanned * TILE:
            step *= _PARTS
        for part in range(start, stop, step):
            pending[waiting], pending[waiting + 1] = part, minimum(part + step, stop)
            waiting += 2 * (pending[waiting + 1] - part > TILE)
    moved = view(scratch, np.float32)
    for column in range(d):
        for r in range(size):
            moved[r] = cells[order[r] + column * TILE]
        for r in range(0, size, TILE):
            store(cells, r * d + column * TILE, load(moved, r, TILE))
    for r in range(size):
        order[r] = np.uint32(order[r] & -TILE) // np.uint32(d) + (order[r] & (TILE - 1))
    for start in range(first, first + size, BLOCK):
        block_cells, boxes = fetch_block(tiles, start // BLOCK, scratch)
        call(tiles.enclose, tiles, start // BLOCK, block_cells, boxes)
