"""A few weighted rows that stand in for many, while a search tries thousands of moves."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Indices, Rows
from kmeans_accel.driver.lloyd import Stopping, lloyd

type Prepare = Callable[[NDArray[Any], Floats | None], Any]
"""Hands a small host array and its weights to a backend, and returns its `WholeRows`."""

# Cells for each cluster. With fewer than the least, their borders would decide the search.
_CELLS_PER_CLUSTER = 64
_LEAST_CELLS_PER_CLUSTER = 24
_LEAST_CLUSTERS = 10
_LEAST_ROWS_PER_CELL = 8
# Wider rows are most likely sparse, and their stand-ins, which are dense, would outweigh them.
MOST_DENSE_COLUMNS = 4096
# Among many columns, cells around single rows are very uneven. Two iterations round them out.
_ROUNDING = Stopping(max_iter=2, shift=0.0)


def summarize(
    rows: Rows, k: int, prepare: Prepare, random_state: RandomState
) -> tuple[Rows, float]:
    """Stand-ins for up to k clusters, and the SSE that they hide. Few rows stand for themselves.

    Each stand-in is the mean of a small cell of rows, with the cell's weight. So where clusters cut
    no cell, their means are those of the rows, and their SSE is short by just the hidden part.
    """
    batches = max(k, _LEAST_CLUSTERS)
    size = min(_CELLS_PER_CLUSTER, rows.shape[0] // (batches * _LEAST_ROWS_PER_CELL))
    if size < _LEAST_CELLS_PER_CLUSTER or rows.shape[1] > MOST_DENSE_COLUMNS:
        return rows, 0.0
    seeds = rows.take(_spread_rows(rows, random_state.random_sample((batches, size))))
    cells = lloyd(rows, rows.partition(len(seeds)), seeds, _ROUNDING)
    filled = cells.totals.sizes > 0
    means, weights = rows.to_host(cells.totals.means)[filled], cells.totals.weights[filled]
    steps = np.square(means - rows.to_host(cells.centers)[filled]).sum(axis=1)
    hidden = max(cells.inertia - float((weights * steps).sum()), 0.0)
    return prepare(means.astype(rows.dtype), weights), hidden


def _spread_rows(rows: Rows, uniforms: Floats) -> Indices:
    """All the candidates of a k-means++ run, so that small, far groups get cells of their own."""
    seeder = rows.seeder()
    drawn = [seeder.draw(uniforms[0])]
    seeder.start(rows.take(drawn[0][:1]))
    for batch in uniforms[1:]:
        drawn.append(seeder.draw(batch))
        seeder.propose(rows.take(drawn[-1][:1]))
        seeder.commit(0)
    return np.unique(drawn)
