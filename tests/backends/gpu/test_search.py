import numpy as np
import pytest

from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.estimators.sweep import sweep
from tests.reference import nearest

GROUPS = np.arange(3.0).repeat(8)[:, None] * [10, -10]
X = GROUPS + np.random.default_rng(0).normal(size=GROUPS.shape)
BEST_SSE = X.reshape(3, 8, 2).var(axis=1).sum() * 8


@pytest.fixture(autouse=True)
def few_moves(monkeypatch):
    monkeypatch.setattr("kmeans_accel.driver.refine._MAX_WAVES", 0)


def test_refining_leaves_a_poor_optimum(make_kmeans):
    model = make_kmeans(3, init=X[[0, 1, 12]], refine=True, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(BEST_SSE)


def test_a_sweep_finds_the_groups(device):
    result = sweep(X, range(1, 5), backend="gpu", random_state=0)
    model = result.model(3)
    assert (result.best_k, model.backend_) == (3, "gpu")
    assert model.inertia_ == pytest.approx(BEST_SSE)
    np.testing.assert_array_equal(on_host(model.labels_), nearest(X, model.cluster_centers_))
