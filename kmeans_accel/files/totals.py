"""Rows that are the sums of other rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files.table import Table

# A row may equal a sum by chance if that has few addends, or is not well above the largest.
_LEAST_ADDENDS = 5
_LEAST_GROWTH = 2
_SUBTOTAL_CELLS = 1 << 19


def set_totals_aside(
    table: Table,
    cells: NDArray[Any],
    chosen: list[int],
    sums: NDArray[Any],
    used: NDArray[np.bool_],
) -> list[str]:
    """Clear `used` for a row that is the sum of all others, and refuse subtotals.

    Such rows are known by their values, whatever their label or its language.
    """
    head = np.nan_to_num(cells[: max(_SUBTOTAL_CELLS // cells.shape[1], 64)][:, chosen])
    sizes = np.abs(head)
    with np.errstate(over="ignore", invalid="ignore"):
        for row in len(used) - 1 - int(used[::-1].argmax()), int(used.argmax()):
            values, others = cells[row, chosen], sizes[np.arange(len(head)) != row]
            addends = np.count_nonzero(others, axis=0), others.max(axis=0, initial=0)
            if _telling_sums(values, sums - values, *addends) >= 1:
                used[row] = False
                return [f"Left out {table.place(row)}, which is the total of the other rows."]
        addends = np.cumsum(sizes[:-1] > 0, axis=0), np.maximum.accumulate(sizes[:-1])
        subtotals = _telling_sums(head[1:], np.cumsum(head[:-1], axis=0), *addends) >= 2
    if subtotals.any():
        raise ValueError(
            f"{table.name}, {table.place(int(subtotals.argmax()) + 1)} is the sum of the rows "
            "above it. Remove the totals and subtotals."
        )
    return []


def _telling_sums(
    values: NDArray[Any], sums: NDArray[Any], n_addends: NDArray[Any], largest: NDArray[Any]
) -> NDArray[Any]:
    """For a row that equals these sums in every column, the columns where that is no chance."""
    equal = (np.abs(values - sums) <= 1e-4 * np.abs(sums)).all(axis=-1)
    telling = (n_addends >= _LEAST_ADDENDS) & (np.abs(sums) > _LEAST_GROWTH * largest)
    return np.asarray(equal * telling.sum(axis=-1))
