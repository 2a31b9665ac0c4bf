"""The choice of k from a curve of SSE."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.protocol import Floats, Indices, Rows
from kmeans_accel.driver.noise import noise_like
from kmeans_accel.driver.sweep import Tools

# With fewer rows per cluster, the score mostly rewards pairs that lie close by chance.
_LEAST_CLUSTER_SIZE = 3
# On log scales, the curve has a corner where it falls this many times faster than in the next few
# steps, and more by the ripples that chance makes in small clusters, or that few steps can hide.
_CORNER = 1.3
_STEPS = 3
_RIPPLE = 4.5
# Halving every cluster makes a corner too, so a true one has this share of the steepest slope.
_STEEP = 0.3
# Chance changes a log score by about 1 / sqrt(rows). It can carry the peak past a corner by this
# many times as much.
_DRIFT = 6.0
# Clusters are clear when they score this many times what noise does, and more by such chances.
_CLEAR = 1.05
_CHANCES, _CHANCES_ON_A_LINE = 2.5, 5.0


class Curve(NamedTuple):
    """The SSE at each of some rising ks."""

    ks: Indices
    sse: Floats
    total: float
    """The SSE at k = 1."""
    n: float
    """The number of rows: see `counted_rows`."""


class Choice(NamedTuple):
    k: int | None
    reason: str


def counted_rows(rows: Rows) -> float:
    """Weights count as repeats of their rows, unless they average less than 1."""
    if rows.weights is None:
        return rows.shape[0]
    return float(max(rows.weights.sum(), np.count_nonzero(rows.weights)))


def calinski_harabasz(curve: Curve) -> Floats:
    """Variance between clusters over variance within them. NaN unless 1 < k < n."""
    ks, sse, total, n = curve
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where((ks > 1) & (ks < n), (total - sse) / sse * (n - ks) / (ks - 1), np.nan)


def elbow(curve: Curve) -> int | None:
    """The k that lies farthest below the straight line between the curve's ends."""
    ks, sse = curve.ks, curve.sse
    depths = np.interp(ks, ks[[0, -1]], sse[[0, -1]]) - sse
    return int(ks[depths.argmax()]) if depths.max() > 0 else None


def choose(
    curve: Curve, rows: Rows, angular: bool, tools: Tools
) -> Choice:
    """The k that stands out, if it lies inside the range and its clusters beat those of noise."""
    if not curve.total:
        return Choice(None, "All rows are equal.")
    if curve.ks[-1] == 1:
        return Choice(None, "Only k = 1 was tried: widen the range.")
    judged = (curve.ks > 1) & (curve.ks * _LEAST_CLUSTER_SIZE <= curve.n)
    if not judged.any():
        return Choice(None, "There are too few rows per cluster to judge any k in the range.")
    ks, sse = curve.ks[judged], curve.sse[judged]
    if not sse[-1]:
        return _choose_without_error(curve, int(ks[sse.argmin()]))
    scores, name = calinski_harabasz(curve)[judged], "Calinski-Harabasz score"
    if rows.shape[1] == 1:
        # On a line, even noise has a score that grows in step with k.
        scores, name = scores / ks, f"{name} divided by k"
    chosen = _candidate(curve._replace(ks=ks, sse=sse), scores)
    k = int(ks[chosen])
    sign = f"The {name} peaks" if chosen == scores.argmax() else "The SSE levels off sharply"
    sign += f" at k = {k}"
    noise = noise_like(rows, k, angular, tools)
    lead = (curve.total / float(sse[chosen]) - 1) / noise.separation
    chances = _CHANCES_ON_A_LINE if rows.shape[1] == 1 else _CHANCES
    clear = lead > _CLEAR * math.exp(chances / math.sqrt(noise.size - 2 * k))
    if k == curve.ks[-1]:
        doubt = "" if clear else ", and no better than on noise"
        return Choice(None, f"{sign}, the last one tried{doubt}: widen the range.")
    if k == curve.ks[0] > 2:
        return Choice(None, f"{sign}, the first one tried: widen the range downwards.")
    if not clear:
        return Choice(None, f"{sign}, but noise of the same shape clusters about as well.")
    if k == ks[-1] and k > 2:
        return Choice(None, f"{sign}, but there are too few rows to judge any higher k.")
    return Choice(k, f"{sign}, scoring {lead:.3g} times as high as noise of the same shape.")


def _choose_without_error(curve: Curve, k: int) -> Choice:
    if k == 2 or k - 1 in curve.ks:
        return Choice(k, f"The data has just {k} distinct rows.")
    return Choice(None, f"The data has at most {k} distinct rows: widen the range downwards.")


def _candidate(curve: Curve, scores: Floats) -> int:
    """The position of the curve's last corner, unless that lies well before the peak score.

    Among many noisy columns the score peaks too early, however far apart the clusters lie. On few
    rows in few columns it peaks too late.
    """
    ks, sse, total, n = curve
    peak = int(scores.argmax())
    if peak == len(ks) - 1:
        return peak
    slopes = -np.diff(np.log([total, *sse])) / np.diff(np.log([1, *ks]))
    steep = _STEEP * slopes[peak:].max()
    near = scores[peak] * math.exp(-_DRIFT / math.sqrt(n))
    for at in reversed(range(len(ks) - 1)):
        later = slopes[at + 1 : at + 1 + _STEPS]
        sharp = later.max() * _CORNER * math.exp(_RIPPLE / len(later) * math.sqrt(ks[at] / n))
        if slopes[at] > max(sharp, steep) and (at >= peak or scores[at] >= near):
            return at
    return peak
