import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import calinski_harabasz_score

from kmeans_accel.estimators.kmeans import KMeans
from kmeans_accel.estimators.sweep import sweep
from tests.reference import NaiveRows, nearest

IRIS = load_iris().data
IRIS_BEST_KNOWN = [152.348, 78.8514, 57.2285, 46.4462, 39.04, 34.2982, 29.9889, 27.7861, 25.8341]


@pytest.fixture(scope="module")
def iris():
    return sweep(IRIS, range(1, 11), random_state=0)


@pytest.fixture(params=["trials", "moves"])
def each_search(request, monkeypatch):
    if request.param == "moves":
        monkeypatch.setattr("kmeans_accel.driver.trials._MOST_WORK", 0)


def grid_blobs(side, rows_each=40):
    grid = 10.0 * np.indices((side, side)).reshape(2, -1).T.repeat(rows_each, axis=0)
    return grid + np.random.default_rng(0).normal(size=grid.shape)


class TestCurve:
    def test_iris_reaches_the_best_known_sse_at_every_k(self, iris):
        np.testing.assert_allclose(iris.sse[1:], IRIS_BEST_KNOWN, rtol=1e-3)

    def test_scores_are_scikit_learns(self, iris):
        expected = [calinski_harabasz_score(IRIS, iris.model(k).labels_) for k in range(2, 11)]
        np.testing.assert_allclose(iris.calinski_harabasz, [np.nan, *expected])

    @pytest.mark.usefixtures("each_search")
    @pytest.mark.parametrize("seed", range(24))
    def test_sse_never_rises_and_is_zero_from_the_number_of_distinct_rows(self, seed):
        random = np.random.default_rng(seed)
        n, d = random.integers(1, 25), random.integers(1, 4)
        X = random.choice([0, 1e-6, 1, 2, 1e4], (n, d)).astype([np.float32, float][seed % 2])
        weights = np.r_[1.0, random.integers(0, 3, n - 1)]
        ks = random.integers(1, n + 5, 8)
        options = {"refine": seed % 4 == 0, "max_iter": [1, 300][seed % 3 > 0], "tol": seed % 5}
        result = sweep(X, ks, sample_weight=weights, random_state=seed, **options)
        distinct = len(np.unique(X[weights > 0], axis=0))
        assert result.ks.tolist() == sorted(set(ks))
        assert (np.diff(result.sse) <= 0).all()
        np.testing.assert_array_equal(result.sse == 0, result.ks >= distinct)
        for k, sse in zip(result.ks, result.sse, strict=True):
            centers = result.model(k).cluster_centers_
            assert centers.shape == (k, d)
            assert NaiveRows(X, weights).inertia(centers) == pytest.approx(sse, rel=1e-12)

    @pytest.mark.usefixtures("each_search")
    def test_ks_far_apart_are_each_refined(self):
        X = grid_blobs(7)
        optimum = KMeans(49, init=X.reshape(49, -1, 2).mean(axis=1)).fit(X).inertia_
        assert sweep(X, [90, 49, 3], random_state=0).sse[1] == pytest.approx(optimum)

    def test_many_rows_reach_the_optimum_through_a_summary(self):
        X = np.r_[grid_blobs(3, 1500), [[500, 500]] * 2]
        result = sweep(X, range(1, 15), random_state=0)
        assert result.best_k == 10
        assert sorted(np.bincount(result.model(10).labels_)) == [2] + [1500] * 9

    def test_many_rows_of_few_values_reach_zero(self):
        X = np.arange(20_000).reshape(-1, 1) % 5
        assert sweep(X, [4, 5, 10**6], random_state=0).sse.tolist() == [2000, 0, 0]

    def test_weights_count_as_repeats(self):
        X, weights = grid_blobs(2, 10), np.arange(40) % 3
        weighted = sweep(X, range(1, 7), sample_weight=weights, random_state=0)
        repeated = sweep(X.repeat(weights, axis=0), range(1, 7), random_state=0)
        np.testing.assert_allclose(weighted.calinski_harabasz, repeated.calinski_harabasz)

    def test_fresh_starts_compete_when_asked_for(self):
        options = {"n_init": 5, "refine": False, "random_state": 3}
        fresh = [KMeans(k, **options).fit(IRIS).inertia_ for k in range(2, 11)]
        assert (sweep(IRIS, range(2, 11), **options).sse <= fresh).all()
        assert (sweep(IRIS, range(2, 11), refine=False, random_state=3).sse > fresh).any()

    def test_the_thread_count_changes_no_bit(self):
        X = np.random.default_rng(0).normal(size=(20_000, 5))
        one, two = (sweep(X, range(1, 6), random_state=0, n_threads=n) for n in (1, 2))
        assert one.sse.tolist() == two.sse.tolist()


class TestChoice:
    def test_iris_has_three_clusters(self, iris):
        assert (iris.best_k, iris.elbow_k) == (3, 3)
        assert sweep(IRIS, range(1, 31), random_state=0).best_k == 3
        assert sweep(IRIS, range(1, 200), random_state=0).best_k == 3

    def test_large_weights_do_not_make_ripples_count(self):
        assert sweep(IRIS, range(1, 11), sample_weight=100, random_state=0).best_k == 3

    @pytest.mark.usefixtures("each_search")
    @pytest.mark.parametrize(("d", "k"), [(2, 5), (3, 2), (10, 8), (100, 6)])
    def test_blobs_give_their_number(self, d, k):
        X, _ = make_blobs(600, d, centers=k, random_state=k + d)
        assert sweep(X, range(1, 2 * k + 1), random_state=0).best_k == k

    def test_a_sharp_corner_wins_where_noisy_columns_make_the_score_peak_early(self):
        X, _ = make_blobs(1000, 100, centers=12, cluster_std=8, random_state=112)
        result = sweep(X, range(2, 19), random_state=0)
        assert result.ks[result.calinski_harabasz.argmax()] < 12
        assert result.best_k == 12

    def test_a_mild_corner_is_enough_in_a_smooth_curve(self):
        X, _ = make_blobs(1000, 80, centers=8, cluster_std=11, random_state=0)
        assert sweep(X, range(1, 17), random_state=0).best_k == 8

    def test_a_corner_wins_where_few_rows_make_the_score_peak_late(self):
        corners = [[0, 0], [0, 12], [12, 0], [12, 12]]
        X, _ = make_blobs(60, centers=corners, cluster_std=[1, 1, 0.3, 1.5], random_state=0)
        result = sweep(X, range(1, 31), random_state=0)
        assert result.ks[np.nanargmax(result.calinski_harabasz)] > 4
        assert result.best_k == 4

    def test_one_column_can_be_judged(self):
        X, _ = make_blobs(300, centers=[[0], [9], [20]], random_state=0)
        assert sweep(X, range(1, 21), random_state=0).best_k == 3

    def test_an_early_peak_in_a_curve_that_keeps_falling_asks_for_a_wider_range(self):
        sizes = [150, 150] + [40] * 13
        X, _ = make_blobs(sizes, 100, cluster_std=4, random_state=0)
        result = sweep(X, range(1, 11), random_state=0)
        assert result.best_k is None
        assert "falls as steeply to the end: widen the range" in result.reason

    @pytest.mark.parametrize("kind", ["uniform", "normal"])
    @pytest.mark.parametrize("spreads", [[1], [1, 1], [5, 1, 0.2], [1] * 20, [1] * 200])
    def test_noise_has_no_best_k(self, kind, spreads):
        X = getattr(np.random.default_rng(0), kind)(size=(1000, len(spreads))) * spreads
        result = sweep(X, range(1, 11), random_state=0)
        assert result.best_k is None
        assert "noise" in result.reason

    @pytest.mark.parametrize("ks", [range(1, 13), range(20, 25), [1], [16]])
    def test_a_peak_at_the_edge_asks_for_a_wider_range(self, ks):
        result = sweep(grid_blobs(4), ks, random_state=0)
        assert result.best_k is None
        assert "widen the range" in repr(result)

    @pytest.mark.parametrize("last", range(12, 40, 4))
    def test_ripples_in_an_unrefined_tail_are_no_corner(self, last):
        assert sweep(IRIS, range(1, last), refine=False, random_state=last).best_k == 3

    def test_far_more_columns_than_rows_can_be_judged(self):
        X, _ = make_blobs(30, 3000, centers=3, random_state=0)
        assert sweep(X, range(1, 7), random_state=0).best_k == 3

    def test_repeats_of_a_few_rows_give_their_number(self):
        assert sweep(np.eye(4).repeat(9, axis=0), range(1, 9)).best_k == 4

    @pytest.mark.parametrize(("X", "cause"), [(np.ones((9, 2)), "equal"), (np.eye(4), "too few")])
    def test_rows_that_cannot_be_judged_say_why(self, X, cause):
        result = sweep(X, range(1, 6))
        assert result.best_k is None
        assert cause in result.reason

    @pytest.mark.parametrize("scale", [2.0**66, 2.0**-83])
    def test_the_scale_does_not_matter(self, scale):
        assert sweep(np.float32(IRIS * scale), range(1, 7), random_state=0).best_k == 3


class TestResult:
    def test_a_model_is_a_fitted_kmeans(self, iris):
        model = iris.model(3)
        np.testing.assert_array_equal(model.labels_, nearest(IRIS, model.cluster_centers_))
        assert model.inertia_ == iris.sse[2] == pytest.approx(-model.score(IRIS))
        assert vars(model).keys() == vars(clone(model).fit(IRIS)).keys()

    def test_changing_a_model_leaves_the_sweep_alone(self, iris):
        iris.model(3).cluster_centers_[:] = 0
        assert iris.model(3).cluster_centers_.all()

    def test_a_model_knows_the_column_names(self):
        model = sweep(pd.DataFrame(IRIS, columns=list("abcd")), [2], refine=False).model(2)
        assert model.feature_names_in_.tolist() == list("abcd")

    def test_it_pickles_and_holds_no_labels(self):
        X = grid_blobs(3, 2000)
        saved = pickle.dumps(sweep(X, range(1, 12), random_state=0))
        assert len(saved) < 1.1 * X.nbytes
        assert pickle.loads(saved).model(9).labels_.shape == (len(X),)

    def test_the_repr_is_a_table_with_the_verdict(self, iris):
        lines = repr(iris).splitlines()
        assert lines[3].split() == ["3", "78.8514", "561.628", "best,", "elbow"]
        assert lines[-1] == f"best_k = 3. {iris.reason}"

    @pytest.mark.parametrize(("k", "cause"), [(11, "k=11 is not among"), (None, "k is None")])
    def test_a_model_outside_the_sweep_is_refused(self, iris, k, cause):
        with pytest.raises(ValueError, match=cause):
            iris.model(k)


@pytest.mark.parametrize(
    ("ks", "options", "error", "cause"),
    [
        (10, {}, ValueError, r"like range\(1, 11\)"),
        ("1..10", {}, ValueError, r"like range\(1, 11\)"),
        ([], {}, ValueError, "empty"),
        (range(5), {}, ValueError, "at least 1. Got 0"),
        ([2.5], {}, ValueError, "Got 2.5"),
        ([2], {"n_clusters": 2}, TypeError, "as ks"),
        ([2], {"colour": 2}, TypeError, "colour"),
        ([2], {"refine": "yes"}, ValueError, "'refine' parameter of sweep"),
        ([2], {"init": IRIS[:2]}, ValueError, "only one k"),
    ],
)
def test_bad_arguments_name_their_cause(ks, options, error, cause):
    with pytest.raises(error, match=cause):
        sweep(IRIS, ks, **options)


@pytest.mark.parametrize("seed", range(3))
def test_refine_lowers_the_inertia_of_the_same_seeds_fit(seed):
    X = grid_blobs(6)
    plain = KMeans(36, init="random", n_init=1, random_state=seed)
    refined = clone(plain).set_params(refine=True).fit(X)
    assert refined.inertia_ < plain.fit(X).inertia_
    assert set(np.bincount(refined.labels_)) == {40}
    np.testing.assert_array_equal(refined.labels_, refined.predict(X))
