"""Nearest centres for wide rows.

Each row keeps an upper bound on its distance to its centre, and a lower bound for each group of
panels on its distance to the others (not squared, in the frame). When centres move, the bounds
loosen by as much, and only groups whose bound is reached are screened.
"""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.drifts import DOWN, FAR, UP
from kmeans_accel.backends.cpu.exact import is_nearer_by_definition, streamed_distance
from kmeans_accel.backends.cpu.frame import TINY
from kmeans_accel.backends.cpu.native import F32, I32, I64, LINE, U8, Bundle, Kernel, helper
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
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
    TILE,
    absolute,
    bits,
    full,
    least,
    load,
    mask_of,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    store,
    total,
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_address, row_at
from kmeans_accel.backends.cpu.wide.panels import Panels, upper_scores
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    MOST_BLOCK_ROWS,
    Screen,
    block_storage,
    own_terms,
)
from kmeans_accel.backends.cpu.wide.words import FACTS

_TILES = MOST_BLOCK_ROWS // TILE

_ROW, _PANEL, _GROUP, _ALIVE = range(4)
NOTE = 4
"""Integers in the note of a panel that may hold a row's nearest centre."""


class WideJob(Bundle):
    screen: Screen
    panels: Panels
    labels: I32
    groups: int
    group_panels: int
    group_of: I32
    drifts: F32
    """How far each centre moved. Like `group_of` it starts with an entry for label -1."""
    group_drifts: F32
    upper_bounds: F32
    lower_bounds: F32
    """By block, group and row."""
    decide: Kernel
    work: I64
    """Adds up the (row, panel) pairs screened, and the float64 distances."""


@Kernel
def assign_block(job: WideJob, block: int, scratch: U8) -> None:
    screen, panels, packing = job.screen, job.panels, job.screen.packing
    size, first = screen.block_rows, block * screen.block_rows
    n = minimum(size, packing.source.n - first)
    uppers, lowers = at(job.upper_bounds, first), at(job.lower_bounds, first * job.groups)
    own_groups, own_drifts = local(np.int32, MOST_BLOCK_ROWS), local(np.float32, MOST_BLOCK_ROWS)
    for r in range(n):
        own_groups[r] = job.group_of[job.labels[first + r] + 1]
        own_drifts[r] = job.drifts[job.labels[first + r] + 1]

    # Loosen the bounds. A group is no threat if neither it nor the row's own centre moved.
    words, facts = block_storage(screen, block, scratch)
    open_rows, limits = local(np.int64, _TILES), local(np.float32, MOST_BLOCK_ROWS)
    lows, highs = local(np.float32, MOST_BLOCK_ROWS), local(np.float32, MOST_BLOCK_ROWS)
    any_open = 0
    for start in range(0, n, TILE):
        drift = load(own_drifts, start, TILE)
        upper = (load(uppers, start, TILE) + drift) * UP
        store(uppers, start, upper)
        store(limits, start, upper * upper)
        reached = 0
        for group in range(job.groups):
            lower = (load(lowers, group * size + start, TILE) - job.group_drifts[group]) * DOWN
            store(lowers, group * size + start, lower)
            reached |= bits((lower <= upper) & (drift + job.group_drifts[group] > 0))
        reached &= low_bits(minimum(TILE, n - start))
        open_rows[start // TILE] = reached
        any_open |= reached
        while reached:
            r = start + lowest_bit(reached)
            reached &= reached - 1
            if not present(screen.words):
                row_words, row_facts = at(words, r * packing.depth), at(facts, r * FACTS)
                call(packing.pack, packing, first + r, row_words, row_facts, scratch)
            lows[r], highs[r] = own_terms(screen, at(facts, r * FACTS))
    if not any_open:
        return

    # Screen each open row against its own group, which tightens its limit, and then the others.
    scores = view(at(scratch, screen.block_size), np.float32)
    noted_bounds = at(scores, LIST * PANEL)
    notes, noted = view(at(noted_bounds, size * panels.count * PANEL), np.int32), 0
    members, least_scores = local(np.int32, LIST), local(np.float32, MOST_BLOCK_ROWS)
    chosen_rows, warm_rows = local(np.int64, _TILES), local(np.int64, _TILES)
    store(warm_rows, 0, full(0 if present(screen.words) else -1, np.int64, _TILES))
    screened = 0
    for turn in range(2 * job.groups):
        group = turn if turn < job.groups else turn - job.groups
        bounds, count, cold = at(lowers, group * size), 0, 0
        for start in range(0, n, TILE):
            chosen = bits(load(own_groups, start, TILE) == group)
            lower = load(bounds, start, TILE)
            if turn >= job.groups:
                reached = lower * absolute(lower) <= load(limits, start, TILE)
                moved = load(own_drifts, start, TILE) + job.group_drifts[group] > 0
                chosen = ~chosen & bits(reached & moved)
            chosen &= open_rows[start // TILE]
            store(bounds, start, where(mask_of(chosen, TILE), np.inf, lower))
            cold |= chosen & ~warm_rows[start // TILE]
            chosen_rows[start // TILE] = chosen
            warm_rows[start // TILE] |= chosen
            while chosen:
                members[count] = start + lowest_bit(chosen)
                count += 1
                chosen &= chosen - 1
        if count == 0:
            continue
        store(members, count, full(members[count - 1], np.int32, 16))
        first_panel = group * job.group_panels
        for panel in range(first_panel, minimum(first_panel + job.group_panels, panels.count)):
            call(
                panels.screen,
                panels,
                panel,
                words,
                facts,
                members,
                count,
                cold,
                scores,
                least_scores,
            )
            screened, cold = screened + count, 0
            for start in range(0, n, TILE):
                chosen = mask_of(chosen_rows[start // TILE], TILE)
                nearest = load(least_scores, start, TILE) + load(lows, start, TILE)
                within, lower = nearest <= load(limits, start, TILE), load(bounds, start, TILE)
                floor = sqrt(maximum(where(within, FAR, nearest), 0)) * DOWN
                store(bounds, start, where(chosen, minimum(floor, lower), lower))
                close = bits(chosen & within)
                while close:
                    r = start + lowest_bit(close)
                    close &= close - 1
                    row_scores = load(scores, r * PANEL, PANEL)
                    ceiling = least(upper_scores(panels, panel, at(facts, r * FACTS), row_scores))
                    limits[r] = minimum(ceiling + highs[r], limits[r])
                    store(noted_bounds, noted * PANEL, row_scores + lows[r])
                    note = at(notes, noted * NOTE)
                    note[_ROW], note[_PANEL], note[_GROUP] = r, panel, group
                    noted += 1
    fetch_add(job.work, screened)
    call(job.decide, job, block, notes, noted, noted_bounds, limits, scratch)


@helper
def _framed_distance(
    source: Source, row: U8, centers: Source, j: int, scale: float, upcoming: U8
) -> Any:
    """The squared distance in the frame, from differences: within (d + 8) ROUNDOFF, or infinite."""
    if not (source.single & centers.single):
        return np.float32(streamed_distance(source, row, centers, j, upcoming) * scale * scale)
    values, center = view(row, np.float32), view(row_address(centers, j), np.float32)
    squares = full(0, np.float32, PANEL)
    for column in range(0, source.d, PANEL):
        prefetch(at(upcoming, 4 * column))
        prefetch(at(upcoming, 4 * column + LINE))
        gap = load(values, column, PANEL, source.d) - load(center, column, PANEL, source.d)
        squares = multiply_add(gap * scale, gap * scale, squares)
    return total(squares)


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
    # Chain each row's notes that have survivors, through their _ROW fields.
    for entry in range(noted):
        note, bounds = at(notes, entry * NOTE), load(noted_bounds, entry * PANEL, PANEL)
        r, place = note[_ROW], note[_GROUP] * size + note[_ROW]
        within = bounds <= limits[r]
        alive = bits(within) & low_bits(minimum(PANEL, centers.n - note[_PANEL] * PANEL))
        floor = sqrt(maximum(least(where(within, FAR, bounds)), 0)) * DOWN
        lowers[place] = minimum(floor, lowers[place])
        survivors[r] += count_bits(alive)
        note[_ALIVE], note[_ROW] = alive, latest[r]
        latest[r] = where(alive != 0, entry, latest[r])
    contested, count = local(np.int32, MOST_BLOCK_ROWS), 0
    for r in range(minimum(size, source.n - first)):
        if survivors[r]:
            note = at(notes, latest[r] * NOTE)
            slot = note[_PANEL] * PANEL + lowest_bit(np.int64(note[_ALIVE]))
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
            entry, alive = note[_ROW], np.int64(np.uint32(note[_ALIVE]))
            while alive:
                rivals[measured] = job.panels.members[note[_PANEL] * PANEL + lowest_bit(alive)]
                measured += 1
                alive &= alive - 1
    scale, error = job.screen.packing.frame.scale, np.float32(job.screen.rounding / 2)
    lengths = view(notes, np.float32)
    for place in range(count):
        r = contested[place]
        upcoming = row_address(
            source, first + contested[minimum(place + source.lookahead, count - 1)]
        )
        row, shortest, best = row_at(source, first + r, scratch), np.float32(np.inf), 0
        for rival in range(survivors[r]):
            lengths[rival] = _framed_distance(source, row, centers, rivals[rival], scale, upcoming)
            best = where(lengths[rival] < shortest, rival, best)
            shortest = minimum(lengths[rival], shortest)
        limit, winner = shortest + shortest * error + np.float32(TINY), rivals[best]
        for rival in range(survivors[r]):
            length = lengths[rival]
            lengths[rival] = minimum(maximum(length - length * error - np.float32(TINY), 0), FAR)
            close = (lengths[rival] <= limit) & (rival != best)
            if close and is_nearer_by_definition(source, row, centers, rivals[rival], winner):
                winner = rivals[rival]
        for rival in range(survivors[r]):
            bound = at(lowers, job.group_of[rivals[rival] + 1] * size + r)
            floor = sqrt(where(rivals[rival] == winner, FAR, lengths[rival])) * DOWN
            bound[0] = minimum(floor, bound[0])
        job.labels[first + r], uppers[r] = winner, sqrt(limit) * UP
        rivals = at(rivals, survivors[r])
    fetch_add(at(job.work, 1), measured)
