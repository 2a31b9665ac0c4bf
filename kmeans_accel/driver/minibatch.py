"""Mini-batch k-means with decayed masses, after e-means (Bessa et al., arXiv 2611.09501).

Each centre is the mean of the rows it was given, the older ones counting less and less. Its memory
is short at first, so that it travels, and grows, so that it settles. Each cluster also follows its
longest axis, which says what a split would save: centres that are hardly missed go to split the
clusters that would save most. The run ends on the plain means of its last epoch.

Many centres are best grown from a few by the same splits. A centre that starts as one row of wide
data is farther from the other rows than any mean is, and often never gets a second.
"""

import math
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from kmeans_accel.backends.cosine import require_directions
from kmeans_accel.backends.protocol import Codebook, Floats, Groups, Indices, WholeRows
from kmeans_accel.driver.groups import first_groups, regroup
from kmeans_accel.driver.lloyd import Iteration, Observer, squared_shift
from kmeans_accel.driver.summary import Prepare

# The tuned values were measured on images and word embeddings at k = 1024.
# A run visits each row this often, but stops sooner when every mean would be precise already.
_EPOCHS, _MOST_VISITS_PER_CLUSTER = 2.5, 4000
# Each step also costs a pass over the centres, and more of them gain next to nothing. A few
# centres need only the least, and two more for each.
_LEAST_STEPS, _STEPS = 12, 40
LEAST_BATCH = 1024
# At first the centres remember this many times sqrt(k × visits) rows, as in e-means' law of steps.
# The rate of decay then falls along a cosine, towards this share of the first.
_MEMORY, _LAST_RATE = 0.8, 0.1
SEEDED = 32
"""Centres to grow from."""
# After each batch the centres multiply and the memory decays. It has 3 to 6 rows a centre.
_GROWTH, _GROWTH_DECAY, _GROWTH_ROWS, _MOST_GROWTH_ROWS = 1.3, 0.6, 3, 6
# With this many rows for each visit, only twice as many as are visited get drawn.
_FEW_VISITS = 8
# Looks for centres to move. Up to so many centres get one more for every two, as those are cheap.
_CHECKS, _FEW = 4, 128
# This share of the centres, the lightest, counts as weak, and at least so many.
_WEAK_SHARE, _LEAST_WEAK = 0.25, 32
# The share of the sum of squares along an axis that halving a Gaussian saves.
_SPLIT_GAIN = 2 / math.pi
# A cluster's rows go to several neighbours, for about this share of the cost of joining one.
_SHARED_COST = 0.55
# Each half of a split keeps this share of the spread, and its axis is tilted by this much.
_KEPT_SPREAD, _TILT = 0.25, 0.1
# A smaller share of a mass cannot be told from the rounding of the rest.
_LEAST_SHARE = 0.01


class Schedule(NamedTuple):
    """How a run goes through the rows, and when it ends early."""

    batch_size: int
    steps: int
    shift: float
    """Stop once a step's summed squared shift is at most this, unless it is 0."""
    patience: int | None
    """Stop after this many steps in a row that do not lower the smoothed error."""
    light: float
    """Centres with less than this share of the largest mass are always tried for a move.
    At 0 no centre is moved."""


def _visits(n: int, k: int) -> float:
    return min(_EPOCHS * n, _MOST_VISITS_PER_CLUSTER * k)


def automatic_batch_size(n: int, k: int) -> int:
    return min(n, max(LEAST_BATCH, math.ceil(_visits(n, k) / _STEPS)))


def automatic_steps(n: int, k: int, batch_size: int) -> int:
    return max(min(_STEPS, _LEAST_STEPS + 2 * k), math.ceil(_visits(n, k) / batch_size))


def weighty_rows(rows: WholeRows) -> Indices:
    """The rows that can move a centre."""
    require_directions(rows)
    return np.arange(rows.shape[0]) if rows.weights is None else np.flatnonzero(rows.weights)


class Learner:
    """One run. `prepare` must measure Euclidean distances, whatever the rows' metric."""

    masses: Floats
    """After `train`: about the weight of each cluster."""

    def __init__(
        self,
        rows: WholeRows,
        start: NDArray[Any],
        k: int,
        visits: int,
        random: RandomState,
        prepare: Prepare,
    ) -> None:
        self._rows, self._prepare, self._count = rows, prepare, len(start)
        self._random = np.random.default_rng(random.randint(2**31 - 1))
        d, weighty, self._next = rows.shape[1], weighty_rows(rows), 0
        # Shuffling every row could take longer than a run that visits few of them.
        few = _FEW_VISITS * visits < len(weighty)
        self._pool = (
            self._random.choice(weighty, 2 * visits, replace=False)
            if few
            else self._random.permutation(weighty)
        )
        self._weight = len(weighty) if rows.weights is None else rows.weights.sum()
        self._tilts = self._random.standard_normal(d + k).astype(rows.dtype) / d**0.5
        means, axes = np.zeros((2, k, d), rows.dtype)
        self._book = Codebook(means, np.zeros(k), axes, np.zeros(k))
        self._groups: Groups | None = None
        self._book.means[: len(start)] = start
        self._book.axes[: len(start)] = self._tilt(np.arange(len(start)))

    def grow(self, batch_size: int) -> None:
        """Split clusters, between batches, until there are k."""
        k = len(self._book.means)
        while (count := self._count) < k:
            size = max(min(batch_size, _MOST_GROWTH_ROWS * count), _GROWTH_ROWS * count)
            self._absorb(self._batch(size), _GROWTH_DECAY)
            self._count = min(k, math.ceil(count * _GROWTH))
            donors = np.argsort(-self._book.spreads[:count], kind="stable")
            self._split(donors[: self._count - count], np.arange(count, self._count))

    def train(self, schedule: Schedule, observe: Observer | None) -> tuple[NDArray[Any], int]:
        """The final means, and the number of steps taken."""
        book, size, steps = self._book, schedule.batch_size, schedule.steps
        first_rate = size / (_MEMORY * math.sqrt(len(book.means) * size * steps))
        closing = min(math.ceil(len(self._pool) / size), math.ceil(steps / 2))
        opening, taken = steps - closing, 0
        count = _CHECKS + (len(book.means) // 2 if len(book.means) <= _FEW else 0)
        checks = {opening * check // count for check in range(1, count + 1)}
        progress = _Progress(min(1, 2 * size / len(self._pool)))

        def step(decay: float) -> bool:
            """Take a batch, and say whether the centres have settled."""
            started = perf_counter()
            before = book.means.copy() if schedule.shift or observe else None
            progress.record(self._absorb(self._batch(size), decay))
            shift = math.inf if before is None else squared_shift(before, book.means)
            if observe:
                observe(Iteration(size, shift, perf_counter() - started))
            return 0 < schedule.shift >= shift or progress.has_stalled(schedule.patience)

        self._groups = first_groups(
            book.means, self._rows, np.roll(self._pool, -self._next), self._prepare
        )
        for taken in range(1, opening + 1):
            cooling = (1 + math.cos(math.pi * (taken - 1) / steps)) / 2
            settled = step(math.exp(-first_rate * (_LAST_RATE + (1 - _LAST_RATE) * cooling)))
            if settled or taken in checks:
                moved = schedule.light and self._relocate(schedule.light)
                self._groups = self._groups and regroup(book.means, self._groups, self._prepare)
                if moved:
                    progress.restart()
                elif settled:
                    break
        self._book = book = Codebook(book.means, book.masses)
        means, masses = book.means.copy(), book.masses.copy()
        for _ in range(closing):
            step(1)
        self.masses = (book.masses - masses) * (self._weight / (book.masses - masses).sum())
        return _means_since(book, means, masses), taken + closing

    def _batch(self, size: int) -> Indices:
        """The next rows. All epochs share one order, so a row comes back as late as it can."""
        size = min(size, len(self._pool))
        first, self._next = self._next, (self._next + size) % len(self._pool)
        return np.sort(self._pool.take(np.arange(first, first + size), mode="wrap"))

    def _absorb(self, batch: Indices, decay: float) -> float:
        """Take one step, and return the batch's error per unit of weight."""
        book = Codebook(*(field[: self._count] for field in self._book if field is not None))
        if decay < 1:
            book.masses[:] *= decay
            book.spreads[:] *= decay
        error = self._rows.absorb(batch, book.means, book, self._groups).sum()
        weights = self._rows.weights
        return float(error / (len(batch) if weights is None else weights[batch].sum()))

    def _relocate(self, light: float) -> bool:
        """Give weak centres' rows to their neighbours, where a split elsewhere should save more.

        Only a random half of them is tried, since two that share a cluster both look spare.
        Says whether any moved.
        """
        means, masses, _, spreads = self._book
        k = len(means)
        weak = masses < light * masses.max()
        weak[np.argsort(masses, kind="stable")[: max(_LEAST_WEAK, int(_WEAK_SHARE * k))]] = True
        tried = weak & (self._random.random(k) < 0.5)
        leavers, others = np.flatnonzero(tried), np.flatnonzero(~tried)
        if not len(leavers) or len(others) < 2:
            return False
        heirs, gaps = self._prepare(means[leavers], None).closest(means[others])
        heirs = others[heirs]
        joint = masses[leavers] + masses[heirs]
        costs = gaps * masses[leavers] * (masses[heirs] / np.where(joint > 0, joint, 1))
        order = np.argsort(costs, kind="stable")[: len(others)]
        donors = others[np.argsort(-spreads[others], kind="stable")[: len(order)]]
        pays = _SHARED_COST * costs[order] < _SPLIT_GAIN * spreads[donors]
        self._split(donors[pays], leavers[order[pays]])
        return bool(pays.any())

    def _split(self, donors: Indices, newcomers: Indices) -> None:
        """Put both at the means of a Gaussian's halves along the donor's axis."""
        means, masses, axes, spreads = self._book
        variances = spreads[donors] / np.where(masses[donors] > 0, masses[donors], 1)
        offsets = axes[donors] * np.sqrt(_SPLIT_GAIN * variances).astype(means.dtype)[:, None]
        means[newcomers] = means[donors] + offsets
        means[donors] -= offsets
        # A tilt keeps an axis from lying exactly across all that is left to find.
        axes[newcomers] = axes[donors] = axes[donors] + _TILT * self._tilt(donors)
        masses[newcomers] = masses[donors] = masses[donors] / 2
        spreads[newcomers] = spreads[donors] = spreads[donors] * _KEPT_SPREAD

    def _tilt(self, clusters: Indices) -> NDArray[Any]:
        """A random direction of about unit length for each of these."""
        return np.lib.stride_tricks.sliding_window_view(self._tilts, self._rows.shape[1])[clusters]


def _means_since(book: Codebook, means: NDArray[Any], masses: Floats) -> NDArray[Any]:
    """The means of what was added, with no decay, to these means and masses."""
    added = book.masses - masses
    shares = np.divide(masses, added, out=np.zeros(len(added)), where=added > _LEAST_SHARE * masses)
    means -= book.means
    means *= -shares.astype(means.dtype)[:, None]
    means += book.means
    return means


class _Progress:
    """The smoothed error of the batches, and the steps since it was at its lowest."""

    def __init__(self, smoothing: float) -> None:
        self._smoothing, self._level, self._lowest = smoothing, 0.0, math.inf
        self._steps = self._stalled = 0

    def record(self, error: float) -> None:
        self._steps += 1
        self._level += (error - self._level) * max(self._smoothing, 1 / self._steps)
        self._stalled = 0 if self._level < self._lowest else self._stalled + 1
        self._lowest = min(self._lowest, self._level)

    def restart(self) -> None:
        self._stalled, self._lowest = 0, math.inf

    def has_stalled(self, patience: int | None) -> bool:
        return patience is not None and self._stalled >= max(patience, 1)
