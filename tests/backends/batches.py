"""What a backend that holds all of its rows must do besides `Contract`: batches and angles.

Subclass `WholeContract` beside a fixture `prepare(X, weights, job)` that honours `job.metric`.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Codebook, Groups, Job
from kmeans_accel.backends.spherical import SphericalRows
from tests.backends.contract import hard_rows, uneven_weights
from tests.reference import NaiveRows, codebook, cosines, unit


class WholeContract:
    @pytest.mark.parametrize("kind", ["blobs", "offset", "grid", "huge", "tiny"])
    @pytest.mark.parametrize(("d", "dtype"), [(3, "float32"), (37, "float64"), (70, "float32")])
    def test_batches_are_absorbed_as_the_naive_backend_does(self, prepare, kind, d, dtype):
        rng = np.random.default_rng(d)
        X, weights = hard_rows(kind, rng, 400, d, dtype), uneven_weights(rng, 400)
        weights = None if d == 70 else weights
        rows, naive = prepare(X, weights, Job(40, False)), NaiveRows(X, weights)
        book = codebook(X[:40], unit(rng.normal(size=(40, d))))
        for size in (300, 1, 150):
            batch, centers = rng.permutation(400)[:size], book.means.copy()
            expected = Codebook._make(field.copy() for field in book)
            errors = naive.absorb(batch, centers, expected)
            noise = 1e-12 * float(np.abs(X).max()) ** 2 * d * size
            assert_allclose(rows.absorb(batch, centers, book), errors, rtol=1e-9, atol=noise)
            assert_allclose(book.masses, expected.masses, rtol=1e-13)
            assert_allclose(book.means, expected.means, rtol=0, atol=3e-7 * np.abs(X).max())
            ours, theirs = (each.axes * each.spreads[:, None] for each in (book, expected))
            assert_allclose(ours, theirs, rtol=0, atol=1e-6 * expected.spreads.max())

    @pytest.mark.parametrize("dtype", ["float64", "uint8"])
    @pytest.mark.parametrize("n", [200, 4300])
    def test_all_rows_are_added_to_a_book_with_no_axes(self, prepare, dtype, n):
        rng = np.random.default_rng(0)
        X, weights = rng.integers(99, size=(n, 19)).astype(dtype), uneven_weights(rng, n)
        books = [Codebook(X[:9].astype(float), np.ones(9)) for _ in range(2)]
        labels = rng.integers(8, size=n, dtype=np.int32)
        ours = prepare(X, weights, Job(9, False)).add(labels, books[0])
        assert_allclose(ours, NaiveRows(X, weights).add(labels, books[1]), rtol=1e-9)
        assert_allclose(books[0].means, books[1].means, rtol=1e-12)

    @pytest.mark.parametrize(
        ("kind", "k", "count", "probes"),
        [("blobs", 150, 64, 9), ("offset", 130, 3, 1), ("grid", 90, 37, 5), ("tiny", 40, 5, 4)],
    )
    def test_a_row_sees_only_the_groups_of_its_nearest_guides(
        self, prepare, kind, k, count, probes
    ):
        rng = np.random.default_rng(k)
        X = hard_rows(kind, rng, 330, 66, "float32")
        shares, homes = rng.dirichlet(np.full(330, 0.02), count), rng.integers(count, size=k)
        homes[:count] = rng.permutation(count)
        groups, batch = Groups(homes, shares @ X, probes), rng.permutation(330)[:270]
        books = [Codebook(X[:k].copy(), np.zeros(k)) for _ in range(3)]
        prepare(X, None, Job(k, False)).absorb(batch, X[:k], books[0], groups)
        NaiveRows(X).absorb(batch, X[:k], books[1], groups)
        NaiveRows(X).absorb(batch, X[:k], books[2])
        assert_array_equal(books[0].masses, books[1].masses)
        assert (books[1].masses != books[2].masses).any()

    @pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
    @pytest.mark.parametrize("d", [3, 20, 70])
    @pytest.mark.parametrize("fitting", [False, True])
    def test_angles_are_naive_whatever_the_rows_lengths(self, prepare, dtype, d, fitting):
        rng = np.random.default_rng(d)
        X = hard_rows("blobs", rng, 500, d, "float64")
        span = {"float32": 30, "float64": 140, "int16": 0}[dtype]
        X = (100 * X * 10 ** rng.uniform(-2 * span if span > 99 else -span, span, (500, 1))).astype(
            dtype
        )
        X[::50] = 0
        weights = uneven_weights(rng, 500) * X.any(axis=1)
        job = Job(40, fitting, metric="cosine")
        rows = SphericalRows(prepare(X, weights + ~X.any(axis=1), job), Team(1))
        centers = rng.normal(size=(40, d)).astype(rows.dtype)
        expected = cosines(X, centers)
        assert_array_equal(rows.to_host(rows.nearest(centers)), expected.argmax(axis=1))
        assert rows.inertia(centers) == pytest.approx(weights @ (1 - expected.max(axis=1)), 1e-11)
        matrix = rows.to_host(rows.transform(centers))
        assert matrix.dtype == rows.dtype
        assert_allclose(matrix, 1 - expected, rtol=1e-6, atol=1e-14)
        partition = rows.partition(40)
        totals = partition.assign(centers)
        assert_array_equal(rows.to_host(partition.labels()), expected.argmax(axis=1))
        sums = np.zeros((40, d))
        np.add.at(sums, expected.argmax(axis=1), unit(X) * weights[:, None])
        assert_allclose(totals.means, unit(sums), atol=1e-12)

    @pytest.mark.parametrize("d", [12, 90])
    def test_of_centres_at_right_angles_to_a_row_the_first_wins(self, prepare, d):
        rng = np.random.default_rng(0)
        X, centers = rng.random((300, d)), rng.random((5, d))
        X[:, : d // 2], centers[:, d // 2 :] = 0, 0
        centers[0, -1] = -1
        rows = SphericalRows(prepare(X, None, Job(5, True, metric="cosine")), Team(1))
        partition = rows.partition(5)
        partition.assign(centers)
        assert_array_equal(rows.to_host(partition.labels()), 1)

    @pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
    def test_a_bad_cell_is_named_before_it_is_scaled(self, prepare, value):
        X = np.random.default_rng(0).normal(size=(300, 5))
        X[77, 2] = value
        with pytest.raises(CellError, match="row 77, column 2"):
            prepare(X, None, Job(3, True, metric="cosine"))
