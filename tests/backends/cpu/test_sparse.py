"""The contracts on sparse rows: as stored in full, and with most cells zero."""

import pytest
from scipy.sparse import csr_array

from kmeans_accel.backends.cpu import threads
from kmeans_accel.backends.cpu.sparse.rows import SparseRows
from kmeans_accel.backends.cpu.threads import Team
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
