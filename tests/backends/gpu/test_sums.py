"""The sums are exact, so each mean is the true one, rounded once."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.backends.gpu.rows import GpuRows
from kmeans_accel.backends.gpu.sums import ClusterSums, Ledger


def true_mean(values, weights):
    total = sum(map(Fraction, weights))
    products = (Fraction(x) * Fraction(w) for x, w in zip(values, weights, strict=True))
    return float(sum(products) / total) if total else 0.0


def spread(random, shape, decades):
    return random.normal(size=shape) * 10.0 ** random.integers(-decades, decades + 1, shape)


@pytest.mark.parametrize("decades", [0, 20, 100])
@pytest.mark.parametrize("weight_decades", [None, 0, 60])
def test_means_are_correctly_rounded_however_rows_have_moved(device, decades, weight_decades):
    random = np.random.default_rng(decades)
    X, weights = spread(random, (300, 3), decades), np.ones(300)
    X[100:200] = -X[:100]
    if weight_decades is not None:
        weights = abs(spread(random, 300, weight_decades)) * (random.random(300) < 0.9)
    rows = GpuRows(device, X, None if weight_decades is None else weights)
    labels = device.xp.zeros(300, np.int32)
    ledger = Ledger.empty(device, rows.table, rows.survey, rows.device_weights, 5)
    sums = ClusterSums(device, rows.table, rows.device_weights, labels, ledger)
    before = np.full(300, -1)
    for clusters in 1, 5, 4:
        now = random.integers(clusters, size=300, dtype=np.int32)
        labels[:] = device.put(now)
        totals = sums.update()
        members = [now == cluster for cluster in range(5)]
        means = [[true_mean(column, weights[own]) for column in X[own].T] for own in members]
        assert_array_equal(totals.means.get(), means)
        assert list(totals.weights) == [float(sum(map(Fraction, weights[own]))) for own in members]
        assert list(totals.sizes) == [np.count_nonzero(weights[own]) for own in members]
        assert totals.moved == (now != before).sum()
        before = now


@pytest.mark.parametrize("weighted", [False, True])
def test_the_mean_of_equal_rows_is_that_row(device, weighted):
    random = np.random.default_rng(0)
    row = np.r_[spread(random, 140, 100), 5e-324, -3e-310, 0]
    weights = abs(spread(random, 333, 30)) if weighted else None
    totals = GpuRows(device, np.tile(row, (333, 1)), weights).partition(1).assign(row[None])
    assert_array_equal(totals.means.get()[0], row)


def test_subnormal_float32_cells_are_not_flushed_to_zero(device):
    X = np.float32([[1], [2], [11], [12]]) * np.float32(2**-149)
    rows = GpuRows(device, X, None)
    centers = rows.take(np.array([0, 3]))
    assert_array_equal(centers.get(), X[[0, 3]])
    assert_array_equal(rows.partition(2).assign(centers).means.get() * 2**149, [[1.5], [11.5]])


@pytest.mark.parametrize("d", [3, 40])
def test_the_grid_and_the_screen_change_no_bit(device, d):
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(1500, d)), random.random(1500)

    def answers(**changes):
        rows = GpuRows(device._replace(**changes), X, weights)
        partition, seeder = rows.partition(9), rows.seeder()
        means = partition.assign(X[:9]).means.get()
        seeder.start(X[:1])
        gains = seeder.propose(X[1:5])[0]
        return np.hstack([*means, *rows.moments(), partition.inertia(), partition.errors(), gains])

    assert_array_equal(answers(max_blocks=1), answers())
    assert_array_equal(answers(max_blocks=7, tensor_cores=False), answers())
