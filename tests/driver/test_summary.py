import numpy as np
import pytest
from numpy.random import RandomState

from kmeans_accel.driver.summary import summarize
from tests.reference import NaiveRows


def test_few_rows_stand_for_themselves():
    rows = NaiveRows(RandomState(0).normal(size=(500, 2)))
    assert summarize(rows, 5, NaiveRows, RandomState(0)) == (rows, 0)


def test_a_summary_keeps_the_weight_the_sse_and_a_lone_far_row():
    random = RandomState(0)
    X, weights = random.normal(size=(8200, 2)), random.randint(0, 3, 8200).astype(float)
    X[77], weights[77] = 50, 1
    rows = NaiveRows(X, weights)
    summary, hidden = summarize(rows, 5, NaiveRows, random)
    center = np.array([[1.0, -2.0]])
    assert summary.shape[0] <= 1024
    assert summary.weights.sum() == weights.sum()
    assert summary.inertia(center) + hidden == pytest.approx(rows.inertia(center), rel=1e-12)
    assert [50, 50] in summary.X.tolist()
