"""Thousands of trial moves on a few rows, where a call from Python costs more than a whole trial.

A trial takes the best centres so far at some k, drops one or adds one or both, and settles them by
Hartigan's method: a row moves whenever that lowers the SSE, and both means follow at once. That
escapes most optima in which Lloyd's algorithm stops. The outcome is only a start for an exact fit.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.native import F64, I64, U8, Bundle, Kernel, aligned, helper, padded
from kmeans_accel.backends.cpu.operations import at, lowest_bit
from kmeans_accel.backends.cpu.simd import (
    bits,
    full,
    load,
    maximum,
    multiply_add,
    store,
    total,
    where,
)
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Indices

# Rows, and columns, to a vector. They set the order of moves, so they are the same on every chip.
_TILE, _SPAN = 32, 8
_MAX_PASSES = 100
# A trial has settled when a pass gains this share of an average cluster's error.
_SETTLED = 1e-3
# It is given up when this many passes like the last would still not make it the best.
_HOPE = 10.0
# A row stays if it is all but this share of its cluster, whose other rows rounding would swamp.
_LEAST_REST = 1e-9
# Centres that cost less to drop than this share of an average cluster's error are alike to a draw.
_CHEAP = 0.1


class _Job(Bundle):
    n: int
    """With the weightless rows that fill the last tile."""
    d: int
    width: int
    rows: F64
    """By row, padded to the width."""
    tiles: F64
    """By tile, then by column."""
    weights: F64
    capacity: int
    """The largest k."""

    # By trial.
    parents: I64
    ks: I64
    uniforms: F64
    pulls: F64

    # By k. Odds are running totals.
    best_sse: F64
    best_means: F64
    odds_to_add: F64
    odds_to_drop: F64

    # By cluster of the trial at hand.
    means: F64
    masses: F64
    inverse_masses: F64
    errors: F64

    # By row.
    labels: I64
    distances: F64
    rivals: I64
    entry_costs: F64


@helper
def _copy(source: F64, target: F64, count: int) -> None:
    for start in range(0, count, _SPAN):
        store(target, start, load(source, start, _SPAN))


@helper
def _draw(odds: F64, count: int, uniform: float) -> Any:
    position = 0
    while position < count - 1 and odds[position] <= uniform * odds[count - 1]:
        position += 1
    return position


@helper
def _place_centers(job: _Job, trial: int) -> None:
    parent, k, width = job.parents[trial], job.ks[trial], job.width
    _copy(at(job.best_means, parent * job.capacity * width), job.means, parent * width)
    if parent >= k:
        j = _draw(at(job.odds_to_drop, parent * job.capacity), parent, job.uniforms[2 * trial])
        _copy(at(job.means, (parent - 1) * width), at(job.means, j * width), width)
    if parent <= k:
        i = _draw(at(job.odds_to_add, parent * job.n), job.n, job.uniforms[2 * trial + 1])
        _copy(at(job.rows, i * width), at(job.means, (k - 1) * width), width)


@helper
def _compare(job: _Job, k: int, first: int) -> Any:
    """Measure a tile's rows against their own clusters, and find the cheapest others to join.

    A row of weight w at distance D adds wD / (1 + w / W) to a cluster of weight W that it joins,
    and saves wD / (1 - w / W) by leaving. Returns the bits of the rows that would gain by a move.
    """
    weights, labels = load(job.weights, first, _TILE), load(job.labels, first, _TILE)
    own = own_share = full(0, np.float64, _TILE)
    entry, rival = full(np.inf, np.float64, _TILE), full(0, np.int64, _TILE)
    for j in range(k):
        distance = full(0, np.float64, _TILE)
        for column in range(job.d):
            gap = load(job.tiles, first * job.d + column * _TILE, _TILE)
            gap -= job.means[j * job.width + column]
            distance = multiply_add(gap, gap, distance)
        share, is_own = weights * job.inverse_masses[j], labels == j
        own, own_share = where(is_own, distance, own), where(is_own, share, own_share)
        cost = where(is_own, np.inf, distance / (share + 1))
        entry, rival = where(cost < entry, cost, entry), where(cost < entry, j, rival)
    store(job.distances, first, own)
    store(job.entry_costs, first, entry)
    store(job.rivals, first, rival)
    return bits((entry - entry * own_share < own) & (weights > 0))


@helper
def _form_clusters(job: _Job, k: int, pulls: F64) -> None:
    """Give each row to the centre that pulls it hardest, and take the means. Empty ones are 0."""
    for j in range(k):
        job.masses[j], job.inverse_masses[j] = 0, pulls[j]
    for first in range(0, job.n, _TILE):
        store(job.labels, first, full(-1, np.int64, _TILE))
        _compare(job, k, first)
        store(job.labels, first, load(job.rivals, first, _TILE))
    for start in range(0, k * job.width, _SPAN):
        store(job.means, start, full(0, np.float64, _SPAN))
    for i in range(job.n):
        job.masses[job.labels[i]] += job.weights[i]
        sums = at(job.means, job.labels[i] * job.width)
        for column in range(0, job.width, _SPAN):
            row = load(job.rows, i * job.width + column, _SPAN)
            store(sums, column, multiply_add(row, job.weights[i], load(sums, column, _SPAN)))
    for j in range(k):
        job.inverse_masses[j] = 1 / job.masses[j]
        for start in range(j * job.width, (j + 1) * job.width, _SPAN):
            store(job.means, start, load(job.means, start, _SPAN) / (job.masses[j] or 1.0))


@helper
def _distance(job: _Job, i: int, j: int) -> Any:
    squares = full(0, np.float64, _SPAN)
    for column in range(0, job.width, _SPAN):
        gap = load(job.rows, i * job.width + column, _SPAN)
        gap -= load(job.means, j * job.width + column, _SPAN)
        squares = multiply_add(gap, gap, squares)
    return total(squares)


@helper
def _add(job: _Job, i: int, j: int, weight: float) -> None:
    """Add so much of row i to cluster j, or take it out."""
    job.masses[j] += weight
    job.inverse_masses[j] = 1 / job.masses[j]
    share = weight / job.masses[j]
    for column in range(0, job.width, _SPAN):
        mean = load(job.means, j * job.width + column, _SPAN)
        gap = load(job.rows, i * job.width + column, _SPAN) - mean
        store(job.means, j * job.width + column, multiply_add(gap, share, mean))


@helper
def _move(job: _Job, i: int) -> Any:
    """Move a row to its rival if that pays after the tile's earlier moves. Returns the gain."""
    weight, own, rival = job.weights[i], job.labels[i], job.rivals[i]
    rest = 1 - weight * job.inverse_masses[own]
    gain = _distance(job, i, own) / rest
    gain -= _distance(job, i, rival) / (1 + weight * job.inverse_masses[rival])
    if not (rest > _LEAST_REST and gain > 0):
        return 0.0
    _add(job, i, own, -weight)
    _add(job, i, rival, weight)
    job.labels[i] = rival
    return weight * gain


@helper
def _keep(job: _Job, k: int, sse: float) -> None:
    """Later trials favour far rows of clusters with large errors, and centres of little use."""
    job.best_sse[k] = sse
    _copy(job.means, at(job.best_means, k * job.capacity * job.width), k * job.width)
    to_drop = at(job.odds_to_drop, k * job.capacity)
    for j in range(k):
        job.errors[j] = to_drop[j] = 0
    for i in range(job.n):
        j, weight, distance = job.labels[i], job.weights[i], job.distances[i]
        job.errors[j] += weight * distance / sse
        to_drop[j] += weight * maximum(job.entry_costs[i] - distance, 0) / sse
    odds = 0.0
    for i in range(job.n):
        odds += job.weights[i] * job.distances[i] * job.errors[job.labels[i]]
        job.odds_to_add[k * job.n + i] = odds
    odds = 0.0
    for j in range(k):
        cost = to_drop[j] * k + _CHEAP
        odds += 1 / (cost * cost)
        to_drop[j] = odds


@Kernel
def _run_trial(job: _Job, trial: int, scratch: U8) -> None:
    k, moving = job.ks[trial], True
    _place_centers(job, trial)
    _form_clusters(job, k, at(job.pulls, trial * job.capacity))
    for remaining in range(_MAX_PASSES, -1, -1):
        sse = gain = 0.0
        for first in range(0, job.n, _TILE):
            movers = _compare(job, k, first)
            sse += total(load(job.distances, first, _TILE) * load(job.weights, first, _TILE))
            while movers and moving:
                gain += _move(job, first + lowest_bit(movers))
                movers &= movers - 1
        if sse - _HOPE * gain >= job.best_sse[k]:
            return
        # Only a pass without moves has measured the SSE of the means as they are.
        if not gain:
            _keep(job, k, sse)
            return
        moving = gain * k > _SETTLED * sse and remaining > 1


def run_trials(
    X: NDArray[Any],
    weights: Floats | None,
    parents: Indices,
    ks: Indices,
    uniforms: Floats,
    pulls: Floats,
) -> tuple[Floats, Floats]:
    """See `driver.trials.RunTrials`."""
    (count, d), capacity = X.shape, pulls.shape[1]
    n, width = padded(count, _TILE), padded(d, _SPAN)
    rows = aligned(n * width, np.float64, 0).reshape(n, width)
    rows[:count, :d] = X
    tiles = aligned(n * d, np.float64).reshape(-1, d, _TILE)
    tiles[:] = rows[:, :d].reshape(-1, _TILE, d).swapaxes(1, 2)
    unit = 1.0 if weights is None else float(weights.mean())
    job = _Job(
        n=n,
        d=d,
        width=width,
        rows=rows,
        tiles=tiles,
        weights=np.zeros(n),
        capacity=capacity,
        parents=parents,
        ks=ks,
        uniforms=uniforms,
        pulls=pulls,
        best_sse=np.full(capacity + 1, np.inf),
        best_means=np.zeros((capacity + 1, capacity, width)),
        odds_to_add=np.zeros((capacity + 1, n)),
        odds_to_drop=np.zeros((capacity + 1, capacity)),
        means=aligned(capacity * width, np.float64),
        masses=np.empty(capacity),
        inverse_masses=np.empty(capacity),
        errors=np.empty(capacity),
        labels=np.empty(n, np.int64),
        distances=np.empty(n),
        rivals=np.empty(n, np.int64),
        entry_costs=np.empty(n),
    )
    job.weights[:count] = 1 if weights is None else weights / unit
    # Each trial builds on those before it, so one thread takes them in order.
    Team(1).run(_run_trial, job, len(ks), cost=n * capacity * width)
    return job.best_means[:, :, :d], job.best_sse * unit
