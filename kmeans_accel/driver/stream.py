"""Centres for rows that come in chunks, in any order, and are seen once.

A centre is the mean of all the rows it was ever given, and its mass is their weight. Rows that lie
far from every centre get new ones, and then the pairs that cost least by Ward's criterion merge
until there are k again. So a late cluster takes a centre from an early one that has several.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Codebook, Floats, Indices, WholeRows
from kmeans_accel.driver.summary import Prepare

# So many of the lightest centres are always priced, which is all of them for a small k.
_PRICED = 128
# Distances between centres that are held at a time.
_MOST_PAIRS = 1 << 21


class Memory(NamedTuple):
    """All that is kept of the rows so far."""

    means: NDArray[Any]
    masses: Floats


class _Merges(NamedTuple):
    """Centres, the partners that would take their rows, and the rise in SSE: cheapest first."""

    leavers: Indices
    heirs: Indices
    costs: Floats


def add_chunk(rows: WholeRows, memory: Memory, most_moves: int, prepare: Prepare) -> Memory:
    """The memory after these rows. `prepare` must measure Euclidean distances."""
    k = len(memory.means)
    grown, errors = _absorb(rows, memory)
    if k == 1 or not most_moves:
        return grown
    prices = _cheapest_merges(memory, _PRICED, prepare).costs
    # A new centre saves at most its cluster's error, and one merge must then be paid for.
    while (added := len(memory.means) - k) < most_moves:
        worst = np.argsort(-errors, kind="stable")[: most_moves - added]
        worst = worst[errors[worst] > prices.take(added + np.arange(len(worst)), mode="clip")]
        if not len(worst) or not len(newcomers := _farthest_rows(rows, memory.means, worst)):
            break
        means = np.concatenate([memory.means, newcomers], dtype=memory.means.dtype)
        memory = Memory(means, np.append(memory.masses, np.zeros(len(newcomers))))
        grown, errors = _absorb(rows, memory)
    while len(grown.means) > k:
        grown = _merge_some(grown, len(grown.means) - k, prepare)
    return grown


def _absorb(rows: WholeRows, memory: Memory) -> tuple[Memory, Floats]:
    book = Codebook(memory.means.copy(), memory.masses.copy())
    errors = rows.absorb(None, memory.means, book)
    return Memory(book.means, book.masses), errors


def _farthest_rows(rows: WholeRows, centers: NDArray[Any], clusters: Indices) -> NDArray[Any]:
    """The farthest row of each of these clusters, unless it has no weight or lies on its centre."""
    labels, distances = rows.closest(centers)
    if rows.weights is not None:
        distances = distances * (rows.weights > 0)
    members = np.flatnonzero(np.isin(labels, clusters) & (distances > 0))
    members = members[np.argsort(-distances[members], kind="stable")]
    farthest = members[np.unique(labels[members], return_index=True)[1]]
    return rows.to_host(rows.take(farthest)) if len(farthest) else centers[:0]


def _cheapest_merges(memory: Memory, count: int, prepare: Prepare) -> _Merges:
    """The best partner for each of the `count` lightest centres."""
    means, masses = memory
    leavers = np.argsort(masses, kind="stable")[:count]
    everyone, step = prepare(means, None), max(1, _MOST_PAIRS // len(means))
    heirs, costs = np.empty(len(leavers), np.int64), np.empty(len(leavers))
    # A centre with no mass costs next to nothing, and the least if it is another's copy.
    lightness = 1 / np.maximum(masses, max(1e-100 * masses.max(), 1e-300))
    for start in range(0, len(leavers), step):
        part = slice(start, start + step)
        gaps = everyone.to_host(everyone.transform(means[leavers[part]].astype(np.float64)))
        prices = np.square(gaps.T) / (lightness[leavers[part], None] + lightness)
        prices[np.arange(len(prices)), leavers[part]] = np.inf
        heirs[part], costs[part] = prices.argmin(axis=1), prices.min(axis=1)
    order = np.argsort(costs, kind="stable")
    return _Merges(leavers[order], heirs[order], costs[order])


def _merge_some(memory: Memory, most: int, prepare: Prepare) -> Memory:
    """Make those of the `most` cheapest merges whose price no cheaper one has changed."""
    means, masses = memory
    merges = _cheapest_merges(memory, _PRICED + 2 * most, prepare)
    changed, kept = np.zeros(len(means), bool), np.ones(len(means), bool)
    for pair in zip(merges.leavers[:most], merges.heirs[:most], strict=True):
        # The lower index stays, so that labels keep their meaning where they can.
        heir, leaver = sorted(pair)
        if changed[heir] or changed[leaver]:
            continue
        light, heavy = pair if masses[pair[0]] < masses[pair[1]] else pair[::-1]
        joint = masses[light] + masses[heavy]
        step = np.subtract(means[light], means[heavy], dtype=np.float64)
        means[heir] = means[heavy] + step * (masses[light] / (joint or 1))
        masses[heir], changed[heir], changed[leaver], kept[leaver] = joint, True, True, False
    # The last centres fill the holes.
    count = int(kept.sum())
    holes, last = np.flatnonzero(~kept[:count]), count + np.flatnonzero(kept[count:])
    means[holes], masses[holes] = means[last], masses[last]
    return Memory(means[:count], masses[:count])
