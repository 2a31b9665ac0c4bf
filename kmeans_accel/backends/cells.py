"""The values that no backend can cluster, and the search for the first of them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Cells searched at a time, so that the search needs no copy of the data.
_SEARCH_CELLS = 1 << 18


class CellError(ValueError):
    """A cell of X is NaN, infinite or too large. `column` is an index or a name."""

    def __init__(self, value: float, row: int, column: int | str) -> None:
        super().__init__(value, row, column)
        self.value, self.row, self.column = value, row, column

    def __str__(self) -> str:
        place = f"at row {self.row}, column {self.column!r}"
        if np.isfinite(self.value):
            return f"X has {self.value:g} {place}, whose square overflows in sums. Rescale X."
        name = "NaN" if np.isnan(self.value) else "infinity"
        return f"X has {name} {place}. Drop or impute such rows."


def largest_safe_value(shape: tuple[int, int], weights: NDArray[np.float64] | None) -> float:
    """The magnitude up to which the weighted sum of all squared differences stays finite."""
    n, d = shape
    mass = n if weights is None else max(n, float(weights.sum()))
    return (sys.float_info.max / (4 * d) / mass) ** 0.5


def check_cells(X: NDArray[Any], limit: float) -> None:
    """Raise `CellError` for the first cell that is NaN or beyond ±limit.

    Backends call this only after their own fast pass has seen something suspect.
    """
    step = max(1, _SEARCH_CELLS // X.shape[1])
    for start in range(0, len(X), step):
        safe = np.abs(X[start : start + step]) <= np.float64(limit)
        if not safe.all():
            row, column = divmod(int(safe.argmin()), X.shape[1])
            raise CellError(float(X[start + row, column]), start + row, column)
