"""scikit-learn's function forms of k-means."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeans_accel.backends.choice import prepare
from kmeans_accel.backends.protocol import Indices, Job
from kmeans_accel.driver.seeding import plusplus_rows
from kmeans_accel.estimators.inputs import as_rows, as_weights, naming_columns, require_enough_rows
from kmeans_accel.estimators.kmeans import KMeans
from kmeans_accel.estimators.parameters import check_parameters
from kmeans_accel.estimators.randomness import as_generator


def k_means(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    return_n_iter: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Fit `KMeans(n_clusters, **parameters)`.

    Returns
    -------
    centers, labels, inertia
        Followed by the number of iterations if `return_n_iter` is true.
    """
    model = KMeans(n_clusters, **parameters).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: ArrayLike,
    n_clusters: int,
    *,
    sample_weight: ArrayLike | None = None,
    x_squared_norms: ArrayLike | None = None,
    random_state: int | np.random.RandomState | None = None,
    n_local_trials: int | None = None,
    backend: str = "auto",
    n_threads: int | None = None,
) -> tuple[NDArray[Any], Indices]:
    """Pick starting centres by greedy k-means++.

    Parameters
    ----------
    x_squared_norms : array-like of shape (n_samples,), optional
        Not needed: only its length is checked.
    n_local_trials : int, optional
        Candidates drawn for each centre; by default `2 + int(log(n_clusters))`.
    X, n_clusters, sample_weight, random_state, backend, n_threads
        As for `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        Their rows in X.
    """
    check_parameters("kmeans_plusplus", locals())
    array = as_rows(X, n_threads)
    n, k = array.shape[0], int(n_clusters)
    require_enough_rows(n, k)
    if x_squared_norms is not None and (length := np.shape(x_squared_norms)[0]) != n:
        raise ValueError(
            f"The length of x_squared_norms {length} should be equal to "
            f"the length of n_samples {n}."
        )
    with naming_columns(X):
        rows = prepare(array, as_weights(sample_weight, n), Job(k, True), backend, n_threads)
    indices = plusplus_rows(rows, k, as_generator(random_state), n_local_trials)
    return rows.to_host(rows.take(indices)), indices
