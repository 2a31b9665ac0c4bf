"""One run of rows, where it lies, and the questions that it answers.

Every question carries all that its answer depends on. What a piece keeps between questions only
saves time, so it can be dropped, lost or asked twice.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cells import CellError, check_cells
from kmeans_accel.backends.drawing import locate
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.backends.protocol import (
    Array,
    Draw,
    Floats,
    Indices,
    Job,
    Moments,
    Outliers,
    Partition,
    Totals,
)
from kmeans_accel.backends.sliced import Sliced

type PrepareWhole = Callable[[Array, Floats | None, Job], Any]
"""Hands all of an array to a backend, whose rows are `Drawing`."""

# Candidates measured at a time: each takes 8 bytes a row.
_CANDIDATES = 5


class Survey(NamedTuple):
    n: int
    moments: Moments
    backend: str
    directed: list[tuple[slice, NDArray[np.uint8]]]
    """For the cosine, each piece that has rows of zeros, and a bit for each row that counts."""


class Assignment(NamedTuple):
    """One `assign` of one partition."""

    partition: str
    step: int
    centers: NDArray[Any]
    previous: NDArray[Any] | None


class Seeding(NamedTuple):
    """The state of one seeder."""

    seeder: str
    centers: NDArray[Any]
    notes: Floats | None
    """The distances of all pieces' rows, if the seeder keeps them."""
    noted: int
    """The number of centres that those reflect."""


class Piece:
    def __init__(
        self, start: int, X: Array, weights: Floats | None, job: Job, prepare: PrepareWhole
    ) -> None:
        self.start, self.X, self.weights, self.job, self.prepare = start, X, weights, job, prepare
        self._span = slice(start, start + X.shape[0])
        self.forget()

    def forget(self) -> None:
        # Only the latest partition or seeder is kept: its name, its progress and its state.
        self._kept: tuple[str, int, Any] = "", 0, None

    @cached_property
    def _rows(self) -> Any:
        X = np.asarray(self.X) if isinstance(self.X, Sliced) else self.X
        with self._placing_errors():
            return self.prepare(X, self.weights, self.job)

    def survey(self, safe_value: float) -> Survey | CellError:
        """A bad cell is returned, not raised, so that the first of all pieces' can be named."""
        try:
            rows = self._rows
            with np.errstate(all="ignore"):
                mean, variance = moments = rows.moments()
                reach = np.abs(mean) + np.sqrt(variance * rows.shape[0])
            if not reach.max() <= safe_value:
                with self._placing_errors():
                    check_cells(on_host(self.X), safe_value)
        except CellError as error:
            return error
        has_zeros = rows.weights is not self.weights
        directed = [(self._span, np.packbits(rows.weights > 0))] if has_zeros else []
        return Survey(rows.shape[0], moments, rows.backend, directed)

    def take(self, indices: Indices) -> list[NDArray[Any]]:
        """The rows that are here, among these rising ones."""
        low, high = indices.searchsorted([self._span.start, self._span.stop])
        return [on_host(self.X[indices[low:high] - self.start])]

    def nearest(self, centers: NDArray[Any]) -> NDArray[np.int32]:
        return on_host(self._once("nearest", centers))

    def transform(self, centers: NDArray[Any]) -> NDArray[Any]:
        return on_host(self._once("transform", centers))

    def inertia(self, centers: NDArray[Any]) -> float:
        return self._once("inertia", centers)

    def draw(self, centers: NDArray[Any], count: int, seed: int) -> Draw:
        return self._once("draw", centers, count, seed, self.start)

    def assign(self, now: Assignment, notes: NDArray[np.int32] | None) -> Totals:
        """`notes` are the labels of all pieces' rows, if the partition keeps them."""
        name, step, _ = self._kept
        in_step = (name, step) == (now.partition, now.step - 1)
        if not in_step and notes is None and now.previous is not None:
            self._assign(now, now.previous)
        totals = self._assign(now, now.centers)
        if notes is None or (in_step and not totals.moved):
            return totals
        labels = on_host(self._assigned(now).labels())
        if not in_step:
            totals = totals._replace(moved=int(np.count_nonzero(labels != notes[self._span])))
        notes[self._span] = labels
        return totals

    def measure(self, now: Assignment, name: str) -> Any:
        """The answer of a partition's method that takes no argument."""
        return getattr(self._assigned(now), name)()

    def farthest(self, now: Assignment, count: int) -> Outliers:
        outliers = self._assigned(now).farthest(count)
        return outliers._replace(rows=outliers.rows + self.start)

    def totals_without(self, now: Assignment, rows: Indices) -> Totals:
        here = rows[(rows >= self._span.start) & (rows < self._span.stop)] - self.start
        if not len(here):
            return self._assign(now, now.centers)
        weights = np.ones(self.X.shape[0]) if self.weights is None else self.weights.copy()
        weights[here] = 0
        job = self.job._replace(fitting=False)
        return Piece(self.start, self.X, weights, job, self.prepare)._assign(now, now.centers)

    def mass(self, seeding: Seeding | None) -> list[float]:
        """By weight alone if `seeding` is None."""
        return [float(self._masses(seeding).sum())]

    def locate(self, seeding: Seeding | None, shares: dict[int, Floats]) -> list[Indices]:
        """The rows at these shares of the mass, which are listed by each piece's start."""
        return [self.start + locate(self._masses(seeding), shares[self.start])[0]]

    def rough_gains(self, seeding: Seeding, candidates: Floats) -> Floats:
        """As accurate as `transform`, which measures several candidates in one pass."""
        groups = np.split(candidates, range(_CANDIDATES, len(candidates), _CANDIDATES))
        return np.concatenate([self._saved(seeding, self.transform(each) ** 2) for each in groups])

    def gains(self, seeding: Seeding, candidates: NDArray[Any]) -> Floats:
        columns = (self._once("closest", each[None])[1][:, None] for each in candidates)
        return np.concatenate([self._saved(seeding, column) for column in columns])

    def _saved(self, seeding: Seeding, distances: Floats) -> Floats:
        """The mass that each column of distances, which is overwritten, would save."""
        saved = np.subtract(self._distances(seeding)[:, None], distances, out=distances)
        np.maximum(saved, 0, out=saved)
        if (weights := self._drawn_weights()) is not None:
            saved *= weights[:, None]
        return np.einsum("ij->j", saved)

    def _assign(self, now: Assignment, centers: NDArray[Any]) -> Totals:
        partition = self._kept[2] if self._kept[0] == now.partition else None
        # Another's state is freed first, and an interrupted assignment leaves none behind.
        self.forget()
        partition = partition or self._rows.partition(len(centers))
        totals = partition.assign(centers)
        self._kept = now.partition, now.step - (centers is not now.centers), partition
        return totals._replace(means=np.array(on_host(totals.means)), step=None)

    def _assigned(self, now: Assignment) -> Partition:
        if self._kept[:2] != (now.partition, now.step):
            self._assign(now, now.centers)
        return self._kept[2]

    def _masses(self, seeding: Seeding | None) -> Floats:
        distances = np.ones(self.X.shape[0]) if seeding is None else self._distances(seeding)
        weights = self._drawn_weights()
        return distances if weights is None else distances * weights

    def _drawn_weights(self) -> Floats | None:
        """For the cosine only the prepared rows know which are zero, and have no weight."""
        return self._rows.weights if self.job.metric == "cosine" else self.weights

    def _distances(self, seeding: Seeding) -> Floats:
        name, known, distances = self._kept
        if seeding.notes is not None:
            known, distances = seeding.noted, seeding.notes[self._span]
        elif name != seeding.seeder or known > len(seeding.centers):
            known, distances = 0, np.full(self.X.shape[0], np.inf)
        if known < len(seeding.centers):
            np.minimum(distances, self._once("closest", seeding.centers[known:])[1], out=distances)
        if seeding.notes is None:
            self._kept = seeding.seeder, len(seeding.centers), distances
        return distances

    def _once(self, method: str, *arguments: Any) -> Any:
        """The answer of a method that makes one pass, and may come upon a bad cell."""
        rows = self._rows
        with self._placing_errors():
            return getattr(rows, method)(*arguments)

    @contextmanager
    def _placing_errors(self) -> Iterator[None]:
        try:
            yield
        except CellError as error:
            raise CellError(error.value, self.start + error.row, error.column) from None
