"""`Groups` for a backend that gains nothing from them, and must only give the same answer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.protocol import Floats, Groups, Indices

# Distances that are held at a time.
_MOST_PAIRS = 1 << 22


def keep_to_groups(
    labels: NDArray[Any],
    centers: NDArray[Any],
    groups: Groups,
    measure: Callable[[Indices, Floats], Floats],
) -> None:
    """Relabel the few rows that do not see their nearest centre.

    `measure` is `transform` for some of the rows.
    """
    rows, step = np.arange(len(labels)), 1 + _MOST_PAIRS // len(centers)
    order = measure(rows, groups.guides).argsort(axis=1, kind="stable")
    seen = order.argsort(axis=1) < groups.probes
    strays = np.flatnonzero(~seen[rows, groups.homes[labels]])
    for start in range(0, len(strays), step):
        part = strays[start : start + step]
        distances = measure(part, centers.astype(np.float64, copy=False))
        labels[part] = np.where(seen[part][:, groups.homes], distances, np.inf).argmin(axis=1)
