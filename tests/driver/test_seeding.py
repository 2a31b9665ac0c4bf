"""The ways to pick starting rows, on the naive backend."""

import numpy as np
import pytest
from numpy.random import RandomState
from numpy.testing import assert_array_equal
from sklearn.cluster import kmeans_plusplus

from kmeans_accel.driver.seeding import first_rows, plusplus_rows, random_rows
from tests.reference import NaiveRows, NaiveSeeder

X = np.random.default_rng(0).normal(size=(120, 3))
WEIGHTS = np.random.default_rng(1).uniform(0.1, 4, 120)
each_seeding = pytest.mark.parametrize("seeding", [plusplus_rows, random_rows, first_rows])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@pytest.mark.parametrize(("k", "trials"), [(1, None), (2, None), (21, None), (9, 1), (9, 7)])
def test_plusplus_picks_scikit_learns_rows(k, trials, weights, seed):
    _, theirs = kmeans_plusplus(
        X, k, sample_weight=weights, random_state=seed, n_local_trials=trials
    )
    assert_array_equal(plusplus_rows(NaiveRows(X, weights), k, RandomState(seed), trials), theirs)


@pytest.mark.parametrize("slack", [0.01, 0.3, 1])
def test_loose_bounds_on_the_gains_change_no_pick(monkeypatch, slack):
    expected = plusplus_rows(NaiveRows(X), 30, RandomState(0))
    propose, random = NaiveSeeder.propose, np.random.default_rng(0)

    def loosely(seeder, candidates):
        gains, _ = propose(seeder, candidates)
        below, above = random.uniform(0, slack, (2, len(gains)))
        return gains * (1 - below), gains * (1 + above)

    monkeypatch.setattr(NaiveSeeder, "propose", loosely)
    assert_array_equal(plusplus_rows(NaiveRows(X), 30, RandomState(0)), expected)


def test_plusplus_covers_every_distinct_row_before_it_repeats_one():
    repeated = X[:4].repeat(30, axis=0)
    picks = plusplus_rows(NaiveRows(repeated), 6, RandomState(0))
    assert len(picks) == 6
    assert sorted(picks[:4] // 30) == [0, 1, 2, 3]


@each_seeding
def test_no_row_is_picked_twice(seeding):
    assert sorted(seeding(NaiveRows(X), len(X), RandomState(0))) == list(range(len(X)))


@each_seeding
@pytest.mark.parametrize("k", [3, 5])
def test_a_row_of_weight_zero_is_never_picked(seeding, k):
    weights = np.zeros(len(X))
    weights[[7, 50, 51]] = 1
    picks = seeding(NaiveRows(X, weights), k, RandomState(0))
    assert (len(picks), set(picks)) == (k, {7, 50, 51})


def test_random_rows_are_drawn_by_weight():
    rows, random_state = NaiveRows(X[:2], np.array([1.0, 9.0])), RandomState(0)
    picks = [random_rows(rows, 1, random_state)[0] for _ in range(1000)]
    assert np.mean(picks) == pytest.approx(0.9, abs=0.03)


def test_first_rows_come_in_order():
    assert_array_equal(first_rows(NaiveRows(X), 3, RandomState(0)), [0, 1, 2])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "k"), [(30, 20), (100_000, 700)])
def test_random_rows_are_those_of_numpys_choice(n, k, weighted):
    weights = np.arange(n) % 5.0 if weighted else np.ones(n)
    rows = NaiveRows(np.zeros((n, 1)), weights if weighted else None)
    expected = np.random.RandomState(0).choice(n, k, replace=False, p=weights / weights.sum())
    assert random_rows(rows, k, np.random.RandomState(0)).tolist() == expected.tolist()
