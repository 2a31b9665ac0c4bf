"""Nearest centres for wide rows.

Each row keeps an upper bound on its distance to its centre, and a lower bound for each group of
panels on its distance to the others (not squared, in the frame). When centres move, the bounds
loosen by as much, and only groups whose bound is reached are screened.
"""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance, is_nearer
from kmeans_accel.backends.cpu.frame import ROUNDOFF, TINY
from kmeans_accel.backends.cpu.native import F32, I32, I64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    count_bits,
    fetch_add,
    local,
    low_bits,
    lowest_bit,
    present,
    view,
)
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.simd import (
    TILE,
    bits,
    full,
    least,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from kmeans_accel.backends.cpu.source import Source, cells, prefetch_row, row_at
from kmeans_accel.backends.cpu.wide.panels import Panels, upper_scores
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    MOST_BLOCK_ROWS,
    Screen,
    block_storage,
    own_terms,
)
from kmeans_accel.backends.cpu.wide.words import FACTS

# Every step on a bound is followed by one of these, which outweighs its rounding.
_UP, _DOWN = np.float32(1 + 8 * ROUNDOFF), np.float32(1 - 8 * ROUNDOFF)
# Lower bounds stay below this, so that taking an infinite drift from one gives no NaN.
_FAR = np.float32(1e36)
_TILES = MOST_BLOCK_ROWS // TILE
_PREFETCH_BYTES = 1536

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
        upper = (load(uppers, start, TILE) + drift) * _UP
        store(uppers, start, upper)
        store(limits, start, upper * upper)
        reached = 0
        for group in range(job.groups):
            lower = (load(lowers, group * size + start, TILE) - job.group_drifts[group]) * _DOWN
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
    members, close = local(np.int32, LIST), local(np.int32, LIST)
    least_scores, floors = local(np.float32, LIST), local(np.float32, MOST_BLOCK_ROWS)
    screened = 0
    for turn in range(2 * job.groups):
        group = turn if turn < job.groups else turn - job.groups
        bounds, count = at(lowers, group * size), 0
        for start in range(0, n, TILE):
            chosen = bits(load(own_groups, start, TILE) == group)
            if turn >= job.groups:
                lower = maximum(load(bounds, start, TILE), 0)
                moved = load(own_drifts, start, TILE) + job.group_drifts[group] > 0
                chosen = ~chosen & bits((lower * lower <= load(limits, start, TILE)) & moved)
            chosen &= open_rows[start // TILE]
            while chosen:
                members[count] = start + lowest_bit(chosen)
                count += 1
                chosen &= chosen - 1
        if count == 0:
            continue
        store(members, count, full(members[count - 1], np.int32, 16))
        for entry in range(0, count, PANEL):
            store(floors, entry, full(_FAR, np.float32, PANEL))
        for panel in range(
            group * job.group_panels, minimum((group + 1) * job.group_panels, panels.count)
        ):
            call(panels.screen, panels, panel, words, facts, members, count, scores, least_scores)
            screened += count
            closes = 0
            for entry in range(count):
                bound = least_scores[entry] + lows[members[entry]]
                is_close = bound <= limits[members[entry]]
                floors[entry] = minimum(floors[entry], where(is_close, _FAR, bound))
                close[closes] = entry
                closes += is_close
            for place in range(closes):
                r, row_scores = members[close[place]], load(scores, close[place] * PANEL, PANEL)
                ceiling = least(upper_scores(panels, panel, at(facts, r * FACTS), row_scores))
                limits[r] = minimum(ceiling + highs[r], limits[r])
                store(noted_bounds, noted * PANEL, row_scores + lows[r])
                note = at(notes, noted * NOTE)
                note[_ROW], note[_PANEL], note[_GROUP] = r, panel, group
                noted += 1
        for entry in range(count):
            bounds[members[entry]] = sqrt(maximum(floors[entry], 0)) * _DOWN
    fetch_add(job.work, screened)
    call(job.decide, job, block, notes, noted, noted_bounds, limits, scratch)


@Kernel
def decide_block(
    job: WideJob, block: int, notes: I32, noted: int, noted_bounds: F32, limits: F32, scratch: U8
) -> None:
    """Label each noted row: by the screen if one centre is within its limit, else in float64."""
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
        floor = sqrt(maximum(least(where(within, _FAR, bounds)), 0)) * _DOWN
        lowers[place] = minimum(floor, lowers[place])
        survivors[r] += count_bits(alive)
        note[_ALIVE], note[_ROW] = alive, latest[r]
        latest[r] = where(alive != 0, entry, latest[r])
    contested, count = local(np.int32, MOST_BLOCK_ROWS), 0
    for r in range(minimum(size, source.n - first)):
        if survivors[r]:
            note = at(notes, latest[r] * NOTE)
            slot = note[_PANEL] * PANEL + lowest_bit(np.int64(note[_ALIVE]))
            job.labels[first + r], uppers[r] = job.panels.members[slot], sqrt(limits[r]) * _UP
            contested[count] = r
            count += survivors[r] > 1
    ahead, scale, measured = (
        1 + _PREFETCH_BYTES // source.row_bytes,
        job.screen.packing.frame.scale,
        0,
    )
    for place in range(-ahead, count):
        if place + ahead < count:
            prefetch_row(source, first + contested[place + ahead])
        if place < 0:
            continue
        r = contested[place]
        row, entry, best, to_best = (
            row_at(source, first + r, scratch),
            latest[r],
            np.int64(-1),
            np.inf,
        )
        measured += survivors[r]
        while entry >= 0:
            note = at(notes, entry * NOTE)
            entry, alive = note[_ROW], np.int64(np.uint32(note[_ALIVE]))
            while alive:
                j = np.int64(job.panels.members[note[_PANEL] * PANEL + lowest_bit(alive)])
                alive &= alive - 1
                to_j = distance(source, row, centers, j)
                if best < 0 or is_nearer(source, row, centers, j, to_j, best, to_best):
                    best, to_best, j, to_j = j, to_j, best, to_best
                if j >= 0:
                    bound = at(lowers, job.group_of[j + 1] * size + r)
                    floor = np.float32(sqrt(maximum(to_j * scale * scale - TINY, 0))) * _DOWN
                    bound[0] = minimum(floor, bound[0])
        job.labels[first + r] = best
        uppers[r] = np.float32(sqrt(to_best * scale * scale + TINY)) * _UP
    fetch_add(at(job.work, 1), measured)


class DriftJob(Bundle):
    panels: Panels
    centers: Source
    previous: Source
    scale: float
    drifts: F32


@Kernel
def measure_drifts(job: DriftJob, panel: int, scratch: U8) -> None:
    """A drift is 0 only if the centre is unchanged, and otherwise rounded up."""
    centers = job.centers
    for slot in range(panel * PANEL, minimum((panel + 1) * PANEL, centers.n)):
        j = np.int64(job.panels.members[slot])
        now, before = row_at(centers, j, scratch), row_at(job.previous, j, scratch)
        changed = 0
        for column in range(0, centers.d, LANES):
            changed |= bits(cells(centers, now, column) != cells(job.previous, before, column))
        drift = sqrt(distance(centers, now, job.previous, j) * job.scale * job.scale + TINY)
        job.drifts[j + 1] = np.float32(drift) * _UP if changed else 0
        job.panels.stale[slot] = changed != 0
