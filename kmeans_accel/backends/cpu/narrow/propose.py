"""Bounds on the gains of seeding's candidates, for narrow rows."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.narrow.columns import Columns
from kmeans_accel.backends.cpu.narrow.tiles import (
    BLOCK_TILES,
    Tiles,
    fetch_block,
    stretch,
    tile_distances,
)
from kmeans_accel.backends.cpu.native import F64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import at, low_bits, lowest_bit, present
from kmeans_accel.backends.cpu.path import Nearness, clear_hits
from kmeans_accel.backends.cpu.simd import (
    TILE,
    bits,
    convert,
    full,
    load,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    total,
    where,
)

SPAN = 4
"""Blocks that share one pair of partial gains."""


class ProposalJob(Bundle):
    tiles: Tiles
    nearness: Nearness
    columns: Columns
    placed_weights: F64
    gains: F64
    """By span and candidate: the estimated gain, and a bound on its error."""


@Kernel
def propose_span(job: ProposalJob, span: int, scratch: U8) -> None:
    """A candidate can only gain on a row that it is, to the screen's error, nearer to.

    With the row's ceiling r² and the limit L = r · stretch + slack, any such candidate measures at
    most L², and (r² - measure) is its gain to within 2(L² - r²).
    """
    tiles, nearness, stride = job.tiles, job.nearness, job.columns.stride
    d, count = tiles.source.d, nearness.candidates.n
    gains = at(job.gains, 2 * span * count)
    for entry in range(2 * count):
        gains[entry] = 0
    first_tile = span * SPAN * BLOCK_TILES
    last_tile = minimum(first_tile + SPAN * BLOCK_TILES, tiles.count)
    clear_hits(nearness, first_tile, last_tile)
    for start in range(first_tile, last_tile, BLOCK_TILES):
        cells, boxes = fetch_block(tiles, start // BLOCK_TILES, scratch)
        for tile in range(start, minimum(start + BLOCK_TILES, tiles.count)):
            box = at(boxes, (tile - start) * (2 * d + 1))
            top = nearness.tile_ceilings[tile]
            reach = sqrt(top) * stretch(d) + box[2 * d]
            for first in range(0, count, LANES):
                to_box = full(0, np.float32, LANES)
                for column in range(d):
                    values = load(job.columns.values, column * stride + first, LANES)
                    gap = values - minimum(maximum(values, box[column]), box[d + column])
                    to_box = multiply_add(gap, gap, to_box)
                near = ~bits(to_box > reach * reach) & low_bits(minimum(LANES, count - first))
                if not near:
                    continue
                ceilings = load(nearness.ceilings, tile * TILE, TILE)
                limits = multiply_add(sqrt(ceilings), stretch(d), box[2 * d])
                limits *= limits
                errors = (limits - ceilings) * 2
                while near:
                    j = first + lowest_bit(near)
                    near &= near - 1
                    tile_cells = at(cells, (tile - start) * TILE * d)
                    squares = tile_distances(tile_cells, d, at(job.columns.values, j), stride)
                    beyond = squares > limits
                    if bits(beyond) == low_bits(TILE):
                        continue
                    nearness.hits[j * nearness.tiles + tile] = ~bits(beyond)
                    saved, error = maximum(ceilings - squares, 0), where(beyond, 0, errors)
                    if present(job.placed_weights):
                        weights = load(job.placed_weights, tile * TILE, TILE)
                        gains[2 * j] += total(convert(saved, np.float64) * weights)
                        gains[2 * j + 1] += total(convert(error, np.float64) * weights)
                    else:
                        gains[2 * j] += total(saved)
                        gains[2 * j + 1] += total(error)
