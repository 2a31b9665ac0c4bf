"""The wide screen's two forms, and the rows as they reach it."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.frame import TINY, WILD, Frame
from kmeans_accel.backends.cpu.native import (
    F32,
    I32,
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    aligned,
    helper,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, call, present, view
from kmeans_accel.backends.cpu.products import PANEL, ROW_LEVELS
from kmeans_accel.backends.cpu.simd import minimum
from kmeans_accel.backends.cpu.source import Source, row_address
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.cpu.wide.panels import (
    TERMS,
    WILD_CENTER,
    Panels,
    pack_panel,
    screen_bytes,
    screen_floats,
)
from kmeans_accel.backends.cpu.wide.words import (
    FACTS,
    SQUARE,
    Packing,
    pack_bytes,
    pack_floats,
    packing_scratch,
    rounding,
)

MOST_BLOCK_ROWS = 256
LIST = MOST_BLOCK_ROWS + 16
"""Entries in a list of a block's rows: the screen reads past the last."""

# A block's words should stay in a core's L2 cache beside a panel.
_BLOCK_BYTES = 512 << 10
# Directions that need a larger scale are too close for float32 to tell apart.
_FINEST_ANGLES = 2.0**12


class Screen(Bundle):
    packing: Packing
    words: I32
    """Every row's words, or None if each block is packed when it is needed."""
    facts: F32
    pack_block: Kernel
    block_rows: int
    rounding: float
    buffer_size: int
    block_size: int
    """Scratch bytes for packing a row and holding a block."""


def new_screen(source: Source, frame: Frame, quantised: bool, wild: I64) -> Screen:
    depth = pieces(source.d, 4) if quantised else source.d
    packing = Packing(
        source=source,
        frame=frame,
        pack=pack_bytes if quantised else pack_floats,
        depth=depth,
        levels=ROW_LEVELS,
        bias=ROW_LEVELS + 1 if quantised else 0,
        wild_square=WILD**2,
        wild=wild,
        residual_cap=np.inf,
    )
    block_rows = max(64, min(MOST_BLOCK_ROWS, _BLOCK_BYTES // (4 * depth) // 64 * 64))
    buffer_size = packing_scratch(source)
    return Screen(
        packing=packing,
        pack_block=_pack_block,
        block_rows=block_rows,
        rounding=rounding(source.d),
        buffer_size=buffer_size,
        block_size=buffer_size + padded(4 * block_rows * (depth + FACTS), LINE) + LINE,
    )


@helper
def block_storage(screen: Screen, block: int, scratch: U8) -> Any:
    """Where a block's words and facts are: among the kept ones, or else in the scratch."""
    if present(screen.words):
        first = block * screen.block_rows
        return at(screen.words, first * screen.packing.depth), at(screen.facts, first * FACTS)
    facts = view(at(scratch, screen.buffer_size), np.float32)
    return view(at(facts, screen.block_rows * FACTS), np.int32), facts


@helper
def rows_to_prefetch(screen: Screen, block: int, cold: bool, turn: int) -> Any:
    """The address and stride of what a block's turn-th screen should prefetch, row for row.

    Kept words are fetched just ahead of their first use. Otherwise the next block is fetched from
    X, a part at each turn, so that packing it need not wait for memory.
    """
    source, size = screen.packing.source, 4 * screen.packing.depth
    if present(screen.words):
        return at(view(screen.words, np.uint8), block * screen.block_rows * size), size * cold
    upcoming = at(row_address(source, (block + 1) * screen.block_rows), turn * size)
    return upcoming, source.stride * (turn * size < source.row_bytes)


@helper
def own_terms(screen: Screen, row: F32) -> Any:
    """What a row adds to scores to make lower bounds, and to upper scores to make upper bounds."""
    square = row[SQUARE]
    low = square * np.float32(1 - screen.rounding) - np.float32(TINY)
    high = square * np.float32(1 + screen.rounding) + np.float32(TINY)
    return low if square < np.inf else -square, high


@Kernel
def _pack_block(screen: Screen, block: int, scratch: U8) -> None:
    packing, first = screen.packing, block * screen.block_rows
    words, facts = block_storage(screen, block, scratch)
    for r in range(minimum(screen.block_rows, packing.source.n - first)):
        row_words, row_facts = at(words, r * packing.depth), at(facts, r * FACTS)
        call(packing.pack, packing, first + r, row_words, row_facts, scratch)


def pack_rows(team: Team, screen: Screen, keep: bool) -> None:
    """Pack every row: to keep, or else only to look for wild rows."""
    source = screen.packing.source
    if keep:
        screen.words = np.empty((source.n, screen.packing.depth), np.int32)
        screen.facts = np.empty((source.n, FACTS), np.float32)
    blocks, cost = pieces(source.n, screen.block_rows), screen.block_rows * (30 + source.d)
    team.run(_pack_block, screen, blocks, cost, screen.block_size)


def new_panels(screen: Screen, members: I32, drifts: F32 = None) -> Panels:
    """Room for these centres, in this order, in the screen's form."""
    rows, source, count = screen.packing, screen.packing.source, pieces(len(members), PANEL)
    scaled_singles = source.scales is not None and source.array.dtype == np.float32
    packing = Packing(
        frame=rows.frame,
        pack=rows.pack,
        depth=rows.depth,
        levels=127,
        wild_square=WILD_CENTER**2,
        wild=np.zeros(1, np.int64),
        residual_cap=rows.residual_cap,
    )
    return Panels(
        packing=packing,
        count=count,
        single_rows=source.single,
        rounds=scaled_singles and rows.frame.scale < _FINEST_ANGLES,
        slots=len(members),
        members=members,
        words=aligned(count * rows.depth * PANEL, np.int32, 0),
        terms=aligned(count * TERMS, np.float32, 0),
        rounding=screen.rounding,
        row_bias=rows.bias,
        drifts=drifts,
        buffer_size=screen.buffer_size,
        screen=screen_bytes if rows.bias else screen_floats,
    )


def pack_centers(team: Team, panels: Panels, centers: Source) -> None:
    panels.packing.source = centers
    in_single = panels.rounds or (panels.single_rows and centers.single)
    panels.singles = centers.array.astype(np.float32, copy=False) if in_single else None
    scratch_size = panels.buffer_size + 4 * centers.d + LINE
    team.run(pack_panel, panels, panels.count, PANEL * (50 + 2 * centers.d), scratch_size)
