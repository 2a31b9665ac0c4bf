"""`Rows`, `Partition` and `Seeder` over pieces, wherever those are."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from operator import add, methodcaller
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kmeans_accel.backends.cells import CellError, largest_safe_value
from kmeans_accel.backends.drawing import locate, merge_draws
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.backends.pieces.merges import merge_outliers, merge_surveys, merge_totals
from kmeans_accel.backends.pieces.piece import Assignment, Piece, Seeding, Survey
from kmeans_accel.backends.protocol import (
    Array,
    Draw,
    Floats,
    Indices,
    Job,
    Moments,
    Outliers,
    Totals,
    center_dtype,
)

type Question = Callable[[Piece], Any]
type Merge = Callable[[Any, Any], Any]

# `transform` is within 1e-10 of each distance's root. Only distances below a row's own count in a
# gain, so its error is well within this share of the total mass.
_ROUGHNESS = 1e-9


class PiecedRows(ABC):
    """Subclasses say how pieces are reached. Centres and totals are on the host."""

    kind: str
    """What `backend` starts with."""

    def __init__(self, X: Array, weights: Floats | None, job: Job, starts: Indices) -> None:
        self.shape: tuple[int, int] = X.shape
        self.dtype, self.starts = center_dtype(X.dtype), starts
        self.weights = self._given_weights = weights
        self._job = job

    @abstractmethod
    def ask(self, question: Question, merge: Merge, pieces: Iterable[int] | None = None) -> Any:
        """The answers of these rising pieces, or of all, merged in an order fixed by them alone."""

    @abstractmethod
    def by_row(self, question: Question, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """The pieces' answers, which have an entry for each row, as one array."""

    def notes(self, dtype: DTypeLike, fill: float) -> NDArray[Any] | None:
        """A value for each row that every piece can reach, or None if pieces keep their own."""
        return None

    @cached_property
    def survey(self) -> Survey:
        """The first pass of a fit, which checks every cell and settles `weights`."""
        safe_value = largest_safe_value(self.shape, self._given_weights)
        survey = self.ask(methodcaller("survey", safe_value), merge_surveys)
        if isinstance(survey, CellError):
            raise survey
        if survey.directed:
            self.weights = self._without_zero_rows(survey)
        return survey

    @property
    def backend(self) -> str:
        return f"{self.kind}-{self.survey.backend}"

    def moments(self) -> Moments:
        return self.survey.moments

    def take(self, indices: Indices) -> Array:
        rising, places = np.unique(indices, return_inverse=True)
        pieces = np.unique(self.starts.searchsorted(rising, "right") - 1)
        parts = self.ask(methodcaller("take", rising), add, pieces.tolist())
        return np.concatenate(parts).astype(self.dtype, copy=False)[places]

    def seeder(self) -> "PiecedSeeder":
        return PiecedSeeder(self)

    def partition(self, n_clusters: int) -> "PiecedPartition":
        return PiecedPartition(self)

    def draw(self, centers: Array, count: int, seed: int) -> Draw:
        question = methodcaller("draw", on_host(centers), count, seed)
        return self.ask(question, partial(merge_draws, count=count))

    def nearest(self, centers: Array) -> Array:
        return self.by_row(methodcaller("nearest", on_host(centers)), self.shape[:1], np.int32)

    def inertia(self, centers: Array) -> float:
        return self.ask(methodcaller("inertia", on_host(centers)), add)

    def transform(self, centers: Array) -> Array:
        shape, dtype = (self.shape[0], len(centers)), np.result_type(self.dtype, centers.dtype)
        return self.by_row(methodcaller("transform", on_host(centers)), shape, dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def _without_zero_rows(self, survey: Survey) -> Floats:
        """By the cosine, rows of zeros have no weight, so that no start is drawn from them."""
        weights = self.notes(np.float64, 1)
        weights = np.ones(self.shape[0]) if weights is None else weights
        if self._given_weights is not None:
            weights[:] = self._given_weights
        for span, bits in survey.directed:
            weights[span] *= np.unpackbits(bits, count=span.stop - span.start)
        return weights


class PiecedPartition:
    _now: Assignment

    def __init__(self, rows: PiecedRows) -> None:
        self._rows, self._notes = rows, rows.notes(np.int32, -1)
        self._name, self._steps = uuid4().hex, 0

    def assign(self, centers: Array) -> Totals:
        previous = self._now.centers if self._steps else None
        self._steps += 1
        self._now = Assignment(self._name, self._steps, np.array(on_host(centers)), previous)
        totals = self._rows.ask(methodcaller("assign", self._now, self._notes), merge_totals)
        self._now = self._now._replace(previous=None)
        return totals

    def farthest(self, count: int) -> Outliers:
        question = methodcaller("farthest", self._now, count)
        return self._rows.ask(question, partial(merge_outliers, count=count))

    def means_without(self, outliers: Outliers) -> Array:
        question = methodcaller("totals_without", self._now, outliers.rows)
        return self._rows.ask(question, merge_totals).means[outliers.clusters]

    def errors(self) -> Floats:
        return self._sum("errors")

    def removal_costs(self) -> Floats:
        return self._sum("removal_costs")

    def inertia(self) -> float:
        return self._sum("inertia")

    def labels(self) -> Array:
        return self._rows.nearest(self._now.centers) if self._notes is None else self._notes

    def _sum(self, measure: str) -> Any:
        return self._rows.ask(methodcaller("measure", self._now, measure), add)


class PiecedSeeder:
    def __init__(self, rows: PiecedRows) -> None:
        self._rows = rows
        self._masses = np.zeros(1)

    def draw(self, uniforms: Floats) -> Indices:
        seeding = self._seeding if self._masses.any() else None
        pieces, shares = locate(self._masses if seeding else self._weights, uniforms)
        asked = np.unique(pieces).tolist()
        by_start = {int(self._rows.starts[piece]): shares[pieces == piece] for piece in asked}
        found = self._rows.ask(methodcaller("locate", seeding, by_start), add, asked)
        rows = np.empty(len(uniforms), np.int64)
        rows[np.argsort(pieces, kind="stable")] = np.concatenate(found)
        return rows

    def start(self, center: Array) -> None:
        notes = self._rows.notes(np.float64, np.inf)
        self._advance(Seeding(uuid4().hex, np.array(center), notes, noted=0))

    def propose(self, candidates: Array) -> tuple[Floats, Floats]:
        self._candidates = np.array(candidates)
        question = methodcaller("rough_gains", self._seeding, self._candidates.astype(np.float64))
        gains, error = self._rows.ask(question, add), _ROUGHNESS * self._masses.sum()
        return gains - error, gains + error

    def gains(self, proposed: Indices) -> Floats:
        return self._rows.ask(methodcaller("gains", self._seeding, self._candidates[proposed]), add)

    def commit(self, proposed: int) -> None:
        centers = np.concatenate([self._seeding.centers, self._candidates[[proposed]]])
        self._advance(self._seeding._replace(centers=centers))

    @cached_property
    def _weights(self) -> Floats:
        rows = self._rows
        if rows.weights is None:
            return np.diff(rows.starts, append=rows.shape[0]).astype(np.float64)
        return np.add.reduceat(rows.weights, rows.starts)

    def _advance(self, seeding: Seeding) -> None:
        self._masses = np.array(self._rows.ask(methodcaller("mass", seeding), add))
        self._seeding: Seeding = seeding._replace(noted=len(seeding.centers))
