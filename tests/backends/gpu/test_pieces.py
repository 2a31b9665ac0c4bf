"""Host rows that reach the GPU a piece at a time."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans
from kmeans_accel.backends import choice

X = np.random.default_rng(0).normal(size=(900, 5))
WEIGHTS = np.repeat([1.0, 0, 2], 300)


@pytest.mark.parametrize("init", ["k-means++", "k-means||", np.full((4, 5), 9.0)], ids=str)
def test_rows_that_do_not_fit_the_device_stream_to_it(device, monkeypatch, init):
    monkeypatch.setattr(choice, "current_device", lambda: device._replace(memory=220_000))
    options = {"init": init, "max_iter": 3, "random_state": 0}
    model = KMeans(4, backend="gpu", **options).fit(X, sample_weight=WEIGHTS)
    expected = KMeans(4, backend="cpu", **options).fit(X, sample_weight=WEIGHTS)
    assert model.backend_ == "streamed-gpu"
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-12)
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(X), expected.labels_)


def test_dask_tasks_use_the_gpu(make_kmeans):
    with dask.config.set(scheduler="synchronous"):
        model = make_kmeans(4, init=X[:4], max_iter=3).fit(da.from_array(X, (450, 5)))
        labels = model.labels_.compute()
    assert model.backend_ == "dask-gpu"
    assert_array_equal(labels, KMeans(4, init=X[:4], max_iter=3).fit(X).labels_)


def test_a_fit_on_the_gpu_goes_on_from_its_checkpoint(make_kmeans, tmp_path):
    options = {"max_iter": 3, "checkpoint": tmp_path / "fit"}
    first = make_kmeans(4, **options).fit(X)
    assert_array_equal(make_kmeans(4, **options).fit(X).labels_, first.labels_)
