import numpy as np
import pytest
from numpy.random import RandomState

from kmeans_accel.backends.cpu.hartigan import run_trials
from kmeans_accel.driver.noise import noise_like
from kmeans_accel.driver.sweep import Tools
from tests.reference import NaiveRows, unit


def separation(X, k, angular=False):
    tools = Tools(NaiveRows, run_trials, RandomState(0))
    return noise_like(NaiveRows(X), len(X), k, angular, tools).separation


@pytest.mark.parametrize("k", [2, 5])
def test_k_clusters_on_a_line_leave_one_part_in_k_squared(k):
    X = RandomState(1).normal(size=(3000, 1)) * [3, 4]
    assert separation(X, k) == pytest.approx(k**2 - 1, rel=0.1)


def test_short_axes_count_among_what_is_left():
    X = RandomState(1).normal(size=(2000, 101)) * np.r_[10, np.ones(100)]
    assert separation(X, 2) == pytest.approx(75 / 125, rel=0.1)


@pytest.mark.parametrize("angular", [False, True])
def test_columns_of_zeros_change_little(angular):
    X = unit(RandomState(1).normal(size=(100, 3)) * [3, 1, 1] + [0, 4, 0])
    wide = np.pad(X, ((0, 0), (0, 200)))
    assert separation(wide, 3, angular) == pytest.approx(separation(X, 3, angular), rel=0.2)
