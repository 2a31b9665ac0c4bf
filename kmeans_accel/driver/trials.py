"""The search on few rows: a whole list of trial moves, drawn here and run in one call."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Indices

# Work is counted in cells × k for one pass. Comparing a distance costs as much as some columns.
_COLUMNS_PER_COMPARISON = 8
# Trials measure every row against every centre. With more work, a backend's pruning is faster.
_MOST_WORK = 7_000_000
# They also visit every k, whereas moves leap a gap in the ks at the cost of about so many.
_KS_PER_LEAP = 3
# A trial is a blinder guess than a move. That tells in few columns, where optima differ most.
_FEW_COLUMNS = 16
# Small data has the most optima, and time to spare: it gets this work for further waves.
_SPARE_WORK = 700_000
_MOST_WAVES = 60
# Later waves start from clusters whose centres pull their rows unevenly, by up to this factor.
_CALM_WAVES = 4
_MOST_PULL = 20.0


class Proposal(NamedTuple):
    """Centres on the host, as a start for an exact fit, with about their SSE."""

    centers: NDArray[Any]
    sse: float


class RunTrials(Protocol):
    def __call__(
        self,
        X: NDArray[Any],
        weights: Floats | None,
        parents: Indices,
        ks: Indices,
        uniforms: Floats,
        pulls: Floats,
    ) -> tuple[Floats, Floats]:
        """Run these trials in order, and return the best centres and their SSE, indexed by k.

        A trial starts from the best centres so far at its parent, which is k - 1, k or k + 1. Its
        two uniforms draw a centre to drop, unless the parent is lower, and a row to add, unless it
        is higher. Its pulls, one for each k up to the largest, shorten each centre's distances at
        the first assignment, by a factor of 1 + pull for a row of average weight.
        """


def _work(shape: tuple[int, ...], k: int) -> int:
    n, d = shape
    return n * (d + _COLUMNS_PER_COMPARISON) * k


def suits_trials(shape: tuple[int, ...], ks: Sequence[int]) -> bool:
    return _work(shape, ks[-1]) * max(1, ks[-1] / len(ks) / _KS_PER_LEAP) <= _MOST_WORK


def trial_waves(shape: tuple[int, ...], k: int, waves: int) -> int:
    """The waves of trials that do as well as so many of moves. The clock has no say in it."""
    least = waves if shape[1] > _FEW_COLUMNS else 2 * waves
    return max(1, least, min(_MOST_WAVES, _SPARE_WORK // _work(shape, k)))


def search_by_trials(
    X: NDArray[Any],
    weights: Floats | None,
    ks: Sequence[int],
    waves: int,
    run_trials: RunTrials,
    random_state: RandomState,
) -> dict[int, Proposal]:
    """Climb to the last of these rising ks. Each wave then steps up, down and sideways at each."""
    top = ks[-1] + 1
    # A k that follows a gap gets the turns of those left out.
    turns = np.asarray(ks)[np.searchsorted(ks, np.arange(2, top))]
    climb, down = np.arange(top), turns[::-1]
    parents = np.concatenate([climb, *[turns, down + 1, turns] * waves])
    targets = np.concatenate([climb + 1, *[turns + 1, down, turns] * waves])
    pulls = np.zeros((len(targets), top))
    shaken = pulls[top + 3 * len(turns) * _CALM_WAVES :]
    shaken += random_state.uniform(0, _MOST_PULL, shaken.shape)
    shaken *= random_state.random_sample((len(shaken), 1))
    uniforms = random_state.random_sample((len(targets), 2))
    centers, sse = run_trials(X, weights, parents, targets, uniforms, pulls)
    return {k: Proposal(centers[k, :k], float(sse[k])) for k in [1, *ks]}
