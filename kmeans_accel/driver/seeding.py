"""Ways to pick starting rows. Each uses random numbers as scikit-learn does, to pick its rows."""

import math
from collections.abc import Callable
from itertools import chain, islice

import numpy as np
from numpy.random import RandomState

from kmeans_accel.backends.drawing import BLOCK, blocks, locate
from kmeans_accel.backends.protocol import Array, Floats, Indices, Rows, Seeder

# Gains this close are equal but for the order of summation, so the first candidate wins. Two
# candidates that only serve each other always tie.
_TIED_GAIN = 1 - 1e-12


def plusplus_rows(
    rows: Rows, k: int, random_state: RandomState, n_trials: int | None = None
) -> Indices:
    """Greedy k-means++: draw a few rows by squared distance and keep the most useful, k times."""
    n_trials = n_trials or 2 + int(math.log(k))
    seeder = rows.seeder()
    picks = np.empty(k, np.int64)
    picks[:1] = seeder.draw(random_state.random_sample(1))
    seeder.start(rows.take(picks[:1]))
    for position, uniforms in enumerate(random_state.random_sample((k - 1, n_trials)), start=1):
        candidates = seeder.draw(uniforms)
        winner = _most_useful(seeder, rows.take(candidates))
        picks[position] = candidates[winner]
        if position < k - 1:
            seeder.commit(winner)
    return picks


def _most_useful(seeder: Seeder, candidates: Array) -> int:
    low, high = seeder.propose(candidates)
    contenders = _reaching(high, low)
    if len(contenders) == 1:
        return contenders[0]
    gains = seeder.gains(np.array(contenders))
    return contenders[_reaching(gains, gains)[0]]


def _reaching(gains: Floats, rivals: Floats) -> list[int]:
    """The positions of the gains that match the best rival. So few are quickest as lists."""
    bar = max(rivals.tolist()) * _TIED_GAIN
    return [position for position, gain in enumerate(gains.tolist()) if gain >= bar]


def random_rows(rows: Rows, k: int, random_state: RandomState) -> Indices:
    """k different rows, drawn by weight: those of `RandomState.choice`, with no array of n."""
    n = rows.shape[0]
    weights = np.broadcast_to(1.0, n) if rows.weights is None else rows.weights
    count = k if rows.weights is None else min(k, int(np.count_nonzero(weights)))
    spans, picks = list(blocks(n)), np.empty(0, np.int64)

    def unpicked(block: int) -> Floats:
        chances = weights[spans[block]].copy()
        chances[picks[picks // BLOCK == block] % BLOCK] = 0
        return chances

    masses = np.array([weights[span].sum() for span in spans])
    while len(picks) < min(count, n):
        chosen, shares = locate(masses, random_state.random_sample(count - len(picks)))
        drawn, touched = chosen * BLOCK, np.unique(chosen)
        for block in touched:
            drawn[chosen == block] += locate(unpicked(block), shares[chosen == block])[0]
        picks = np.append(picks, list(dict.fromkeys(drawn)))
        masses[touched] = [unpicked(block).sum() for block in touched]
    return np.resize(picks, k)


def first_rows(rows: Rows, k: int, random_state: RandomState) -> Indices:
    """The first k rows of positive weight."""
    if (weights := rows.weights) is None:
        return np.arange(k)
    found = (span.start + np.flatnonzero(weights[span]) for span in blocks(len(weights)))
    return np.resize(list(islice(chain.from_iterable(found), k)), k)


SEEDINGS: dict[str, Callable[[Rows, int, RandomState], Indices]] = {
    "k-means++": plusplus_rows,
    "random": random_rows,
    "first": first_rows,
}
INITS = ("auto", "k-means||", *SEEDINGS)
