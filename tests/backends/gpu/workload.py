"""Runs every kernel over ragged edges. The sanitizer tests start it, with a library's path."""

import sys

import numpy as np

from kmeans_accel.backends.gpu import source
from kmeans_accel.backends.gpu.rows import GpuRows
from tests.backends.gpu.emulator.build import emulated_device
from tests.reference import NaiveRows, codebook, unit


def crowded(n, d, dtype):
    """Rows for every stage: some tie, some are too close for float16, and some too large."""
    X = np.random.default_rng(d).integers(-2, 3, (n, d)).astype(dtype)
    X[::5, 0] += 10**4
    X[7::50, -1] = 2**28
    return X


def assign(rows, naive, k):
    partition, expected = rows.partition(k), naive.partition(k)
    for centers in naive.X[:k], naive.X[:k] + (np.arange(k)[:, None] % 2) / 64:
        means = partition.assign(centers).means.get()
        assert np.allclose(means, expected.assign(centers).means)
        assert np.array_equal(partition.labels(), expected.labels())
    return partition, expected


def measure(rows, naive):
    partition, expected = assign(rows, naive, 18)
    assert np.allclose(partition.errors(), expected.errors())
    assert np.allclose(partition.removal_costs(), expected.removal_costs())
    assert np.allclose(rows.transform(naive.X[:18]), naive.transform(naive.X[:18]))


def seed(rows, naive):
    answers = []
    for seeder in rows.seeder(), naive.seeder():
        seeder.start(naive.X[:1])
        gains, _ = seeder.propose(naive.X[1:19])
        seeder.commit(17)
        answers.append([*gains, *seeder.draw(np.array([0.1, 0.6, 0.999]))])
    assert np.allclose(*answers)


def absorb(rows, naive):
    centers = naive.take(np.arange(7))
    books = [codebook(centers, unit(centers)) for _ in range(2)]
    for each, book in zip((rows, naive), books, strict=True):
        each.absorb(np.arange(5, 140), centers, book)
    assert all(map(np.allclose, *books))


def main(library):
    emulator, launched = emulated_device(library), set()

    def kernel(name):
        launched.add(name)
        return emulator.kernel(name)

    def both(X, weights=None):
        device = emulator._replace(kernel=kernel, max_blocks=1 if len(X) > 1000 else 2)
        return GpuRows(device, X, weights), NaiveRows(X, weights)

    weighted = both(crowded(260, 18, np.float32), np.arange(260) % 3 / 3)
    seed(*weighted)
    measure(*weighted)
    X = np.random.default_rng(0).normal(size=(140, 35))
    absorb(GpuRows(emulator._replace(kernel=kernel), X, None, "cosine"), NaiveRows(unit(X)))
    assign(*both(crowded(1030, 3, np.int32)), 33)
    assign(*both(crowded(260, 72, np.float64)), 130)
    assign(*both(crowded(270, 9, np.float64)), 258)
    assign(*both(crowded(70, 200, np.float32)), 20)
    assert launched == set(source.kernels())


if __name__ == "__main__":
    main(sys.argv[1])
