"""Bounds on the gains of seeding's candidates, for wide rows."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.frame import ROUNDOFF
from kmeans_accel.backends.cpu.native import F64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    local,
    present,
    view,
)
from kmeans_accel.backends.cpu.path import Nearness
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.simd import TILE, convert, full, load, maximum, minimum, store, where
from kmeans_accel.backends.cpu.wide.panels import Panels, upper_scores
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    Screen,
    block_storage,
    own_terms,
    rows_to_prefetch,
)
from kmeans_accel.backends.cpu.wide.words import FACTS


class ProposalJob(Bundle):
    screen: Screen
    panels: Panels
    nearness: Nearness
    gains: F64
    """By block: the least possible gain of each candidate, and then the greatest."""


@Kernel
def propose_block(job: ProposalJob, block: int, scratch: U8) -> None:
    screen, panels, nearness, packing = job.screen, job.panels, job.nearness, job.screen.packing
    first, count = block * screen.block_rows, nearness.candidates.n
    n = minimum(screen.block_rows, packing.source.n - first)
    gains, ceilings = at(job.gains, 2 * block * count), at(nearness.ceilings, first)
    words, facts = block_storage(screen, block, scratch)
    members, close = local(np.int32, LIST), local(np.int32, TILE)
    for r in range(n):
        members[r] = r
    store(members, n, full(n - 1, np.int32, 16))
    if not present(screen.words):
        call(screen.pack_block, screen, block, scratch)
    scores, least_scores = view(at(scratch, screen.block_size), np.float32), local(np.float32, LIST)
    uppers, tile_hits = local(np.float32, PANEL), local(np.int64, LANES)
    for panel in range(panels.count):
        upcoming, stride = rows_to_prefetch(screen, block, panel == 0, panel)
        call(
            panels.screen,
            panels,
            panel,
            words,
            facts,
            members,
            n,
            upcoming,
            stride,
            scores,
            least_scores,
        )
        for lane in range(0, minimum(PANEL, count - panel * PANEL), LANES):
            j, least_gains = panel * PANEL + lane, full(0, np.float64, LANES)
            lanes, most_gains = minimum(LANES, count - j), least_gains
            for start in range(0, n, TILE):
                closes, hits = 0, full(0, np.int64, LANES)
                for r in range(start, minimum(start + TILE, n)):
                    close[closes] = r
                    low = own_terms(screen, at(facts, r * FACTS))[0]
                    closes += least_scores[r] + low < ceilings[r]
                for place in range(closes):
                    r = close[place]
                    row, row_scores = at(facts, r * FACTS), load(scores, r * PANEL, PANEL)
                    low, high = own_terms(screen, row)
                    store(uppers, 0, upper_scores(panels, panel, row, row_scores) + high)
                    lower = load(scores, r * PANEL + lane, LANES) + low
                    hit, ceiling = lower < ceilings[r], full(ceilings[r], np.float32, LANES)
                    least_gain = ceiling * (1 - 8 * ROUNDOFF) - load(uppers, lane, LANES)
                    least_gain = where(hit, maximum(least_gain, 0), 0)
                    most_gain = where(hit, ceiling - maximum(lower, 0), 0)
                    weight = nearness.weights[first + r] if present(nearness.weights) else 1.0
                    least_gains += convert(least_gain, np.float64) * weight
                    most_gains += convert(most_gain, np.float64) * weight
                    hits |= where(hit, full(1 << (r - start), np.int64, LANES), 0)
                store(tile_hits, 0, hits)
                for each in range(lanes):
                    place = (j + each) * nearness.tiles + (first + start) // TILE
                    nearness.hits[place] = tile_hits[each]
            store(gains, j, least_gains, count)
            store(at(gains, count), j, most_gains, count)
