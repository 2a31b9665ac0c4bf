"""Every public call, as it is made on kmeans-accel and on scikit-learn, and the forms of input."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from benchmarks.peers import Array

type Call = Callable[[], object]
# From a library, the input and k. What it does before it returns the call is not timed.
type Entry = Callable[[ModuleType, Any, int], Call]

_SAMPLE_ROWS = 5000
_CHUNKS = 10


def _rows(X: Any, span: slice) -> Any:
    return X.iloc[span] if hasattr(X, "iloc") else X[span]


def _fit(library: ModuleType, X: Any, k: int, **parameters: Any) -> Call:
    return lambda: library.KMeans(k, random_state=0, **parameters).fit(X)


def _weighted_fit(library: ModuleType, X: Any, k: int) -> Call:
    weights = np.random.default_rng(0).uniform(0.5, 2, X.shape[0])
    return lambda: library.KMeans(k, random_state=0).fit(X, sample_weight=weights)


def _method(library: ModuleType, X: Any, k: int, name: str) -> Call:
    model = library.KMeans(k, random_state=0).fit(_rows(X, slice(_SAMPLE_ROWS)))
    return partial(getattr(model, name), X)


def _plusplus(library: ModuleType, X: Any, k: int) -> Call:
    seed = partial(library.kmeans_plusplus, n_clusters=k, random_state=0)
    if hasattr(library, "sweep"):
        return partial(seed, X)
    # scikit-learn's fails on tables, and on bytes, which overflow.
    if hasattr(X, "to_numpy"):
        return lambda: seed(X.to_numpy())
    return lambda: seed(X.astype(np.float32) if X.dtype.itemsize < 4 else X)


def _partial_fit(library: ModuleType, X: Any, k: int) -> Call:
    size = max(X.shape[0] // _CHUNKS, k)
    chunks = [_rows(X, slice(start, start + size)) for start in range(0, X.shape[0], size)]

    def stream() -> None:
        model = library.MiniBatchKMeans(k, random_state=0)
        for chunk in chunks:
            model.partial_fit(chunk)

    return stream


def _sweep(library: ModuleType, X: Any, k: int) -> Call:
    ks = range(1, 11)
    if hasattr(library, "sweep"):
        return partial(library.sweep, X, ks, random_state=0)
    return lambda: [_fit(library, X, each)() for each in ks]


ENTRIES: dict[str, Entry] = {
    "fit": _fit,
    "weights": _weighted_fit,
    "n_init=10": partial(_fit, n_init=10),
    "predict": partial(_method, name="predict"),
    "transform": partial(_method, name="transform"),
    "score": partial(_method, name="score"),
    "kmeans_plusplus": _plusplus,
    "partial_fit": _partial_fit,
    "minibatch": lambda library, X, k: lambda: library.MiniBatchKMeans(k, random_state=0).fit(X),
    "sweep": _sweep,
}


def _bytes(X: Array) -> Array:
    low, high = np.percentile(X[:_SAMPLE_ROWS], [0.1, 99.9])
    return np.clip((X - low) * (255 / (high - low)), 0, 255).astype(np.uint8)


def _frame(X: Array) -> Any:
    """As a table is read: named columns of float64, and some of int64."""
    import pandas as pd

    columns = {f"x{index}": column.astype(np.float64) for index, column in enumerate(X.T)}
    whole = {name: np.rint(columns[name]).astype(np.int64) for name in list(columns)[::4]}
    return pd.DataFrame(columns | whole)


def _sparse(X: Array) -> Any:
    """Each column becomes 50, one for each band of its values, as a one-hot encoding does."""
    n, d = X.shape
    columns = _bytes(X).astype(np.int32) * 50 // 256 + 50 * np.arange(d, dtype=np.int32)
    starts = np.arange(0, n * d + 1, d, dtype=np.int32)
    return csr_array((X.ravel().astype(np.float64), columns.ravel(), starts), (n, 50 * d))


FORMS: dict[str, Callable[[Array], Any]] = {
    "float32": np.asarray,
    "float64": partial(np.asarray, dtype=np.float64),
    "uint8": _bytes,
    "float16": partial(np.asarray, dtype=np.float16),
    "fortran32": np.asfortranarray,
    "fortran64": partial(np.asfortranarray, dtype=np.float64),
    "frame": _frame,
    "sparse": _sparse,
}
