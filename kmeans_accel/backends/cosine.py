"""What the backends share in reading rows at unit length, for a `Job` whose metric is "cosine"."""

import numpy as np

from kmeans_accel.backends.protocol import Floats, Rows

FAINT, MAGNIFIED = 2.0**-900, 2.0**500
"""A squared length below the first may have underflowed, and is taken again times the second."""

ALIGNED = 0.5
"""From this cosine up, the distance is summed from differences, which keep more digits. Below it,
it is 2 - 2x·c, so that centres at equal angles tie exactly, as all do for a row of zeros."""

RIGHT_ANGLE = 2**0.5
"""What `transform` gives for a row of zeros."""

NO_DIRECTIONS = 'Every row of X is zero or has no weight, so metric="cosine" finds no angles.'


def without_zero_rows(weights: Floats | None, scales: Floats) -> Floats | None:
    """The weights, but 0 for rows that have no direction."""
    if scales.all():
        return weights
    return (scales != 0) * (np.float64(1) if weights is None else weights)


def require_directions(rows: Rows) -> None:
    """Refuse a fit in which `without_zero_rows` has left no weight."""
    if rows.weights is not None and not rows.weights.any():
        raise ValueError(NO_DIRECTIONS)
