"""Kinds of made-up float32 data, each from a generator and its n, d and k."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from benchmarks.peers import Array


def _blobs(random: Generator, n: int, d: int, k: int) -> Array:
    """Overlapping clusters of uneven size and spread, more of them than k."""
    count = 3 * k // 2 + 1
    members = random.choice(count, n, p=random.dirichlet(np.ones(count)))
    X = random.standard_normal((n, d), np.float32)
    X *= random.uniform(0.3, 1.5, (count, 1)).astype(np.float32)[members]
    X += random.standard_normal((count, d), np.float32)[members]
    return X


def _uniform(random: Generator, n: int, d: int, k: int) -> Array:
    return random.random((n, d), np.float32)


def _tails(random: Generator, n: int, d: int, k: int) -> Array:
    """Log-normal columns of very different scales."""
    X = random.standard_normal((n, d), np.float32)
    np.exp(X, out=X)
    X *= random.lognormal(0, 1, d).astype(np.float32)
    return X


def _sheet(random: Generator, n: int, d: int, k: int) -> Array:
    """A curved surface of at most eight dimensions, as embeddings often are."""
    rank = min(d, 8)
    hidden = random.standard_normal((n, rank), np.float32)
    X = hidden @ random.standard_normal((rank, d), np.float32) / np.float32(rank)
    return np.tanh(X, out=X)


def _counts(random: Generator, n: int, d: int, k: int) -> Array:
    """Skewed whole numbers, with ties and equal rows where there are few columns."""
    X = random.standard_exponential((n, d), np.float32)
    X *= 4 * k ** (1 / d)
    return np.floor(X, out=X)


KINDS: dict[str, Callable[[Generator, int, int, int], Array]] = {
    "blobs": _blobs,
    "uniform": _uniform,
    "tails": _tails,
    "sheet": _sheet,
    "counts": _counts,
}
