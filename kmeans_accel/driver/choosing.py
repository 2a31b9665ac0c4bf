"""The choice of k from a curve of SSE."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from kmeans_accel.backends.protocol import Floats, Indices, Rows
from kmeans_accel.driver.summary import Prepare
from kmeans_accel.driver.sweep import search_layouts

# With fewer rows per cluster, the score mostly rewards pairs that lie close by chance.
_LEAST_CLUSTER_SIZE = 3
# On log scales, the curve has a corner where it falls this many times faster than anywhere later,
# and not far slower than at its steepest, which rules out ripples in its tail.
_CORNER = 4.0
_STEEP = 0.4
# Clusters are clear when they score this many times what noise does, and more by so many standard
# errors, each about 1 / sqrt(rows).
_CLEAR = 1.05
_STANDARD_ERRORS = 3.0
_SAMPLE_ROWS = 2000
# The sample is dense even if the rows are not, so very wide rows give fewer.
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 1 << 22, 16
_SAMPLE_ROWS_PER_CLUSTER = 30
# Small samples of noise vary most and cost least, so up to this many are drawn of each kind.
_MAX_SAMPLES = 5


class Curve(NamedTuple):
    """The SSE at each of some rising ks."""

    ks: Indices
    sse: Floats
    total: float
    """The SSE at k = 1."""
    n: float
    """The number of rows: see `counted_rows`."""


class Shape(NamedTuple):
    """A sample along its principal axes, in units of the largest standard deviation."""

    spreads: Floats
    mean: Floats | None
    """Only angles depend on it."""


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
    curve: Curve, rows: Rows, prepare: Prepare, random_state: RandomState, angular: bool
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
    peak = int(calinski_harabasz(curve)[judged].argmax())
    if not sse[peak]:
        return _choose_without_error(curve, int(ks[peak]))
    corner = _last_corner(ks, sse, peak)
    k = int(ks[corner or peak])
    sign = "The SSE levels off sharply" if corner else "The Calinski-Harabasz score peaks"
    sign += f" at k = {k}"
    size = min(_effective_rows(rows), max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k))
    size = max(size, _LEAST_CLUSTER_SIZE * k)
    noise = _noise_separation(
        _shape_of(rows, random_state, angular), size, k, prepare, random_state
    )
    lead = (curve.total / float(sse[corner or peak]) - 1) / noise
    clear = lead > _CLEAR * math.exp(_STANDARD_ERRORS / math.sqrt(size))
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


def _last_corner(ks: Indices, sse: Floats, peak: int) -> int | None:
    """The last position past the peak at which the curve turns flat.

    Among many noisy columns the score peaks too early, however far apart the clusters lie.
    """
    slopes = -np.diff(np.log(sse)) / np.diff(np.log(ks))
    later = np.maximum.accumulate(slopes[::-1])[::-1]
    steep = slopes >= _STEEP * slopes.max(initial=0)
    (corners,) = np.nonzero(steep[:-1] & (slopes[:-1] > _CORNER * later[1:]))
    return int(corners[-1]) + 1 if len(corners) and corners[-1] >= peak else None


def _noise_separation(
    shape: Shape, size: int, k: int, prepare: Prepare, random_state: RandomState
) -> float:
    """The most that k clusters of uniform or Gaussian noise explain, over the SSE they leave."""
    separations = []
    for _ in range(min(_MAX_SAMPLES, math.ceil(_SAMPLE_ROWS / size))):
        for draw in random_state.uniform, random_state.normal:
            noise = draw(size=(size, len(shape.spreads)))
            noise *= shape.spreads / noise.std(axis=0)
            if shape.mean is not None:
                noise += shape.mean - noise.mean(axis=0)
            layouts = search_layouts(prepare(noise, None), [k], random_state, waves=0)
            separations.append(layouts[1].sse / layouts[k].sse - 1)
    return max(separations)


def _shape_of(rows: Rows, random_state: RandomState, angular: bool) -> Shape:
    count = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // rows.shape[1]))
    uniforms = (np.arange(count) + random_state.random_sample(count)) / count
    sample = rows.to_host(rows.take(rows.seeder().draw(uniforms))).astype(np.float64)
    mean = sample.mean(axis=0)
    sample -= sample[0].copy()
    _, spreads, axes = np.linalg.svd(sample - sample.mean(axis=0), full_matrices=False)
    if not spreads[0]:
        return Shape(np.ones(1), None)
    if not angular:
        return Shape(spreads / spreads[0], None)
    # What the axes leave of the mean goes into one more column, which does not vary.
    along = axes @ mean
    place = np.append(along, np.linalg.norm(mean - along @ axes)) * count**0.5
    return Shape(np.append(spreads, 0) / spreads[0], place / spreads[0])


def _effective_rows(rows: Rows) -> int:
    """The number of equally weighted rows whose mean would vary as much."""
    if rows.weights is None:
        return rows.shape[0]
    return round(1 / float(np.square(rows.weights / rows.weights.sum()).sum()))
