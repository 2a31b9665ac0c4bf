"""The estimator's own parameters, attributes and errors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from kmeans_accel import KMeans, kmeans_plusplus
from tests.estimators.checks import blobs, fit_bits
from tests.reference import nearest


def test_first_starts_from_the_first_rows():
    X = blobs(100, 3)
    assert fit_bits(KMeans(4, init="first").fit(X)) == fit_bits(KMeans(4, init=X[:4]).fit(X))


@pytest.mark.parametrize(("n_init", "runs"), [("auto", 10), (3, 3)])
def test_a_callable_gives_the_start_of_each_run(n_init, runs):
    starts = []

    def init(X, k, random_state):
        starts.append(X[random_state.permutation(len(X))[:k]])
        return starts[-1]

    X = blobs(200, 2)
    model = KMeans(9, init=init, n_init=n_init, random_state=0).fit(X)
    assert len(starts) == runs
    assert model.inertia_ == min(KMeans(9, init=start).fit(X).inertia_ for start in starts)


def test_a_callable_cannot_change_the_rows():
    with pytest.raises(ValueError, match="read-only"):
        KMeans(2, init=lambda X, k, random_state: X.fill(0)).fit(blobs(20, 2))


def test_history_records_each_iteration():
    model = KMeans(2, init=[[0], [1]], tol=0).fit([[0], [1], [10], [13]])
    steps = [(record.moved, record.shift) for record in model.history_]
    assert steps == [(4, 49), (1, 0.5**2 + 3.5**2), (0, 0)]
    assert model.n_iter_ == 3
    assert all(record.seconds > 0 for record in model.history_)


def test_the_backend_that_ran_is_recorded():
    assert KMeans(2, backend="cpu").fit(blobs(20, 2)).backend_ == "cpu"


def test_verbose_shows_progress_on_standard_error_only(capsys):
    X = blobs(200, 2)
    quiet = KMeans(4, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    model = KMeans(4, random_state=0, verbose=1).fit(X)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert f"iteration {model.n_iter_}:" in printed.err
    assert fit_bits(model) == fit_bits(quiet)


def test_a_later_fit_leaves_earlier_results_alone():
    model = KMeans(4, random_state=0).fit(blobs(300, 3))
    arrays = model.labels_, model.cluster_centers_
    copies = [array.copy() for array in arrays]
    model.fit(blobs(300, 3, seed=1))
    for array, copy in zip(arrays, copies, strict=True):
        assert_array_equal(array, copy)


def test_a_refused_fit_keeps_the_last_one():
    X = blobs(50, 3)
    model = KMeans(4, random_state=0).fit(X)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((50, 5), np.nan))
    assert model.n_features_in_ == 3
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", ">f4"])
def test_rows_are_never_copied_whole_to_float64(dtype):
    X = (np.random.default_rng(0).random((30_000, 128)) > 0.5).astype(dtype)
    model = KMeans(3, max_iter=2, random_state=0).fit(X)
    tracemalloc.start()
    try:
        model.fit(X).predict(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.75 * 8 * X.size


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_a_model_must_be_fitted_first(method):
    with pytest.raises(NotFittedError):
        getattr(KMeans(), method)(blobs(20, 2))


def test_columns_in_another_order_are_refused():
    X = pd.DataFrame(blobs(20, 2), columns=["x", "y"])
    with pytest.raises(ValueError, match="same order"):
        KMeans(2).fit(X).predict(X[["y", "x"]])


def test_a_fit_on_an_array_forgets_earlier_column_names():
    X = pd.DataFrame(blobs(20, 2), columns=["x", "y"])
    assert not hasattr(KMeans(2).fit(X).fit(X.to_numpy()), "feature_names_in_")


class TestFromCenters:
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_it_predicts_with_its_own_copy_of_the_centres(self, dtype):
        X = blobs(100, 3)
        centers = X[:5].astype(dtype)
        model, expected = KMeans.from_centers(centers), nearest(X, centers)
        centers[:] = 0
        assert_array_equal(model.predict(X), expected)
        assert (model.n_clusters, model.n_features_in_) == (5, 3)
        assert model.cluster_centers_.dtype == dtype

    def test_a_fit_starts_from_the_centres(self):
        X = blobs(100, 3)
        model = KMeans.from_centers(X[:5], max_iter=2).fit(X)
        assert fit_bits(model) == fit_bits(KMeans(5, init=X[:5], max_iter=2).fit(X))

    def test_a_table_gives_the_column_names(self):
        model = KMeans.from_centers(pd.DataFrame({"x": [0, 9], "y": [0, 9]}))
        assert list(model.feature_names_in_) == ["x", "y"]

    @pytest.mark.parametrize(("centers", "cause"), [([[np.nan]], "NaN"), ([1, 2], "2D")])
    def test_bad_centres_are_refused(self, centers, cause):
        with pytest.raises(ValueError, match=cause):
            KMeans.from_centers(centers)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_clusters", 0),
        ("n_clusters", 2.5),
        ("init", "kmeans"),
        ("init", None),
        ("n_init", 0),
        ("n_init", "many"),
        ("max_iter", 0),
        ("tol", -1),
        ("tol", float("nan")),
        ("verbose", -1),
        ("random_state", "seed"),
        ("copy_x", "no"),
        ("algorithm", "full"),
        ("backend", "tpu"),
        ("n_threads", 0),
    ],
)
def test_a_bad_parameter_is_named_with_its_value(name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of KMeans must be .* Got {value!r}"):
        KMeans(**{name: value}).fit(blobs(20, 2))


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (np.zeros((3, 2)), "number of clusters 2"),
        (np.zeros((2, 3)), "number of features of the data 2"),
        ([[0, 0], [0, np.inf]], "init has a value that is NaN, infinite"),
    ],
)
def test_a_bad_start_is_refused_from_an_array_or_a_callable(start, cause):
    for init in (start, lambda X, k, random_state: start):
        with pytest.raises(ValueError, match=cause):
            KMeans(2, init=init).fit(blobs(20, 2))


def test_kmeans_plusplus_checks_its_parameters():
    with pytest.raises(ValueError, match="'n_local_trials' parameter of kmeans_plusplus"):
        kmeans_plusplus(blobs(20, 2), 2, n_local_trials=0)
    with pytest.raises(ValueError, match="n_samples=20 should be >= n_clusters=21"):
        kmeans_plusplus(blobs(20, 2), 21)


@pytest.mark.parametrize("weight", [1e-300, 1e304])
def test_weights_whose_sums_leave_float64s_range_are_refused(weight):
    with pytest.raises(ValueError, match="Rescale the weights"):
        KMeans(2).fit(np.eye(4), sample_weight=np.full(4, weight))


def test_nan_assigned_to_the_centers_is_refused():
    model = KMeans.from_centers(np.eye(3))
    model.cluster_centers_[0, 0] = np.nan
    with pytest.raises(ValueError, match="cluster_centers_ has a value that is NaN"):
        model.predict(np.eye(3))
