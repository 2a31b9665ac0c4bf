"""Centres for rows that come in chunks, in any order, and are seen once.

A centre is the mean of all the rows it was ever given, and its mass is their weight. Rows that lie
far from every centre get new ones, and then the pairs that cost least by Ward's criterion merge
until there are k again. So a late cluster takes a centre from an early one that has several.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Codebook, Floats, Indices, WholeRows
from kmeans_accel.driver.summary import Prepare

# So many of the lightest centres are always priced, which is all of them for a small k.
_PRICED = 128
# Distances between centres that are held at a time.
_MOST_PAIRS = 1 << 21
# What a row's distance has over this many typical ones, a new centre could save.
_USUAL = 1.5
# A cluster is left alone unless a new centre could save this share of its error.
_UPSET = 0.2
# An heir's prices hold until it has grown by this share.
_STEADY = 0.25
# New centres are sought on a sample of a chunk that is so many times larger.
_LEAST_SAMPLE, _SAMPLE_PER_CENTER, _LEAST_THINNING = 1024, 64, 4
_GOLDEN = (5**0.5 - 1) / 2
# NumPy takes this many differences sooner than a backend is set up.
_FEW_CELLS = 1 << 16

type Pick = Callable[[Indices, Floats], WholeRows]
"""Prepares these rows of the chunk, with these weights."""


class Memory(NamedTuple):
    """All that is kept of the rows so far."""

    means: NDArray[Any]
    masses: Floats


class _Merges(NamedTuple):
    """Centres, the partners that would take their rows, and the rise in SSE: cheapest first."""

    leavers: Indices
    heirs: Indices
    costs: Floats


class _Trial(NamedTuple):
    """A chunk added to a memory."""

    grown: Memory
    labels: NDArray[np.int32]
    distances: Floats
    errors: Floats


def add_chunk(
    rows: WholeRows, memory: Memory, most_moves: int, prepare: Prepare, pick: Pick
) -> Memory:
    """The memory after these rows. `prepare` must measure Euclidean distances."""
    k = len(memory.means)
    n = rows.shape[0] if rows.weights is None else np.count_nonzero(rows.weights)
    size = max(_LEAST_SAMPLE, _SAMPLE_PER_CENTER * k)
    if n < _LEAST_THINNING * size:
        grown = _widen(rows, memory, most_moves, prepare)[1].grown
    else:
        wider, trial = _widen(_sample(rows, None, size, pick), memory, most_moves, prepare)
        grown, errors = _add(rows, wider, rows.to_host(rows.nearest(wider.means)))
        unseen = errors - trial.errors
        unseen = unseen[unseen > _UPSET * np.maximum(errors, errors.sum() / k)]
        if k > 1 and len(unseen) and unseen.max() > _prices(memory, prepare)[0]:
            # A few far rows may have slipped through, so draw again, by distance.
            distances = rows.closest(memory.means)[1]
            sample = _sample(rows, distances + distances.mean(), size, pick)
            wider = _widen(sample, memory, most_moves, prepare)[0]
            grown = _add(rows, wider, rows.to_host(rows.nearest(wider.means)))[0]
    while len(grown.means) > k:
        grown = _merge_some(grown, len(grown.means) - k, prepare)
    return grown


def _sample(rows: WholeRows, odds: Floats | None, size: int, pick: Pick) -> WholeRows:
    """Rows drawn by weight times these odds, one from each equal stretch, weighed to match all."""
    # Steps of the golden ratio keep the draws out of time with any cycle in the rows.
    shares = (np.arange(size) + np.arange(size) * _GOLDEN % 1) / size
    if odds is None and rows.weights is None:
        n = rows.shape[0]
        return pick((shares * n).astype(np.int64), np.full(size, n / size))
    odds = np.ones(rows.shape[0]) if odds is None else odds / odds.max()
    ends = np.cumsum(odds if rows.weights is None else odds * rows.weights)
    drawn, counts = np.unique(ends.searchsorted(shares * ends[-1], "right"), return_counts=True)
    return pick(drawn, counts * (ends[-1] / size) / odds[drawn])


def _widen(
    rows: WholeRows, memory: Memory, most_moves: int, prepare: Prepare
) -> tuple[Memory, _Trial]:
    """The memory with the new centres that these rows call for, and the rows added to that."""
    k, trial, prices = len(memory.means), _try(rows, memory), None
    while k > 1 and (added := len(memory.means) - k) < most_moves:
        savings = _likely_savings(rows, memory, trial)
        if not (count := min(int(np.count_nonzero(savings)), most_moves - added)):
            break
        # For each new centre, one merge must be paid for.
        prices = _prices(memory, prepare) if prices is None else prices
        worst = (-savings).argsort(kind="stable")[:count]
        worst = worst[savings[worst] > prices.take(added + np.arange(count), mode="clip")]
        if not len(worst) or not len(farthest := _farthest_rows(rows, trial, worst)):
            break
        newcomers = rows.to_host(rows.take(farthest))
        means = np.concatenate([memory.means, newcomers], dtype=memory.means.dtype)
        memory = Memory(means, np.concatenate([memory.masses, np.zeros(len(newcomers))]))
        trial = _try(rows, memory)
    return memory, trial


def _add(rows: WholeRows, memory: Memory, labels: NDArray[np.int32]) -> tuple[Memory, Floats]:
    grown = Memory(memory.means.copy(), memory.masses.copy())
    return grown, rows.add(labels, Codebook(*grown))


def _try(rows: WholeRows, memory: Memory) -> _Trial:
    labels, distances = rows.closest(memory.means)
    grown, errors = _add(rows, memory, labels)
    return _Trial(grown, labels, distances, errors)


def _likely_savings(rows: WholeRows, memory: Memory, trial: _Trial) -> Floats:
    """What a new centre could save in each cluster whose new rows lie to one side, or far out.

    The rest get 0: their error is scatter in all directions, of which it would save little.
    """
    (means, masses), labels, distances, errors = trial
    k, steps, middle = len(means), means - memory.means, (len(labels) - 1) // 2
    added = np.bincount(labels, rows.weights, k)
    shares = masses / np.where(added, added, np.inf)
    # The squared gap from each mean to that of its new rows, times their weight. Scatter alone
    # would make it about one row's.
    aside = np.einsum("ij,ij->i", steps, steps, dtype=np.float64) * masses * shares
    scatter = (errors - aside).sum() / max(len(labels) - np.count_nonzero(added), 1)
    usual = _USUAL * np.partition(distances, middle)[middle]
    excess = np.maximum(distances - usual, 0)
    far_out = np.bincount(labels, excess if rows.weights is None else excess * rows.weights, k)
    upset = np.maximum(far_out, aside - _USUAL * scatter) > _UPSET * errors
    return np.minimum(far_out + aside, errors) * upset


def _farthest_rows(rows: WholeRows, trial: _Trial, clusters: Indices) -> Indices:
    """The farthest row of each of these clusters, unless it has no weight or lies on its centre."""
    labels, distances = trial.labels, trial.distances
    if rows.weights is not None:
        distances = distances * (rows.weights > 0)
    farthest = np.full(len(trial.errors), np.inf)
    farthest[clusters] = np.finfo(float).smallest_subnormal
    np.maximum.at(farthest, labels, distances)
    found = (distances == farthest[labels]).nonzero()[0][::-1]
    firsts = dict(zip(labels[found].tolist(), found.tolist(), strict=True))
    return np.array([firsts[cluster] for cluster in sorted(firsts)], np.int64)


def _prices(memory: Memory, prepare: Prepare) -> Floats:
    return _cheapest_merges(memory, _PRICED, prepare).costs


def _squared_gaps(means: NDArray[Any], some: Indices, prepare: Prepare) -> Floats:
    """From each of some means to all of them."""
    if len(some) * means.size <= _FEW_CELLS:
        gaps = np.subtract(means[some, None], means, dtype=np.float64)
        return np.einsum("ijk,ijk->ij", gaps, gaps)
    everyone = prepare(means, None)
    return np.square(everyone.to_host(everyone.transform(means[some].astype(np.float64))).T)


def _cheapest_merges(memory: Memory, count: int, prepare: Prepare) -> _Merges:
    """The best partner for each of the `count` lightest centres."""
    means, masses = memory
    leavers = masses.argsort(kind="stable")[:count]
    step = max(1, _MOST_PAIRS // len(means))
    heirs, costs = np.empty(len(leavers), np.int64), np.empty(len(leavers))
    # A centre with no mass costs next to nothing, and the least if it is another's copy.
    lightness = 1 / np.maximum(masses, max(1e-100 * masses.max(), 1e-300))
    for start in range(0, len(leavers), step):
        part = slice(start, start + step)
        gaps = _squared_gaps(means, leavers[part], prepare)
        prices = gaps / (lightness[leavers[part], None] + lightness)
        prices[np.arange(len(prices)), leavers[part]] = np.inf
        heirs[part], costs[part] = prices.argmin(axis=1), prices.min(axis=1)
    order = costs.argsort(kind="stable")
    return _Merges(leavers[order], heirs[order], costs[order])


def _merge_some(memory: Memory, most: int, prepare: Prepare) -> Memory:
    """Make those of the `most` cheapest merges whose price no cheaper one has changed much."""
    means, masses = memory
    merges = _cheapest_merges(memory, _PRICED + 2 * most, prepare)
    priced, places, kept = masses.copy(), np.arange(len(means)), np.ones(len(means), bool)
    for pair in zip(merges.leavers[:most].tolist(), merges.heirs[:most].tolist(), strict=True):
        light, heavy = pair if priced[pair[0]] < priced[pair[1]] else pair[::-1]
        steady = masses[light] == priced[light] and masses[heavy] <= (1 + _STEADY) * priced[heavy]
        if not (steady and kept[light] and kept[heavy]):
            continue
        masses[heavy] += masses[light]
        step = np.subtract(means[light], means[heavy], dtype=np.float64)
        means[heavy] += step * (masses[light] / (masses[heavy] or 1))
        # The lower index stays, so that labels keep their meaning where they can.
        places[heavy], kept[light] = min(places[heavy], places[light]), False
    count, order = int(kept.sum()), np.full(len(means), -1)
    order[places[kept]] = np.flatnonzero(kept)
    # The last centres fill the holes.
    order, last = order[:count], order[count:]
    order[order < 0] = last[last >= 0]
    return Memory(means[order], masses[order])
