"""Mini-batches of dense rows: gathering one, and adding it to a codebook."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.members import Members, members_of
from kmeans_accel.backends.cpu.native import (
    F64,
    I32,
    LINE,
    U8,
    Bundle,
    Kernel,
    aligned,
    helper,
    padded,
    pieces,
)
from kmeans_accel.backends.cpu.operations import address, at, local, prefetch, present, view
from kmeans_accel.backends.cpu.simd import (
    HALF,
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
    half_cells,
    prefetch_cells,
    row_address,
    row_at,
    set_cells,
)
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Codebook, Floats, Indices

_BLOCK = 64
_SLAB_ROWS, _FEW_CLUSTERS = 4096, 64
# Rows whose sums stay in registers between trips to the scratch.
_RUN = 6
# Below this, squares underflow and an axis would be noise.
_LEAST_SPREAD = 1e-300


def picked(values: Floats | None, indices: Indices) -> Floats | None:
    """A batch's weights or scales."""
    return None if values is None else values[indices]


class _GatherJob(Bundle):
    source: Source
    batch: U8


@Kernel
def _gather_block(job: _GatherJob, block: int, scratch: U8) -> None:
    source, size = job.source, job.source.row_bytes
    for i in range(block * _BLOCK, minimum((block + 1) * _BLOCK, source.n)):
        row, upcoming = row_address(source, i), row_address(source, i + source.lookahead)
        for offset in range(0, size, LINE):
            prefetch(at(upcoming, offset))
            store(at(job.batch, i * size), offset, load(row, offset, LINE, size), size)


def gathered(team: Team, rows: Source) -> Source:
    """A copy of the picked rows, side by side in their own dtype."""
    batch = np.empty((rows.n, rows.d), rows.array.dtype)
    job = _GatherJob(source=rows, batch=batch.view(np.uint8))
    team.run(_gather_block, job, pieces(rows.n, _BLOCK), _BLOCK * (20 + rows.row_bytes // 8))
    return Source(batch, rows.scales)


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
            axes=None if book.axes is None else Source(book.axes),
            spreads=book.spreads,
            members=members_of(team, labels, k),
            weights=weights,
            errors=np.zeros(k),
            width=padded(d, LANES),
        )


@helper
def settle(book: Book, j: int, pull: F64, stretch: F64, weight: float, error: float) -> None:
    """Add rows to cluster j, given their weighted sums of g, g (g·axis), 1 and |g|²."""
    book.masses[j] += weight
    book.errors[j] = error
    mean, mass, d = row_address(book.means, j), book.masses[j], book.means.d
    for column in range(0, d, LANES):
        moved = cells(book.means, mean, column) + load(pull, column, LANES) / mass
        set_cells(book.means, mean, column, moved)
    if not present(book.spreads):
        return
    # No part of the new axis is larger than `size`, so that its squares cannot overflow.
    axis, spread, size = row_address(book.axes, j), book.spreads[j], book.spreads[j] + error
    squares = full(0, np.float64, LANES)
    for column in range(0, d, LANES):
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


@helper
def _height(source: Source, row: U8, book: Book, j: int, upcoming: U8) -> Any:
    """The row's gap from mean j, along its axis."""
    mean, axis = row_address(book.means, j), row_address(book.axes, j)
    heights = full(0, np.float64, LANES)
    for column in range(0, source.d, LANES):
        prefetch_cells(source, upcoming, column)
        gap = cells(source, row, column) - cells(book.means, mean, column)
        heights = multiply_add(gap, cells(book.axes, axis, column), heights)
    return total(heights)


@Kernel
def _absorb_cluster(job: _AbsorbJob, j: int, scratch: U8) -> None:
    source, book, members = job.source, job.book, job.book.members
    pull = view(at(scratch, _RUN * source.buffer_size), np.float64)
    stretch, zero = at(pull, book.width), full(0, np.float64, LANES)
    rows, upcoming = local(np.int64, _RUN), local(np.int64, _RUN)
    weights, heights = local(np.float64, _RUN), local(np.float64, _RUN)
    mean, added, squares = row_address(book.means, j), 0.0, zero
    next_mean = row_address(book.means, j + 1)
    for start in range(members.starts[j], members.starts[j + 1], _RUN):
        count = minimum(_RUN, members.starts[j + 1] - start)
        for r in range(count):
            i, later = members.rows[start + r], minimum(start + count + r, source.n - 1)
            row = row_at(source, i, at(scratch, r * source.buffer_size))
            rows[r], upcoming[r] = (
                address(row),
                address(row_address(source, members.rows[later])),
            )
            weights[r], heights[r] = book.weights[i] if present(book.weights) else 1.0, 0
            added += weights[r]
            if present(book.spreads):
                following = members.rows[minimum(start + r + 1, source.n - 1)]
                heights[r] = _height(source, row, book, j, row_address(source, following))
        for column in range(0, source.d, LANES):
            middle, pulls, stretches, errors = cells(book.means, mean, column), zero, zero, zero
            prefetch_cells(book.means, next_mean, column)
            if start > members.starts[j]:
                pulls, stretches = load(pull, column, LANES), load(stretch, column, LANES)
            for r in range(count):
                prefetch_cells(source, view(upcoming[r], np.uint8), column)
                gap = cells(source, view(rows[r], np.uint8), column) - middle
                weighted = gap * weights[r]
                pulls += weighted
                stretches = multiply_add(weighted, heights[r], stretches)
                errors = multiply_add(weighted, gap, errors)
            squares += errors
            store(pull, column, pulls)
            store(stretch, column, stretches)
    if added:
        settle(book, j, pull, stretch, added, total(squares))


def absorb(team: Team, source: Source, book: Book) -> Floats:
    """Add labelled rows to the book, and return their errors by cluster."""
    k, job = book.members.k, _AbsorbJob(source=source, book=book)
    cost = (1 + source.n / k) * (30 + source.d)
    scratch_size = _RUN * source.buffer_size + 16 * book.width
    team.run(_absorb_cluster, job, k, cost, scratch_size)
    return book.errors


class _PullJob(Bundle):
    source: Source
    means: Source
    labels: I32
    weights: F64
    width: int
    sums: F64
    """By slab and cluster: `width` weighted sums of g, and then those of 1 and |g|²."""


@Kernel
def _pull_slab(job: _PullJob, slab: int, scratch: U8) -> None:
    source, means = job.source, job.means
    for i in range(slab * _SLAB_ROWS, minimum((slab + 1) * _SLAB_ROWS, source.n)):
        row, upcoming = row_at(source, i, scratch), row_address(source, i + source.lookahead)
        mean, weight = (
            row_address(means, job.labels[i]),
            job.weights[i] if present(job.weights) else 1.0,
        )
        sums = at(job.sums, (slab * means.n + job.labels[i]) * (job.width + HALF))
        squares = full(0, np.float64, HALF)
        for column in range(0, source.d, HALF):
            prefetch(at(upcoming, column * source.cell_bytes))
            gap = half_cells(source, row, column) - half_cells(means, mean, column)
            store(sums, column, multiply_add(gap, weight, load(sums, column, HALF)))
            squares = multiply_add(gap * weight, gap, squares)
        sums[job.width] += weight
        sums[job.width + 1] += total(squares)


def add_rows(
    team: Team, source: Source, labels: I32, weights: Floats | None, book: Codebook
) -> Floats:
    """`absorb`, but in row order where there are too few clusters to share out by."""
    (k, d), slabs = book.means.shape, pieces(source.n, _SLAB_ROWS)
    if book.axes is not None or k > _FEW_CLUSTERS or slabs < 2:
        return absorb(team, source, Book(team, book, labels, weights))
    width = padded(d, HALF)
    sums = aligned(slabs * k * (width + HALF), np.float64, 0).reshape(slabs, k, -1)
    job = _PullJob(
        source=source,
        means=Source(book.means),
        labels=labels,
        weights=weights,
        width=width,
        sums=sums,
    )
    team.run(_pull_slab, job, slabs, _SLAB_ROWS * (20 + d), source.buffer_size)
    sums = sums.sum(axis=0)
    book.masses[:] += sums[:, width]
    book.means[:] += sums[:, :d] / np.where(book.masses > 0, book.masses, 1)[:, None]
    return sums[:, width + 1]
