"""k-means||, and when "auto" means it."""

from functools import partial

import numpy as np
import pytest
from numpy.random import RandomState
from numpy.testing import assert_array_equal

from kmeans_accel import KMeans
from kmeans_accel.driver.scalable import scalable_centers
from kmeans_accel.driver.seeding import plusplus_rows
from kmeans_accel.estimators import starts
from tests.reference import NaiveRows


def sorted_with_far_clusters(distances, size):
    """A bulk of five clusters, and then one of `size` rows at each of these distances."""
    rng = np.random.default_rng(0)
    bulk = np.repeat(20 * rng.normal(size=(5, 3)), 800, axis=0)
    directions = rng.normal(size=(len(distances), 3))
    X = np.vstack([bulk, np.repeat(directions * np.array(distances)[:, None], size, axis=0)])
    return X + rng.normal(size=X.shape), 5 + len(distances)


@pytest.mark.parametrize(
    ("distances", "size"),
    [([1e3] * 20, 2), (100.0 ** np.arange(2, 8), 150), ([], 0)],
    ids=["tiny", "each hiding the next", "none"],
)
def test_starts_are_as_good_as_those_of_plusplus(distances, size):
    X, k = sorted_with_far_clusters(distances, size)
    rows = NaiveRows(X)
    for seed in range(3):
        ours = scalable_centers(rows, k, RandomState(seed), NaiveRows)
        theirs = rows.take(plusplus_rows(rows, k, RandomState(seed)))
        assert rows.inertia(ours) <= rows.inertia(theirs)


def test_it_takes_a_few_passes_however_many_the_centres(monkeypatch):
    rows, passes = NaiveRows(np.random.default_rng(0).normal(size=(2000, 4))), []
    draw = rows.draw
    monkeypatch.setattr(rows, "draw", lambda *arguments: passes.append(1) or draw(*arguments))
    assert len(np.unique(scalable_centers(rows, 60, RandomState(0), NaiveRows), axis=0)) == 60
    assert len(passes) <= 5


def test_few_distinct_rows_are_all_found_but_none_of_no_weight():
    rows = NaiveRows(np.repeat([[1.0], [2], [3], [1e6]], 50, axis=0), np.repeat([1.0, 2, 1, 0], 50))
    centers = scalable_centers(rows, 5, RandomState(0), NaiveRows)
    assert centers.shape == (5, 1) and set(centers.ravel()) == {1, 2, 3}


def test_auto_means_it_for_data_past_the_limit_or_the_fixed_size(monkeypatch):
    X = np.random.default_rng(0).normal(size=(4000, 8))
    make = partial(KMeans, 6, max_iter=1, random_state=0)
    plusplus, scalable = (make(init=init).fit(X).labels_ for init in ("k-means++", "k-means||"))
    assert (plusplus != scalable).any()
    assert_array_equal(make(memory_limit=X.nbytes).fit(X).labels_, plusplus)
    assert_array_equal(make(memory_limit=X.nbytes - 1).fit(X).labels_, scalable)
    monkeypatch.setattr(starts, "_PLUSPLUS_BYTES", X.nbytes - 1)
    assert_array_equal(make(memory_limit="1TB").fit(X).labels_, scalable)
