"""An order of the centres that puts near ones in one panel, so that a row's bounds are tight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_POWER_STEPS = 2


def neighbourly_order(points: NDArray[Any], unit: int) -> NDArray[np.int32]:
    """Cut the points in two across their longest direction, again and again, in whole units.

    It uses `einsum` because BLAS's threads would spin on into the kernels that follow.
    """
    order = np.arange(len(points), dtype=np.int32)
    pending = [order]
    while pending:
        members = pending.pop()
        if len(members) <= unit:
            continue
        cloud = points[members]
        cloud -= cloud.mean(axis=0)
        heights = np.einsum("ij,j->i", cloud, cloud[0])
        for _ in range(_POWER_STEPS):
            heights /= np.abs(heights).max() or 1
            heights = np.einsum("ij,j->i", cloud, np.einsum("ij,i->j", cloud, heights))
        members[:] = members[heights.argsort()]
        half = -(-len(members) // unit) // 2 * unit
        pending += [members[:half], members[half:]]
    return order
