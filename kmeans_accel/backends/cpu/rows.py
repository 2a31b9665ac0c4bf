"""The CPU's `Rows`, and the choice of a path by shape."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cells import check_cells, largest_safe_value
from kmeans_accel.backends.cosine import RIGHT_ANGLE, without_zero_rows
from kmeans_accel.backends.cpu.batches import Book, absorb, add_rows, gathered, picked
from kmeans_accel.backends.cpu.direct import DirectPath
from kmeans_accel.backends.cpu.exact import distance_cost
from kmeans_accel.backends.cpu.frame import frame_of
from kmeans_accel.backends.cpu.layout import readable
from kmeans_accel.backends.cpu.measures import inertia, moments
from kmeans_accel.backends.cpu.merging import merge_equal_rows
from kmeans_accel.backends.cpu.narrow.path import NarrowPath
from kmeans_accel.backends.cpu.narrow.tiles import MOST_COLUMNS
from kmeans_accel.backends.cpu.native import I32
from kmeans_accel.backends.cpu.pairwise import distance_matrix
from kmeans_accel.backends.cpu.partition import CpuPartition, MergedPartition
from kmeans_accel.backends.cpu.path import Path
from kmeans_accel.backends.cpu.products import PANEL
from kmeans_accel.backends.cpu.scales import unit_scales
from kmeans_accel.backends.cpu.seeder import CpuSeeder
from kmeans_accel.backends.cpu.source import Source, centers_source
from kmeans_accel.backends.cpu.sums import new_labels
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.cpu.wide.path import WidePath
from kmeans_accel.backends.cpu.wide.probe import Prober
from kmeans_accel.backends.drawing import Drawing
from kmeans_accel.backends.protocol import (
    Array,
    Codebook,
    Floats,
    Groups,
    Indices,
    Job,
    Moments,
    center_dtype,
)

# Cycles of plain float64 work below which a screen's set-up is not repaid: in a fit, in one pass.
_DIRECT_FIT, _DIRECT_PASS = 40_000, 200_000
# The wide path takes this many times as long to set up as the narrow one.
_WIDE_SET_UP = 4
# So few rows are measured sooner than the centres are packed.
_DIRECT_ROWS = 4


def _is_narrow(d: int, k: int) -> bool:
    return d <= 16 or (d < 64 and d * k <= 4096)


def choose_path(team: Team, source: Source, job: Job) -> Path:
    n, d, k = source.n, source.d, job.n_clusters
    # One pass keeps no float32 copy, so a few centres can be met by wider rows.
    narrow = _is_narrow(d, k) or (not job.fitting and d <= MOST_COLUMNS and k <= PANEL)
    direct_limit = (_DIRECT_FIT if job.fitting else _DIRECT_PASS) * (1 if narrow else _WIDE_SET_UP)
    if n <= _DIRECT_ROWS or n * k * distance_cost(d) < direct_limit:
        return DirectPath(team, source)
    return (NarrowPath if narrow else WidePath)(
        team, source, frame_of(team, source, job.fitting), job
    )


class CpuRows(Drawing):
    backend = "cpu"
    _last_pass: tuple[Any, ...] = ()
    """The rows, k and path of the last pass, since a stream labels each chunk more than once."""

    def __init__(
        self, X: NDArray[Any], weights: Floats | None, job: Job, threads: int | Team | None = None
    ) -> None:
        self.shape: tuple[int, int] = X.shape
        self.dtype, self.weights = center_dtype(X.dtype), weights
        self._team = team = threads if isinstance(threads, Team) else Team(threads)
        self._job, self._merged = job, None
        self._safe_value = largest_safe_value(self.shape, weights)
        self._given = Source(readable(team, X))
        self._given = self._source = self._scaled(self._given)
        if self._given.scales is not None:
            self.weights = without_zero_rows(weights, self._given.scales)
        if job.fitting:
            if self.weights is None and job.memory is None:
                self._merged = merge_equal_rows(team, self._given)
            if self._merged:
                self._source = self._scaled(Source(self._merged.rows))
            self._path = choose_path(team, self._source, job)
            self._check(self._path)

    def moments(self) -> Moments:
        return moments(self._team, self._given)

    def take(self, indices: Indices) -> Array:
        return self._given.array[indices].astype(self.dtype, copy=False)

    def seeder(self) -> CpuSeeder:
        if self._merged:
            return CpuSeeder(
                self._team, self._path, self._source, self._merged.counts, self._merged.stand_ins
            )
        return CpuSeeder(self._team, self._path, self._source, self.weights, None)

    def partition(self, n_clusters: int) -> CpuPartition:
        """Rows that were prepared for one pass must have had their cells checked."""
        if self._merged:
            return MergedPartition(self._team, self._path, self._source, self._merged, n_clusters)
        path = self._path if self._job.fitting else self._one_pass(self._given, n_clusters)
        return CpuPartition(
            self._team, path, self._source, self.weights, n_clusters, self._job.memory
        )

    def nearest(self, centers: Array) -> I32:
        return self._nearest(self._as_source(centers))

    def closest(self, centers: Array) -> tuple[I32, Floats]:
        source, distances = self._as_source(centers), np.empty(self._given.n)
        labels = self._nearest(source)
        inertia(self._team, self._given, source, labels, distances=distances)
        return labels, distances

    def inertia(self, centers: Array) -> float:
        source = self._as_source(centers)
        return inertia(self._team, self._given, source, self._nearest(source), self.weights)

    def transform(self, centers: Array) -> Array:
        matrix, suspect = distance_matrix(
            self._team, self._given, self._as_source(centers), self._safe_value
        )
        if suspect:
            check_cells(self._given.array, self._safe_value)
        if self._given.scales is not None:
            matrix[self._given.scales == 0] = RIGHT_ANGLE
        return matrix

    def add(self, labels: I32, book: Codebook) -> Floats:
        return add_rows(self._team, self._given, labels, self.weights, book)

    def absorb(
        self, indices: Indices, centers: Array, book: Codebook, groups: Groups | None = None
    ) -> Floats:
        team, source = self._team, self._as_source(centers)
        batch = Source(self._given.array, picked(self._given.scales, indices), indices)
        if self._prober:
            labels = self._prober.nearest(batch, source, groups)
            self._check(self._prober.path)
        else:
            batch = gathered(team, batch)
            labels = self._nearest(source, batch)
        return absorb(team, batch, Book(team, book, labels, picked(self.weights, indices)))

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    @cached_property
    def _prober(self) -> Prober | None:
        team, source, job = self._team, self._given, self._job._replace(fitting=False)
        if _is_narrow(source.d, job.n_clusters):
            return None
        return Prober(WidePath(team, source, frame_of(team, source, fitting=True), job))

    def _one_pass(self, source: Source, k: int) -> Path:
        """Rows for a fit keep no such path, whose copy of them their memory has no room for."""
        if self._last_pass[:2] == (source, k):
            return self._last_pass[2]
        path = choose_path(self._team, source, self._job._replace(n_clusters=k, fitting=False))
        if source is self._given and not self._job.fitting:
            self._last_pass = source, k, path
        return path

    def _nearest(self, centers: Source, batch: Source | None = None) -> I32:
        source = batch or self._given
        path, labels = self._one_pass(source, centers.n), new_labels(source.n, None)
        path.assigner(labels, centers.n).assign(centers)
        self._check(path)
        return labels[: source.n]

    def _as_source(self, centers: Array) -> Source:
        return centers_source(centers, self.shape[1])

    def _scaled(self, source: Source) -> Source:
        """The rows at unit length, if the metric is the cosine."""
        if self._job.metric != "cosine":
            return source
        scales = unit_scales(self._team, source)
        if np.isnan(scales.sum()):
            check_cells(self._given.array, self._safe_value)
        return Source(source.array, scales)

    def _check(self, path: Path) -> None:
        if not path.largest_cell <= self._safe_value:
            check_cells(self._given.array, self._safe_value)
