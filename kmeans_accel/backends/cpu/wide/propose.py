"""Bounds on the gains of seeding's candidates, for wide rows."""

import numpy as np

from kmeans_accel.backends.cpu.frame import ROUNDOFF
from kmeans_accel.backends.cpu.native import F64, U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    local,
    low_bits,
    lowest_bit,
    present,
    view,
)
from kmeans_accel.backends.cpu.path import Nearness, clear_hits
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.simd import TILE, bits, full, load, maximum, minimum, store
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
    """By block and candidate: the least and the greatest possible gain."""


@Kernel
def propose_block(job: ProposalJob, block: int, scratch: U8) -> None:
    screen, panels, nearness, packing = job.screen, job.panels, job.nearness, job.screen.packing
    first, count = block * screen.block_rows, nearness.candidates.n
    n = minimum(screen.block_rows, packing.source.n - first)
    gains, ceilings = at(job.gains, 2 * block * count), at(nearness.ceilings, first)
    for entry in range(2 * count):
        gains[entry] = 0
    clear_hits(nearness, first // TILE, (first + n + TILE - 1) // TILE)
    words, facts = block_storage(screen, block, scratch)
    members, close = local(np.int32, LIST), local(np.int32, LIST)
    for r in range(n):
        members[r] = r
    store(members, n, full(n - 1, np.int32, 16))
    if not present(screen.words):
        call(screen.pack_block, screen, block, scratch)
    scores, least_scores = view(at(scratch, screen.block_size), np.float32), local(np.float32, LIST)
    lower, upper = local(np.float32, PANEL), local(np.float32, PANEL)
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
        closes = 0
        for r in range(n):
            close[closes] = r
            closes += least_scores[r] + own_terms(screen, at(facts, r * FACTS))[0] < ceilings[r]
        for place in range(closes):
            r = close[place]
            row, row_scores = at(facts, r * FACTS), load(scores, r * PANEL, PANEL)
            low, high = own_terms(screen, row)
            store(lower, 0, maximum(row_scores + low, 0))
            store(upper, 0, upper_scores(panels, panel, row, row_scores) + high)
            hits = bits(row_scores + low < ceilings[r])
            hits &= low_bits(minimum(PANEL, count - panel * PANEL))
            weight = nearness.weights[first + r] if present(nearness.weights) else 1.0
            floor = ceilings[r] * (1 - 8 * ROUNDOFF)
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                j = panel * PANEL + lane
                nearness.hits[j * nearness.tiles + (first + r) // TILE] |= 1 << (r % TILE)
                gains[2 * j] += weight * maximum(floor - upper[lane], 0)
                gains[2 * j + 1] += weight * (ceilings[r] - lower[lane])
