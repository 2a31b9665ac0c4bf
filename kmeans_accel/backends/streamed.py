"""Rows that pass through memory a piece at a time."""

import mmap
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans_accel.backends.footprint import Plan
from kmeans_accel.backends.pieces.piece import Piece, PrepareWhole
from kmeans_accel.backends.pieces.rows import Merge, PiecedPartition, PiecedRows, Question
from kmeans_accel.backends.protocol import Array, Floats
from kmeans_accel.spool import new_array


class StreamedRows(PiecedRows):
    """X is a NumPy array, which may be memory-mapped, or `Sliced`."""

    kind = "streamed"
    _has_room = True

    def __init__(self, X: Array, weights: Floats | None, plan: Plan, prepare: PrepareWhole) -> None:
        super().__init__(X, weights, plan.kept_job, np.arange(0, len(X), plan.piece_rows))
        self._X, self._plan, self._prepare = X, plan, prepare
        self._kept: dict[int, Piece] = {}
        self._notes: WeakValueDictionary[int, NDArray[Any]] = WeakValueDictionary()

    def ask(self, question: Question, merge: Merge, pieces: Iterable[int] | None = None) -> Any:
        # A question for some of the pieces is about a few of their rows, so they stay unread.
        asked = self._read_ahead() if pieces is None else map(self._unread, pieces)

        def answer(piece: Piece) -> Any:
            result = question(piece)
            if not self._has_room:
                piece.forget()
            return result

        return reduce(merge, map(answer, asked))

    def partition(self, n_clusters: int) -> PiecedPartition:
        # The plan leaves room for the few centres that refining adds, not for a sweep's summary.
        self._has_room = n_clusters <= 1.25 * self._job.n_clusters + 8
        return super().partition(n_clusters)

    def by_row(self, question: Question, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        answers = np.empty(shape, dtype)
        for number, answer in enumerate(map(question, self._read_ahead())):
            answers[self._span(number)] = answer
        return answers

    def notes(self, dtype: DTypeLike, fill: float) -> NDArray[Any]:
        """In memory while there is room beside the other notes in use, and else in a file."""
        room = self._plan.notes_bytes - sum(notes.nbytes for notes in self._notes.values())
        notes = new_array(self.shape[:1], dtype, room)
        if notes.flags.owndata:
            self._notes[id(notes)] = notes
        notes.fill(fill)
        return notes

    def _read_ahead(self) -> Iterator[Piece]:
        """Every piece in turn, while a thread reads the next."""
        count = len(self.starts)
        if len(self._kept) == count:
            yield from self._kept.values()
            return
        with ThreadPoolExecutor(1, "kmeans-accel-reader") as reader:
            upcoming = reader.submit(self._read, 0)
            for number in range(1, count + 1):
                piece = upcoming.result()
                if number < count:
                    upcoming = reader.submit(self._read, number)
                yield piece

    def _read(self, number: int) -> Piece:
        if number in self._kept:
            return self._kept[number]
        piece = self._unread(number)
        if isinstance(piece.X, np.ndarray):
            _page_in(piece.X)
        else:
            piece.X = np.asarray(piece.X)
        if number < self._plan.kept:
            piece.job, self._kept[number] = self._job, piece
        return piece

    def _unread(self, number: int) -> Piece:
        if number in self._kept:
            return self._kept[number]
        span = self._span(number)
        weights = None if self._given_weights is None else self._given_weights[span]
        return Piece(span.start, self._X[span], weights, self._plan.pass_job, self._prepare)

    def _span(self, number: int) -> slice:
        return slice(number * self._plan.piece_rows, (number + 1) * self._plan.piece_rows)


def _page_in(X: NDArray[Any]) -> None:
    """Read a cell on each page, so that a mapped file is in the cache before kernels need it."""
    rows, columns = (max(1, mmap.PAGESIZE // max(abs(stride), 1)) for stride in X.strides)
    X[::rows, ::columns].copy()
