"""Columns whose numbers name the rows, and measure nothing."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files.table import Table
from kmeans_accel.spool import row_blocks

# Fewer whole numbers than this may follow one another by chance.
_LEAST_COUNT = 10
# These names mark an ID even if values repeat, and those only if they do not.
_ID_NAME = re.compile(r"^(id|uuid) |(^| )(u?u?id|(customer|user|client|product|order|item)id)$")
_KEY_NAME = re.compile(r"^(|index|idx|row|unnamed \d+|index level \d+)$|(^| )(no|nr|number|key)$")


def is_named_id(name: str, values: NDArray[Any]) -> bool:
    """Whether a column holds whole numbers under a name such as `store_id`."""
    return bool(_ID_NAME.search(_words(name))) and _are_whole(values)


def row_name_kind(table: Table, position: int, values: NDArray[Any]) -> str | None:
    """What a column is if its numbers only name the rows."""
    # Most columns soon show a fraction or a repeat, and so need no whole sort.
    for part in values[:256], values[:65_536], values:
        ordered = np.sort(part[np.isfinite(part)])
        if not (_are_whole(ordered) and np.diff(ordered).all()):
            return None
    if len(ordered) < 2:
        return None
    counts = ordered[-1] - ordered[0] == len(ordered) - 1
    if counts and len(ordered) >= _LEAST_COUNT:
        return "numbers the rows"
    name = table.header[position]
    is_key = _KEY_NAME.search(_words(name)) and (name.isascii() or _words(name))
    if is_key and any(table.header) and (name.strip() or position == 0):
        return "numbers the rows" if counts else "an ID"
    if position == 0 and any(re.match(r"\s*0\d\d", cell) for cell in table.texts(0, count=256)):
        return "an ID"
    return None


def _words(name: str) -> str:
    """A name as lower-case words: `CustomerID` gives `customer id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _are_whole(values: NDArray[Any]) -> bool:
    parts = (values[rows].copy() for rows in row_blocks(values[:, None]))
    return not any((part > np.floor(part)).any() for part in parts)
