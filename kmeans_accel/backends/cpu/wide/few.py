"""One pass of wide rows over a few centres: all scores at once, and no bounds to keep."""

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance, is_nearer
from kmeans_accel.backends.cpu.native import I32, U8, Bundle, Kernel, pieces
from kmeans_accel.backends.cpu.operations import at, call, local, low_bits, lowest_bit, view
from kmeans_accel.backends.cpu.products import PANEL, ROWS, multiply_tile
from kmeans_accel.backends.cpu.simd import (
    bits,
    full,
    least_of_each,
    load,
    minimum,
    multiply_add,
    store,
)
from kmeans_accel.backends.cpu.source import Source, row_at
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.cpu.wide.panels import BASE, FOLDED, TERMS, WIDTH, Panels
from kmeans_accel.backends.cpu.wide.screen import (
    Screen,
    block_storage,
    new_panels,
    own_terms,
    pack_centers,
)
from kmeans_accel.backends.cpu.wide.words import FACTS

# A row's survivors are the bits of one word.
_MOST_CENTERS = 64
# With more cells in the centres, int8 saves more than its bookkeeping costs.
_MOST_CELLS = 400 * LANES
_TILE_SCORES = FOLDED * PANEL
_ALL_SCORES = FOLDED * _MOST_CENTERS


def are_few(d: int, k: int) -> bool:
    return k <= PANEL or (k <= _MOST_CENTERS and d * k <= _MOST_CELLS)


class _FewJob(Bundle):
    screen: Screen
    panels: Panels
    labels: I32


@Kernel
def _label_block(job: _FewJob, block: int, scratch: U8) -> None:
    screen, panels, packing = job.screen, job.panels, job.screen.packing
    source, centers, d = packing.source, panels.packing.source, packing.depth
    words, facts = block_storage(screen, block, scratch)
    rows, members = view(words, np.float32), local(np.int32, FOLDED)
    scores, uppers = local(np.float32, _ALL_SCORES), local(np.float32, _TILE_SCORES)
    limits, stop = local(np.float32, FOLDED), minimum((block + 1) * screen.block_rows, source.n)
    for first in range(block * screen.block_rows, stop, ROWS):
        count = minimum(ROWS, stop - first)
        for r in range(count):
            call(packing.pack, packing, first + r, at(words, r * d), at(facts, r * FACTS), scratch)
        for r in range(FOLDED):
            members[r] = minimum(r, count - 1)
            store(uppers, r * PANEL, full(np.inf, np.float32, PANEL))
        for panel in range(panels.count):
            cells = view(at(panels.words, panel * d * PANEL), np.float32)
            tile, terms = at(scores, panel * _TILE_SCORES), at(panels.terms, panel * TERMS)
            if centers.n - panel * PANEL <= LANES:
                multiply_tile(rows, members, d, cells, tile, 1, scratch, 0)
            else:
                multiply_tile(rows, members, d, cells, tile, 2, scratch, 0)
            for r in range(ROWS):
                score = multiply_add(load(tile, r * PANEL, PANEL), -2, load(terms, BASE, PANEL))
                store(tile, r * PANEL, score)
                upper = score + load(terms, WIDTH, PANEL)
                store(uppers, r * PANEL, minimum(upper, load(uppers, r * PANEL, PANEL)))
        store(limits, 0, least_of_each(uppers, FOLDED, PANEL))
        for r in range(count):
            low, high = own_terms(screen, at(facts, r * FACTS))
            alive, limit = 0, limits[r] + high
            for panel in range(panels.count):
                lower = load(scores, panel * _TILE_SCORES + r * PANEL, PANEL) + low
                alive |= bits(lower <= limit) << panel * PANEL
            alive &= low_bits(centers.n)
            best = lowest_bit(alive)
            alive &= alive - 1
            if alive:
                row = row_at(source, first + r, scratch)
                to_best = distance(source, row, centers, best)
                # A row at no finite distance will be refused, whatever its label.
                while alive and (to_best < np.inf or limit < np.inf):
                    j = lowest_bit(alive)
                    alive &= alive - 1
                    to_j = distance(source, row, centers, j)
                    if is_nearer(source, row, centers, j, to_j, best, to_best):
                        best, to_best = j, to_j
            job.labels[first + r] = best


class FewAssigner:
    def __init__(self, team: Team, screen: Screen, labels: I32, k: int) -> None:
        panels = new_panels(screen, np.arange(k, dtype=np.int32))
        self._team, self._job = team, _FewJob(screen=screen, panels=panels, labels=labels)

    def assign(self, centers: Source) -> None:
        job, screen = self._job, self._job.screen
        pack_centers(self._team, job.panels, centers)
        blocks = pieces(screen.packing.source.n, screen.block_rows)
        cost = screen.block_rows * (50 + centers.d * (0.5 + job.panels.count))
        self._team.run(_label_block, job, blocks, cost, screen.block_size)
