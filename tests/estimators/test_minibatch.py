import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from kmeans_accel import KMeans, MiniBatchKMeans, load
from kmeans_accel.driver.groups import first_groups
from kmeans_accel.estimators import minibatch
from tests.estimators.checks import WIDTHS, assert_exact, blobs, fit_bits
from tests.reference import NaiveRows


def far_apart(n, d, k, seed=0):
    """Rows sorted by cluster, and the SSE around the clusters' own means."""
    rng = np.random.default_rng(seed)
    labels, noise = np.sort(rng.integers(k, size=n)), rng.normal(size=(n, d))
    centers = rng.normal(scale=100 * k, size=(k, d))
    sse = sum(noise[labels == j].var(axis=0).sum() * (labels == j).sum() for j in range(k))
    return centers[labels] + noise, sse


def flat(n, d):
    """Rows that lie near a plane, so that each is near few groups of centres."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) + rng.normal(1, 0.3, (n, d))


@pytest.fixture
def probes(monkeypatch):
    """The number of groups that rows saw in each fit, or None if there were no groups."""
    seen = []

    def noting(*arguments):
        groups = first_groups(*arguments)
        seen.append(groups and groups.probes)
        return groups

    monkeypatch.setattr("kmeans_accel.driver.minibatch.first_groups", noting)
    return seen


def streamed(model, X, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint8])
@pytest.mark.parametrize("d", WIDTHS)
def test_labels_and_inertia_are_exact(d, dtype):
    X, weights = (100 + 10 * blobs(3000, d)).astype(dtype), np.arange(3000) % 3
    assert_exact(MiniBatchKMeans(50, random_state=0).fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize(("d", "k", "most"), [(2, 8, 1.02), (2, 100, 1.05), (70, 200, 1.0)])
def test_the_defaults_come_close_to_lloyd_or_beat_it(d, k, most):
    X = blobs(8000, d, k=30)
    lloyd = KMeans(k, init="random", n_init=1, max_iter=25, random_state=0).fit(X)
    assert MiniBatchKMeans(k, random_state=0).fit(X).inertia_ < most * lloyd.inertia_


@pytest.mark.parametrize(("k", "init"), [(10, "auto"), (10, "first"), (80, "auto")])
def test_clusters_that_lie_far_apart_are_found(k, init):
    X, sse = far_apart(8000, 5, k)
    X = np.random.default_rng(0).permutation(X)
    assert MiniBatchKMeans(k, init=init, random_state=0).fit(X).inertia_ < 1.02 * sse


def test_the_naive_backend_gives_the_same_centres(monkeypatch):
    X = blobs(1500, 6)
    fast = MiniBatchKMeans(40, random_state=0).fit(X).partial_fit(X[:100] + 20)
    monkeypatch.setattr(minibatch, "prepare_whole", lambda X, weights, *_: NaiveRows(X, weights))
    naive = MiniBatchKMeans(40, random_state=0).fit(X).partial_fit(X[:100] + 20)
    assert naive.backend_ == "naive"
    assert_allclose(fast.cluster_centers_, naive.cluster_centers_, atol=1e-9)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_groups_of_centres_serve_dense_and_sparse_rows_alike(metric, probes):
    X = flat(2500, 64)
    dense, sparse = (
        MiniBatchKMeans(400, metric=metric, max_iter=4, random_state=0).fit(each)
        for each in (X, csr_array(X))
    )
    assert probes[0] == probes[1] is not None
    assert_array_equal(sparse.labels_, dense.labels_)


def test_rows_that_groups_would_mislead_see_every_centre(probes):
    X = np.random.default_rng(0).random((3000, 200)) < 0.02
    MiniBatchKMeans(400, max_iter=2, random_state=0).fit(X)
    assert probes == [None]


@pytest.mark.parametrize("k", [90, 400])
def test_threads_change_no_bit(k):
    X = flat(6000, 70).astype(np.float32)
    fits = [MiniBatchKMeans(k, n_threads=count, random_state=0).fit(X) for count in (1, 2, 7)]
    assert len(set(map(fit_bits, fits))) == 1


@pytest.mark.parametrize("power", [66, -83])
def test_scaling_by_a_power_of_two_changes_no_label(power):
    X = blobs(2000, 12, dtype=np.float32)
    plain, scaled = (MiniBatchKMeans(40, random_state=0).fit(X * 2.0**p) for p in (0, power))
    assert_array_equal(scaled.labels_, plain.labels_)


def test_a_row_of_weight_zero_moves_no_centre():
    X, weights = np.array([[0.0], [1], [10], [11], [1000]]), [1, 1, 1, 1, 0]
    for method in "fit", "partial_fit":
        model = getattr(MiniBatchKMeans(2, random_state=0), method)(X, sample_weight=weights)
        assert_allclose(np.sort(model.cluster_centers_, axis=0), [[0.5], [10.5]])


def test_max_iter_and_the_stopping_rules_set_the_steps():
    X = blobs(1000, 3)

    def steps(**options):
        return MiniBatchKMeans(3, batch_size=100, random_state=0, **options).fit(X).n_steps_

    assert steps(max_iter=1) == 10
    assert steps(max_iter=7, max_no_improvement=None) == 70
    assert steps(max_iter=7, max_no_improvement=None, tol=10) == 11
    assert steps(max_no_improvement=1) < steps(max_no_improvement=1000) < 70


def test_rows_that_fit_one_small_batch_get_lloyds_iterations():
    X, weights = blobs(300, 4), np.arange(300) % 3
    model = MiniBatchKMeans(5, init=X[:5]).fit(X, sample_weight=weights)
    lloyd = KMeans(5, init=X[:5], tol=0).fit(X, sample_weight=weights)
    assert_array_equal(model.cluster_centers_, lloyd.cluster_centers_)
    assert model.n_steps_ == model.n_iter_ == lloyd.n_iter_


def test_a_run_that_draws_few_of_the_rows_draws_them_from_everywhere():
    X, sse = far_apart(200_000, 2, 3)
    assert MiniBatchKMeans(3, random_state=0).fit(X).inertia_ < 1.01 * sse


def test_without_labels_the_inertia_is_estimated():
    X = blobs(9000, 5)
    model = MiniBatchKMeans(4, compute_labels=False, random_state=0).fit(X)
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.05)
    assert_array_equal(model.fit_predict(X), model.predict(X))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_first_bad_cell_is_named_wherever_the_batches_fall(method):
    X = pd.DataFrame(blobs(9000, 2), columns=["a", "b"])
    X.loc[4321::40, "b"] = np.nan
    with pytest.raises(ValueError, match="NaN at row 4321, column 'b'"):
        getattr(MiniBatchKMeans(3, random_state=0), method)(X)


class TestStreams:
    @pytest.mark.parametrize(
        ("d", "k", "size"), [(2, 10, 300), (50, 20, 777), (8, 12, 7), (5, 150, 500)]
    )
    def test_sorted_chunks_seen_once_find_every_cluster(self, d, k, size):
        X, sse = far_apart(3000, d, k)
        model = streamed(MiniBatchKMeans(k, random_state=0), X, size)
        assert -model.score(X) < 1.01 * sse

    @pytest.mark.parametrize("order", [np.arange(6000), np.random.default_rng(0).permutation(6000)])
    def test_more_centres_than_clusters_are_shared_out(self, order):
        X = far_apart(6000, 8, 5)[0][order]
        model = streamed(MiniBatchKMeans(15, random_state=0), X, 400)
        assert -model.score(X) < 1.1 * KMeans(15, random_state=0).fit(X).inertia_

    @pytest.mark.parametrize("ratio", [0, 0.01])
    def test_the_first_chunk_may_have_fewer_rows_than_centres(self, ratio):
        X, model = 10.0 * np.eye(4), MiniBatchKMeans(4, reassignment_ratio=ratio)
        model.partial_fit(X[:1])
        assert (model.cluster_centers_.shape, model.inertia_) == ((4, 4), 0)
        assert streamed(model, X[1:], 1).score(X) == 0
        assert model.n_steps_ == 4

    def test_sorted_directions_are_found(self):
        rng = np.random.default_rng(0)
        X = np.repeat(np.eye(6), 200, axis=0) + rng.normal(0, 0.02, (1200, 6))
        X *= rng.lognormal(0, 2, (1200, 1))
        model = streamed(MiniBatchKMeans(6, metric="cosine", random_state=0), X, 150)
        model.partial_fit(np.zeros((2, 6)))
        assert_allclose(np.sort(model.cluster_centers_.max(axis=0)), 1, atol=1e-4)

    def test_a_saved_or_pickled_model_goes_on_as_it_would_have(self, tmp_path):
        X = blobs(900, 4)
        model = MiniBatchKMeans(5, random_state=0).fit(X[:600])
        model.save(tmp_path / "model.npz")
        copies = load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))
        model.partial_fit(X[600:])
        for copy in copies:
            assert_array_equal(copy.partial_fit(X[600:]).cluster_centers_, model.cluster_centers_)

    def test_a_refused_chunk_changes_nothing(self):
        model = MiniBatchKMeans(3, random_state=0).partial_fit(blobs(50, 2))
        before = pickle.dumps(model)
        for chunk, cause in (np.full((4, 2), np.inf), "infinity"), (np.ones((4, 3)), "3 features"):
            with pytest.raises(ValueError, match=cause):
                model.partial_fit(chunk)
        assert pickle.dumps(model) == before


class TestLargeChunks:
    """These are searched for new centres on a sample."""

    @pytest.mark.parametrize("form", [np.asarray, csr_array])
    @pytest.mark.parametrize("weighted", [False, True])
    def test_sorted_chunks_find_every_cluster(self, form, weighted):
        X, sse = far_apart(30_000, 3, 10)
        weights = np.random.default_rng(0).integers(3, size=len(X)) if weighted else np.ones(len(X))
        model = MiniBatchKMeans(10, random_state=0)
        for part in np.split(np.arange(len(X)), 5):
            model.partial_fit(form(X[part]), sample_weight=weights[part] if weighted else None)
        assert -model.score(X) < 1.01 * sse
        assert_allclose(model._masses.sum(), weights.sum())

    @pytest.mark.parametrize("place", [1, 7777, 19_998])
    def test_one_far_row_gets_a_centre(self, place):
        X = np.random.default_rng(0).normal(size=(40_000, 2))
        X[20_000 + place] = 1e4
        model = streamed(MiniBatchKMeans(4, random_state=0), X, 20_000)
        assert (model.labels_ == model.labels_[place]).sum() == 1

    def test_rows_that_cycle_through_their_clusters_are_all_seen(self):
        rng = np.random.default_rng(0)
        centers, noise = rng.normal(scale=1000, size=(8, 2)), rng.normal(size=(8192, 2))
        X = centers[np.arange(8192) % 8] + noise
        model = MiniBatchKMeans(8, random_state=0).partial_fit(X[::8]).partial_fit(X)
        assert model.inertia_ < 1.01 * np.square(noise).sum()

    def test_a_bad_cell_is_named_by_its_row_in_the_chunk(self):
        X = blobs(5000, 2)
        model = MiniBatchKMeans(3, random_state=0).partial_fit(X)
        X[4000:, 1] = np.nan
        with pytest.raises(ValueError, match=r"row 4,?000"):
            model.partial_fit(X)

    def test_rows_of_zeros_leave_directions_as_they_are(self):
        model = MiniBatchKMeans(3, metric="cosine", random_state=0).partial_fit(blobs(50, 2))
        before = model.cluster_centers_
        assert_allclose(model.partial_fit(np.zeros((5000, 2))).cluster_centers_, before)
