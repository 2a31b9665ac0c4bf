"""The float32 copy of narrow rows: tiles stored column by column, each with its bounding box."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.frame import ROUNDOFF, TINY, WILD, Frame, framed_cells
from kmeans_accel.backends.cpu.native import F32, I32, I64, U8, Bundle, Kernel, helper
from kmeans_accel.backends.cpu.operations import at, call, local, present, view
from kmeans_accel.backends.cpu.simd import (
    TILE,
    full,
    greatest,
    least,
    load,
    minimum,
    multiply_add,
    sqrt,
    store,
    transpose,
    where,
)
from kmeans_accel.backends.cpu.source import Source, prefetch_cells, row_address, row_at

BLOCK_TILES = 16
BLOCK = BLOCK_TILES * TILE

MOST_COLUMNS = 96

_SQUARE, _FRAMED = LANES * LANES, TILE * MOST_COLUMNS + LANES
_UNDERFLOW = TINY**0.5


class Tiles(Bundle):
    source: Source
    frame: Frame
    runs: Source
    """If the rows are adjacent: each whole tile's cells as one long row, which is read faster."""
    run_frame: Frame
    run_count: int
    count: int
    cells: F32
    """By tile, column and row; the last row fills the last tile. None if nothing is kept."""
    boxes: F32
    """By tile: d least values, d greatest values, and the slack (see `enclose_block`)."""
    slacks_only: int
    """Whether the boxes' sides are left unset, since nothing will be pruned by them."""
    order: I32
    """The row at each position, counted from the start of its slab; None if not sorted."""
    slab_rows: int
    wild: I64
    """Set to 1 once a wild row is seen."""
    pack: Kernel
    enclose: Kernel
    buffer_size: int
    block_size: int
    """Scratch bytes for reading a row and, if nothing is kept, holding a block."""


@Kernel
def pack_block(tiles: Tiles, block: int, cells: F32, scratch: U8) -> None:
    """Write a block's rows to `cells`, in the frame."""
    d, square = tiles.source.d, local(np.float32, _SQUARE)
    framed = local(np.float32, _FRAMED)
    for tile in range(block * BLOCK_TILES, minimum((block + 1) * BLOCK_TILES, tiles.count)):
        as_run = tile < tiles.run_count
        source, frame = (tiles.runs, tiles.run_frame) if as_run else (tiles.source, tiles.frame)
        for r in range(1 if as_run else TILE):
            i = tile if as_run else minimum(tile * TILE + r, source.n - 1)
            row = row_at(source, i, scratch)
            for column in range(0, source.d, LANES):
                prefetch_cells(source, row_address(source, i + source.lookahead), column)
                store(framed, r * d + column, framed_cells(frame, source, row, column))
        target = at(cells, (tile - block * BLOCK_TILES) * TILE * d)
        for r in range(0, TILE, LANES):
            for column in range(0, d, LANES):
                transpose(at(framed, r * d + column), d, square)
                for offset in range(minimum(LANES, d - column)):
                    store(target, (column + offset) * TILE + r, load(square, offset * LANES, LANES))


@helper
def row_slacks(squares: Any) -> Any:
    """How much rounding can shift a comparison of two distances from rows with these |x|².

    Rounding moves a row x and a centre c by at most u|x| and u|c| ≤ u(|x| + D), where D is their
    distance and u is ROUNDOFF. So D changes by at most uD + 2u|x|. The slack is twice the second
    term, with room to spare.
    """
    return where(squares < WILD * WILD, sqrt(squares) * (5 * ROUNDOFF) + _UNDERFLOW, np.inf)


@Kernel
def enclose_block(tiles: Tiles, block: int, cells: F32, boxes: F32) -> None:
    """Write each tile's box, and the greatest of its rows' slacks."""
    d = tiles.source.d
    for tile in range(minimum(BLOCK_TILES, tiles.count - block * BLOCK_TILES)):
        box, squares = at(boxes, tile * (2 * d + 1)), full(0, np.float32, TILE)
        for column in range(d):
            values = load(cells, (tile * d + column) * TILE, TILE)
            if not tiles.slacks_only:
                box[column], box[d + column] = least(values), greatest(values)
            squares = multiply_add(values, values, squares)
        box[2 * d] = greatest(row_slacks(squares))
        if box[2 * d] == np.inf:
            tiles.wild[0] = 1


@helper
def fetch_block(tiles: Tiles, block: int, scratch: U8) -> Any:
    """A block's cells and boxes: the kept ones, or else made now, in the scratch."""
    d = tiles.source.d
    if present(tiles.cells):
        return at(tiles.cells, block * BLOCK * d), at(
            tiles.boxes, block * BLOCK_TILES * (2 * d + 1)
        )
    cells = view(at(scratch, tiles.buffer_size), np.float32)
    boxes = at(cells, BLOCK * d)
    call(tiles.pack, tiles, block, cells, scratch)
    call(tiles.enclose, tiles, block, cells, boxes)
    return cells, boxes


@helper
def tile_distances(cells: F32, d: int, center: F32, stride: int) -> Any:
    """The squared distances from a tile's rows to a centre whose cells lie `stride` apart.

    Each is within (d + 2) ROUNDOFF, relatively, of that between the rounded points.
    """
    squares = full(0, np.float32, TILE)
    for column in range(d):
        gap = load(cells, column * TILE, TILE) - center[column * stride]
        squares = multiply_add(gap, gap, squares)
    return squares


@helper
def stretch(d: int) -> Any:
    """A factor that covers the relative errors of two compared distances (not squared)."""
    return np.float32(1 + (d + 16) * 2 * ROUNDOFF)


@Kernel
def prepare_block(tiles: Tiles, block: int, scratch: U8) -> None:
    """Make a block's tiles: to keep, or else only to look for wild rows."""
    cells, boxes = fetch_block(tiles, block, scratch)
    if present(tiles.cells):
        call(tiles.pack, tiles, block, cells, scratch)
        call(tiles.enclose, tiles, block, cells, boxes)
