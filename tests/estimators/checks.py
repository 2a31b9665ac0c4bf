"""Data and assertions that the estimator tests share."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.reference import distances

# One width for each way that a backend may lay out its rows.
WIDTHS = [2, 12, 100]


def blobs(n, d, k=6, dtype=np.float64, seed=0):
    """Clusters that overlap, so that a fit takes several iterations."""
    random = np.random.default_rng(seed)
    centers = random.normal(scale=3 / d**0.5, size=(k, d))
    return (centers[random.integers(k, size=n)] + random.normal(size=(n, d))).astype(dtype)


def assert_exact(model, X, weights=1):
    """Labels, predictions and inertia are those of a naive float64 program with these centres."""
    all_distances = distances(X, model.cluster_centers_)
    assert_array_equal(model.labels_, all_distances.argmin(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    inertia = (all_distances.min(axis=1) * weights).sum()
    assert model.inertia_ == pytest.approx(inertia, rel=1e-10, abs=0)


def fit_bits(model):
    """Everything that a fit found, in a form that compares bit for bit."""
    return model.cluster_centers_.tobytes(), model.labels_.tobytes(), model.inertia_, model.n_iter_
