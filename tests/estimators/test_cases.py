"""Hard inputs and their right answers, on any backend. `make_kmeans` makes the estimator."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tests.estimators.checks import WIDTHS, assert_exact, blobs, fit_bits
from tests.reference import distances, nearest


def column(*values, dtype=np.float64):
    return np.array(values, dtype)[:, None]


def widened(X, d):
    """The same distances in d columns."""
    return np.pad(X, [(0, 0), (0, d - X.shape[1])])


class TestNumbers:
    def test_float32_gps_points_are_labelled_exactly(self, make_kmeans):
        X = np.random.default_rng(0).normal([40.75, -73.98], 0.01, (5000, 2)).astype(np.float32)
        assert_exact(make_kmeans(20, random_state=0).fit(X), X)

    @pytest.mark.parametrize("d", [1, 70])
    def test_close_float32_values_far_from_zero_are_told_apart(self, make_kmeans, d):
        X = widened(column(-10000, -9999, 10000, 10001, dtype=np.float32).repeat(25, axis=0), d)
        assert make_kmeans(4, random_state=0).fit(X).inertia_ == 0

    def test_a_small_spread_around_a_large_mean_is_labelled_exactly(self, make_kmeans):
        X = np.random.default_rng(0).normal(100, 0.05, (1500, 32)).astype(np.float32)
        assert_exact(make_kmeans(10, random_state=0).fit(X), X)

    @pytest.mark.slow
    def test_sums_of_twenty_million_float32_values_lose_nothing(self, make_kmeans):
        X = np.tile(column(1, -1, dtype=np.float32), (10_000_000, 1))
        model = make_kmeans(1, random_state=0).fit(X)
        assert (model.cluster_centers_.item(), model.inertia_) == (0, 2e7)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("power", [66, -83])
    def test_scaling_float32_by_a_power_of_two_changes_no_label(self, make_kmeans, d, power):
        X = blobs(600, d, dtype=np.float32)
        scaled = np.ldexp(X, power)
        model = make_kmeans(7, random_state=0).fit(scaled)
        assert_array_equal(model.labels_, make_kmeans(7, random_state=0).fit(X).labels_)
        assert_exact(model, scaled)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("scale", [1e140, 1e-140])
    def test_float64_beyond_the_range_of_float32_is_labelled_exactly(self, make_kmeans, d, scale):
        X = blobs(400, d) * scale
        assert_exact(make_kmeans(7, random_state=0).fit(X), X)

    @pytest.mark.parametrize("d", WIDTHS)
    def test_values_whose_squares_overflow_are_refused(self, make_kmeans, d):
        X = blobs(50, d)
        with pytest.raises(ValueError, match="Rescale"):
            make_kmeans(3).fit(X * 1e200)
        with pytest.raises(ValueError, match="Rescale"):
            make_kmeans(3, random_state=0).fit(X).predict(X * 1e200)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize("init", ["first", "k-means++"])
    def test_one_huge_cell_leaves_no_rounding_in_other_centres(self, make_kmeans, d, dtype, init):
        X = blobs(500, d, dtype=dtype)
        X[321, 1] = 1e30
        model = make_kmeans(6, init=init, tol=0, random_state=0).fit(X)
        assert_exact(model, X)
        means = [X[model.labels_ == cluster].mean(axis=0, dtype=float) for cluster in range(6)]
        tolerance = 100 * np.finfo(dtype).eps
        assert_allclose(model.cluster_centers_, means, rtol=tolerance, atol=tolerance)

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize("span", [3, 1e7])
    def test_timestamps_beside_a_unit_column_are_labelled_exactly(self, make_kmeans, dtype, span):
        random = np.random.default_rng(0)
        X = np.c_[1.7e9 + random.integers(span, size=1500), random.random(1500)].astype(dtype)
        assert_exact(make_kmeans(12, random_state=0).fit(X), X)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_the_lowest_index_wins_a_tie(self, make_kmeans, d, dtype):
        random = np.random.default_rng(0)
        X = random.integers(9 if d == 2 else 2, size=(800, d)).astype(dtype)
        start = random.permutation(np.unique(X, axis=0))[:20]
        two_nearest = np.sort(distances(X, start))[:, :2]
        assert (two_nearest[:, 0] == two_nearest[:, 1]).sum() > 50
        model = make_kmeans(20, init=start, max_iter=1).fit(X)
        assert_exact(model, X)
        first_labels = nearest(X, start)
        means = [X[first_labels == cluster].mean(axis=0, dtype=float) for cluster in range(20)]
        assert_allclose(model.cluster_centers_, means, atol=1e-6)
        model.cluster_centers_ = start
        assert_array_equal(model.predict(X), first_labels)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize(("fitted", "asked"), [("f4", "f8"), ("f8", "f4")])
    def test_prediction_in_the_other_float_dtype_is_exact(self, make_kmeans, d, fitted, asked):
        X = 1000 + blobs(600, d) / 1000
        model = make_kmeans(9, random_state=0).fit(X.astype(fitted))
        rows = X.astype(asked)
        assert_array_equal(model.predict(rows), nearest(rows, model.cluster_centers_))


class TestEmptyClustersAndWeights:
    @pytest.mark.parametrize("d", [1, 70])
    def test_a_row_of_weight_zero_never_becomes_or_moves_a_centre(self, make_kmeans, d):
        X, start = widened(column(0, 1, 10, 11, 1000), d), widened(column(5, -500), d)
        model = make_kmeans(2, init=start).fit(X, sample_weight=[1, 1, 1, 1, 0])
        assert sorted(model.cluster_centers_[:, 0]) == [0.5, 10.5]
        assert model.inertia_ == 1

    @pytest.mark.parametrize("init", ["k-means++", "random", "first"])
    def test_no_start_is_a_row_of_weight_zero(self, make_kmeans, init):
        X, weights = column(900, 1, -900, 2, 3, 5000), [0, 1, 0, 1, 1, 0]
        model = make_kmeans(3, init=init, n_init=1, random_state=0).fit(X, sample_weight=weights)
        assert sorted(model.cluster_centers_[:, 0]) == [1, 2, 3]
        assert model.history_[0].shift == 0

    @pytest.mark.parametrize("d", [1, 70])
    def test_an_empty_cluster_never_takes_another_clusters_last_row(self, make_kmeans, d):
        X, start = widened(column(0, 0.5, 100), d), widened(column(1, 2, 3), d)
        model = make_kmeans(3, init=start).fit(X)
        assert sorted(model.labels_) == [0, 1, 2]
        assert model.inertia_ == 0

    @pytest.mark.parametrize("d", [1, 70])
    def test_too_few_distinct_rows_give_centres_on_rows_and_a_warning(self, make_kmeans, d):
        X, start = widened(column(0, 5, 5, 5), d), widened(column(0, 100, 5), d)
        with pytest.warns(ConvergenceWarning, match="distinct"):
            model = make_kmeans(3, init=start).fit(X)
        assert set(model.cluster_centers_[:, 0]) == {0, 5}
        assert model.inertia_ == 0

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("value", [0, 0.1])
    def test_equal_rows_end_at_once(self, make_kmeans, d, value):
        with pytest.warns(ConvergenceWarning):
            model = make_kmeans(3, random_state=0).fit(np.full((300, d), value, float))
        assert (model.cluster_centers_ == value).all()
        assert (model.inertia_, model.n_iter_) == (0, 1)

    @pytest.mark.parametrize("d", WIDTHS)
    def test_a_constant_column_changes_nothing(self, make_kmeans, d):
        X = blobs(300, d)
        plain = make_kmeans(5, tol=0, random_state=0).fit(X)
        model = make_kmeans(5, tol=0, random_state=0).fit(np.c_[X, np.full(300, 0.1)])
        assert_array_equal(model.labels_, plain.labels_)
        assert_allclose(model.cluster_centers_[:, -1], 0.1, rtol=1e-14)

    @pytest.mark.parametrize("d", [1, *WIDTHS])
    @pytest.mark.parametrize("n", [1, 37])
    def test_as_many_clusters_as_rows_give_each_row_its_own(self, make_kmeans, n, d):
        X = blobs(n, d)
        model = make_kmeans(n, random_state=0).fit(X)
        assert_array_equal(model.cluster_centers_[model.labels_], X)
        assert (model.inertia_, model.n_iter_) == (0, 1)

    @pytest.mark.parametrize("d", [1, *WIDTHS])
    def test_one_cluster_is_the_mean(self, make_kmeans, d):
        X = blobs(300, d)
        model = make_kmeans(1, random_state=0).fit(X)
        assert_allclose(model.cluster_centers_[0], X.mean(axis=0), atol=1e-14)
        assert model.n_iter_ <= 2
        assert_exact(model, X)

    @pytest.mark.parametrize("d", [1, *WIDTHS])
    def test_whole_weights_equal_repeated_rows(self, make_kmeans, d):
        X, counts = blobs(400, d), np.random.default_rng(0).integers(4, size=400)
        start = X[counts > 0][:5]
        weighted = make_kmeans(5, init=start, tol=0).fit(X, sample_weight=counts)
        repeated = make_kmeans(5, init=start, tol=0).fit(X.repeat(counts, axis=0))
        assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)
        assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_, atol=1e-13)
        assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-12)

    @pytest.mark.parametrize(
        ("weights", "cause"),
        [
            ([1, -1, 1], "-1.0 at row 1"),
            ([1, 1, np.nan], "nan at row 2"),
            ([np.inf, 1, 1], "inf at row 0"),
            ([1e308, 1e308, 1], "overflows"),
            ([0, 0, 0], "zero"),
            ([1, 1], "one per row"),
        ],
    )
    def test_bad_weights_are_refused(self, make_kmeans, weights, cause):
        with pytest.raises(ValueError, match=cause):
            make_kmeans(2).fit(column(1, 2, 3), sample_weight=weights)


def read_only(X, folder):
    X.flags.writeable = False
    return X


def memory_mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


FORMS = {
    "plain": lambda X, folder: X,
    "read-only": read_only,
    "Fortran": lambda X, folder: np.asfortranarray(X),
    "strided": lambda X, folder: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X, folder: X[::-1, ::-1].copy()[::-1, ::-1],
    "big-endian": lambda X, folder: X.astype(X.dtype.newbyteorder(">")),
    "unaligned": lambda X, folder: np.ndarray(X.shape, X.dtype, b"." + X.tobytes(), offset=1),
    "memory-mapped": memory_mapped,
    "pandas": lambda X, folder: pd.DataFrame(X),
    "Polars": lambda X, folder: pl.DataFrame(X),
}
FLOAT64_FORMS = {
    "lists": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "nullable pandas": lambda X: pd.DataFrame(X).astype("Float64").astype({0: "Int64"}),
    "mixed Polars": lambda X: pl.DataFrame(X).cast({"column_0": pl.Int16}),
}


class TestFormsOfInput:
    @pytest.mark.parametrize("d", [3, 70])
    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    @pytest.mark.parametrize("form", FORMS)
    def test_any_layout_gives_the_plain_result(self, make_kmeans, tmp_path, form, dtype, d):
        X = blobs(150, d, dtype=dtype)
        given = FORMS[form](X.copy(), tmp_path)
        plain, model = (make_kmeans(4, random_state=0).fit(rows) for rows in (X, given))
        assert fit_bits(model) == fit_bits(plain)
        assert_array_equal(model.predict(given), plain.labels_)
        assert_array_equal(model.transform(given), plain.transform(X))
        assert_array_equal(np.asarray(given), X)

    @pytest.mark.parametrize("form", FLOAT64_FORMS)
    def test_lists_and_mixed_tables_give_the_float64_result(self, make_kmeans, form):
        X = blobs(150, 3)
        X[:, 0] = X[:, 0].round()
        model = make_kmeans(4, random_state=0).fit(FLOAT64_FORMS[form](X))
        assert fit_bits(model) == fit_bits(make_kmeans(4, random_state=0).fit(X))

    @pytest.mark.parametrize("d", [5, 70])
    @pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", ">i2"])
    def test_other_dtypes_give_the_result_of_their_values_as_float64(self, make_kmeans, dtype, d):
        values = blobs(300, d)
        X = (values > 0 if dtype == "bool" else 20 * abs(values)).astype(dtype)
        model = make_kmeans(4, random_state=0).fit(X)
        assert fit_bits(model) == fit_bits(make_kmeans(4, random_state=0).fit(X.astype(float)))
        assert_exact(model, X)

    @pytest.mark.parametrize("d", WIDTHS)
    @pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
    @pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
    def test_the_first_cell_that_is_not_finite_is_named(self, make_kmeans, value, name, dtype, d):
        X = blobs(300, d, dtype=dtype)
        model = make_kmeans(3, random_state=0).fit(X)
        X[217, 1] = X[299, 0] = value
        for method in (model.predict, model.transform, model.score, model.fit):
            with pytest.raises(ValueError, match=f"{name} at row 217, column 1"):
                method(X)

    @pytest.mark.parametrize("table", [pl.DataFrame, lambda x: pd.DataFrame(x, dtype="Float64")])
    def test_a_missing_value_in_a_table_is_named_by_its_column(self, make_kmeans, table):
        with pytest.raises(ValueError, match="NaN at row 2, column 'mass'"):
            make_kmeans(2).fit(table({"size": [1.0, 2.0, 3.0], "mass": [1.0, 2.0, None]}))

    @pytest.mark.parametrize(
        ("X", "cause"),
        [
            (np.arange(5.0), "Expected 2D array, got 1D"),
            (np.ones((4, 2, 2)), "dim 3"),
            (np.empty((0, 3)), "0 sample"),
            (np.empty((3, 0)), "0 feature"),
            ([["a", "b"], ["c", "d"]], "strings"),
            (pd.DataFrame({"size": [1, 2], "name": ["a", "b"]}), "'name' of X holds text"),
            (np.ones((4, 2), complex), "Complex"),
            (np.ones((1, 2)), "n_samples=1 should be >= n_clusters=2"),
            (np.ma.masked_equal([[1.0, 2], [3, 9]], 9), "row 1, column 1"),
        ],
    )
    def test_what_is_not_rows_of_numbers_is_refused(self, make_kmeans, X, cause):
        with pytest.raises(ValueError, match=cause):
            make_kmeans(2).fit(X)

    @pytest.mark.parametrize("method", ["predict", "transform", "score"])
    def test_rows_of_the_wrong_width_are_refused(self, make_kmeans, method):
        model = make_kmeans(2, random_state=0).fit(blobs(20, 3))
        with pytest.raises(ValueError, match="4 features, but KMeans is expecting 3"):
            getattr(model, method)(blobs(20, 4))

    @pytest.mark.slow
    def test_rows_past_the_first_two_billion_cells_are_clustered(self, make_kmeans):
        X = np.zeros((2**21 + 1000, 1024), np.uint8)
        X[:, 0] = np.arange(len(X)) % 2
        X[-500:, -1] = 200
        model = make_kmeans(2, init=X[[0, -1]]).fit(X)
        assert_array_equal(model.labels_, X[:, -1] > 0)
        assert_array_equal(model.predict(X), model.labels_)
        assert_allclose(model.cluster_centers_[:, [0, -1]], [[0.5, 0], [0.5, 200]], atol=1e-9)
        assert model.inertia_ == pytest.approx(len(X) / 4)
