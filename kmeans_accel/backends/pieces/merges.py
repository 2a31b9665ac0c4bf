"""The answer for two runs of rows, from each one's. The first run has the lower rows."""

import numpy as np

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.pieces.piece import Survey
from kmeans_accel.backends.protocol import Moments, Outliers, Totals


def merge_surveys(first: Survey | CellError, second: Survey | CellError) -> Survey | CellError:
    if isinstance(first, CellError):
        return first
    if isinstance(second, CellError):
        return second
    n = first.n + second.n
    share, step = second.n / n, second.moments.mean - first.moments.mean
    within = (1 - share) * first.moments.variance + share * second.moments.variance
    moments = Moments(first.moments.mean + share * step, within + share * (1 - share) * step**2)
    return Survey(n, moments, first.backend, first.directed + second.directed)


def merge_totals(first: Totals, second: Totals) -> Totals:
    """Each mean steps from the heavier side's towards the other's.

    So the mean of equal rows is that very row, and a light row takes no digits from a heavy one.
    """
    weights = first.weights + second.weights
    swapped = second.weights > first.weights
    shares = np.where(swapped, -first.weights, second.weights) / np.where(weights > 0, weights, 1)
    means = second.means - first.means
    means *= shares[:, None]
    means += np.where(swapped[:, None], second.means, first.means)
    return Totals(means, weights, first.sizes + second.sizes, first.moved + second.moved)


def merge_outliers(first: Outliers, second: Outliers, count: int) -> Outliers:
    both = Outliers._make(map(np.concatenate, zip(first, second, strict=True)))
    farthest = np.argsort(-both.distances, kind="stable")[:count]
    return Outliers._make(field[farthest] for field in both)
