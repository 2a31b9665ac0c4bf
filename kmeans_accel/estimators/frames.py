"""The cells of pandas data frames, which scikit-learn's checks take far longer to get."""

import sys
from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.layout import rows_of_columns
from kmeans_accel.backends.cpu.threads import Team

# Asking pandas for a column takes as long as copying this many of its cells once more.
_LEAST_ROWS = 32_768


def is_pandas(X: Any) -> bool:
    """Whether this is a pandas data frame. Asking imports nothing."""
    return isinstance(X, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def plain_cells(frame: Any, n_threads: int | None) -> Any:
    """An array if every column holds NumPy numbers, and otherwise the frame."""
    dtypes = set(frame.dtypes.tolist())
    if not dtypes or not all(isinstance(each, np.dtype) and each.kind in "biuf" for each in dtypes):
        return frame
    dtype = np.result_type(*dtypes)
    if dtype == np.float64 and len(frame) >= _LEAST_ROWS:
        columns = [column.to_numpy() for _, column in frame.items()]
        # Columns of one array need no copy yet.
        if any(column.base is not columns[0].base for column in columns):
            return rows_of_columns(Team(n_threads), columns)
    return frame.to_numpy(dtype)
