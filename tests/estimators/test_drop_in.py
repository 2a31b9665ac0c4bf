"""Swapping the import changes no result, and the estimator fits scikit-learn's tools."""

import pickle
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from kmeans_accel import KMeans, MiniBatchKMeans, k_means, kmeans_plusplus
from tests.estimators.checks import WIDTHS, blobs, fit_bits


def some_rows(X, k, random_state):
    return X[random_state.permutation(len(X))[:k]]


def weights_for(X, weighted):
    return np.random.default_rng(1).uniform(0.1, 3, len(X)) if weighted else None


@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"init": "k-means++", "n_init": 4},
        {"init": "random"},
        {"init": "random", "n_init": 1, "tol": 0},
        {"init": some_rows},
        {"tol": 0.02},
        {"max_iter": 3},
        {"algorithm": "elkan", "copy_x": False},
    ],
    ids=lambda parameters: ",".join(parameters),
)
def test_the_same_seed_gives_scikit_learns_fit(make_kmeans, parameters, weighted, d):
    X = blobs(700, d)
    ours, theirs = (
        estimator(9, random_state=d, **parameters).fit(X, sample_weight=weights_for(X, weighted))
        for estimator in (make_kmeans, cluster.KMeans)
    )
    assert_array_equal(ours.labels_, theirs.labels_, strict=True)
    assert ours.n_iter_ == theirs.n_iter_
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)


@pytest.mark.parametrize("d", [3, 70])
def test_many_equal_rows_give_scikit_learns_fit(d):
    X = blobs(2000, d)[np.random.default_rng(0).integers(2000, size=40_000)]
    ours, theirs = (each(12, random_state=0).fit(X) for each in (KMeans, cluster.KMeans))
    assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("seed", range(8))
def test_restarts_that_find_the_same_clusters_keep_scikit_learns_numbering(seed):
    X = blobs(300, 2, k=1, seed=seed) + 30 * (np.arange(300) % 3)[:, None]
    ours, theirs = (each(3, n_init=10, random_state=seed) for each in (KMeans, cluster.KMeans))
    assert_array_equal(ours.fit_predict(X), theirs.fit_predict(X))


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_a_shared_generator_is_left_as_scikit_learn_leaves_it(init):
    ours, theirs = np.random.RandomState(0), np.random.RandomState(0)
    KMeans(5, init=init, n_init=2, random_state=ours).fit(blobs(100, 2))
    cluster.KMeans(5, init=init, n_init=2, random_state=theirs).fit(blobs(100, 2))
    assert ours.random_sample() == theirs.random_sample()


@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("n", "k", "trials"), [(300, 8, None), (300, 8, 1), (9000, 70, None)])
def test_kmeans_plusplus_picks_scikit_learns_rows(n, k, trials, weighted, d):
    X = blobs(n, d)
    options = {"sample_weight": weights_for(X, weighted), "n_local_trials": trials}
    centers, indices = kmeans_plusplus(X, k, random_state=3, **options)
    assert_array_equal(indices, cluster.kmeans_plusplus(X, k, random_state=3, **options)[1])
    assert_array_equal(centers, X[indices])


def test_k_means_returns_what_scikit_learns_does():
    X = blobs(200, 3)
    for options in ({}, {"return_n_iter": True, "sample_weight": weights_for(X, True)}):
        ours, theirs = (f(X, 4, random_state=0, **options) for f in (k_means, cluster.k_means))
        for one, other in zip(ours, theirs, strict=True):
            assert_allclose(one, other)


def test_every_parameter_has_scikit_learns_default_but_init():
    ours, theirs = signature(KMeans).parameters, signature(cluster.KMeans).parameters
    assert [name for name in theirs if ours[name].default != theirs[name].default] == ["init"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_outputs_have_scikit_learns_dtypes(dtype):
    X = (10 * blobs(60, 3)).astype(dtype)

    def dtypes(model):
        arrays = model.cluster_centers_, model.labels_, model.predict(X), model.transform(X)
        return [array.dtype for array in arrays], type(model.inertia_), type(model.n_iter_)

    assert dtypes(KMeans(3).fit(X)) == dtypes(cluster.KMeans(3).fit(X))


@parametrize_with_checks(
    [kind(n_clusters=2, max_iter=5, n_init=2) for kind in (KMeans, MiniBatchKMeans)],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{form}_data": (
            "Weighted and repeated rows draw different starts, in scikit-learn's KMeans too."
        )
        for form in ("dense", "sparse")
    },
)
def test_scikit_learns_estimator_check_passes(estimator, check):
    check(estimator)


def test_a_pipeline_gives_scikit_learns_labels():
    X = blobs(200, 4) * [1, 10, 100, 1000]
    ours, theirs = (
        make_pipeline(StandardScaler(), estimator(4, random_state=0)).fit(X[:150]).predict(X)
        for estimator in (KMeans, cluster.KMeans)
    )
    assert_array_equal(ours, theirs)


def test_a_grid_search_gives_scikit_learns_scores():
    ours, theirs = (
        GridSearchCV(estimator(random_state=0), {"n_clusters": [2, 5]}, cv=2).fit(blobs(200, 3))
        for estimator in (KMeans, cluster.KMeans)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_a_clone_has_the_parameters_but_not_the_fit():
    model = KMeans(3, init="first", tol=0, n_threads=1, backend="cpu").fit(blobs(50, 2))
    assert clone(model).get_params() == model.get_params()
    assert not hasattr(clone(model), "cluster_centers_")


def test_a_pickle_holds_the_fit_but_not_the_rows():
    X = blobs(2000, 70)
    model = KMeans(4, random_state=0).fit(X)
    pickled = pickle.dumps(model)
    restored = pickle.loads(pickled)
    assert (fit_bits(restored), restored.history_) == (fit_bits(model), model.history_)
    assert_array_equal(restored.predict(X), model.labels_)
    assert len(pickled) < X.nbytes / 20


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_set_output_gives_a_table_of_distances(library):
    X = pd.DataFrame(blobs(30, 2), columns=["x", "y"])
    model = KMeans(2, random_state=0).set_output(transform=library)
    for table in (model.fit_transform(X), model.transform(X)):
        assert type(table).__module__.startswith(library)
        assert list(table.columns) == ["kmeans0", "kmeans1"]
        assert_array_equal(np.asarray(table).argmin(axis=1), model.labels_)
