"""How well data of some shape would cluster if it had no clusters."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from kmeans_accel.backends.protocol import Floats, Rows
from kmeans_accel.driver.sweep import Tools, propose_roughly

_SAMPLE_ROWS = 2000
_SAMPLE_ROWS_PER_CLUSTER = 30
# The sample of the data is dense even if its rows are not, so very wide rows give fewer.
_SAMPLE_CELLS, _LEAST_SAMPLE_ROWS = 1 << 21, 16
# Clusters of noise cut its longest axes. Of the others, they explain only what any groups would.
_AXES = 32
# Small samples of noise vary most and cost least, so up to this many are drawn.
_MAX_SAMPLES = 6


class Shape(NamedTuple):
    """A sample along its longest principal axes."""

    spreads: Floats
    rest: float
    """The variance along all the other axes."""
    mean: Floats | None
    """If only angles count: the mean along the axes, then the length of what they leave out."""


class Noise(NamedTuple):
    """How k clusters did on noise."""

    separation: float
    """The SSE that they explain, over the SSE that they leave."""
    size: int
    """The rows in each sample."""


def noise_like(rows: Rows, n: int, k: int, angular: bool, tools: Tools) -> Noise:
    """Cluster a uniform box with the covariance of these rows, which count as n.

    Gaussian noise needs no test of its own: it clusters worse, or within the margin for chance.
    """
    size = max(3 * k, min(n, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * k)))
    shape = _shape_of(_sample(rows, tools.random_state), angular)
    cells = size, len(shape.spreads)
    separations = [
        _separation(tools.random_state.random_sample(cells), shape, k, tools)
        for _ in range(min(_MAX_SAMPLES, math.ceil(_SAMPLE_ROWS / size)))
    ]
    return Noise(sum(separations) / len(separations), size)


def _separation(noise: Floats, shape: Shape, k: int, tools: Tools) -> float:
    n = len(noise)
    noise -= noise.sum(axis=0) / n
    noise *= shape.spreads * np.sqrt(n / np.einsum("ij,ij->j", noise, noise))
    if shape.mean is not None:
        noise = np.pad(noise, ((0, 0), (0, 1))) + shape.mean
        noise /= np.linalg.norm(noise, axis=1, keepdims=True)
    proposals = propose_roughly(noise, k, tools)
    total = proposals[1].sse / n + shape.rest
    left = proposals[k].sse / n + shape.rest * (n - k) / (n - 1)
    if shape.mean is not None:
        # Unit rows of variance v have a mean of length √(1 - v), which is their average cosine.
        total, left = (each / (1 + math.sqrt(max(1 - each, 0))) for each in (total, left))
    return total / left - 1 if left else math.inf


def _sample(rows: Rows, random_state: RandomState) -> Floats:
    n, d = rows.shape
    count = min(_SAMPLE_ROWS, max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS // d))
    if rows.weights is None and n <= count:
        drawn = np.arange(n)
    else:
        drawn = rows.seeder().draw((np.arange(count) + random_state.random_sample(count)) / count)
    return rows.to_host(rows.take(drawn)).astype(np.float64)


def _shape_of(sample: Floats, angular: bool) -> Shape:
    n, d = sample.shape
    mean = sample.mean(axis=0)
    sample -= sample[0].copy()
    sample -= sample.mean(axis=0)
    if not sample.any():
        return Shape(np.ones(1), 0.0, None)
    if not angular:
        sample /= np.abs(sample).max()
    products = (sample.T @ sample if d <= n else sample @ sample.T) / n
    if not angular:
        variances = np.linalg.eigvalsh(products).clip(0)
        return Shape(np.sqrt(variances[-_AXES:]), float(variances[:-_AXES].sum()), None)
    variances, axes = np.linalg.eigh(products)
    rest, axes = max(float(variances[:-_AXES].sum()), 0), axes[:, -_AXES:]
    # With more columns than rows, the axes came out in terms of the rows.
    along = mean @ (axes if d <= n else np.linalg.qr(sample.T @ axes[:, ::-1]).Q[:, ::-1])
    beside = math.sqrt(max(mean @ mean - along @ along, 0) + rest)
    return Shape(np.sqrt(variances[-_AXES:].clip(0)), rest, np.append(along, beside))
