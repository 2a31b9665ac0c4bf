"""Nearest centres for wide rows.

Each row keeps an upper bound on its distance to its centre, and a lower bound for each group of
panels on its distance to the others (not squared, in the frame). When centres move, the bounds
loosen by as much, and only groups whose bound is reached are screened.
"""

import numpy as np

from kmeans_accel.backends.cpu.drifts import DOWN, FAR, UP
from kmeans_accel.backends.cpu.native import U8, Kernel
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
    sqrt,
    store,
    where,
)
from kmeans_accel.backends.cpu.wide.job import NOTE, NOTED_GROUP, NOTED_PANEL, NOTED_ROW, WideJob
from kmeans_accel.backends.cpu.wide.panels import upper_scores
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    MOST_BLOCK_ROWS,
    block_storage,
    own_terms,
    rows_to_prefetch,
)
from kmeans_accel.backends.cpu.wide.words import FACTS

_TILES = MOST_BLOCK_ROWS // TILE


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
    store(warm_rows, 0, full(0, np.int64, _TILES))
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
            upcoming, stride = rows_to_prefetch(screen, block, cold != 0, screened // n)
            call(
                panels.screen,
                panels,
                panel,
                words,
                facts,
                members,
                count,
                upcoming,
                stride,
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
                    note[NOTED_ROW], note[NOTED_PANEL], note[NOTED_GROUP] = r, panel, group
                    noted += 1
    fetch_add(job.work, screened)
    call(job.decide, job, block, notes, noted, noted_bounds, limits, scratch)
