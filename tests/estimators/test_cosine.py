import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans, MiniBatchKMeans, load, sweep
from tests.estimators.checks import WIDTHS, blobs
from tests.reference import cosines, unit

KINDS = [KMeans, MiniBatchKMeans]


def rays(n, d, k, spread=0.05, seed=0):
    """Rows of very different lengths around k directions at right angles."""
    rng = np.random.default_rng(seed)
    X = np.eye(d)[rng.integers(k, size=n)] + spread * rng.normal(size=(n, d))
    return X * rng.lognormal(0, 3, (n, 1))


@pytest.mark.parametrize("d", WIDTHS)
def test_a_fit_is_textbook_spherical_k_means(make_kmeans, d):
    X = blobs(600, d) * np.random.default_rng(0).lognormal(0, 3, (600, 1))
    weights, centers = np.random.default_rng(1).random(600), X[:5]
    model = make_kmeans(5, init=centers, metric="cosine", max_iter=4, tol=0)
    model.fit(X, sample_weight=weights)
    for _ in range(4):
        labels = cosines(X, centers).argmax(axis=1)
        centers = unit([(weights * (labels == j)) @ unit(X) for j in range(5)])
    assert_allclose(model.cluster_centers_, centers, atol=1e-13)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8])
@pytest.mark.parametrize("d", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_labels_and_inertia_are_exact_and_zero_rows_add_nothing(kind, d, dtype):
    X = (20 * blobs(3000, d)).clip(-127, 127).astype(dtype)
    X[::100] = 0
    X.flags.writeable = False
    model = kind(40, metric="cosine", random_state=0).fit(X)
    angles, live = cosines(X, model.cluster_centers_), X.any(axis=1)
    assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1, rtol=1e-6)
    assert_array_equal(model.labels_, angles.argmax(axis=1))
    assert_array_equal(model.predict(X), model.labels_)
    assert model.inertia_ == pytest.approx((1 - angles.max(axis=1))[live].sum(), rel=1e-10)
    assert model.score(X) == pytest.approx(-model.inertia_, rel=1e-12)
    assert_allclose(model.transform(X), 1 - angles, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("length", [1, 2.0**-130, 2.0**120])
@pytest.mark.parametrize("spread", [1, 1e-2, 2e-3, 1e-5])
def test_float32_rows_halfway_between_close_directions_are_exact(spread, length):
    random = np.random.default_rng(0)
    centers = unit(1 + spread * random.normal(size=(40, 80)))
    pairs = centers[random.integers(40, size=(2, 4000))]
    X = (pairs.sum(axis=0) * random.uniform(1, 9, (4000, 1)) * length).astype(np.float32)
    model = KMeans.from_centers(centers, metric="cosine")
    distances = ((unit(X)[:, None] - centers) ** 2).sum(axis=2)
    assert_allclose(distances[np.arange(4000), model.predict(X)], distances.min(axis=1), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:Number of distinct")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("X", "k"), [([[1, 2], [-1, -2]], 1), ([[1, 2], [3, 6], [0, 0]], 3)])
def test_centres_have_unit_length_even_if_rows_cancel_or_run_out(kind, X, k):
    centers = kind(k, metric="cosine", random_state=0).fit(X).cluster_centers_
    assert_allclose(np.linalg.norm(centers, axis=1), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_only_zero_rows_cannot_be_fitted(kind):
    with pytest.raises(ValueError, match="Every row of X is zero"):
        kind(2, metric="cosine").fit(np.zeros((5, 3)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_model_keeps_its_metric(kind, tmp_path):
    X = rays(300, 5, 3).astype(np.float32)
    model = kind(3, metric="cosine", random_state=0).fit(X)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert type(loaded) is kind
    assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)
    assert_array_equal(loaded.transform(X), model.transform(X))


def test_given_centres_count_by_their_direction():
    model = KMeans.from_centers([[100, 0], [0, 0.1]], metric="cosine")
    assert_array_equal(model.cluster_centers_, np.eye(2))
    assert_array_equal(model.predict([[0.2, 0.1], [100, 101]]), [0, 1])
    with pytest.raises(ValueError, match="Centre 1 is all zeros"):
        KMeans.from_centers([[1, 0], [0, 0]], metric="cosine")


@pytest.mark.parametrize("init", ["first", "k-means++"])
def test_streamed_rows_get_the_labels_of_those_in_memory(init):
    X = blobs(6000, 20, dtype=np.float32)
    X[40::50] = 0
    options = {"init": init, "metric": "cosine", "random_state": 0, "max_iter": 5}
    if init != "first":
        X = X[X.any(axis=1)]
    whole, streamed = (KMeans(5, memory_limit=most, **options).fit(X) for most in (None, "500KB"))
    assert streamed.backend_ == "streamed-cpu"
    assert_array_equal(streamed.labels_, whole.labels_)
    assert streamed.inertia_ == pytest.approx(whole.inertia_, rel=1e-9)


def test_dask_rows_get_the_labels_of_those_in_memory():
    X = blobs(900, 5)
    X[40::50] = 0
    chunked = pytest.importorskip("dask.array").from_array(X, (300, 5))
    whole, ours = (KMeans(4, init=X[:4], metric="cosine").fit(form) for form in (X, chunked))
    assert_array_equal(ours.labels_.compute(), whole.labels_)
    assert_allclose(ours.transform(chunked).compute(), whole.transform(X), atol=1e-12)
    with pytest.raises(ValueError, match="Give partial_fit one NumPy chunk at a time"):
        MiniBatchKMeans(4).fit(chunked)


@pytest.mark.parametrize(("n", "k"), [(300, 2), (12_000, 4)])
def test_a_sweep_finds_the_number_of_directions(n, k):
    X = rays(n, 6, k)
    result = sweep(X, range(1, 8), metric="cosine", random_state=0)
    assert result.best_k == k
    assert (np.diff(result.sse) <= 0).all()
    model = result.model(k)
    assert model.inertia_ == pytest.approx((1 - cosines(X, model.cluster_centers_).max(1)).sum())


@pytest.mark.parametrize("d", [3, 10])
def test_a_sweep_finds_no_k_among_random_directions(d):
    X = np.random.default_rng(0).normal(size=(600, d))
    assert sweep(X, range(1, 11), metric="cosine", random_state=0).best_k is None
