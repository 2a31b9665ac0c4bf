"""The contracts on sparse rows: as stored in full, and with most cells zero."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from kmeans_accel.backends.cpu import threads
from kmeans_accel.backends.cpu.sparse.rows import SparseRows
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Job
from tests.backends.batches import WholeContract
from tests.backends.contract import Contract


@pytest.fixture
def prepare(monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 5000)

    def prepare(X, weights, job):
        stored = X.astype("float64") if X.dtype == "float16" else X
        return SparseRows(csr_array(stored), weights, job, Team(None))

    return prepare


class TestFull(Contract, WholeContract):
    pass


class TestMostlyZero(Contract):
    most_columns, most_centers = 200, 130

    def problem(self, kind, seed):
        rng, X, weights, k = super().problem(kind, seed)
        return rng, X * (rng.random(X.shape) < max(0.05, 1 / X.shape[1])), weights, k


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("scale", [1, 1e-20])
def test_bounds_hold_as_centres_drift_lose_cells_and_change_dtype(prepare, metric, scale):
    rng = np.random.default_rng(0)
    X = rng.random((600, 30)) * (rng.random((600, 30)) < 0.3) * scale
    rows = prepare(X, None, Job(7, True, metric=metric))
    partition, centers = rows.partition(7), X[:7].copy()
    for turn in range(24):
        centers = centers + rng.choice([0, 0.01, 0.2], (7, 1)) * (X[rng.choice(600, 7)] - centers)
        centers[rng.integers(7), rng.random(30) < 0.3] = 0
        given = centers.astype(np.float32) / 50 if turn % 8 == 7 else centers
        partition.assign(given)
        assert_array_equal(partition.labels(), rows.nearest(given))


def test_rows_that_their_bounds_hold_are_not_read(prepare):
    X = np.eye(4).repeat(5, axis=0)
    rows = prepare(X, None, Job(4, True))
    partition = rows.partition(4)
    partition.assign(np.eye(4))
    rows._source.columns[:] = 0
    assert partition.assign(np.eye(4) * 1.01).moved == 0
