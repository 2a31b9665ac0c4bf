"""The choice of k from a curve of SSE."""

import math
from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.protocol import Floats, Indices, Rows
from kmeans_accel.driver.noise import noise_like
from kmeans_accel.driver.sweep import Tools

# With fewer rows per cluster, the score mostly rewards pairs that lie close by chance.
_LEAST_CLUSTER_SIZE = 3
# Below this many, chance still lifts the score and steepens the curve.
_TRUSTED_CLUSTER_SIZE = 10
# On log scales, the curve has a corner where it falls this many times faster than in the next few
# steps, and more by the ripples that chance makes in small clusters, or that few steps can hide.
_CORNER = 1.3
_STEPS = 3
_RIPPLE = 4.5
# Halving every cluster makes a corner too, so a true one has this share of the steepest slope.
_STEEP = 0.3
# Without a corner, the curve must end less steep than this share of its slope at the peak.
_LEVELLED = 0.85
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


class Candidate(NamedTuple):
    k: int
    sse: float
    sign: str
    """What points to this k, as the start of a sentence."""
    levelled: bool
    """Whether the curve is flatter after it."""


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


def choose(curve: Curve, rows: Rows, angular: bool, tools: Tools) -> Choice:
    """The k that stands out, if it lies inside the range and its clusters beat those of noise."""
    if not curve.total:
        return Choice(None, "All rows are equal.")
    if curve.ks[-1] == 1:
        return Choice(None, "Only k = 1 was tried: widen the range.")
    enough = (curve.ks > 1) & (curve.ks * _LEAST_CLUSTER_SIZE <= curve.n)
    if not enough.any():
        return Choice(None, "There are too few rows per cluster to judge any k in the range.")
    judged = curve._replace(ks=curve.ks[enough], sse=curve.sse[enough])
    if not judged.sse[-1]:
        return _choose_without_error(curve, int(judged.ks[judged.sse.argmin()]))
    size, on_a_line = _effective_rows(rows), rows.shape[1] == 1
    k, sse, sign, levelled = _candidate(judged, size, on_a_line)
    noise = noise_like(rows, size, k, angular, tools)
    lead = (curve.total / sse - 1) / noise.separation
    chances = _CHANCES_ON_A_LINE if on_a_line else _CHANCES
    clear = lead > _CLEAR * math.exp(chances / math.sqrt(noise.size - 2 * k))
    if k == curve.ks[-1]:
        doubt = "" if clear else ", and no better than on noise"
        return Choice(None, f"{sign}, the last one tried{doubt}: widen the range.")
    if k == curve.ks[0] > 2:
        return Choice(None, f"{sign}, the first one tried: widen the range downwards.")
    if not clear:
        return Choice(None, f"{sign}, but noise of the same shape clusters about as well.")
    if k == judged.ks[-1] and k > 2:
        return Choice(None, f"{sign}, but there are too few rows to judge any higher k.")
    if not levelled:
        return Choice(None, f"{sign}, but the SSE falls as steeply to the end: widen the range.")
    return Choice(k, f"{sign}, scoring {lead:.3g} times as high as noise of the same shape.")


def _choose_without_error(curve: Curve, k: int) -> Choice:
    if k == 2 or k - 1 in curve.ks:
        return Choice(k, f"The data has just {k} distinct rows.")
    return Choice(None, f"The data has at most {k} distinct rows: widen the range downwards.")


def _candidate(curve: Curve, size: int, on_a_line: bool) -> Candidate:
    """The peak of the score, unless the curve has a corner elsewhere.

    Among many noisy columns the score peaks too early, however far apart the clusters lie. On few
    rows in few columns it peaks too late.
    """
    ks, sse, total, _ = curve
    scores, name = calinski_harabasz(curve), "Calinski-Harabasz score"
    if on_a_line:
        # There, even noise has a score that grows in step with k.
        scores, name = scores / ks, f"{name} over k"
    slopes = -np.diff(np.log([total, *sse])) / np.diff(np.log([1, *ks]))
    peak, trusted = int(scores.argmax()), max(1, int(np.sum(ks * _TRUSTED_CLUSTER_SIZE <= size)))
    corner = _last_corner(ks, size, slopes, scores, int(scores[:trusted].argmax()))
    at = peak if corner is None else corner
    end = slopes[peak + 1 : max(trusted, peak + 1 + _STEPS)][-_STEPS:]
    levelled = corner is not None or bool(end.sum() <= _LEVELLED * len(end) * slopes[peak])
    sign = f"The {name} peaks" if at == peak else "The SSE levels off sharply"
    return Candidate(int(ks[at]), float(sse[at]), f"{sign} at k = {ks[at]}", levelled)


def _last_corner(ks: Indices, size: int, slopes: Floats, scores: Floats, peak: int) -> int | None:
    """The last position at which the curve turns flat, from shortly before this peak on."""
    if peak == len(ks) - 1:
        return None
    steep = _STEEP * slopes[peak:].max()
    near = scores[peak] * math.exp(-_DRIFT / math.sqrt(size))
    for at in reversed(range(len(ks) - 1)):
        later = slopes[at + 1 : at + 1 + _STEPS]
        ripple = math.exp(_RIPPLE / len(later) * math.sqrt(ks[at] / size))
        if slopes[at] > max(_CORNER * ripple * later.max(), steep):
            # A higher score after it must come from chance, not from a steeper fall.
            drifted = slopes[at] >= slopes[at : max(at, int(scores.argmax())) + 1].max()
            return at if drifted and (at >= peak or scores[at] >= near) else None
    return None


def _effective_rows(rows: Rows) -> int:
    """The number of equally weighted rows whose mean would vary as much."""
    if rows.weights is None:
        return rows.shape[0]
    return round(1 / float(np.square(rows.weights / rows.weights.sum()).sum()))
