"""scikit-learn's own k-means tests, as installed, run on our classes."""

import re
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest

from kmeans_accel import KMeans, k_means, kmeans_plusplus

LEFT_OUT = {
    "MiniBatchKMeans is not offered": r"[Mm]ini[Bb]atch",
    "sparse rows are not accepted": r"sparse|csr|input_data[12]",
    "it calls a private function": (
        r"^test_(relocate_empty_clusters|euclidean_distance|inertia|is_same_clustering"
        r"|sample_weight_init|sample_weight_zero)\b"
    ),
    "it reads _n_init": r"^test_(kmeans_init_auto_with_initial_centroids|n_init_auto)\b",
    "we show a progress bar, not log lines": r"^test_kmeans_verbose\b",
    "algorithm has no effect, so there is nothing to warn of": r"^test_warning_elkan_1_cluster\b",
}


def reason_to_leave_out(name):
    return next((reason for reason, pattern in LEFT_OUT.items() if re.search(pattern, name)), None)


@pytest.fixture(params=[0, 42])
def global_random_seed(request):
    return request.param


@pytest.fixture(params=[np.float32, np.float64])
def global_dtype(request):
    return request.param


with patch.multiple(
    "sklearn.cluster", KMeans=KMeans, k_means=k_means, kmeans_plusplus=kmeans_plusplus
):
    suite = import_module("sklearn.cluster.tests.test_k_means")

globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})


def test_the_suite_runs_on_our_code():
    assert (suite.KMeans, suite.k_means, suite.kmeans_plusplus) == (
        KMeans,
        k_means,
        kmeans_plusplus,
    )
