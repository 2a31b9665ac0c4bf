"""The loop's rules, on the naive backend and examples small enough to follow."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.driver.lloyd import Stopping, best_run, lloyd
from tests.reference import NaiveRows


def column(values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


def run(values, start, max_iter=100, shift=0, weights=None, dtype=np.float64, observe=None):
    rows = NaiveRows(column(values, dtype), weights and np.array(weights, float))
    stopping = Stopping(max_iter, shift)
    return lloyd(rows, rows.partition(len(start)), column(start, dtype), stopping, observe)


def centers_of(fit):
    return fit.centers[:, 0].tolist()


def test_a_run_ends_when_no_row_moves():
    fit = run([0, 1, 10, 13], [0, 1])
    assert [record.moved for record in fit.history] == [4, 1, 0]
    assert (centers_of(fit), fit.inertia) == ([0.5, 11.5], 5)


@pytest.mark.parametrize(("shift", "iterations"), [(49, 1), (48.9, 2), (12.4, 3)])
def test_a_run_ends_when_the_shift_is_at_most_the_tolerance(shift, iterations):
    assert len(run([0, 1, 10, 13], [0, 1], shift=shift).history) == iterations


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"shift": 49}])
def test_a_run_cut_short_labels_the_rows_once_more(limit):
    fit = run([0, 1, 10, 13], [0, 1], **limit)
    assert centers_of(fit) == [0, 8]
    assert_array_equal(fit.labels, [0, 0, 1, 1])
    assert_array_equal(fit.totals.sizes, [2, 2])
    assert fit.inertia == 1 + 4 + 25


def test_the_tolerance_is_relative_to_the_mean_column_variance():
    rows = NaiveRows(np.array([[-1.0, -3], [1, 3]]))
    assert Stopping.scaled_to(rows, 7, 0.5) == (7, 2.5)


def test_centres_are_rounded_to_float32_before_they_are_used():
    fit = run([0, 0, 1], [0], dtype=np.float32)
    third = float(np.float32(1 / 3))
    assert centers_of(fit) == [third]
    assert fit.history[0].shift == third**2


def test_the_observer_sees_every_iteration():
    seen = []
    assert run([0, 1, 10, 13], [0, 1], observe=seen.append).history == seen


@pytest.mark.parametrize(
    ("values", "start", "weights", "centers"),
    [
        pytest.param([0, 2, 7, 9], [0, 50, 60], None, [1, 9, 7], id="the farthest, in index order"),
        pytest.param([-4, 0, 4], [0, 50], None, [2, -4], id="the lowest row on a tie"),
        pytest.param([0, 1, 90], [0, -50, 60], None, [0, 1, 90], id="never a cluster's last row"),
        pytest.param([0, 2, 20], [0, -50], [1, 1, 0], [0, 2], id="never a row of weight 0"),
        pytest.param([0, 2, 20], [0, 21], [1, 1, 0], [0, 2], id="weight 0 fills no cluster"),
        pytest.param([0, 5, 5], [0, 5, 50], None, [0, 5, 5], id="else the heaviest centre"),
        pytest.param([0, 5, 5], [0, 5, 50], [3, 1, 1], [0, 5, 0], id="heaviest by weight"),
    ],
)
def test_an_empty_cluster_takes(values, start, weights, centers):
    assert centers_of(run(values, start, max_iter=1, weights=weights)) == centers


def test_a_run_goes_on_after_a_cluster_is_refilled():
    assert run([0, 0, 1, 1, 9, 9], [0, 50, 60]).inertia == 0


def best_of(values, *starts):
    return best_run(NaiveRows(column(values)), map(column, starts), Stopping(100, 0))


@pytest.mark.parametrize("position", range(3))
def test_the_run_of_least_inertia_is_kept(position):
    starts = [[0, 1, 15]] * 3
    starts[position] = [0, 10, 20]
    assert centers_of(best_of([0, 1, 10, 11, 20, 21], *starts)) == [0.5, 10.5, 20.5]


def test_the_first_run_is_kept_among_those_that_find_the_same_clusters():
    assert centers_of(best_of([0, 1, 10, 11], [10, 0], [0, 10])) == [10.5, 0.5]
