"""Seeding's distances: drawing rows by them, and lowering them in float64."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance_cost, streamed_distance
from kmeans_accel.backends.cpu.frame import ROUNDOFF, TINY
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    U8,
    Bundle,
    Kernel,
    aligned,
    helper,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, local, low_bits, lowest_bit, present
from kmeans_accel.backends.cpu.path import Nearness, Path, row_at_position
from kmeans_accel.backends.cpu.simd import (
    TILE,
    full,
    greatest,
    lane_numbers,
    load,
    minimum,
    total,
    where,
)
from kmeans_accel.backends.cpu.source import Source, row_address, row_at
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Array, Floats, Indices

_SPAN_TILES = 16
_SPAN = _SPAN_TILES * TILE
_DRAW_BLOCK, _STEP = 1024, 2 * LANES


class _GainsJob(Bundle):
    nearness: Nearness
    proposed: I64
    count: int
    commits: int
    gains: F64
    """By span and proposed candidate."""


@Kernel
def _measure_hits(job: _GainsJob, span: int, scratch: U8) -> None:
    """Add up the gains on the rows that the screen left and, to commit, lower their distances."""
    nearness, source = job.nearness, job.nearness.source
    positions, rows = local(np.int32, _SPAN), local(np.int32, _SPAN)
    start = span * _SPAN
    first_tile, last_tile = span * _SPAN_TILES, minimum((span + 1) * _SPAN_TILES, nearness.tiles)
    for entry in range(job.count):
        j, count, gain = job.proposed[entry], 0, 0.0
        for tile in range(first_tile, last_tile):
            hits = nearness.hits[j * nearness.tiles + tile]
            hits &= low_bits(minimum(TILE, source.n - tile * TILE))
            while hits:
                positions[count] = r = tile * TILE - start + lowest_bit(hits)
                rows[count] = row_at_position(nearness.order, nearness.slab_rows, start + r) - start
                count += 1
                hits &= hits - 1
        for hit in range(count):
            upcoming = row_address(source, start + rows[minimum(hit + source.lookahead, count - 1)])
            i = start + rows[hit]
            row = row_at(source, i, scratch)
            length = streamed_distance(source, row, nearness.candidates, j, upcoming)
            length = minimum(length, nearness.distances[i])
            weight = nearness.weights[i] if present(nearness.weights) else 1.0
            gain += (nearness.distances[i] - length) * weight
            if job.commits:
                nearness.distances[i] = length
                framed = length * nearness.scale * nearness.scale
                nearness.ceilings[start + positions[hit]] = framed * (1 + 2 * ROUNDOFF) + TINY
        job.gains[span * nearness.candidates.n + entry] = gain
        for tile in range(first_tile, last_tile if job.commits and count else first_tile):
            nearness.tile_ceilings[tile] = greatest(load(nearness.ceilings, tile * TILE, TILE))


class _DrawJob(Bundle):
    n: int
    distances: F64
    """None to draw by weight alone."""
    weights: F64
    stand_ins: I32
    masses: F64
    """By block."""
    blocks: int
    uniforms: F64
    count: int
    drawn: I64


@helper
def _mass(job: _DrawJob, i: int) -> Any:
    weight = job.weights[i] if present(job.weights) else 1.0
    if not present(job.distances):
        return weight
    return weight * job.distances[job.stand_ins[i] if present(job.stand_ins) else i]


@Kernel
def _weigh_block(job: _DrawJob, block: int, scratch: U8) -> None:
    first, stop = block * _DRAW_BLOCK, minimum((block + 1) * _DRAW_BLOCK, job.n)
    masses, gathered = full(0, np.float64, _STEP), local(np.float64, _DRAW_BLOCK)
    distances = at(job.distances, first)
    if present(job.stand_ins) & present(job.distances):
        distances = gathered
        for i in range(first, stop):
            gathered[i - first] = job.distances[job.stand_ins[i]]
    for r in range(0, stop - first, _STEP):
        mass = where(lane_numbers(_STEP) < stop - first - r, full(1, np.float64, _STEP), 0)
        if present(job.distances):
            mass = load(distances, r, _STEP, stop - first)
        if present(job.weights):
            mass *= load(job.weights, first + r, _STEP, stop)
        masses += mass
    job.masses[block] = total(masses)


@Kernel
def _draw_rows(job: _DrawJob, _: int, scratch: U8) -> None:
    """Rounding can push a target past the last row with mass: that row is drawn then."""
    whole = 0.0
    for block in range(job.blocks):
        whole += job.masses[block]
    for entry in range(job.count):
        target, running, chosen, before = job.uniforms[entry] * whole, 0.0, -1, 0.0
        for block in range(job.blocks):
            if job.masses[block] > 0:
                chosen, before = block, running
                running += job.masses[block]
                if running > target:
                    break
        job.drawn[entry] = -1
        for i in range(
            chosen * _DRAW_BLOCK if chosen >= 0 else 0, minimum((chosen + 1) * _DRAW_BLOCK, job.n)
        ):
            mass = _mass(job, i)
            before += mass
            if mass > 0:
                job.drawn[entry] = i
                if before > target:
                    break


class Draws:
    """`Seeder.draw` among n rows, of which row i has the distance of `stand_ins[i]`."""

    def __init__(self, team: Team, n: int, weights: Floats | None, stand_ins: I32) -> None:
        self._team, blocks = team, pieces(n, _DRAW_BLOCK)
        self._job = _DrawJob(
            n=n, weights=weights, stand_ins=stand_ins, masses=np.empty(blocks), blocks=blocks
        )

    def follow(self, distances: Floats) -> None:
        """From now on, draw by these distances, which their owner keeps lowering."""
        self._job.distances = distances

    def draw(self, uniforms: Floats) -> Indices:
        job = self._job
        if job.count != len(uniforms):
            job.count = len(uniforms)
            job.uniforms, job.drawn = np.empty(job.count), np.empty(job.count, np.int64)
        job.uniforms[:] = uniforms
        self._team.run(_weigh_block, job, job.blocks, _DRAW_BLOCK)
        self._team.run(_draw_rows, job, 1, 1)
        if job.drawn[0] < 0:
            job.distances = None
            return self.draw(uniforms)
        return job.drawn.copy()


class CpuSeeder:
    """Works on the path's rows, but draws among the caller's, whose row i is `stand_ins[i]`."""

    def __init__(
        self, team: Team, path: Path, source: Source, weights: Floats | None, stand_ins: I32
    ) -> None:
        self._team, self._path = team, path
        tiles = pieces(source.n, TILE)
        self._nearness = nearness = path.nearness()
        nearness.source, nearness.weights, nearness.tiles = source, weights, tiles
        nearness.distances = np.full(source.n, np.inf)
        nearness.ceilings = aligned(tiles * TILE, np.float32, 0)
        nearness.tile_ceilings = np.empty(tiles, np.float32)
        self._gains = _GainsJob(nearness=nearness)
        n = source.n if stand_ins is None else len(stand_ins)
        self._draws = Draws(team, n, weights if stand_ins is None else None, stand_ins)

    def draw(self, uniforms: Floats) -> Indices:
        return self._draws.draw(uniforms)

    def start(self, center: Array) -> None:
        self._set_candidates(center)
        self._nearness.hits.fill(-1)
        self.commit(0)
        self._draws.follow(self._nearness.distances)

    def propose(self, candidates: Array) -> tuple[Floats, Floats]:
        self._set_candidates(candidates)
        return self._path.propose(self._nearness)

    def gains(self, proposed: Indices) -> Floats:
        self._measure(proposed, len(proposed), False)
        return self._gains.gains[:, : len(proposed)].sum(axis=0)

    def commit(self, proposed: int) -> None:
        self._measure(proposed, 1, True)

    def _set_candidates(self, candidates: Array) -> None:
        nearness, job, count = self._nearness, self._gains, len(candidates)
        if nearness.candidates is None or nearness.candidates.n != count:
            # In float64, so that each distance need not widen them again.
            nearness.candidates = Source(np.empty((count, nearness.source.d)))
            nearness.hits = np.empty((count, nearness.tiles), np.int64)
            job.proposed = np.empty(count, np.int64)
            job.gains = np.empty((pieces(nearness.source.n, _SPAN), count))
        nearness.candidates.array[:] = candidates

    def _measure(self, proposed: Indices | int, count: int, commits: bool) -> None:
        job, source = self._gains, self._nearness.source
        job.proposed[:count], job.count, job.commits = proposed, count, commits
        cost = count * _SPAN * distance_cost(source.d) / 4
        self._team.run(_measure_hits, job, len(job.gains), cost, source.buffer_size)
