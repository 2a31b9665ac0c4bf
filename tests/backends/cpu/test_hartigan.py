from itertools import product

import numpy as np
import pytest
from numpy.random import RandomState

from kmeans_accel.backends.cpu.hartigan import run_trials
from kmeans_accel.driver.trials import search_by_trials
from tests.reference import NaiveRows


def search(X, weights, ks, waves):
    return search_by_trials(X, weights, ks, waves, run_trials, RandomState(0))


def least_sse(X, weights, k):
    """Over every way to label the rows."""
    members = np.eye(k)[list(product(range(k), repeat=len(X)))] * weights[:, None]
    sums, masses = np.einsum("pij,id->pjd", members, X), members.sum(axis=1)
    between = (np.square(sums).sum(axis=2) / np.where(masses > 0, masses, 1)).sum(axis=1)
    return weights @ np.square(X).sum(axis=1) - between.max()


@pytest.mark.parametrize("seed", range(6))
def test_a_few_weighted_rows_reach_the_least_sse_of_any_labelling(seed):
    random = RandomState(seed)
    X, weights = random.normal(size=(8, 1 + 2 * seed)), np.r_[0, random.lognormal(0, 2, 7)]
    for k, proposal in search(X, weights, [2, 3], waves=20).items():
        assert proposal.sse == pytest.approx(least_sse(X, weights, k))


@pytest.mark.parametrize(("n", "d"), [(31, 1), (32, 8), (33, 9), (200, 17)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_sse_is_that_of_the_centres(n, d, dtype):
    X = RandomState(n).normal(100, 1, (n, d)).astype(dtype)
    for k, (centers, sse) in search(X, None, [2, 5, 6], waves=6).items():
        assert centers.shape == (k, d)
        assert sse == pytest.approx(NaiveRows(X).inertia(centers), rel=1e-3)


@pytest.mark.parametrize("far", [1e30, 1e150])
def test_a_huge_row_leaves_no_rounding_in_the_other_means(far):
    X = np.array([[0], [1], [10], [11], [far]])
    centers, sse = search(X, None, [3], waves=10)[3]
    assert sorted(centers[:, 0]) == [0.5, 10.5, far]
    assert sse == 1


def test_more_centres_than_distinct_rows_stay_finite():
    centers, sse = search(np.eye(2).repeat(3, axis=0), None, [5], waves=6)[5]
    assert np.isfinite(centers).all()
    assert sse == 0
