"""Centres in groups of neighbours, so that a row in training need meet only a few groups."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import (
    GROUP_UNIT,
    MOST_GROUPS,
    Codebook,
    Floats,
    Groups,
    Indices,
    Rows,
    WholeRows,
)
from kmeans_accel.driver.summary import Prepare

# With fewer centres or columns, choosing a row's groups costs about what it saves.
_LEAST_CENTERS, _LEAST_COLUMNS = 384, 64
# Wider rows are most likely sparse, and meet all centres sooner than they choose among them.
_MOST_COLUMNS = 4096
# Room for each centre. In full groups the last to come lie far from their guides, and get no rows.
_ROOM = 1.25
# Rounds of k-means on the centres at first. Later, one round follows them.
_FIRST_ROUNDS = 3
# Rows see enough groups to raise a sample's error by at most this factor. The SSE of the run
# was measured to rise by about as much.
_MOST_LOSS = 1.003
# The sample's rows, and the most distances from them.
_SAMPLE, _MOST_PAIRS = 256, 1 << 24


def first_groups(means: NDArray[Any], rows: Rows, pool: Indices, prepare: Prepare) -> Groups | None:
    """None where groups would not pay. `pool` lists rows in random order."""
    k, d = means.shape
    if k < _LEAST_CENTERS or not _LEAST_COLUMNS <= d <= _MOST_COLUMNS:
        return None
    count, centers = math.ceil(_ROOM * k / _size(k)), prepare(means, None)
    guides = means[:count].astype(np.float64)
    for _ in range(_FIRST_ROUNDS):
        homes, guides = _gather(centers, guides)
    sample = rows.to_host(rows.take(pool[: min(_SAMPLE, 1 + _MOST_PAIRS // k)]))
    to_centers, to_guides = (
        each.to_host(each.transform(sample)) for each in (centers, prepare(guides, None))
    )
    errors = _errors_by_probes(to_centers, to_guides, homes)
    # A sample can miss the few rows that lose much, so they see at least so many.
    probes = max(math.isqrt(count), 1 + int((errors > _MOST_LOSS * errors[-1]).sum()))
    return Groups(homes, guides, probes) if 2 * probes <= len(guides) else None


def regroup(means: NDArray[Any], groups: Groups, prepare: Prepare) -> Groups:
    """Follow centres that have moved."""
    return Groups(*_gather(prepare(means, None), groups.guides), groups.probes)


def _size(k: int) -> int:
    return GROUP_UNIT * math.ceil(_ROOM * k / (GROUP_UNIT * MOST_GROUPS))


def _gather(centers: WholeRows, guides: Floats) -> tuple[Indices, Floats]:
    """One round of k-means in which groups have limited room. Empty ones are dropped."""
    distances = np.square(centers.to_host(centers.transform(guides)))
    homes = np.unique(_nearest_with_room(distances, _size(len(distances))), return_inverse=True)[1]
    book = Codebook(np.zeros((homes.max() + 1, guides.shape[1])), np.zeros(homes.max() + 1))
    centers.add(homes.astype(np.int32), book)
    return homes, book.means


def _errors_by_probes(to_centers: Floats, to_guides: Floats, homes: Indices) -> Floats:
    """The SSE of rows, one in each column, if they see one group, two, and so on up to all."""
    members = np.argsort(homes, kind="stable")
    starts = homes[members].searchsorted(np.arange(len(to_guides)))
    nearest = np.minimum.reduceat(to_centers[members], starts)
    order = to_guides.argsort(axis=0, kind="stable")
    reached = np.minimum.accumulate(np.take_along_axis(nearest, order, axis=0))
    return np.square(reached, dtype=np.float64).sum(axis=1)


def _nearest_with_room(distances: Floats, size: int) -> Indices:
    """A guide for each centre. Those that would lose most by their second choice go first."""
    homes, waiting = np.empty(len(distances), np.int64), np.arange(len(distances))
    room = np.full(distances.shape[1], size)
    while len(waiting):
        offers = np.where(room > 0, distances[waiting], np.inf)
        wishes, ranked = offers.argmin(axis=1), np.sort(offers, axis=1)
        order = np.lexsort((ranked[:, 0] - ranked[:, 1], wishes))
        waiting, wishes = waiting[order], wishes[order]
        granted = np.arange(len(wishes)) - wishes.searchsorted(wishes) < room[wishes]
        homes[waiting[granted]] = wishes[granted]
        room -= np.bincount(wishes[granted], minlength=len(room))
        waiting = waiting[~granted]
    return homes
