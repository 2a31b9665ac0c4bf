"""Distances from sparse rows to centres.

|x|² + |c|² - 2x·c needs only the row's stored entries. Where it cancels, or cannot tell two centres
apart, the distance is summed as it is defined, over the columns where either side is not zero. The
others add exactly nothing, so the labels are those of the dense form, ties included.
"""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans_accel.backends.cosine import ALIGNED
from kmeans_accel.backends.cpu.native import F64, I32, I64, U8, Bundle, Kernel, helper, pieces
from kmeans_accel.backends.cpu.operations import (
    at,
    call,
    local,
    low_bits,
    lowest_bit,
    prefetch,
    present,
    view,
)
from kmeans_accel.backends.cpu.simd import (
    HALF,
    bits,
    convert,
    full,
    lane_numbers,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    sqrt,
    store,
    where,
)
from kmeans_accel.backends.cpu.sparse.lexicon import (
    STRIDE,
    UNDERFLOW,
    Lexicon,
    center_cell,
    meets_no_center,
)
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats, Indices

_BLOCK = 256
CANCELLED = 2.0**-4
"""A distance below this share of |x|² + |c|² is summed again, as it is defined."""
# Each step on a bound is followed by one of these. They outweigh the rounding of any sum here, so
# that bounds which do not meet decide as the defined distances would.
_UP, _DOWN = 1 + 2.0**-19, 1 - 2.0**-19


class _Job(Bundle):
    source: SparseSource
    lexicon: Lexicon
    labels: I32
    rows: I64
    count: int
    distances: F64
    bounds: F64
    """By row: at least the distance to its centre, and at most that to any other."""
    largest_drift: float
    squares: F64
    matrix: U8
    single: int
    closest: F64
    weights: F64
    gains: F64
    """By block, a line of the lexicon's width."""


@helper
def _defined_distance(source: SparseSource, i: int, lexicon: Lexicon, j: int) -> Any:
    if present(source.scales):
        cosine = 0.0
        for place in range(source.starts[i], source.stops[i]):
            cosine += entry(source, i, place) * center_cell(lexicon, j, source.columns[place])
        if cosine < ALIGNED:
            return 2 - 2 * cosine
    columns, count = at(lexicon.columns, j * lexicon.d), lexicon.counts[j]
    result, passed = 0.0, 0
    for place in range(source.starts[i], source.stops[i] + 1):
        column = source.columns[place] if place < source.stops[i] else source.d
        while passed < count and columns[passed] <= column:
            value = center_cell(lexicon, j, columns[passed]) if columns[passed] < column else 0.0
            result += value * value
            passed += 1
        if column < source.d:
            gap = entry(source, i, place) - center_cell(lexicon, j, column)
            result += gap * gap
    return result


@helper
def _multiply(source: SparseSource, i: int, lexicon: Lexicon, products: F64) -> Any:
    """Write x·c for every centre, and return |x|²."""
    square, upcoming = local(np.float64, 1), source.starts[minimum(i + 2, source.n - 1)]
    prefetch(at(source.columns, upcoming))
    prefetch(at(source.values, upcoming * (4 if source.single else 8)))
    call(lexicon.multiply, lexicon, source, i, products, square)
    return square[0]


@Kernel
def _label_block(job: _Job, block: int, scratch: U8) -> None:
    """Each of the three terms, and the defined sum, is within (d + 2) · 2⁻⁵³ of its terms'
    magnitudes, and those come to at most 4 (|x|² + |c|²). The slack is twice that."""
    source, lexicon, products = job.source, job.lexicon, view(scratch, np.float64)
    slack, k, lows = (source.d + 8) * 2.0**-50, lexicon.k, at(products, lexicon.width + STRIDE)
    for i in range(block * _BLOCK, minimum((block + 1) * _BLOCK, source.n)):
        bounds = at(job.bounds, 2 * i)
        if present(job.bounds):
            bounds[0] = (bounds[0] + lexicon.drifts[job.labels[i]]) * _UP
            bounds[1] = (bounds[1] - job.largest_drift * _UP) * _DOWN
            if bounds[0] < bounds[1]:
                continue
        square, ceilings = _multiply(source, i, lexicon, products), full(np.inf, np.float64, HALF)
        for j in range(0, k, HALF):
            both, product = load(lexicon.squares, j, HALF) + square, load(products, j, HALF) * -2
            ceilings = minimum(multiply_add(both, 1 + slack, product), ceilings)
            store(lows, j, multiply_add(both, 1 - slack, product))
        ceiling, best, to_best = least(ceilings) + UNDERFLOW, -1, -1.0
        # Much text is at right angles to every centre of a start, and all those ties are exact.
        if present(source.scales) and lows[0] <= ceiling and meets_no_center(lexicon, source, i):
            ceiling = -np.inf
        for start in range(0, k, 64):
            alive = 0
            for offset in range(0, minimum(64, k - start), HALF):
                alive |= bits(load(lows, start + offset, HALF) <= ceiling) << offset
            while alive:
                j = start + lowest_bit(alive)
                alive &= alive - 1
                if best < 0:
                    best = j
                    continue
                if to_best < 0:
                    to_best = _defined_distance(source, i, lexicon, best)
                to_j = _defined_distance(source, i, lexicon, j)
                if to_j < to_best:
                    best, to_best = j, to_j
        job.labels[i] = best = maximum(best, 0)
        if present(job.bounds):
            others = full(np.inf, np.float64, HALF)
            for j in range(0, k, HALF):
                some = where(lane_numbers(HALF) != best - j, load(lows, j, HALF), np.inf)
                others = minimum(some, others)
            # If a rival was within the ceiling, these bounds meet.
            bounds[0] = sqrt(ceiling) if ceiling > 0 else np.inf
            bounds[1] = sqrt(maximum(least(others) - UNDERFLOW, 0))
        if present(job.distances):
            terms = lexicon.squares[best] + square
            length = products[best] * -2 + terms
            if length < terms * CANCELLED:
                length = _defined_distance(source, i, lexicon, best)
            job.distances[i] = length


@Kernel
def _measure_all_block(job: _Job, block: int, scratch: U8) -> None:
    source, lexicon, lengths = job.source, job.lexicon, view(scratch, np.float64)
    k, gains = lexicon.k, at(job.gains, block * lexicon.width)
    for i in range(block * _BLOCK, minimum((block + 1) * _BLOCK, source.n)):
        square, rivals = _multiply(source, i, lexicon, lengths), full(np.inf, np.float64, HALF)
        for j in range(0, k, HALF):
            terms = load(lexicon.squares, j, HALF) + square
            some = multiply_add(load(lengths, j, HALF), -2, terms)
            cancelled = bits(some < terms * CANCELLED) & low_bits(k - j)
            if cancelled:
                store(lengths, j, some)
                while cancelled:
                    other = j + lowest_bit(cancelled)
                    cancelled &= cancelled - 1
                    lengths[other] = _defined_distance(source, i, lexicon, other)
                some = load(lengths, j, HALF)
            if present(job.squares):
                store(at(job.squares, i * k), j, some, k)
                saved = maximum(full(job.closest[i], np.float64, HALF) - some, 0)
                weight = job.weights[i] if present(job.weights) else 1.0
                store(gains, j, multiply_add(saved, weight, load(gains, j, HALF)))
            elif present(job.labels):
                lanes = lane_numbers(HALF) + j
                rivals = minimum(where(lanes != job.labels[i], some, np.inf), rivals)
            elif job.single:
                store(
                    at(view(job.matrix, np.float32), i * k), j, convert(sqrt(some), np.float32), k
                )
            else:
                store(at(view(job.matrix, np.float64), i * k), j, sqrt(some), k)
        if present(job.labels):
            job.distances[i] = least(rivals)


@Kernel
def _measure_own_block(job: _Job, block: int, scratch: U8) -> None:
    source, lexicon = job.source, job.lexicon
    for position in range(block * _BLOCK, minimum((block + 1) * _BLOCK, job.count)):
        i = job.rows[position] if present(job.rows) else position
        j, product = np.int64(job.labels[i]), 0.0
        terms = lexicon.squares[j]
        for place in range(source.starts[i], source.stops[i]):
            value = entry(source, i, place)
            terms += value * value
            product += value * center_cell(lexicon, j, source.columns[place])
        length = terms - 2 * product
        if present(job.rows) or length < terms * CANCELLED:
            length = _defined_distance(source, i, lexicon, j)
        job.distances[position] = length


def _run(team: Team, kernel: Kernel, source: SparseSource, lexicon: Lexicon, **fields: Any) -> _Job:
    job = _Job(source=source, lexicon=lexicon, **{"count": source.n, **fields})
    cost = _BLOCK * (2 + source.row_entries) * (8 + lexicon.width / 4)
    team.run(kernel, job, pieces(job.count, _BLOCK), cost, 16 * (lexicon.width + STRIDE))
    return job


def nearest(
    team: Team, source: SparseSource, lexicon: Lexicon, distances: Floats | None = None
) -> I32:
    """`distances`, if given, receives each row's distance to that centre."""
    labels = np.empty(source.n, np.int32)
    return _run(team, _label_block, source, lexicon, labels=labels, distances=distances).labels


def reassign(
    team: Team, source: SparseSource, lexicon: Lexicon, labels: I32, bounds: Floats
) -> I32:
    """`nearest`, given the labels and bounds for the lexicon's last centres. Bounds are updated."""
    fields = {"labels": labels.copy(), "bounds": bounds, "largest_drift": lexicon.drifts.max()}
    return _run(team, _label_block, source, lexicon, **fields).labels


def own_distances(
    team: Team, source: SparseSource, lexicon: Lexicon, labels: I32, rows: Indices | None = None
) -> Floats:
    """Each row's distance to its centre or, to the last bit, that of these rows."""
    count = source.n if rows is None else len(rows)
    fields = {"labels": labels, "rows": rows, "count": count, "distances": np.empty(count)}
    return _run(team, _measure_own_block, source, lexicon, **fields).distances


def runner_up_distances(team: Team, source: SparseSource, lexicon: Lexicon, labels: I32) -> Floats:
    """Each row's distance to the nearest centre other than its own."""
    fields = {"labels": labels, "distances": np.empty(source.n)}
    return _run(team, _measure_all_block, source, lexicon, **fields).distances


def distance_matrix(
    team: Team, source: SparseSource, lexicon: Lexicon, dtype: DTypeLike
) -> NDArray[Any]:
    """The Euclidean distances, not squared."""
    matrix = np.empty((source.n, lexicon.k), dtype)
    fields = {"matrix": matrix.view(np.uint8), "single": matrix.dtype == np.float32}
    _run(team, _measure_all_block, source, lexicon, **fields)
    return matrix


def measure_gains(
    team: Team,
    source: SparseSource,
    lexicon: Lexicon,
    closest: Floats,
    weights: Floats | None,
    squares: Floats,
) -> Floats:
    """Write every distance to `squares`, and return how much each centre would lower `closest`."""
    gains = np.zeros((pieces(source.n, _BLOCK), lexicon.width))
    fields = {"closest": closest, "weights": weights, "squares": squares, "gains": gains}
    _run(team, _measure_all_block, source, lexicon, **fields)
    return gains.sum(axis=0)[: lexicon.k]
