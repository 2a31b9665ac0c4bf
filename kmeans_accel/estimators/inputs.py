"""Checks on data, weights and centres. Cell values are checked by the backend, as it reads them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from scipy.sparse import csr_array, issparse
from sklearn.utils import check_array

from kmeans_accel.backends.cells import CellError, largest_safe_value
from kmeans_accel.backends.choice import is_dask
from kmeans_accel.backends.cpu.sparse.survey import is_canonical
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.gpu.arrays import as_cupy, is_on_device, on_host
from kmeans_accel.backends.protocol import Array, Floats
from kmeans_accel.backends.sliced import Sliced, is_sliced
from kmeans_accel.estimators.frames import is_pandas, plain_cells

_NUMBER_KINDS = "biuf"
_MOST_SPARSE_COLUMNS = 2**31 - 1
_NOT_NUMBERS = "Column {!r} of X holds text or dates, not numbers. Drop or encode it."


def as_rows(X: Any, n_threads: int | None = 1) -> Array:
    """X as a non-empty 2-D array of real numbers, in its own dtype and uncopied if it is one.

    It is a CuPy array if X is on a GPU, a Dask array for Dask's, `Sliced` for an array that is read
    by slices, a CSR array for sparse X, and otherwise a NumPy array.
    """
    if is_pandas(X):
        X = plain_cells(X, n_threads)
    elif not isinstance(X, np.ndarray):
        if issparse(X):
            return _as_csr(X, n_threads)
        if is_on_device(X):
            return _check_rows(as_cupy(X))
        if is_dask(X):
            return _check_rows(_as_dask_array(X))
        if is_sliced(X):
            return _check_rows(Sliced(X))
    if type(X) is not np.ndarray or X.ndim != 2 or not X.size or X.dtype.kind not in _NUMBER_KINDS:
        X = _convert(X)
    return X if X.dtype.itemsize <= 8 else X.astype(np.float64)


def _as_csr(X: Any, n_threads: int | None) -> Array:
    """With rising columns and no repeats. It shares X's arrays only if they need no change."""
    _check_rows(X)
    if X.shape[1] > _MOST_SPARSE_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns; the limit is {_MOST_SPARSE_COLUMNS:,}.")
    plain = (
        X.format == "csr" and X.dtype in (np.float32, np.float64) and X.indices.dtype == np.int32
    )
    if plain and is_canonical(Team(n_threads), X):
        return X if isinstance(X, csr_array) else csr_array(X)
    # New objects, because checks rewrite attributes, and kernels must not trust cached flags.
    if X.format in ("csr", "csc", "bsr"):
        X = type(X)((X.data, X.indices, X.indptr), X.shape)
        try:
            X.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
    X = csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X if X.dtype.itemsize <= 8 else X.astype(np.float64)


def _as_dask_array(X: Any) -> Array:
    """With its chunks' sizes known, which may take a pass over them."""
    if hasattr(X, "columns"):
        for name, dtype in X.dtypes.items():
            if dtype.kind not in _NUMBER_KINDS:
                raise ValueError(_NOT_NUMBERS.format(name))
        plain = all(isinstance(dtype, np.dtype) for dtype in X.dtypes)
        X = X.astype(np.result_type(*X.dtypes) if plain else np.float64)
    if hasattr(X, "to_dask_array"):
        X = X.to_dask_array()
    if X.dtype.kind == "f" and X.dtype.itemsize > 8:
        X = X.astype(np.float64)
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def _check_rows(X: Array) -> Array:
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"Expected a 2D array with rows and columns, got shape {X.shape}.")
    if X.dtype.kind not in _NUMBER_KINDS:
        raise ValueError(f"X holds {X.dtype}, which is not supported. Convert it to float32.")
    return X


def _convert(X: Any) -> NDArray[Any]:
    if hasattr(X, "__dlpack__") and not hasattr(X, "__array__"):
        X = np.from_dlpack(X)
    if np.ma.isMaskedArray(X) and np.ma.is_masked(X):
        X = np.where(X.mask, np.nan, X.data)
    try:
        array = check_array(X, ensure_all_finite=False, input_name="X")
        if array.dtype == object:
            array = array.astype(np.float64)
    except (ValueError, TypeError):
        _refuse_other_columns(X)
        raise
    if array.dtype.kind not in _NUMBER_KINDS:
        raise ValueError(f"X holds {array.dtype}, not numbers. Convert it to numbers first.")
    return array


def _refuse_other_columns(table: Any) -> None:
    """Raise an error that names a data frame's first column of something other than numbers."""
    for name in getattr(table, "columns", ()):
        column = np.asarray(table[name])
        if column.dtype.kind in "mMSU" or any(isinstance(cell, str) for cell in column):
            raise ValueError(_NOT_NUMBERS.format(name))


def as_weights(sample_weight: ArrayLike | None, n: int) -> Floats | None:
    """One finite, non-negative float64 per row, not all zero, on the host."""
    if sample_weight is None:
        return None
    weights = np.asarray(on_host(sample_weight), dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}: one per row.")
    heaviest = weights.max()
    if not (weights.min() >= 0 and heaviest < np.inf):
        row = int((np.isfinite(weights) & (weights >= 0)).argmin())
        raise ValueError(
            f"sample_weight is {weights[row]} at row {row}. "
            "Weights must be finite and not negative."
        )
    if heaviest == 0:
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    if not 1e-100 <= heaviest <= 1e100:
        raise ValueError(
            f"The largest sample_weight is {heaviest:g}, so a weighted sum overflows or "
            "underflows. Rescale the weights to between 1e-100 and 1e100."
        )
    return np.require(weights, requirements=["C", "A"])


def as_centers(centers: Any, dtype: DTypeLike, name: str) -> NDArray[Any]:
    """A C-ordered host copy of centres that a caller gave."""
    array = as_rows(on_host(centers))
    array = np.array(array.toarray() if issparse(array) else array, dtype=dtype, order="C")
    require_usable(array, name)
    return array


def require_usable(array: NDArray[Any], name: str) -> None:
    """Raise unless distances to these centres are finite."""
    if not max(array.max(), -array.min()) <= np.float64(largest_safe_value(array.shape, None)):
        raise ValueError(f"{name} has a value that is NaN, infinite or too large to square.")


def as_start(centers: Any, k: int, d: int, dtype: DTypeLike) -> NDArray[Any]:
    """The centres given by `init`, which must be k × d."""
    start = as_centers(centers, dtype, "init")
    mismatch = f"The shape of the initial centers {start.shape} does not match the number of"
    if len(start) != k:
        raise ValueError(f"{mismatch} clusters {k}.")
    if start.shape[1] != d:
        raise ValueError(f"{mismatch} features of the data {d}.")
    return start


def read_only(X: Array) -> Array:
    """A view through which a caller's function cannot change the rows."""
    if is_on_device(X):
        return X.copy()  # CuPy has no read-only arrays.
    if not isinstance(X, np.ndarray):
        return X.stored if isinstance(X, Sliced) else X.copy()
    view = X.view()
    view.flags.writeable = False
    return view


def require_enough_rows(n: int, n_clusters: int) -> None:
    if n < n_clusters:
        raise ValueError(f"n_samples={n} should be >= n_clusters={n_clusters}.")


@contextmanager
def naming_columns(table: Any) -> Iterator[None]:
    """Let a `CellError` give the column's name, if the table has names."""
    try:
        yield
    except CellError as error:
        if not hasattr(table, "columns"):
            raise
        raise CellError(error.value, error.row, table.columns[error.column]) from None
