"""scikit-learn's own k-means tests, as installed, run on our classes."""

import re
from importlib import import_module
from unittest.mock import patch

import numpy as np
import pytest

from kmeans_accel import KMeans, MiniBatchKMeans, k_means, kmeans_plusplus

LEFT_OUT = {
    "it calls a private function": (
        r"^test_(relocate_empty_clusters|euclidean_distance|inertia|is_same_clustering"
        r"|sample_weight_init|sample_weight_zero|minibatch_update_consistency"
        r"|minibatch_reassign|kmeans_blas_limited_in_openmp_loop)\b"
    ),
    "it reads _n_init, _init_size or _tol": (
        r"^test_(kmeans_init_auto_with_initial_centroids|n_init_auto|minibatch_kmeans_init_size"
        r"|kmeans_tol_scaled_by_mean_feature_variance)\b"
    ),
    "we show a progress bar, not log lines": (
        r"^test_(kmeans_verbose|minibatch_declared_convergence)\b"
    ),
    "we accept 64-bit sparse indices": r"^test_kmeans_plusplus_sparse_int64_indices\b",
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


OURS = {each.__name__: each for each in (KMeans, MiniBatchKMeans, k_means, kmeans_plusplus)}
with patch.multiple("sklearn.cluster", **OURS):
    suite = import_module("sklearn.cluster.tests.test_k_means")

globals().update({name: test for name, test in vars(suite).items() if name.startswith("test_")})


def test_the_suite_runs_on_our_code():
    assert {name: getattr(suite, name) for name in OURS} == OURS
