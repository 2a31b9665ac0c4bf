"""A weighted sample on which a search can look for better centres than those of a fit."""

import numpy as np
from numpy.random import RandomState

from kmeans_accel.backends.drawing import locate
from kmeans_accel.backends.protocol import Rows
from kmeans_accel.driver.lloyd import Fit
from kmeans_accel.driver.summary import MOST_DENSE_COLUMNS, Prepare

# Centres fit a sample better than its source by about one part in its rows per cluster. Between
# these counts, it has as many rows as make so many cells.
_LEAST_PER_CLUSTER, _MOST_PER_CLUSTER, _CELLS = 128, 2048, 1 << 22
# A search among all rows is finer, so a sample must be this many times smaller.
_LEAST_SAVING = 8
# Beside the rows drawn by weight, this share as many are drawn by their error.
_FAR_SHARE = 1 / 8


def sample_around(rows: Rows, fit: Fit, prepare: Prepare, random_state: RandomState) -> Rows:
    """Rows on which any centres have about their true SSE. Few rows stand for themselves.

    A plain sample would miss small, far groups. Those with no centre are drawn by their error, and
    the others are at least stood in for by their centre. Each row counts inversely to its chance.
    """
    (n, d), k = rows.shape, len(fit.centers)
    size = k * min(_MOST_PER_CLUSTER, max(_LEAST_PER_CLUSTER, _CELLS // (k * d)))
    if n < _LEAST_SAVING * size or d > MOST_DENSE_COLUMNS:
        return rows
    far = rows.draw(fit.centers, int(size * _FAR_SHARE), int(random_state.randint(2**31 - 1)))
    if not len(far.rows):
        return rows
    uniforms = random_state.random_sample(size)
    if rows.weights is None:
        picks = np.union1d((uniforms * n).astype(np.int64), far.rows)
        weights = np.ones(len(picks))
    else:
        picks = np.union1d(locate(rows.weights, uniforms)[0], far.rows)
        weights = rows.weights[picks]
    X, centers = rows.to_host(rows.take(picks)), rows.to_host(fit.centers)
    labels, distances = prepare(X, None).closest(centers)
    plain_chances = -np.expm1(-size * weights / far.weights.sum())
    far_chances = np.minimum(weights * distances / fit.inertia * (far.mass / far.priorities[-1]), 1)
    weights = weights / (plain_chances + far_chances * (1 - plain_chances))
    missed = np.bincount(labels, minlength=k) == 0
    return prepare(np.concatenate([X, centers[missed]]), np.append(weights, far.weights[missed]))
