"""The estimator's hard cases, with `make_kmeans` on the GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans
from tests.estimators import test_textbook
from tests.estimators.checks import blobs, fit_bits
from tests.estimators.test_cases import TestEmptyClustersAndWeights, TestFormsOfInput, TestNumbers

__all__ = ["TestEmptyClustersAndWeights", "TestFormsOfInput", "TestNumbers"]


@pytest.fixture(autouse=True)
def _the_largest_case_needs_a_real_device(request):
    if "two_billion_cells" in request.node.name and not request.node.get_closest_marker("gpu"):
        pytest.skip("too large for the emulator; test_screens.py checks the addressing")


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("seed", range(25))
def test_every_iteration_is_a_textbook_step(make_kmeans, seed):
    test_textbook.test_every_iteration_is_a_textbook_step(make_kmeans, seed)


def assert_as_on_the_cpu(make_kmeans, X, k, **parameters):
    model = make_kmeans(k, random_state=0, **parameters).fit(X)
    expected = KMeans(k, random_state=0, backend="cpu", **parameters).fit(X)
    assert (model.backend_, model.n_iter_) == ("gpu", expected.n_iter_)
    assert_array_equal(model.labels_, expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=0, atol=1e-12)
    return model


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_restarts_give_the_cpus_labels(make_kmeans, d, init):
    assert_as_on_the_cpu(make_kmeans, blobs(600, d), 7, init=init, n_init=4)


def test_python_threads_fit_at_once(make_kmeans):
    X = blobs(300, 20)
    with ThreadPoolExecutor(8) as pool:
        fits = list(pool.map(lambda _: fit_bits(make_kmeans(5, random_state=0).fit(X)), range(8)))
    assert fits == [fit_bits(make_kmeans(5, random_state=0).fit(X))] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(("d", "k"), [(3, 256), (64, 64), (96, 2000), (300, 100)])
def test_a_full_device_gives_the_cpus_labels_and_the_same_bits_twice(make_kmeans, d, k):
    X, parameters = np.random.default_rng(0).normal(size=(400_000, d)), {"max_iter": 10}
    model = assert_as_on_the_cpu(make_kmeans, X, k, **parameters)
    assert fit_bits(model) == fit_bits(make_kmeans(k, random_state=0, **parameters).fit(X))
