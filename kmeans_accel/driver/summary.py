"""A few weighted rows that stand in for many, while a search tries thousands of moves."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Indices, Rows

Prepare: TypeAlias = Callable[[NDArray[Any], Floats | None], Rows]
"""Hands a small host array and its weights to a backend."""

_ROWS_PER_CLUSTER = 32
_LEAST_CLUSTERS = 32
# A summary is worth making when it is this many times smaller than the rows.
_LEAST_SAVING = 8


def summarize(
    rows: Rows, k: int, prepare: Prepare, random_state: RandomState
) -> tuple[Rows, float]:
    """Stand-ins for up to k clusters, and the SSE that they hide. Few rows stand for themselves.

    Each stand-in is the mean of a small cell of rows, with the cell's weight. So where clusters cut
    no cell, their means are those of the rows, and their SSE is short by just the hidden part.
    """
    batches = max(k, _LEAST_CLUSTERS)
    if rows.shape[0] < _LEAST_SAVING * batches * _ROWS_PER_CLUSTER:
        return rows, 0.0
    seeds = rows.take(_spread_rows(rows, batches, random_state))
    partition = rows.partition(len(seeds))
    totals = partition.assign(seeds)
    filled = totals.sizes > 0
    means = rows.to_host(totals.means)
    steps = np.square(means - rows.to_host(seeds))[filled].sum(axis=1)
    hidden = partition.inertia() - float((totals.weights[filled] * steps).sum())
    return prepare(means[filled].astype(rows.dtype), totals.weights[filled]), max(hidden, 0.0)


def _spread_rows(rows: Rows, batches: int, random_state: RandomState) -> Indices:
    """All the candidates of a k-means++ run, so that small, far groups get cells of their own."""
    uniforms = random_state.random_sample((batches, _ROWS_PER_CLUSTER))
    seeder = rows.seeder()
    drawn = [seeder.draw(uniforms[0])]
    seeder.start(rows.take(drawn[0][:1]))
    for batch in uniforms[1:]:
        drawn.append(seeder.draw(batch))
        seeder.propose(rows.take(drawn[-1][:1]))
        seeder.commit(0)
    return np.unique(drawn)
