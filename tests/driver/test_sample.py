import numpy as np
import pytest
from numpy.random import RandomState

from kmeans_accel.driver.lloyd import Stopping, best_run
from kmeans_accel.driver.sample import sample_around
from tests.reference import NaiveRows

N = 60_000


def sample_of(rows, start):
    fit = best_run(rows, [np.array(start)], Stopping(2, 0.0))
    return sample_around(rows, fit, NaiveRows, RandomState(0))


@pytest.mark.parametrize("weighted", [False, True])
def test_any_centres_have_about_their_true_sse_even_with_a_few_far_rows(weighted):
    random = RandomState(1)
    X = random.normal(size=(N, 2))
    X[:5] += 300
    weights = np.r_[np.ones(5), random.randint(0, 4, N - 5)] if weighted else None
    rows = NaiveRows(X, weights)
    sample = sample_of(rows, [[-1.0, 0], [1, 0]])
    assert sample.shape[0] < N / 8
    for centers in [[-1.0, 0], [1, 0]], [[0.0, 0], [300, 300]], [[2.0, 2], [5, 5]]:
        assert sample.inertia(np.array(centers)) == pytest.approx(
            rows.inertia(np.array(centers)), rel=0.05
        )


def test_a_tiny_cluster_with_no_error_is_stood_in_for_by_its_centre():
    X = np.r_[RandomState(1).normal(size=N), 1000, 1000][:, None]
    sample = sample_of(NaiveRows(X), [[0.0], [1000]])
    assert sample.weights[sample.X[:, 0] == 1000].tolist() == [2]


def test_few_rows_stand_for_themselves():
    rows = NaiveRows(RandomState(1).normal(size=(5000, 1)))
    assert sample_of(rows, [[0.0], [1]]) is rows
