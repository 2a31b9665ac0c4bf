"""The contestants, each called as its own documentation advises."""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import DTypeLike, NDArray
from threadpoolctl import threadpool_info

type Array = NDArray[Any]


class Clustering(NamedTuple):
    centers: Array
    labels: Array
    n_iter: int


class Contestant(NamedTuple):
    name: str
    iterate: Callable[[Array, Array, int], Clustering]
    """From these rows and this start, run this many iterations and label the rows."""
    predictor: Callable[[Array], Callable[[Array], Array]]
    """From these centres, make the function that labels rows."""
    default_fit: Callable[[Array, int, int], Clustering] | None = None
    """For these rows, k and seed."""
    dtypes: tuple[DTypeLike, ...] = (np.float32, np.float64)


def estimator(name: str, module: str, **fixed: Any) -> Contestant:
    """The contestant for a module's scikit-learn style `KMeans`, with these parameters."""

    def fitted(X: Array, k: int, **parameters: Any) -> Any:
        return import_module(module).KMeans(k, **fixed, **parameters).fit(X)

    def clustering(model: Any) -> Clustering:
        return Clustering(model.cluster_centers_, model.labels_, int(model.n_iter_))

    def started(X: Array, start: Array, iterations: int) -> Any:
        return fitted(X, len(start), init=start, n_init=1, max_iter=iterations, tol=0)

    return Contestant(
        name,
        lambda X, start, iterations: clustering(started(X, start, iterations)),
        # Each centre is the mean of its two copies. With one, intelex hands over to scikit-learn.
        lambda centers: started(np.tile(centers, (2, 1)), centers, 1).predict,
        lambda X, k, seed: clustering(fitted(X, k, random_state=seed)),
    )


@cache
def import_faiss() -> ModuleType:
    """faiss, with the BLAS kernel that suits this chip.

    Its wheel holds an old OpenBLAS that falls back to SSE on chips newer than itself. It gets the
    kernel that NumPy's OpenBLAS chose, under the name that it knows.
    """
    chosen = {library.get("architecture") for library in threadpool_info()}
    if chosen & {"SkylakeX", "Cooperlake", "SapphireRapids"}:
        kernel = {"OPENBLAS_CORETYPE": "SkylakeX"}
    else:
        kernel = {"OPENBLAS_CORETYPE": "Haswell"} if "Haswell" in chosen else {}
    with patch.dict(os.environ, kernel):
        return import_module("faiss")


def _faiss_iterate(X: Array, start: Array, iterations: int) -> Clustering:
    # Without the two limits faiss trains on a sample.
    model = import_faiss().Kmeans(
        X.shape[1],
        len(start),
        niter=iterations,
        max_points_per_centroid=10**9,
        min_points_per_centroid=1,
    )
    model.train(X, init_centroids=start)
    return Clustering(model.centroids, model.assign(X)[1], len(model.obj))


def _faiss_predictor(centers: Array) -> Callable[[Array], Array]:
    index = import_faiss().IndexFlatL2(centers.shape[1])
    index.add(centers)
    return lambda X: index.search(X, 1)[1].ravel()


OURS = estimator("kmeans-accel", "kmeans_accel", backend="cpu")
SCIKIT_LEARN = estimator("scikit-learn", "sklearn.cluster")
INTELEX = estimator("intelex", "sklearnex.cluster")
FAISS = Contestant("faiss", _faiss_iterate, _faiss_predictor, dtypes=(np.float32,))
PEERS = (SCIKIT_LEARN, INTELEX, FAISS)
