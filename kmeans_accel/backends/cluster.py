"""Rows in a Dask array, each piece prepared on the worker that holds it."""

import threading
from collections.abc import Iterable
from functools import partial, reduce
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from numpy.typing import DTypeLike

from kmeans_accel.backends.memory import default_limit
from kmeans_accel.backends.pieces.piece import Piece, PrepareWhole
from kmeans_accel.backends.pieces.rows import Merge, PiecedRows, Question
from kmeans_accel.backends.protocol import Array, Floats, Job

# Each piece costs a task and a set of totals in every pass, so small chunks are joined until
# their rows outweigh both, but not past Dask's own size for a chunk.
_ENOUGH_BYTES, _ENOUGH_ROWS_PER_CLUSTER = 32 << 20, 256
_JOINED_BYTES = 128 << 20
# Answers that one task merges, so that the client receives one however large the cluster is.
_FAN_IN = 16


class _Resident:
    """A piece as a task's result. A copy that Dask moves or spills prepares itself again."""

    def __init__(self, *parts: Any) -> None:
        self._parts, self._piece, self._lock = parts, Piece(*parts), threading.Lock()

    def answer(self, question: Question) -> Any:
        with self._lock:
            return question(self._piece)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Resident, self._parts

    def __sizeof__(self) -> int:
        """What moving it would cost, by which the scheduler sends tasks to it instead."""
        return int(self._piece.X.nbytes)


def _settle(blocks: list[list[Array]], shape: tuple[int, int], dtype: Any, *rest: Any) -> _Resident:
    start, weights, job, prepare = rest
    runs = [row[0] if len(row) == 1 else np.concatenate(row, axis=1) for row in blocks]
    X = runs[0] if len(runs) == 1 else np.concatenate(runs)
    if hasattr(X, "nnz") or X.shape != shape:
        raise ValueError(
            f"The Dask array should have a dense {shape} block at row {start}, but it has a "
            f"{type(X).__name__} of {X.shape}. Make its chunks dense, or persist it first."
        )
    if np.ma.isMaskedArray(X):
        X = np.where(X.mask, np.nan, X.data)
    return _Resident(start, X.astype(dtype, copy=False), weights, job, prepare)


class DaskRows(PiecedRows):
    """X has known chunk sizes. Results with an entry for each row are lazy Dask arrays."""

    kind = "dask"

    def __init__(
        self, X: Array, weights: Floats | None, job: Job, prepare: Any, n_threads: int | None
    ) -> None:
        client = _current_client()
        threads = (client and list(client.nthreads().values())) or [CPU_COUNT]
        self._chunks = X.chunks[0]
        row_bytes = X.nbytes / len(X)
        enough = max(_ENOUGH_BYTES / row_bytes, _ENOUGH_ROWS_PER_CLUSTER * job.n_clusters)
        groups = _joined(
            self._chunks, min(enough, _JOINED_BYTES / row_bytes, len(X) / sum(threads))
        )
        self._sizes = [sum(self._chunks[chunk] for chunk in group) for group in groups]
        super().__init__(X, weights, job, np.cumsum([0, *self._sizes[:-1]]))
        # Dask runs a task on each of its threads, so a piece gets more only if pieces are few.
        n_threads = n_threads or max(1, min(*threads, sum(threads) // len(groups)))
        whole: PrepareWhole = partial(prepare, n_threads=n_threads)
        blocks = X.to_delayed()

        def pieces(job: Job) -> list[Delayed]:
            return [
                dask.delayed(_settle, name=None, pure=False)(
                    blocks[group].tolist(),
                    (size, X.shape[1]),
                    X.dtype,
                    start,
                    None if weights is None else weights[start : start + size],
                    _opaque(job),
                    _opaque(whole),
                )
                for group, start, size in zip(
                    groups, self.starts.tolist(), self._sizes, strict=True
                )
            ]

        self._lazy = self._pieces = pieces(job._replace(fitting=False))
        # With no cluster to hold them, rows that do not fit are computed again in every pass.
        if job.fitting and (client or 2 * X.nbytes < default_limit()):
            self._pieces = list(dask.persist(*pieces(job)))

    def ask(self, question: Question, merge: Merge, pieces: Iterable[int] | None = None) -> Any:
        chosen = self._pieces if pieces is None else [self._pieces[piece] for piece in pieces]
        answers = _answers(chosen, question)
        while len(answers) > 1:
            name, fold = f"merge-{uuid4().hex}", dask.delayed(partial(reduce, merge), "merge")
            answers = [
                fold(answers[first : first + _FAN_IN], dask_key_name=(name, first))
                for first in range(0, len(answers), _FAN_IN)
            ]
        return answers[0].compute(optimize_graph=False)

    def by_row(self, question: Question, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Made from X and not from the prepared pieces, which it would keep on the workers."""
        parts = [
            da.from_delayed(answer, (size, *shape[1:]), dtype)
            for answer, size in zip(_answers(self._lazy, question), self._sizes, strict=True)
        ]
        return da.concatenate(parts).rechunk({0: self._chunks})


def _answers(pieces: list[Delayed], question: Question) -> list[Delayed]:
    name, shared = f"answer-{uuid4().hex}", _opaque(question)
    answer = dask.delayed(_Resident.answer, "answer")
    return [answer(piece, shared, dask_key_name=(name, i)) for i, piece in enumerate(pieces)]


def _opaque(value: Any) -> Delayed:
    """One copy in the graph, which Dask neither searches nor hashes."""
    return dask.delayed(value, name=f"question-{uuid4().hex}", traverse=False)


def _joined(sizes: Iterable[int], most: float) -> list[list[int]]:
    """The chunks that have rows, in runs of at most so many rows, or else alone."""
    groups: list[list[int]] = []
    rows = np.inf
    for chunk, size in enumerate(sizes):
        if size and rows + size > most:
            groups.append([])
            rows = 0
        if size:
            groups[-1].append(chunk)
            rows += size
    return groups


def _current_client() -> Any:
    """The client that Dask would compute with, or None."""
    return getattr(dask.base.get_scheduler(), "__self__", None)
