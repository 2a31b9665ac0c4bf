"""The narrow path: when to keep, sort and prune tiles."""

import numpy as np

from kmeans_accel.backends.cpu.drifts import Drifts
from kmeans_accel.backends.cpu.frame import Frame, repeated
from kmeans_accel.backends.cpu.narrow.assign import NarrowJob, assign_block
from kmeans_accel.backends.cpu.narrow.columns import fill_columns, new_columns
from kmeans_accel.backends.cpu.narrow.label import SAVED, decide_tile, tile_labeller
from kmeans_accel.backends.cpu.narrow.propose import SPAN, ProposalJob, propose_span
from kmeans_accel.backends.cpu.narrow.shortlist import box_shortlister, shortlist_by_margins
from kmeans_accel.backends.cpu.narrow.sorting import sort_slab
from kmeans_accel.backends.cpu.narrow.tiles import (
    BLOCK,
    BLOCK_TILES,
    Tiles,
    enclose_block,
    pack_block,
    prepare_block,
)
from kmeans_accel.backends.cpu.native import I32, LINE, aligned, padded, pieces
from kmeans_accel.backends.cpu.path import Nearness, gain_bounds, memory_allowance
from kmeans_accel.backends.cpu.simd import TILE
from kmeans_accel.backends.cpu.source import Source
from kmeans_accel.backends.cpu.sums import new_labels
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Job

# A slab is sorted within a core's cache, but must hold many tiles for each centre.
_LEAST_SLAB_ROWS, _SLAB_ROWS_PER_CENTER = 1 << 16, 64
# Sorting pays when a row's full pass costs this many cycles: for a fit and, per column since
# boxes prune less with each, for one pass.
_SORT_FOR_FIT, _SORT_FOR_PASS = 8, 40
# Shortlists are given up when they hold this share of the centres. They get a few passes first,
# since centres move most at the start, and may start out equal.
_USELESS_PRUNING, _TRIAL_PASSES = 0.7, 3
# Up to here boxes prune as well as margins do, products save little, and loops over the columns
# are worth compiling for each count.
_FEW_COLUMNS = 4
# Rough cycles per row for the test of a box.
_BOX_COST = 4


def pass_cost(d: int, k: int) -> float:
    """Rough cycles to measure one row against k centres."""
    return k * (2 * d + 5) / TILE


class NarrowPath:
    def __init__(self, team: Team, source: Source, frame: Frame, job: Job) -> None:
        n, d, k = source.n, source.d, job.n_clusters
        count = pieces(n, TILE)
        self.team, self.fitting = team, job.fitting
        buffer_size = 8 * TILE * d
        self.tiles = tiles = Tiles(
            source=source,
            frame=frame,
            count=count,
            wild=np.zeros(1, np.int64),
            pack=pack_block,
            enclose=enclose_block,
            buffer_size=buffer_size,
            block_size=buffer_size + padded(4 * (BLOCK * d + BLOCK_TILES * (2 * d + 1)), LINE),
        )
        if source.stride == source.row_bytes and n > BLOCK and source.scales is None:
            tiles.runs = Source(source.array[: n - n % TILE].reshape(-1, TILE * d))
            tiles.run_frame, tiles.run_count = repeated(frame, d, TILE), n // TILE
        self._proposal = ProposalJob(tiles=tiles)
        self.allowance = memory_allowance(source, job)
        fits_memory = n * (4 * d + 8) <= self.allowance
        worth = _SORT_FOR_FIT if job.fitting else _SORT_FOR_PASS * d
        sorts = pass_cost(d, k) >= worth and n > 4 * TILE
        tiles.slacks_only = not (job.fitting or sorts or d <= _FEW_COLUMNS)
        if fits_memory and (sorts or job.fitting):
            tiles.cells = aligned(count * TILE * d, np.float32)
            tiles.boxes = np.empty((count, 2 * d + 1), np.float32)
        if fits_memory and sorts:
            self._sort(k)
        elif job.fitting:
            team.run(prepare_block, tiles, pieces(n, BLOCK), BLOCK * (5 + d), tiles.block_size)

    def _sort(self, k: int) -> None:
        tiles, source = self.tiles, self.tiles.source
        wanted = max(_LEAST_SLAB_ROWS, _SLAB_ROWS_PER_CENTER * k)
        # A power of two, and few enough that a slab's cells have int32 places.
        tiles.slab_rows = 1 << min((wanted - 1).bit_length(), 24)
        tiles.order = np.empty(tiles.count * TILE, np.int32)
        rows = min(tiles.slab_rows, len(tiles.order))
        slabs, cost = pieces(source.n, rows), rows * (50 + 2 * source.d)
        self.team.run(sort_slab, tiles, slabs, cost, max(5 * rows, tiles.buffer_size))

    @property
    def largest_cell(self) -> float:
        return np.inf if self.tiles.wild[0] else self.tiles.frame.reach

    def block_cost(self, k: int) -> float:
        """Rough cycles to fetch a block, or to make it, and to measure it against k centres."""
        d = self.tiles.source.d
        return BLOCK * (pass_cost(d, k) + (5 + d if self.tiles.cells is None else 1 + d / 2))

    def assigner(self, labels: I32, k: int) -> "_NarrowAssigner":
        return _NarrowAssigner(self, labels, k)

    def nearness(self) -> Nearness:
        tiles = self.tiles
        return Nearness(order=tiles.order, slab_rows=tiles.slab_rows, scale=tiles.frame.scale)

    def propose(self, nearness: Nearness) -> tuple[Floats, Floats]:
        job, tiles, source = self._proposal, self.tiles, self.tiles.source
        if nearness.weights is not None and job.placed_weights is None:
            job.placed_weights = self._by_position(nearness.weights)
        job.nearness = nearness
        spans, count = pieces(source.n, SPAN * BLOCK), nearness.candidates.n
        if job.columns is None or job.columns.centers.n != count:
            job.columns = new_columns(tiles.frame, count, source.d)
            job.gains = np.empty((spans, count, 2))
        fill_columns(self.team, job.columns, nearness.candidates)
        self.team.run(propose_span, job, spans, SPAN * self.block_cost(count), tiles.block_size)
        estimates, errors = job.gains.sum(axis=0).T
        return gain_bounds(estimates - errors, estimates + errors, tiles.frame.scale)

    def _by_position(self, weights: Floats) -> Floats:
        tiles, placed = self.tiles, np.zeros(self.tiles.count * TILE)
        placed[: len(weights)] = weights
        if tiles.order is not None:
            for start in range(0, len(weights), tiles.slab_rows):
                slab = slice(start, start + tiles.slab_rows)
                placed[slab] = placed[slab][tiles.order[slab]]
        return placed


class _NarrowAssigner:
    def __init__(self, path: NarrowPath, labels: I32, k: int) -> None:
        tiles, source, d = path.tiles, path.tiles.source, path.tiles.source.d
        columns, few = new_columns(tiles.frame, k, d), d <= _FEW_COLUMNS
        boxed = (few or tiles.order is not None) and pass_cost(d, k) > _BOX_COST
        self._path, self._passes = path, 0
        self._job = job = NarrowJob(
            tiles=tiles,
            columns=columns,
            every_center=np.arange(columns.stride, dtype=np.int32),
            labels=labels,
            placed=labels if tiles.order is None else new_labels(source.n),
            by_box=box_shortlister(d * few) if boxed else None,
            by_products=None if few else tile_labeller(0, True),
            by_differences=tile_labeller(d * few, False),
            decide=decide_tile,
            measured=np.zeros(1, np.int64),
        )
        room = path.allowance - source.n * (4 * d + 8)
        if path.fitting and boxed and not few and 4 * tiles.count * columns.stride <= room:
            job.margins = aligned(tiles.count * columns.stride, np.float32)
            job.drifts = np.zeros(columns.stride, np.float32)
            self._drifts = Drifts(path.team, tiles.frame.scale, job.drifts)

    def assign(self, centers: Source) -> None:
        job, tiles = self._job, self._job.tiles
        n, d, k, stride = tiles.source.n, centers.d, centers.n, job.columns.stride
        fill_columns(self._path.team, job.columns, centers)
        job.measured[0] = 0
        scratch_size = tiles.block_size + 4 * ((3 + d) * stride + SAVED)
        if job.margins is not None:
            scratch_size += 4 * TILE * stride
            if self._drifts.follow(centers):
                job.by_box, job.by_margins = None, shortlist_by_margins
        cost = self._path.block_cost(k)
        self._path.team.run(assign_block, job, pieces(n, BLOCK), cost, scratch_size)
        self._passes += 1
        if self._passes >= _TRIAL_PASSES and job.measured[0] > _USELESS_PRUNING * k * tiles.count:
            job.by_box = job.by_margins = job.margins = None
