"""What a backend that holds all of its rows must do besides `Contract`: batches and angles.

Subclass `WholeContract` beside a fixture `prepare(X, weights, job)` that honours `job.metric`.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Codebook, Job
from kmeans_accel.backends.spherical import SphericalRows
from tests.backends.contract import hard_rows, uneven_weights
from tests.reference import NaiveRows, cosines, unit


class WholeContract:
    @pytest.mark.parametrize("kind", ["blobs", "offset", "grid", "huge", "tiny"])
    @pytest.mark.parametrize(("d", "dtype"), [(3, "float32"), (37, "float64"), (70, "float32")])
    def test_batches_are_absorbed_as_the_naive_backend_does(self, prepare, kind, d, dtype):
        rng = np.random.default_rng(d)
        X, weights = hard_rows(kind, rng, 400, d, dtype), uneven_weights(rng, 400)
        weights = None if d == 70 else weights
        rows, naive = prepare(X, weights, Job(40, False)), NaiveRows(X, weights)
        book = Codebook.empty(40, d, rows.dtype)
        book.means[:], book.axes[:] = X[:40], unit(rng.normal(size=(40, d)))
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
