"""Drawing rows by their mass, with little memory and the same outcome however rows are cut up."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Array, Draw, Floats, Indices

# Rows at a time, so that temporaries stay in cache.
BLOCK = 1 << 15


def blocks(n: int) -> Iterator[slice]:
    return (slice(start, min(start + BLOCK, n)) for start in range(0, n, BLOCK))


def locate(masses: Floats, shares: Floats) -> tuple[Indices, Floats]:
    """Where the running mass first exceeds each share of the total, and the share of that entry.

    Rounding can push a share past the last entry with mass: that entry is found then.
    """
    running = np.cumsum(masses)
    targets = shares * running[-1]
    places = np.minimum(running.searchsorted(targets, "right"), running.searchsorted(running[-1]))
    before = np.where(places > 0, running[places - 1], 0)
    return places, (targets - before) / masses[places]


def merge_draws(first: Draw, second: Draw, count: int) -> Draw:
    """The draw from two runs of rows, of which `first` has the lower ones."""
    rows = np.concatenate([first.rows, second.rows])
    priorities = np.concatenate([first.priorities, second.priorities])
    best = np.argsort(-priorities, kind="stable")[:count]
    return Draw(
        rows[best], priorities[best], first.weights + second.weights, first.mass + second.mass
    )


class Drawing(ABC):
    """`Rows.draw` for a backend that holds all of its rows."""

    weights: Floats | None

    @abstractmethod
    def closest(self, centers: Array) -> tuple[NDArray[Any], Floats]:
        """On the host: each row's nearest centre, and its distance to it."""

    def draw(self, centers: Array, count: int, seed: int, first_row: int = 0) -> Draw:
        """`first_row` is the number of the first of these rows among all that are drawn from."""
        labels, distances = self.closest(centers)
        generator = np.random.Generator(np.random.PCG64(seed).advance(first_row))
        drawn = Draw(np.empty(0, np.int64), np.empty(0), np.zeros(len(centers)), 0.0)
        for block in blocks(len(labels)):
            weights = None if self.weights is None else self.weights[block]
            masses = distances[block] if weights is None else distances[block] * weights
            with np.errstate(over="ignore"):
                priorities = masses / (1 - generator.random(len(masses)))
            bar = drawn.priorities[-1] if len(drawn.rows) == count else 0
            (rows,) = (priorities > bar).nonzero()
            served = np.bincount(labels[block], weights, len(centers)).astype(np.float64)
            found = Draw(first_row + block.start + rows, priorities[rows], served, masses.sum())
            drawn = merge_draws(drawn, found, count)
        return drawn
