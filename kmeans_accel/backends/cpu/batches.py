"""Mini-batches of dense rows: gathering one, and adding it to a codebook."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    helper,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import at, prefetch, present, view
from kmeans_accel.backends.cpu.simd import (
    full,
    load,
    minimum,
    multiply_add,
    sqrt,
    store,
    total,
)
from kmeans_accel.backends.cpu.source import (
    Source,
    cells,
    prefetch_cells,
    row_address,
    row_at,
    set_cells,
)
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Codebook, Floats, Indices

_BLOCK = 64
_CLUSTERS_PER_BLOCK = 4
# Below this, squares underflow and an axis would be noise.
_LEAST_SPREAD = 1e-300


class _GatherJob(Bundle):
    source: Source
    indices: I64
    count: int
    batch: U8


@Kernel
def _gather_block(job: _GatherJob, block: int, scratch: U8) -> None:
    source, size = job.source, job.source.row_bytes
    for place in range(block * _BLOCK, minimum((block + 1) * _BLOCK, job.count)):
        row = row_address(source, job.indices[place])
        upcoming = row_address(
            source, job.indices[minimum(place + source.lookahead, job.count - 1)]
        )
        for offset in range(0, size, LINE):
            prefetch(at(upcoming, offset))
            store(at(job.batch, place * size), offset, load(row, offset, LINE, size), size)


def gather(team: Team, source: Source, indices: Indices, batch: NDArray[Any]) -> None:
    """Copy these rows into a C-ordered array of their own dtype."""
    job = _GatherJob(source=source, indices=indices, count=len(indices), batch=batch.view(np.uint8))
    team.run(_gather_block, job, pieces(job.count, _BLOCK), _BLOCK * (20 + source.row_bytes // 8))


class Book(Bundle):
    """A `Codebook`, with a batch's rows and their share in it."""

    means: Source
    masses: F64
    axes: Source
    spreads: F64
    members: Members
    weights: F64
    errors: F64
    width: int

    def __init__(self, team: Team, book: Codebook, labels: I32, weights: Floats | None) -> None:
        k, d = book.means.shape
        super().__init__(
            means=Source(book.means),
            masses=book.masses,
            axes=Source(book.axes),
            spreads=book.spreads,
            members=members_of(team, labels, k),
            weights=weights,
            errors=np.zeros(k),
            width=padded(d, LANES),
        )


@helper
def settle(book: Book, j: int, pull: F64, stretch: F64, weight: float, error: float) -> None:
    """Add rows to cluster j, given their weighted sums of g, g (g·axis), 1 and |g|²."""
    mean, axis, d = row_address(book.means, j), row_address(book.axes, j), book.means.d
    book.masses[j] += weight
    book.errors[j] = error
    # No part of the new axis is larger than this, so that its squares cannot overflow.
    size, mass, spread = book.spreads[j] + error, book.masses[j], book.spreads[j]
    squares = full(0, np.float64, LANES)
    for column in range(0, d, LANES):
        moved = cells(book.means, mean, column) + load(pull, column, LANES) / mass
        set_cells(book.means, mean, column, moved)
        turned = multiply_add(cells(book.axes, axis, column), spread, load(stretch, column, LANES))
        turned *= 1 / size
        store(stretch, column, turned)
        squares = multiply_add(turned, turned, squares)
    length = sqrt(total(squares))
    if size > _LEAST_SPREAD and length > 0:
        book.spreads[j] = length * size
        for column in range(0, d, LANES):
            set_cells(book.axes, axis, column, load(stretch, column, LANES) * (1 / length))


class _AbsorbJob(Bundle):
    source: Source
    book: Book


@Kernel
def _absorb_block(job: _AbsorbJob, block: int, scratch: U8) -> None:
    source, book, members, d = job.source, job.book, job.book.members, job.source.d
    gaps = view(at(scratch, source.buffer_size), np.float64)
    pull, stretch = at(gaps, book.width), at(gaps, 2 * book.width)
    first = block * _CLUSTERS_PER_BLOCK
    for j in range(first, minimum(first + _CLUSTERS_PER_BLOCK, members.k)):
        mean, axis, added, error = row_address(book.means, j), row_address(book.axes, j), 0.0, 0.0
        for column in range(0, 2 * book.width, LANES):
            store(pull, column, full(0, np.float64, LANES))
        for place in range(members.starts[j], members.starts[j + 1]):
            i = members.rows[place]
            upcoming = row_address(source, members.rows[minimum(place + 1, source.n - 1)])
            row, weight = row_at(source, i, scratch), 1.0
            if present(book.weights):
                weight = book.weights[i]
            squares = heights = full(0, np.float64, LANES)
            for column in range(0, d, LANES):
                prefetch_cells(source, upcoming, column)
                gap = cells(source, row, column) - cells(book.means, mean, column)
                squares = multiply_add(gap, gap, squares)
                heights = multiply_add(gap, cells(book.axes, axis, column), heights)
                store(gaps, column, gap)
            height = total(heights) * weight
            for column in range(0, d, LANES):
                gap = load(gaps, column, LANES)
                store(pull, column, multiply_add(gap, weight, load(pull, column, LANES)))
                store(stretch, column, multiply_add(gap, height, load(stretch, column, LANES)))
            added += weight
            error += weight * total(squares)
        if added:
            settle(book, j, pull, stretch, added, error)


def absorb(team: Team, source: Source, book: Book) -> Floats:
    """Add labelled rows to the book, and return their errors by cluster."""
    k, job = book.members.k, _AbsorbJob(source=source, book=book)
    cost = _CLUSTERS_PER_BLOCK * (1 + source.n / k) * (30 + source.d)
    scratch_size = source.buffer_size + 24 * book.width
    team.run(_absorb_block, job, pieces(k, _CLUSTERS_PER_BLOCK), cost, scratch_size)
    return book.errors
