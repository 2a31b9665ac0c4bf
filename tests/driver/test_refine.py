import numpy as np
import pytest
from numpy.random import RandomState
from sklearn.datasets import load_iris

from kmeans_accel.driver.lloyd import Stopping, best_run
from kmeans_accel.driver.moves import Moves, descend
from kmeans_accel.driver.refine import refine
from kmeans_accel.driver.seeding import random_rows
from tests.reference import NaiveRows, nearest

STOPPING = Stopping(300, 0.0)


def plain_and_refined(rows, k, seed):
    random_state = RandomState(seed)
    plain = best_run(rows, [rows.take(random_rows(rows, k, random_state))], STOPPING)
    return plain, refine(rows, plain, STOPPING, random_state)


@pytest.mark.parametrize("seed", range(3))
def test_refining_finds_every_cluster_of_a_grid_that_lloyd_misses(seed):
    grid = 10.0 * np.indices((6, 6)).reshape(2, -1).T
    rows = NaiveRows(grid.repeat(100, axis=0) + RandomState(0).normal(size=(3600, 2)))
    optimum = best_run(rows, [grid], STOPPING).inertia
    plain, refined = plain_and_refined(rows, 36, seed)
    assert plain.inertia > 1.5 * optimum
    assert refined.inertia == pytest.approx(optimum)


def test_very_many_rows_are_refined_through_a_sample():
    groups = np.array([[0.0], [50], [100]])
    rows = NaiveRows(groups.repeat(20_000, axis=0) + RandomState(0).normal(size=(60_000, 1)))
    plain = best_run(rows, [np.array([[-1.0], [1], [75]])], Stopping(3, 0.0))
    samples = []

    def prepare(X, weights):
        samples.append(len(X))
        return NaiveRows(X, weights)

    refined = refine(rows, plain, STOPPING, RandomState(0), prepare=prepare)
    assert refined.inertia == pytest.approx(best_run(rows, [groups], STOPPING).inertia)
    assert 0 < max(samples) < 8000


def test_a_gain_on_the_sample_alone_leaves_the_fit_as_it_is(monkeypatch):
    monkeypatch.setattr("kmeans_accel.driver.sample._MOST_PER_CLUSTER", 4)
    rows = NaiveRows(np.linspace(0, 1, 1000)[:, None])
    plain = best_run(rows, [np.array([[0.125], [0.375], [0.625], [0.875]])], STOPPING)
    assert refine(rows, plain, STOPPING, RandomState(0), prepare=NaiveRows) is plain


def test_small_data_reaches_the_best_known_sse():
    _, refined = plain_and_refined(NaiveRows(load_iris().data), 8, seed=0)
    assert refined.inertia == pytest.approx(29.98894, rel=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_a_refined_fit_is_exact_and_never_worse(seed):
    random = RandomState(seed)
    n, d = random.randint(2, 30), random.randint(1, 5)
    X = random.randint(0, 4, (n, d)).astype([np.float32, np.float64][seed % 2])
    weights = np.r_[1.0, random.randint(0, 3, n - 1)] if seed % 3 else None
    rows = NaiveRows(X, weights)
    plain, refined = plain_and_refined(rows, random.randint(1, min(n, 6) + 1), seed)
    assert refined.inertia <= plain.inertia
    assert refined.inertia == rows.inertia(refined.centers)
    assert refined.centers.dtype == X.dtype
    np.testing.assert_array_equal(refined.labels, nearest(X, refined.centers))


def test_a_long_step_stays_inside_float32():
    rows = NaiveRows(np.float32([[3e38], [3.2e38]]))
    descent = descend(rows, rows.partition(1), np.float32([[-3e38]]), enough=0)
    assert descent.means[0, 0] == pytest.approx(3.1e38)


def test_shrinking_never_drops_both_centres_of_one_group():
    groups = np.arange(4.0).repeat(2) * 100
    rows = NaiveRows((groups + np.tile([0, 1], 4) * (1 + groups / 100))[:, None])
    moves = Moves(rows, RandomState(0))
    layout = moves.shrink(moves.settle(rows.X, changed=8), 4)
    np.testing.assert_allclose(np.sort(layout.centers[:, 0]), [0.5, 101, 201.5, 302])
