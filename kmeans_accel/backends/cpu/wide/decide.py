"""The choice among the centres that the wide screen leaves."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.drifts import DOWN, FAR, UP
from kmeans_accel.backends.cpu.exact import (
    distance,
    is_nearer,
    streamed_distance,
)
from kmeans_accel.backends.cpu.frame import ROUNDOFF, TINY
from kmeans_accel.backends.cpu.native import F32, I32, LINE, U8, Kernel, helper
from kmeans_accel.backends.cpu.operations import (
    at,
    count_bits,
    fetch_add,
    local,
    low_bits,
    lowest_bit,
    prefetch,
    present,
    view,
)
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.simd import (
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
    total,
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_address, row_at
from kmeans_accel.backends.cpu.wide.job import (
    NOTE,
    NOTED_ALIVE,
    NOTED_GROUP,
    NOTED_PANEL,
    NOTED_ROW,
    WideJob,
)
from kmeans_accel.backends.cpu.wide.screen import MOST_BLOCK_ROWS

# A factor within this of 1 keeps all its digits in float32.
_LEAST_FACTOR = 2.0**-120


@helper
def _single_distance(
    values: F32, factor: float, center: F32, d: int, scale: float, upcoming: U8
) -> Any:
    """The squared distance in the frame from a row times a factor, in float32.

    It is within (d / PANEL + 12) ROUNDOFF, relatively, or else infinite.
    """
    squares = full(0, np.float32, PANEL)
    for column in range(0, d, PANEL):
        prefetch(at(upcoming, 4 * column))
        prefetch(at(upcoming, 4 * column + LINE))
        gap = subtract_product(
            load(values, column, PANEL, d), factor, load(center, column, PANEL, d)
        )
        squares = multiply_add(gap * scale, gap * scale, squares)
    return total(squares)


@helper
def _doubt(square: Any, error: Any, slack: Any) -> Any:
    """How far off a squared distance may be, if its root may be off by the slack besides."""
    doubt = square * error + np.float32(TINY)
    return doubt + slack * (sqrt(square) * np.float32(3) + slack) if slack else doubt


@helper
def _nearer(source: Source, row: U8, centers: Source, one: int, other: int) -> Any:
    to_one, to_other = distance(source, row, centers, one), distance(source, row, centers, other)
    return one if is_nearer(source, row, centers, one, to_one, other, to_other) else other


@Kernel
def decide_block(
    job: WideJob, block: int, notes: I32, noted: int, noted_bounds: F32, limits: F32, scratch: U8
) -> None:
    """Label each noted row: by the screen if one centre is within its limit, else from X itself."""
    source, centers = job.screen.packing.source, job.panels.packing.source
    size, first = job.screen.block_rows, block * job.screen.block_rows
    uppers, lowers = at(job.upper_bounds, first), at(job.lower_bounds, first * job.groups)
    survivors = local(np.int32, MOST_BLOCK_ROWS)
    latest = local(np.int32, MOST_BLOCK_ROWS)
    for r in range(0, MOST_BLOCK_ROWS, PANEL):
        store(survivors, r, full(0, np.int32, PANEL))
        store(latest, r, full(-1, np.int32, PANEL))
    # Chain each row's notes that have survivors, through their NOTED_ROW fields.
    for entry in range(noted):
        note, bounds = at(notes, entry * NOTE), load(noted_bounds, entry * PANEL, PANEL)
        r, place = note[NOTED_ROW], note[NOTED_GROUP] * size + note[NOTED_ROW]
        within = bounds <= limits[r]
        alive = bits(within) & low_bits(
            minimum(PANEL, job.panels.slots - note[NOTED_PANEL] * PANEL)
        )
        floor = sqrt(maximum(least(where(within, FAR, bounds)), 0)) * DOWN
        lowers[place] = minimum(floor, lowers[place])
        survivors[r] += count_bits(alive)
        note[NOTED_ALIVE], note[NOTED_ROW] = alive, latest[r]
        latest[r] = where(alive != 0, entry, latest[r])
    contested, count = local(np.int32, MOST_BLOCK_ROWS), 0
    for r in range(minimum(size, source.n - first)):
        if survivors[r]:
            note = at(notes, latest[r] * NOTE)
            slot = note[NOTED_PANEL] * PANEL + lowest_bit(np.int64(note[NOTED_ALIVE]))
            job.labels[first + r], uppers[r] = job.panels.members[slot], sqrt(limits[r]) * UP
            contested[count] = r
            count += survivors[r] > 1
    # The noted bounds and then the notes are done with, and make room for the survivors.
    rivals, measured = view(noted_bounds, np.int32), 0
    for place in range(count):
        r = contested[place]
        entry = latest[r]
        prefetch(row_address(source, first + r))
        while entry >= 0:
            note = at(notes, entry * NOTE)
            entry, alive = note[NOTED_ROW], np.int64(np.uint32(note[NOTED_ALIVE]))
            while alive:
                rivals[measured] = job.panels.members[note[NOTED_PANEL] * PANEL + lowest_bit(alive)]
                measured += 1
                alive &= alive - 1
    scale, error = (
        job.screen.packing.frame.scale,
        np.float32((source.d / PANEL + 16) * 2 * ROUNDOFF),
    )
    # For the cosine, float32 rounds a row's factor, its product and the centre, all of length 1.
    singles, lengths = job.panels.singles, view(notes, np.float32)
    slack = np.float32(4 * ROUNDOFF * scale if job.panels.rounds else 0)
    for place in range(count):
        r = contested[place]
        upcoming = row_address(
            source, first + contested[minimum(place + source.lookahead, count - 1)]
        )
        factor = source.scales[first + r] if present(source.scales) else 1.0
        in_single = present(singles) & (factor > _LEAST_FACTOR) & (factor < 1 / _LEAST_FACTOR)
        row = row_address(source, first + r)
        if (not in_single) | (limits[r] == np.inf):
            row, in_single = row_at(source, first + r, scratch), False
            if limits[r] == np.inf and not distance(source, row, centers, 0) < np.inf:
                # This row will be refused, whatever its label.
                rivals = at(rivals, survivors[r])
                continue
        shortest, best = np.float32(np.inf), 0
        for rival in range(survivors[r]):
            j = np.int64(rivals[rival])
            if in_single:
                values, center = view(row, np.float32), at(singles, j * source.d)
                lengths[rival] = _single_distance(values, factor, center, source.d, scale, upcoming)
            else:
                lengths[rival] = (
                    streamed_distance(source, row, centers, j, upcoming) * scale * scale
                )
            best = where(lengths[rival] < shortest, rival, best)
            shortest = minimum(lengths[rival], shortest)
        limit, winner = shortest + _doubt(shortest, error, slack), rivals[best]
        for rival in range(survivors[r]):
            length = lengths[rival]
            lengths[rival] = minimum(maximum(length - _doubt(length, error, slack), 0), FAR)
            if (lengths[rival] <= limit) & (rival != best):
                if in_single:
                    row, in_single = row_at(source, first + r, scratch), False
                winner = _nearer(source, row, centers, rivals[rival], winner)
        for rival in range(survivors[r]):
            bound = at(lowers, job.group_of[rivals[rival] + 1] * size + r)
            floor = sqrt(where(rivals[rival] == winner, FAR, lengths[rival])) * DOWN
            bound[0] = minimum(floor, bound[0])
        job.labels[first + r], uppers[r] = winner, sqrt(limit) * UP
        rivals = at(rivals, survivors[r])
    fetch_add(at(job.work, 1), measured)
