"""The distance from every row to every centre, to near float64 accuracy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.exact import distance
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    aligned,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, local, low_bits, lowest_bit, present, view
from kmeans_accel.backends.cpu.products import ROWS, multiply_tile
from kmeans_accel.backends.cpu.simd import (
    bits,
    convert,
    full,
    lane_numbers,
    least,
    load,
    minimum,
    multiply_add,
    sqrt,
    store,
    total,
    where,
)
from kmeans_accel.backends.cpu.source import Source, cells, row_address, row_at
from kmeans_accel.backends.cpu.threads import Team

_BLOCK = 6 * ROWS
_LIST, _PRODUCTS, _RIVALS = _BLOCK + 16, ROWS * LANES, _BLOCK * LANES
# |x|² + |c|² - 2x·c is recomputed directly if it cancels to this share of its terms. Of float64's
# 16 digits, that leaves 11 or more for a float64 result and 9 for a float32 one.
_CANCELLED = {4: 1e-6, 8: 1e-4}


class _PairwiseJob(Bundle):
    source: Source
    centers: Source
    origin: F64
    panels: F64
    """Centres less the origin: by panel of LANES centres, column and lane."""
    squares: F64
    cancelled: float
    safe_square: float
    suspect: I64
    matrix: U8
    single: int
    labels: I32
    runners_up: F64


@Kernel
def _measure_block(job: _PairwiseJob, block: int, scratch: U8) -> None:
    source, k, d, first = job.source, job.centers.n, job.source.d, block * _BLOCK
    n, rows = minimum(_BLOCK, source.n - first), view(at(scratch, source.buffer_size), np.float64)
    members, squares = local(np.int32, _LIST), local(np.float64, _BLOCK)
    products, rivals = local(np.float64, _PRODUCTS), local(np.float64, _RIVALS)
    for r in range(_LIST):
        members[r] = minimum(r, n - 1)
    for r in range(n):
        row, sums = row_at(source, first + r, scratch), full(0, np.float64, LANES)
        for column in range(0, d, LANES):
            values = cells(source, row, column) - load(job.origin, column, LANES)
            store(rows, r * d + column, values)
            sums = multiply_add(values, values, sums)
        squares[r] = total(sums)
        store(rivals, r * LANES, full(np.inf, np.float64, LANES))
        if not squares[r] < job.safe_square:
            job.suspect[0] = 1
    upcoming = row_address(source, first + _BLOCK)
    for j in range(0, k, LANES):
        for start in range(0, n, ROWS):
            multiply_tile(
                rows,
                at(members, start),
                d,
                at(job.panels, j * d),
                products,
                2,
                upcoming,
                source.stride if j == 0 else 0,
            )
            for r in range(start, minimum(start + ROWS, n)):
                terms, place = (
                    load(job.squares, j, LANES) + squares[r],
                    at(products, (r - start) * LANES),
                )
                lengths = multiply_add(load(place, 0, LANES), -2, terms)
                cancelled = ~bits(lengths > terms * job.cancelled) & low_bits(minimum(LANES, k - j))
                if cancelled:
                    store(place, 0, lengths)
                    row = row_at(source, first + r, scratch)
                    while cancelled:
                        lane = lowest_bit(cancelled)
                        cancelled &= cancelled - 1
                        place[lane] = distance(source, row, job.centers, j + lane)
                    lengths = load(place, 0, LANES)
                if present(job.labels):
                    lanes = lane_numbers(LANES) + j
                    lengths = where((lanes < k) & (lanes != job.labels[first + r]), lengths, np.inf)
                    store(rivals, r * LANES, minimum(lengths, load(rivals, r * LANES, LANES)))
                elif job.single:
                    singles = at(view(job.matrix, np.float32), (first + r) * k)
                    store(singles, j, convert(sqrt(lengths), np.float32), k)
                else:
                    store(at(view(job.matrix, np.float64), (first + r) * k), j, sqrt(lengths), k)
    for r in range(n if present(job.labels) else 0):
        job.runners_up[first + r] = least(load(rivals, r * LANES, LANES))


def _measure(team: Team, source: Source, centers: Source, **outputs: Any) -> _PairwiseJob:
    k, d = centers.n, centers.d
    origin, shifted = np.zeros(padded(d, LANES)), np.zeros((padded(k, LANES), d))
    origin[:d] = np.sort(centers.array[:: pieces(k, 7)], axis=0)[pieces(k, pieces(k, 7)) // 2]
    np.subtract(centers.array, origin[:d], out=shifted[:k])
    panels = aligned(shifted.size, np.float64)
    panels.reshape(-1, d, LANES)[:] = shifted.reshape(-1, LANES, d).transpose(0, 2, 1)
    job = _PairwiseJob(
        source=source,
        centers=centers,
        origin=origin,
        panels=panels,
        squares=np.einsum("ij,ij->i", shifted, shifted),
        suspect=np.zeros(1, np.int64),
        **outputs,
    )
    cost = _BLOCK * (d + pieces(k, LANES) * (d + 20))
    team.run(
        _measure_block,
        job,
        pieces(source.n, _BLOCK),
        cost,
        source.buffer_size + 8 * _BLOCK * d + 2 * LINE,
    )
    return job


def distance_matrix(
    team: Team, source: Source, centers: Source, safe_value: float
) -> tuple[NDArray[Any], bool]:
    """The Euclidean distances, and whether some cell may be NaN or beyond the safe value."""
    single = source.single and centers.single
    matrix = np.empty((source.n, centers.n), np.float32 if single else np.float64)
    job = _measure(
        team,
        source,
        centers,
        matrix=matrix.view(np.uint8),
        single=single,
        cancelled=_CANCELLED[matrix.itemsize],
        safe_square=(safe_value / 2) ** 2,
    )
    return matrix, bool(job.suspect[0]) or not np.abs(job.origin).max() < safe_value / 2


def runner_up_distances(team: Team, source: Source, centers: Source, labels: I32) -> F64:
    """Each row's squared distance to the nearest centre other than its own."""
    outputs = {"labels": labels, "runners_up": np.empty(source.n), "cancelled": _CANCELLED[4]}
    return _measure(team, source, centers, safe_square=np.inf, **outputs).runners_up
