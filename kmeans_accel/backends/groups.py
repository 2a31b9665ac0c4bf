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
    groups: Groups,
    to_guides: Floats,
    to_centers: Callable[[Indices], Floats],
) -> None:
    """Relabel the few rows that do not see their nearest centre. Distances are as `transform`'s."""
    seen = to_guides.argsort(axis=1, kind="stable").argsort(axis=1) < groups.probes
    strays = np.flatnonzero(~seen[np.arange(len(labels)), groups.homes[labels]])
    step = 1 + _MOST_PAIRS // len(groups.homes)
    for start in range(0, len(strays), step):
        part = strays[start : start + step]
        labels[part] = np.where(seen[part][:, groups.homes], to_centers(part), np.inf).argmin(
            axis=1
        )
