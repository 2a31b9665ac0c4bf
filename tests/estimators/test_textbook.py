"""The estimator against a textbook Lloyd that shares no code with the package."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.estimators.checks import assert_exact, blobs
from tests.reference import distances

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")


def textbook_step(X, weights, centers):
    """The labels for these centres, and the next centres."""
    X, k = X.astype(np.float64), len(centers)
    all_distances = distances(X, centers)
    labels, own = all_distances.argmin(axis=1), all_distances.min(axis=1)
    members = np.where(weights > 0, labels, -1)
    heaviest = np.bincount(labels, weights, k).argmax()
    for empty in sorted(set(range(k)) - set(members)):
        for row in np.argsort(-own, kind="stable"):
            if members[row] >= 0 and own[row] > 0 and (members == members[row]).sum() > 1:
                members[row] = empty
                break

    def mean(cluster):
        chosen = members == (cluster if cluster in members else heaviest)
        return np.average(X[chosen].astype(np.longdouble), axis=0, weights=weights[chosen])

    return labels, np.array([mean(cluster) for cluster in range(k)]).astype(centers.dtype)


def textbook_lloyd(X, weights, centers, tol):
    """The last centres and the number of iterations."""
    previous = None
    for iteration in range(1, 301):
        labels, moved = textbook_step(X, weights, centers)
        shift, centers = ((moved - centers) ** 2).sum(), moved
        if np.array_equal(labels, previous) or shift <= tol * X.var(axis=0).mean():
            return centers, iteration
        previous = labels
    raise AssertionError("The textbook fit did not settle.")


def ragged_problem(random):
    """Sizes on both sides of the vector and tile widths."""
    d = int(random.choice([1, 2, 3, 4, 5, 8, 9, 15, 17, 31, 33, 63, 64, 65, 130]))
    k = int(random.choice([1, 2, 3, 7, 15, 16, 17, 33, 65, 130]))
    n = k + int(np.exp(random.uniform(2, 7)))
    X = blobs(n, d, int(random.integers(1, 20)), seed=random)
    weights = random.uniform(0.1, 5, n) if random.random() < 0.4 else None
    return X, k, weights


@pytest.mark.parametrize("seed", range(40))
def test_a_whole_fit_is_the_textbook_fit(make_kmeans, seed):
    random = np.random.default_rng(seed)
    X, k, weights = ragged_problem(random)
    X = (X + random.choice([0, 100])) * 10.0 ** random.integers(-20, 20)
    tol, counted = (
        random.choice([1e-9, 1e-4, 1e-2]),
        np.ones(len(X)) if weights is None else weights,
    )
    model = make_kmeans(k, init=X[:k], tol=tol).fit(X, sample_weight=weights)
    centers, n_iter = textbook_lloyd(X, counted, X[:k], tol)
    assert model.n_iter_ == n_iter
    assert_allclose(model.cluster_centers_, centers, rtol=0, atol=1e-13 * abs(X).max())
    assert_exact(model, X, counted)


def awkward(X, random):
    """X in some dtype, with repeated rows, heavy tails, an offset and a scale, each by chance."""
    if random.random() < 0.3:
        X = X[random.integers(len(X) // 3 + 1, size=len(X))]
    if random.random() < 0.3:
        X = X * np.exp(random.normal(0, 2, (len(X), 1)))
    dtype = random.choice(["float32", "float32", "float64", "float64", "int64", "uint8", "float16"])
    if dtype in ("float32", "float64"):
        X = X * 10.0 ** random.integers(-2, 3, X.shape[1]) if random.random() < 0.3 else X
        X = (X + random.choice([0, 1e2, 1e5])) * 10.0 ** random.integers(-25, 25)
        return X.astype(dtype)
    return (X * 3 + 100).clip(0, 255).astype(dtype)


@pytest.mark.parametrize("seed", range(80))
def test_every_iteration_is_a_textbook_step(make_kmeans, seed):
    """Step by step, since with ties a centre's last bit can send a whole fit another way."""
    random = np.random.default_rng([seed, 1])
    X, k, weights = ragged_problem(random)
    X = awkward(X, random)
    if weights is not None:
        weights[1:][random.random(len(X) - 1) < 0.2] = 0
    counted = np.ones(len(X)) if weights is None else weights
    centers = start = X[random.integers(len(X), size=k)].astype("f4" if X.dtype == "f4" else "f8")
    for iterations in range(1, 6):
        model = make_kmeans(k, init=start, max_iter=iterations, tol=0).fit(X, sample_weight=weights)
        assert_exact(model, X, counted)
        if model.n_iter_ < iterations:
            break
        _, expected = textbook_step(X, counted, centers)
        centers = model.cluster_centers_
        assert centers.dtype == expected.dtype
        rounding = 1e-13 * float(abs(X).max())
        assert_allclose(centers, expected, rtol=np.finfo(centers.dtype).eps, atol=rounding)


@pytest.mark.parametrize("seed", range(30))
def test_new_rows_get_the_naive_labels_distances_and_score(make_kmeans, seed):
    random = np.random.default_rng([seed, 2])
    X, k, weights = ragged_problem(random)
    X = awkward(X, random)
    model = make_kmeans(k, max_iter=2, random_state=seed).fit(X[: max(k, len(X) // 2)])
    expected = distances(X, model.cluster_centers_)
    assert_array_equal(model.predict(X), expected.argmin(axis=1))
    assert_allclose(model.transform(X), np.sqrt(expected), rtol=1e-5 if X.dtype == "f4" else 1e-11)
    inertia = (expected.min(axis=1) * (1 if weights is None else weights)).sum()
    assert model.score(X, sample_weight=weights) == pytest.approx(-inertia, rel=1e-10, abs=0)
