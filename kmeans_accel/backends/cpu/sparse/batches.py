"""Adding sparse rows to a codebook: their sums, less so many times the mean, are those of gaps."""

import numpy as np

from kmeans_accel.backends.cpu.batches import Book, settle
from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.native import U8, Bundle, Kernel
from kmeans_accel.backends.cpu.operations import at, present, view
from kmeans_accel.backends.cpu.simd import full, load, maximum, multiply_add, store, total
from kmeans_accel.backends.cpu.source import cell, cells, row_address
from kmeans_accel.backends.cpu.sparse.source import SparseSource, entry, prefetch_row
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Floats


class _AbsorbJob(Bundle):
    source: SparseSource
    book: Book


@Kernel
def _absorb_cluster(job: _AbsorbJob, j: int, scratch: U8) -> None:
    source, book, members, d = job.source, job.book, job.book.members, job.source.d
    if members.starts[j] == members.starts[j + 1]:
        return
    pull, stretch = view(scratch, np.float64), at(view(scratch, np.float64), book.width)
    # With no axes the heights go unused, and any line will do.
    axes = book.axes if present(book.spreads) else book.means
    mean, axis = row_address(book.means, j), row_address(axes, j)
    zero = squares = heights = full(0, np.float64, LANES)
    for column in range(0, d, LANES):
        values = cells(book.means, mean, column)
        squares = multiply_add(values, values, squares)
        heights = multiply_add(values, cells(axes, axis, column), heights)
        store(pull, column, zero)
        store(stretch, column, zero)
    added = error = lifted = 0.0
    for member in range(members.starts[j], members.starts[j + 1]):
        prefetch_row(source, members, member)
        i, square, height = members.rows[member], total(squares), -total(heights)
        weight = book.weights[i] if present(book.weights) else 1.0
        for place in range(source.starts[i], source.stops[i]):
            value, column = entry(source, i, place), source.columns[place]
            square += value * (value - 2 * cell(book.means, mean, column))
            pull[column] += value * weight
        if present(book.spreads):
            for place in range(source.starts[i], source.stops[i]):
                height += entry(source, i, place) * cell(axes, axis, source.columns[place])
            for place in range(source.starts[i], source.stops[i]):
                stretch[source.columns[place]] += entry(source, i, place) * weight * height
        added += weight
        lifted += weight * height
        error += weight * maximum(square, 0)
    for column in range(0, d, LANES):
        values = cells(book.means, mean, column)
        store(pull, column, multiply_add(values, -added, load(pull, column, LANES)))
        store(stretch, column, multiply_add(values, -lifted, load(stretch, column, LANES)))
    if added:
        settle(book, j, pull, stretch, added, error)


def absorb(team: Team, source: SparseSource, book: Book) -> Floats:
    """Add labelled rows to the book, and return their errors by cluster."""
    k = book.members.k
    cost = 2 * source.d + source.n / k * (20 + 10 * source.row_entries)
    team.run(_absorb_cluster, _AbsorbJob(source=source, book=book), k, cost, 16 * book.width)
    return book.errors
