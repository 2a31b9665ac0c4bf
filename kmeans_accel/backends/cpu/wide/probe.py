"""Nearest centres for the rows of a training batch, among the groups that each sees.

No bounds are kept, and those of the int8 screen are likely instead of certain. A cell's rounding
error is about uniform within half a unit, so a row's errors times a centre c have a standard
deviation of |c| / √12 units. A residual of one unit covers 3.5 of those. Two centres change places
only if four such terms are overrun together, and then the row takes one that is nearly as near.
"""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.exact import distance
from kmeans_accel.backends.cpu.native import F32, I32, U8, Bundle, Kernel, helper, padded, pieces
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    count_bits,
    fetch_add,
    local,
    low_bits,
    lowest_bit,
    view,
)
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.simd import bits, full, greatest, least, load, minimum, store, where
from kmeans_accel.backends.cpu.source import Source, row_at
from kmeans_accel.backends.cpu.wide.decide import decide_block
from kmeans_accel.backends.cpu.wide.job import NOTE, NOTED_GROUP, NOTED_PANEL, NOTED_ROW, WideJob
from kmeans_accel.backends.cpu.wide.panels import Panels, upper_scores
from kmeans_accel.backends.cpu.wide.path import WidePath
from kmeans_accel.backends.cpu.wide.screen import (
    LIST,
    MOST_BLOCK_ROWS,
    block_storage,
    new_panels,
    own_terms,
    pack_centers,
)
from kmeans_accel.backends.cpu.wide.words import FACTS
from kmeans_accel.backends.protocol import MOST_GROUPS, Groups, Indices

_LIKELY_RESIDUAL = 1.0


class _ProbeJob(Bundle):
    search: WideJob
    guides: Panels
    probes: int
    group_panels: int
    route: Kernel
    """Fills each group's list of a block's rows, and its count."""


@helper
def _nearest_guides(job: _ProbeJob, i: int, lows: F32, highs: F32, scratch: U8) -> Any:
    """A bit for each of row i's nearest guides. Distances decide where these bounds cannot."""
    source, guides = job.search.screen.packing.source, job.guides.packing.source
    low, high = load(lows, 0, MOST_GROUPS), load(highs, 0, MOST_GROUPS)
    ranks = full(0, np.int32, MOST_GROUPS)
    for other in range(guides.n):
        ranks = where(low > lows[other], ranks + 1, ranks)
    chosen = bits(high < greatest(where(ranks <= job.probes, low, -np.inf)))
    doubtful = bits(low <= greatest(where(ranks < job.probes, high, -np.inf)))
    doubtful &= low_bits(guides.n) & ~chosen
    if count_bits(chosen) == job.probes:
        return chosen
    lengths, row, left = local(np.float64, MOST_GROUPS), row_at(source, i, scratch), doubtful
    while left:
        lengths[lowest_bit(left)] = distance(source, row, guides, lowest_bit(left))
        left &= left - 1
    while count_bits(chosen) < job.probes:
        left = doubtful & ~chosen
        best = lowest_bit(left)
        while left:
            best = where(lengths[lowest_bit(left)] < lengths[best], lowest_bit(left), best)
            left &= left - 1
        chosen |= 1 << best
    return chosen


@Kernel
def _route_block(job: _ProbeJob, block: int, lists: I32, counts: I32, scratch: U8) -> None:
    screen, guides = job.search.screen, job.guides
    first = block * screen.block_rows
    n = minimum(screen.block_rows, screen.packing.source.n - first)
    words, facts = block_storage(screen, block, scratch)
    members, leasts = local(np.int32, LIST), local(np.float32, MOST_BLOCK_ROWS)
    for r in range(LIST):
        members[r] = minimum(r, n - 1)
    scores = view(at(lists, MOST_GROUPS * LIST), np.float32)
    for panel in range(guides.count):
        each = at(scores, panel * LIST * PANEL)
        call(guides.screen, guides, panel, words, facts, members, n, scratch, 0, each, leasts)
    store(counts, 0, full(0, np.int32, MOST_GROUPS))
    lows, highs = local(np.float32, MOST_GROUPS), local(np.float32, MOST_GROUPS)
    store(lows, 0, full(np.inf, np.float32, MOST_GROUPS))
    store(highs, 0, full(np.inf, np.float32, MOST_GROUPS))
    for r in range(n):
        row = at(facts, r * FACTS)
        low, high = own_terms(screen, row)
        for panel in range(guides.count):
            row_scores = load(scores, (panel * LIST + r) * PANEL, PANEL)
            store(lows, panel * PANEL, row_scores + low)
            store(highs, panel * PANEL, upper_scores(guides, panel, row, row_scores) + high)
        chosen = _nearest_guides(job, first + r, lows, highs, scratch)
        while chosen:
            group = lowest_bit(chosen)
            lists[group * LIST + counts[group]] = r
            counts[group] += 1
            chosen &= chosen - 1


@Kernel
def _route_all(job: _ProbeJob, block: int, lists: I32, counts: I32, scratch: U8) -> None:
    screen = job.search.screen
    counts[0] = minimum(screen.block_rows, screen.packing.source.n - block * screen.block_rows)
    for r in range(counts[0]):
        lists[r] = r


@Kernel
def _probe_block(job: _ProbeJob, block: int, scratch: U8) -> None:
    search, screen, panels = job.search, job.search.screen, job.search.panels
    lists, counts = view(at(scratch, screen.block_size), np.int32), local(np.int32, MOST_GROUPS)
    call(screen.pack_block, screen, block, scratch)
    call(job.route, job, block, lists, counts, scratch)
    words, facts = block_storage(screen, block, scratch)
    limits, leasts = local(np.float32, MOST_BLOCK_ROWS), local(np.float32, MOST_BLOCK_ROWS)
    store(limits, 0, full(np.inf, np.float32, MOST_BLOCK_ROWS))
    scores = view(at(lists, MOST_GROUPS * LIST), np.float32)
    noted_bounds, room = at(scores, LIST * PANEL), screen.block_rows * job.probes * job.group_panels
    notes, noted, screened = view(at(noted_bounds, room * PANEL), np.int32), 0, 0
    for panel in range(panels.count):
        group = panel // job.group_panels
        members, count = at(lists, group * LIST), np.int64(counts[group])
        if count == 0:
            continue
        store(members, count, full(members[count - 1], np.int32, 16))
        call(panels.screen, panels, panel, words, facts, members, count, scratch, 0, scores, leasts)
        screened += counts[group]
        for place in range(count):
            r = members[place]
            low, high = own_terms(screen, at(facts, r * FACTS))
            if leasts[r] + low <= limits[r]:
                row_scores = load(scores, r * PANEL, PANEL)
                ceiling = least(upper_scores(panels, panel, at(facts, r * FACTS), row_scores))
                limits[r] = minimum(ceiling + high, limits[r])
                store(noted_bounds, noted * PANEL, row_scores + low)
                note = at(notes, noted * NOTE)
                note[NOTED_ROW], note[NOTED_PANEL], note[NOTED_GROUP] = r, panel, 0
                noted += 1
    fetch_add(search.work, screened)
    call(search.decide, search, block, notes, noted, noted_bounds, limits, scratch)


def _slots(homes: Indices) -> I32:
    """The centres, group after group. Each group repeats its last to fill the same panels."""
    sizes = np.bincount(homes)[:, None]
    width = padded(int(sizes.max()), PANEL)
    places = np.minimum(np.arange(width), sizes - 1) + sizes.cumsum(0) - sizes
    return np.argsort(homes, kind="stable").astype(np.int32)[places.ravel()]


class Prober:
    """Labels batches of a path's rows, and uses up the path."""

    def __init__(self, path: WidePath) -> None:
        self.path = path
        path.screen.packing.residual_cap = _LIKELY_RESIDUAL
        self._search = WideJob(screen=path.screen, groups=1, decide=decide_block)
        self._job = _ProbeJob(search=self._search)
        self._arranged: tuple[int, ...] = ()

    def nearest(self, batch: Source, centers: Source, groups: Groups | None) -> I32:
        job, search, screen, team = self._job, self._search, self._search.screen, self.path.team
        if (arranged := (centers.n, id(groups), id(screen))) != self._arranged:
            self._arranged = arranged
            self._arrange(centers.n, groups)
        pack_centers(team, search.panels, centers)
        screen.packing.source = batch
        search.labels, search.work = np.empty(batch.n, np.int32), np.zeros(2, np.int64)
        search.upper_bounds = search.lower_bounds = np.zeros(batch.n, np.float32)
        size, seen = screen.block_rows, job.probes * job.group_panels
        cost = size * (200 + 2 * batch.d + seen * (10 + screen.packing.depth))
        room = max(MOST_GROUPS * LIST, LIST * PANEL + size * seen * (PANEL + NOTE))
        scratch_size = screen.block_size + 4 * (MOST_GROUPS * LIST + room)
        team.run(_probe_block, job, pieces(batch.n, size), cost, scratch_size)
        pairs, distances = search.work.tolist()
        search.screen = self.path.suited_screen(screen, pairs, batch.n, distances)
        return search.labels

    def _arrange(self, k: int, groups: Groups | None) -> None:
        job, search, screen = self._job, self._search, self._search.screen
        # Holding on to the groups keeps their id from being used again.
        self._groups, search.group_of = groups, np.zeros(k + 1, np.int32)
        if groups is None:
            search.panels = new_panels(screen, np.arange(k, dtype=np.int32))
            job.route, job.probes, job.group_panels = _route_all, 1, search.panels.count
            return
        search.panels = new_panels(screen, _slots(groups.homes))
        job.route, job.probes = _route_block, groups.probes
        job.group_panels = search.panels.count // len(groups.guides)
        job.guides = new_panels(screen, np.arange(len(groups.guides), dtype=np.int32))
        pack_centers(self.path.team, job.guides, Source(groups.guides))
