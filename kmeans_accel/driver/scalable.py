"""k-means||: seeding in a few passes, from Bahmani et al., "Scalable k-means++" (2012).

Each pass draws many rows at once by their mass. Those rows, weighted by the rows nearest to them,
are then clustered in memory.
"""

import numpy as np
from numpy.random import RandomState

from kmeans_accel.backends.protocol import Array, Rows
from kmeans_accel.driver.lloyd import Stopping, best_run
from kmeans_accel.driver.seeding import plusplus_rows, random_rows
from kmeans_accel.driver.summary import Prepare

# A pass draws k rows, but at least so many: fewer would leave the outcome to chance.
_LEAST_DRAWN = 32
_LEAST_DRAWS = 3
# A far group can take all of a pass's draws and hide a nearer one. Serving it removes most of the
# mass, so passes go on until one leaves this share.
_SETTLED = 0.5
# Runs on the drawn rows cost little beside one pass.
_RUNS, _STOPPING = 3, Stopping(max_iter=30, shift=0.0)


def scalable_centers(rows: Rows, k: int, random_state: RandomState, prepare: Prepare) -> Array:
    """k starting centres, on the host."""
    candidates = rows.to_host(rows.take(random_rows(rows, 1, random_state)))
    mass, draws = np.inf, 0
    while True:
        drawn = rows.draw(candidates, max(k, _LEAST_DRAWN), int(random_state.randint(2**31 - 1)))
        settled = drawn.mass > _SETTLED * mass or draws >= k
        if not len(drawn.rows) or (draws >= _LEAST_DRAWS and settled):
            break
        candidates = np.concatenate([candidates, rows.to_host(rows.take(drawn.rows))])
        mass, draws = drawn.mass, draws + 1
    serving = drawn.weights > 0
    if np.count_nonzero(serving) <= k:
        return np.resize(candidates[serving], (k, rows.shape[1]))
    few = prepare(candidates[serving], drawn.weights[serving])
    starts = (few.take(plusplus_rows(few, k, random_state)) for _ in range(_RUNS))
    return few.to_host(best_run(few, starts, _STOPPING).centers)
