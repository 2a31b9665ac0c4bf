"""The memory that a job takes, and how to cut up one that does not fit."""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.cpu.native import pieces
from kmeans_accel.backends.protocol import Array, Job
from kmeans_accel.backends.sliced import Sliced

# Host bytes for each cell of the centres: in a pass (the driver's copies, the totals being merged
# and one piece's sums), and in each piece that is kept (sums, means and packed centres).
_PASS_CENTER_BYTES, _KEPT_CENTER_BYTES = 96, 40
_KEPT_PIECE_BYTES = 64 << 10
# Host bytes for each row: labels and one pair of bounds, which a partition cannot do without; the
# distances and sorting of the costliest question; and what a piece may spend to speed up one pass.
_LEAST_ROW_BYTES, _QUESTION_ROW_BYTES, _PASS_ROW_BYTES = 20, 88, 40
# The same for rows that stay whole, whose seeder needs less, with the labels of the best run.
_WHOLE_ROW_BYTES = 64
# One pass over whole rows takes labels and bounds, and for the cosine scales and weights.
_ONE_PASS_ROW_BYTES, _COSINE_ROW_BYTES = 12, 16
# With fewer centres, one pass never repays a sorted copy of narrow rows.
_LEAST_SORTED_CLUSTERS = 256
# Device bytes beside X: its float16 copy, and each row's bounds, queues and shortlist.
_DEVICE_CELL_BYTES, _DEVICE_ROW_BYTES = 2, 160
# A piece in use, the one being read ahead, and the buffer of the library that reads it.
_COPIES = 3
# Shares of the limit, once the centres have theirs. The rest is for threads and the allocator.
_PASS_SHARE, _NOTES_SHARE, _KEPT_SHARE = 0.25, 0.05, 0.6
# Larger pieces gain nothing, and reading ahead should not push the piece in use out of the cache.
_MOST_PIECE_BYTES = 256 << 20
_LEAST_PIECE_ROWS = 16
# Keeping less than this share of the rows saves less time than larger pieces do in that room.
_LEAST_KEPT = 1 / 8


class Plan(NamedTuple):
    """How rows stream."""

    piece_rows: int
    pass_job: Job
    kept: int
    """The number of pieces, from the first on, that stay prepared between passes."""
    kept_job: Job
    notes_bytes: int
    """The room for values of which each row has one, such as labels."""


def device_bytes(X: Array) -> int:
    """What all of X takes on a GPU."""
    return X.nbytes + X.size * _DEVICE_CELL_BYTES + len(X) * _DEVICE_ROW_BYTES


def host_bytes(X: Array, job: Job) -> int:
    """The most that the CPU backend allocates for all of X, when nothing holds it back."""
    (n, d), k, row_bytes = X.shape, job.n_clusters, X.shape[1] * X.dtype.itemsize
    if job.fitting:
        # A fit on narrow rows has a second copy during k-means||.
        screen = 2 * (4 * d + 8) if d < 64 else d + 24
        # A bound for every 16 centres, slabs of sums, and a copy of the distinct rows.
        bounds = min(k // 4, 2 * row_bytes + (40 << 20) // n)
        extras = bounds + d // 8 + row_bytes // (2 + 2 * (d > 63))
        per_row = _LEAST_ROW_BYTES + _WHOLE_ROW_BYTES + screen + extras
    else:
        sorted_copy = (4 * d + 16) * (d < 64 and k >= _LEAST_SORTED_CLUSTERS)
        per_row = _ONE_PASS_ROW_BYTES + sorted_copy + _COSINE_ROW_BYTES * (job.metric == "cosine")
    return n * (per_row + _copied_bytes(X)) + _PASS_CENTER_BYTES * k * d


def plan_stream(X: Array, job: Job, limit: int, device_limit: int | None) -> Plan:
    """Keep a little of every piece if that fits, since bounds save the most; else the first few."""
    (n, d), k, copied = X.shape, job.n_clusters, _copied_bytes(X)
    # The answer of `transform` has k values for each row.
    pass_row_bytes = _QUESTION_ROW_BYTES + _PASS_ROW_BYTES + _COPIES * copied
    pass_row_bytes += 8 * k * (not job.fitting)
    least = _PASS_CENTER_BYTES * k * d + int(_LEAST_PIECE_ROWS * pass_row_bytes / _PASS_SHARE)
    if limit < least:
        raise ValueError(
            f"{k:,} centres of {d:,} columns need {least:,} bytes, and memory_limit, which by "
            f"default comes from the free memory, is {limit:,}. Raise it, or use fewer clusters."
        )
    room = limit - _PASS_CENTER_BYTES * k * d
    device_rows = np.inf
    if device_limit is not None and device_limit < device_bytes(X):
        device_rows = device_limit * n / device_bytes(X)

    def rows_in(share: float) -> int:
        return _piece_rows(X, min(share * room / pass_row_bytes, _PASS_SHARE * device_rows))

    rows = rows_in(_PASS_SHARE)
    count = pieces(n, rows)
    needed = rows * (_LEAST_ROW_BYTES + copied) + _KEPT_CENTER_BYTES * k * d + _KEPT_PIECE_BYTES
    # Rows that are held anyway are worth their screen copy too.
    memory = max(int(_KEPT_SHARE * room / count) - needed, rows * copied // 3)
    kept = int(min(count, _KEPT_SHARE * min(room / (needed + memory), device_rows / rows)))
    if not job.fitting or kept < _LEAST_KEPT * count:
        rows, kept = rows_in(_PASS_SHARE + _KEPT_SHARE), 0
    return Plan(
        piece_rows=rows,
        pass_job=job._replace(fitting=False, memory=rows * _PASS_ROW_BYTES),
        kept=kept,
        kept_job=job._replace(memory=memory),
        notes_bytes=4 * n + int(_NOTES_SHARE * room),
    )


def _piece_rows(X: Array, most: float) -> int:
    """Pieces are even, and end where stored chunks do, so that none is unpacked twice."""
    most = min(most, _MOST_PIECE_BYTES * len(X) / X.nbytes)
    unit = X.chunk_rows if isinstance(X, Sliced) and X.chunk_rows <= most else 1
    units = pieces(len(X), unit)
    return unit * pieces(units, pieces(units, max(1, int(most / unit))))


def _copied_bytes(X: Array) -> int:
    """The bytes of a row, unless kernels can read it where it lies."""
    run = X[:2]
    in_place = (
        isinstance(run, np.ndarray)
        and run.dtype.isnative
        and run.flags.aligned
        and (run.strides[1] == run.itemsize or run.shape[1] == 1)
    )
    return 0 if in_place else X.shape[1] * X.dtype.itemsize
