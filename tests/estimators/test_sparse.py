import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from kmeans_accel import KMeans, MiniBatchKMeans, kmeans_plusplus, sweep
from kmeans_accel.estimators.inputs import as_rows
from tests.estimators.checks import assert_exact, fit_bits


def documents(n=400, d=300, words=4, dtype=np.float64):
    """Short unit rows on five topics. Most pairs share no word, so most distances nearly tie."""
    rng = np.random.default_rng(0)
    columns = rng.integers(d // 5, size=(n, words)) + rng.integers(5, size=(n, 1)) * (d // 5)
    values = rng.random((n, words))
    values /= np.linalg.norm(values, axis=1, keepdims=True)
    rows = np.repeat(np.arange(n), words)
    return sparse.coo_array((values.ravel(), (rows, columns.ravel())), (n, d), dtype=dtype).tocsr()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["auto", "random", "k-means||"])
def test_a_fit_gives_the_labels_of_the_dense_form(init, metric, dtype):
    X = documents(dtype=dtype)
    X.data[X.indptr[5] : X.indptr[6]] = 0
    options = {"init": init, "n_init": 1, "metric": metric, "random_state": 0}
    ours, dense = (KMeans(9, **options).fit(form) for form in (X, X.toarray()))
    assert_array_equal(ours.labels_, dense.labels_)
    assert ours.n_iter_ == dense.n_iter_
    assert ours.cluster_centers_.dtype == dtype
    assert_allclose(ours.cluster_centers_, dense.cluster_centers_, rtol=1e-6)
    assert ours.inertia_ == pytest.approx(dense.inertia_, rel=1e-12)
    assert_allclose(ours.transform(X), dense.transform(X.toarray()), rtol=1e-6)


@pytest.mark.parametrize("form", ["csc", "coo", "lil", "dok", "bsr", "matrix", "int64", "shuffled"])
def test_every_form_gives_the_same_bits_and_is_left_as_it_is(form):
    plain = X = documents()
    if form == "matrix":
        X = sparse.csr_matrix(X)
    elif form == "int64":
        X = X.copy()
        X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    elif form == "shuffled":
        halves = np.repeat(X.data / 2, 2), np.repeat(X.indices, 2)
        order = np.lexsort([-halves[1], np.repeat(np.arange(400), 2 * np.diff(X.indptr))])
        X = sparse.csr_array((halves[0][order], halves[1][order], 2 * X.indptr), X.shape)
    else:
        X = X.asformat(form)
    before = X.copy()
    assert fit_bits(KMeans(5, random_state=0).fit(X)) == fit_bits(
        KMeans(5, random_state=0).fit(plain)
    )
    for name in ("data", "indices") if X.format == "csr" else ():
        assert_array_equal(getattr(X, name), getattr(before, name))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64])
def test_counts_give_the_labels_of_the_dense_form(dtype):
    X = (documents() * 9).astype(dtype)
    ours, dense = (KMeans(5, random_state=0).fit(form) for form in (X, X.toarray()))
    assert_array_equal(ours.labels_, dense.labels_)


@pytest.mark.parametrize("place", [0, 15, 16, 17, 38, 78, 40 * 1999 + 38])
def test_one_column_out_of_order_is_found_wherever_it_is(place):
    dense = np.random.default_rng(0).random((2000, 40))
    X = sparse.csr_array(dense)
    for field in X.data, X.indices:
        field[place : place + 2] = field[place : place + 2][::-1].copy()
    assert as_rows(X).indices.tolist() == list(range(40)) * 2000


def test_rows_of_the_matrix_can_be_the_start():
    X = documents()
    starts = X[:4], X[:4].toarray(), lambda X, k, random_state: X[:k]
    assert len({fit_bits(KMeans(4, init=init, n_init=1).fit(X)) for init in starts}) == 1


def test_a_column_of_timestamps_does_not_cancel():
    X = documents().toarray()
    X[:, 0] = 1.7e9
    assert_exact(KMeans(5, random_state=0).fit(sparse.csr_array(X)), X)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_a_matrix_with_nothing_stored_is_all_zeros(kind):
    model = kind(2).fit(sparse.csr_array((6, 3)))
    assert (model.inertia_, model.labels_.any(), model.cluster_centers_.any()) == (0, False, False)


@pytest.mark.parametrize(
    "use",
    [
        lambda X: KMeans(3, refine=True, metric="cosine").fit(X).transform(X),
        lambda X: MiniBatchKMeans(3).fit(X).partial_fit(X),
        lambda X: sweep(X, [2, 3], refine=False),
        lambda X: kmeans_plusplus(X, 3),
    ],
)
def test_the_rows_are_never_made_dense(use):
    X = documents(9000, 50_000)
    use(X[:50])
    tracemalloc.start()
    use(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 9000 * 50_000 / 20


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans])
def test_threads_change_no_bit(kind):
    X = documents(6000, 500, 12)
    one, several = (kind(40, n_threads=count, random_state=0).fit(X) for count in (1, 3))
    assert fit_bits(one) == fit_bits(several)


def test_a_checkpoint_tells_sparse_rows_apart(tmp_path):
    X, model = documents(), KMeans(4, random_state=0, checkpoint=tmp_path / "fit.npz")
    assert fit_bits(model.fit(X)) == fit_bits(KMeans(4, random_state=0).fit(X))
    with pytest.raises(ValueError, match=r"fit\.npz"):
        model.fit(2 * X)


def test_what_cannot_work_is_refused_by_name():
    X = documents()
    with pytest.raises(ValueError, match="CPU only"):
        KMeans(3, backend="gpu").fit(X)
    with pytest.raises(ValueError, match="memory_limit does not apply to sparse"):
        KMeans(3, memory_limit="1GB").fit(X)
    with pytest.raises(ValueError, match="2D"):
        KMeans(1).fit(sparse.coo_array(np.ones(4)))
    X.data[X.indptr[9]] = np.nan
    with pytest.raises(ValueError, match=f"NaN at row 9, column {X.indices[X.indptr[9]]}"):
        KMeans(3).fit(X)
    X.indices[0] = 300
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        KMeans(3).fit(X)
