"""What every backend must do. Subclass `Contract` beside a fixture `prepare(X, weights, job)`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.protocol import Job, Outliers
from kmeans_accel.driver.seeding import plusplus_rows
from tests.reference import NaiveRows

KINDS = ("blobs", "offset", "grid", "repeats", "outliers", "heavy", "huge", "tiny", "mixed")
DTYPES = ("bool", "uint8", "int8", "int16", "uint32", "int64", "float16")


def hard_rows(kind, rng, n, d, dtype):
    """Rows of a kind that breaks approximate arithmetic."""
    X = rng.normal(size=(n, d)) + 3 * rng.normal(size=(5, d))[rng.integers(5, size=n)]
    if kind == "offset":
        X = 0.01 * X + 1000 * rng.normal(size=d)
    elif kind == "grid":
        X = rng.integers(0, 3, (n, d))
    elif kind == "repeats":
        X = X[rng.integers(min(n, 6), size=n)]
    elif kind == "outliers":
        X[rng.integers(n, size=3), rng.integers(d, size=3)] = 1e30, -3.3e29, 7e14
    elif kind == "heavy":
        X = rng.standard_cauchy((n, d)) ** 3
    elif kind in ("huge", "tiny"):
        X = X * 2.0 ** (66 if kind == "huge" else -83)
    elif kind == "mixed":
        X[:, 0] = 1.7e9 + rng.integers(0, 4, n) * 86400
    return X.astype(dtype)


def uneven_weights(rng, n):
    weights = rng.random(n) * (rng.random(n) > 0.2)
    weights[rng.integers(n)] = 2
    return weights


class Contract:
    seeds = range(3)
    most_rows, most_columns, most_centers = 700, 70, 80

    def problem(self, kind, seed):
        rng = np.random.default_rng([seed, KINDS.index(kind)])
        n = int(rng.integers(self.most_rows // 4, self.most_rows))
        d, k = (int(most ** rng.random() ** 0.7) for most in (self.most_columns, self.most_centers))
        X = hard_rows(kind, rng, n, d, rng.choice(["float32", "float64"]))
        weights = uneven_weights(rng, n) if rng.random() < 0.4 else None
        return rng, X, weights, min(k, n)

    @staticmethod
    def check_partition(rows, partition, reference, centers):
        totals, expected = partition.assign(centers), reference.assign(centers)
        assert_array_equal(rows.to_host(partition.labels()), reference.labels())
        assert totals.moved == expected.moved
        assert_array_equal(totals.sizes, expected.sizes)
        assert_allclose(totals.weights, expected.weights, rtol=1e-13)
        # A mean is as accurate as its own members allow, whatever has passed through.
        sizes = np.zeros(expected.means.shape)
        np.maximum.at(sizes, reference.labels(), np.abs(reference.X) * (reference.w > 0)[:, None])
        sizes = np.maximum(sizes, 1e-9 * sizes.max(axis=1, keepdims=True))
        assert (np.abs(rows.to_host(totals.means) - expected.means) <= 1e-13 * sizes).all()
        return expected

    @pytest.mark.parametrize("kind", KINDS)
    def test_any_sequence_of_centers_gives_the_naive_totals(self, prepare, kind):
        for seed in self.seeds:
            rng, X, weights, k = self.problem(kind, seed)
            rows, naive = prepare(X, weights, Job(k, True)), NaiveRows(X, weights)
            partition, reference = rows.partition(k), naive.partition(k)
            centers = naive.take(rng.integers(len(X), size=k))
            for step in range(7):
                totals = self.check_partition(rows, partition, reference, centers)
                centers = np.where(totals.sizes[:, None], totals.means, centers).astype(rows.dtype)
                if step in (3, 4):
                    centers[rng.integers(k)] = X[np.abs(X).max(axis=1).argmax() if step == 3 else 0]
            assert partition.inertia() == pytest.approx(reference.inertia(), rel=1e-12, abs=0)
            assert_allclose(partition.errors(), reference.errors(), rtol=1e-12)
            if k > 1:
                costs, slack = reference.removal_costs(), 1e-5 * reference.errors()
                assert (np.abs(partition.removal_costs() - costs) <= 1e-5 * costs + slack).all()

    @pytest.mark.parametrize("kind", KINDS)
    def test_farthest_rows_and_the_means_without_them(self, prepare, kind):
        for seed in self.seeds:
            rng, X, weights, k = self.problem(kind, seed)
            rows, naive = prepare(X, weights, Job(k, True)), NaiveRows(X, weights)
            partition, reference = rows.partition(k), naive.partition(k)
            centers = naive.take(rng.integers(len(X), size=k))
            totals = self.check_partition(rows, partition, reference, centers)
            outliers, expected = partition.farthest(9), reference.farthest(9)
            assert_array_equal(outliers.rows, expected.rows)
            assert_array_equal(outliers.clusters, expected.clusters)
            assert_allclose(outliers.distances, expected.distances, rtol=1e-13)
            spare = Outliers(*(field[totals.sizes[expected.clusters] > 9] for field in expected))
            if len(spare.rows):
                wanted = reference.means_without(spare)
                gaps = np.abs(rows.to_host(partition.means_without(spare)) - wanted)
                assert (gaps <= 1e-10 * np.abs(wanted).max(axis=1, keepdims=True)).all()
            self.check_partition(rows, partition, reference, centers)

    @pytest.mark.parametrize("kind", KINDS)
    def test_one_pass_answers_are_naive_for_centers_of_either_dtype(self, prepare, kind):
        for seed in self.seeds:
            rng, X, weights, k = self.problem(kind, seed)
            rows, naive = prepare(X, weights, Job(k, False)), NaiveRows(X, weights)
            pairs = naive.X[rng.integers(len(X), size=(2, k))]
            centers = pairs.mean(axis=0).astype(["float32", "float64"][seed % 2])
            labels = rows.to_host(rows.nearest(centers))
            assert labels.dtype == np.int32
            assert_array_equal(labels, naive.nearest(centers))
            assert rows.inertia(centers) == pytest.approx(naive.inertia(centers), rel=1e-12, abs=0)
            matrix, expected = rows.to_host(rows.transform(centers)), naive.transform(centers)
            assert matrix.dtype == expected.dtype
            assert_allclose(matrix, expected, rtol=1e-6 if matrix.dtype == np.float32 else 1e-10)

    @pytest.mark.parametrize("kind", KINDS)
    def test_seeding_picks_the_naive_rows(self, prepare, kind):
        for seed in self.seeds:
            _, X, weights, k = self.problem(kind, seed)
            k = min(k, 12)
            both = prepare(X, weights, Job(k, True)), NaiveRows(X, weights)
            picks = [plusplus_rows(rows, k, np.random.RandomState(seed)) for rows in both]
            assert_array_equal(*picks)

    @pytest.mark.parametrize("kind", KINDS)
    def test_a_draw_gives_the_naive_rows_and_weights(self, prepare, kind):
        rng, X, weights, k = self.problem(kind, 1)
        rows, naive = prepare(X, weights, Job(k, True)), NaiveRows(X, weights)
        centers = naive.take(rng.integers(len(X), size=k))
        drawn, expected = rows.draw(centers, 11, 5), naive.draw(centers, 11, 5)
        assert_array_equal(drawn.rows, expected.rows)
        assert_allclose(drawn.weights, expected.weights, rtol=1e-12)
        assert drawn.mass == pytest.approx(expected.mass, rel=1e-12, abs=0)

    @pytest.mark.parametrize("kind", KINDS)
    def test_proposed_bounds_hold_the_gains(self, prepare, kind):
        rng, X, weights, k = self.problem(kind, 0)
        rows, naive = prepare(X, weights, Job(k, True)), NaiveRows(X, weights)
        seeder, reference = rows.seeder(), naive.seeder()
        seeder.start(rows.take(np.array([0])))
        reference.start(naive.take([0]))
        for count in (1, 5, 35):
            candidates = rng.integers(len(X), size=count)
            low, high = seeder.propose(rows.take(candidates))
            gains, _ = reference.propose(naive.take(candidates))
            noise = 1e-13 * (reference.closest * reference.w).sum()
            assert (low <= gains + noise).all() and (gains <= high + noise).all()
            assert_allclose(seeder.gains(np.arange(count)), gains, rtol=1e-9, atol=noise)
            seeder.commit(count - 1)
            reference.commit(count - 1)

    @pytest.mark.parametrize("dtype", DTYPES)
    def test_other_dtypes_count_as_their_float64_values(self, prepare, dtype):
        rng = np.random.default_rng(0)
        X = rng.normal(0, 40, (self.most_rows // 3, 7))
        X = (X > 0 if dtype == "bool" else np.abs(X) if dtype[0] == "u" else X).astype(dtype)
        rows, naive = prepare(X, None, Job(5, True)), NaiveRows(X)
        centers = rows.to_host(rows.take(np.arange(5)))
        assert centers.dtype == rows.dtype == np.float64
        assert_array_equal(centers, X[:5])
        self.check_partition(rows, rows.partition(5), naive.partition(5), centers)
        for moment, expected in zip(rows.moments(), naive.moments(), strict=True):
            assert_allclose(moment, expected, rtol=1e-10, atol=1e-12)

    def test_moments_survive_an_offset(self, prepare):
        X = hard_rows("mixed", np.random.default_rng(0), self.most_rows, 3, "float64") + 1e9
        moments = prepare(X, None, Job(2, True)).moments()
        assert_allclose(moments.mean, X.mean(axis=0), rtol=1e-13)
        assert_allclose(moments.variance, X.var(axis=0), rtol=1e-9)

    @pytest.mark.parametrize("weighted", [False, True])
    def test_the_mean_of_equal_rows_is_that_row(self, prepare, weighted):
        rng = np.random.default_rng(0)
        distinct = rng.normal(size=(9, 5))
        X = distinct[rng.integers(9, size=self.most_rows)]
        rows = prepare(X, rng.random(len(X)) if weighted else None, Job(9, True))
        assert_array_equal(rows.to_host(rows.partition(9).assign(distinct).means), distinct)

    def test_huge_values_leave_nothing_in_a_cluster_they_pass_through(self, prepare):
        X = np.random.default_rng(0).normal(size=(self.most_rows, 3))
        X[[3, 50, 90], 1] = 1.2345e30, 9.87654e45, 3.21e60
        rows, naive = prepare(X, None, Job(2, True)), NaiveRows(X)
        partition, reference = rows.partition(2), naive.partition(2)
        for far in (-1e70, 3e60, 9e45, 1e30):
            self.check_partition(rows, partition, reference, np.array([[0, 0, 0], [0, far, 0]]))

    def test_huge_values_that_cancel_leave_nothing_either(self, prepare):
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.most_rows, 2))
        X[rng.choice(len(X), 14, replace=False), 0] = [1e30] * 7 + [-1e30] * 7
        rows, naive = prepare(X, None, Job(3, True)), NaiveRows(X)
        partition, reference = rows.partition(3), naive.partition(3)
        partition.assign(np.zeros((3, 2)))
        reference.assign(np.zeros((3, 2)))
        self.check_partition(rows, partition, reference, np.array([[0, 0], [1e30, 0], [-1e30, 0]]))

    @pytest.mark.parametrize("value", [np.nan, -np.inf, 1e200])
    @pytest.mark.parametrize("use", ["fit", "nearest", "inertia", "transform"])
    def test_the_first_bad_cell_is_named(self, prepare, value, use):
        X = np.random.default_rng(0).normal(size=(self.most_rows, 5))
        X[[77, 77, 101], [2, 4, 0]] = value
        with pytest.raises(CellError, match="row 77, column 2"):
            rows = prepare(X, None, Job(3, use == "fit"))
            getattr(rows, use)(X[:3])
