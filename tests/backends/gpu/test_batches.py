import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans, MiniBatchKMeans
from kmeans_accel.backends.gpu.rows import GpuRows
from tests.backends.batches import WholeContract
from tests.estimators.checks import blobs


@pytest.fixture
def prepare(screening_device):
    return lambda X, weights, job: GpuRows(screening_device, X, weights, job.metric)


class TestGpu(WholeContract):
    pass


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_rows_on_the_device_get_the_cpus_clusters(device, kind, metric):
    X = blobs(200, 14)
    X[7] = 0
    options = {"batch_size": 150} if kind is MiniBatchKMeans and metric == "cosine" else {}
    ours = kind(5, metric=metric, max_iter=8, random_state=0, **options).fit(device.put(X))
    cpu = kind(5, metric=metric, max_iter=8, random_state=0, **options).fit(X)
    if kind is MiniBatchKMeans:
        ours.partial_fit(device.put(X[:50] + 9))
        cpu.partial_fit(X[:50] + 9)
    assert (ours.backend_, type(ours.cluster_centers_)) == ("gpu", np.ndarray)
    assert_array_equal(ours.labels_.get(), cpu.labels_)
    assert_allclose(ours.cluster_centers_, cpu.cluster_centers_, atol=1e-9)
    assert_allclose(ours.transform(device.put(X)).get(), cpu.transform(X), atol=1e-9)
