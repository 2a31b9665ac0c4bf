"""`Rows`, `Partition` and `Seeder` for a CSR array whose columns rise, with no repeats."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cells import CellError, check_cells, largest_safe_value
from kmeans_accel.backends.cosine import RIGHT_ANGLE, without_zero_rows
from kmeans_accel.backends.cpu.batches import Book, picked
from kmeans_accel.backends.cpu.native import I32
from kmeans_accel.backends.cpu.partition import HostPartition
from kmeans_accel.backends.cpu.seeder import Draws
from kmeans_accel.backends.cpu.sparse import distances, survey
from kmeans_accel.backends.cpu.sparse.batches import absorb
from kmeans_accel.backends.cpu.sparse.lexicon import Lexicon
from kmeans_accel.backends.cpu.sparse.means import SparseMeans
from kmeans_accel.backends.cpu.sparse.source import SparseSource, unit_scales
from kmeans_accel.backends.cpu.steps import with_step
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.drawing import Drawing
from kmeans_accel.backends.groups import keep_to_groups
from kmeans_accel.backends.protocol import (
    Array,
    Codebook,
    Floats,
    Groups,
    Indices,
    Job,
    Moments,
    Outliers,
    Totals,
    center_dtype,
)


class SparseRows(Drawing):
    backend = "cpu"
    finds_directions = True
    """Passes over such wide centres could outweigh those over the rows, so kernels scale them."""

    def __init__(self, X: Array, weights: Floats | None, job: Job, team: Team) -> None:
        self.shape: tuple[int, int] = X.shape
        self.dtype, self.weights = center_dtype(X.dtype), weights
        self._X, self._team, self._lexicon = X, team, Lexicon(directions=job.metric == "cosine")
        self._source = SparseSource.of(X)
        if not survey.is_within(team, self._source, limit := largest_safe_value(X.shape, weights)):
            _refuse_entries(X, limit)
        if job.metric == "cosine":
            self._source.scales = unit_scales(self._team, self._source)
            self.weights = without_zero_rows(weights, self._source.scales)

    def moments(self) -> Moments:
        return survey.moments(self._team, self._source)

    def take(self, indices: Indices) -> Array:
        taken, source = np.zeros((len(indices), self.shape[1]), self.dtype), self._source
        starts, stops = source.starts[indices].tolist(), source.stops[indices].tolist()
        for row, span in enumerate(map(slice, starts, stops)):
            taken[row].put(source.columns[span], self._X.data[span])
        return taken

    def seeder(self) -> "SparseSeeder":
        return SparseSeeder(self._team, self._source, self.weights)

    def partition(self, n_clusters: int) -> "SparsePartition":
        return SparsePartition(self._team, self._source, self.weights, n_clusters)

    def nearest(self, centers: Array) -> I32:
        return distances.nearest(self._team, self._source, self._load(centers))

    def closest(self, centers: Array) -> tuple[I32, Floats]:
        lengths = np.empty(self.shape[0])
        return distances.nearest(self._team, self._source, self._load(centers), lengths), lengths

    def inertia(self, centers: Array) -> float:
        return _weighted_sum(self.closest(centers)[1], self.weights)

    def transform(self, centers: Array) -> Array:
        dtype = np.result_type(self.dtype, center_dtype(centers.dtype))
        matrix = distances.distance_matrix(self._team, self._source, self._load(centers), dtype)
        if self._source.scales is not None:
            matrix[self._source.scales == 0] = RIGHT_ANGLE
        return matrix

    def add(self, labels: I32, book: Codebook) -> Floats:
        return absorb(self._team, self._source, Book(self._team, book, labels, self.weights))

    def absorb(
        self, indices: Indices, centers: Array, book: Codebook, groups: Groups | None = None
    ) -> Floats:
        team, batch = self._team, self._source.part(indices)
        lexicon = self._load(centers)
        labels = distances.nearest(team, batch, lexicon)
        if groups:
            measure = partial(distances.distance_matrix, team, dtype=np.float64)
            to_guides = measure(batch, Lexicon().load(team, groups.guides, batch.d))
            keep_to_groups(
                labels, groups, to_guides, lambda rows: measure(batch.part(rows), lexicon)
            )
        return absorb(team, batch, Book(team, book, labels, picked(self.weights, indices)))

    def to_host(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def _load(self, centers: Array) -> Lexicon:
        return self._lexicon.load(self._team, centers, self.shape[1])


def _refuse_entries(X: Array, limit: float) -> None:
    try:
        check_cells(X.data[:, None], limit)
    except CellError as error:
        row = int(X.indptr.searchsorted(error.row, "right")) - 1
        raise CellError(error.value, row, int(X.indices[error.row])) from None


def _weighted_sum(values: Floats, weights: Floats | None) -> float:
    return float((values if weights is None else values * weights).sum())


class SparsePartition(HostPartition):
    _roughness = 4 / distances.CANCELLED

    def __init__(self, team: Team, source: SparseSource, weights: Floats | None, k: int) -> None:
        self._team, self._source, self._weights, self._k = team, source, weights, k
        self._lexicon = Lexicon(directions=source.scales is not None)
        self._means = SparseMeans(team, source, weights, k)
        self._labels, self._bounds = np.zeros(source.n, np.int32), np.zeros((source.n, 2))

    def assign(self, centers: Array) -> Totals:
        self._require_shape(centers)
        self._lexicon.load(self._team, centers, self._source.d)
        self._labels = distances.reassign(
            self._team, self._source, self._lexicon, self._labels, self._bounds
        )
        return with_step(self._team, self._source.dtype, centers, self._means.update(self._labels))

    def means_without(self, outliers: Outliers) -> Array:
        labels, places = self._donors(outliers)
        labels[outliers.rows] = -1
        means = SparseMeans(self._team, self._source, self._weights, int(places.max()) + 1)
        return means.update(labels).means[places]

    def inertia(self) -> float:
        return _weighted_sum(self._distances(), self._weights)

    def _distances(self) -> Floats:
        return distances.own_distances(self._team, self._source, self._lexicon, self._labels)

    def _defined_distances(self, rows: Indices) -> Floats:
        return distances.own_distances(self._team, self._source, self._lexicon, self._labels, rows)

    def _runners_up(self) -> Floats:
        return distances.runner_up_distances(self._team, self._source, self._lexicon, self._labels)


class SparseSeeder:
    """Gains are summed in float64 from the start, so their bounds are the gains themselves."""

    def __init__(self, team: Team, source: SparseSource, weights: Floats | None) -> None:
        self._team, self._source, self._weights = team, source, weights
        self._lexicon, self._draws = Lexicon(), Draws(team, source.n, weights, None)
        self._closest, self._proposal = np.zeros(source.n), np.empty(0)

    def draw(self, uniforms: Floats) -> Indices:
        return self._draws.draw(uniforms)

    def start(self, center: Array) -> None:
        self.propose(center)
        self._closest[:] = self._proposal[:, 0]
        self._draws.follow(self._closest)

    def propose(self, candidates: Array) -> tuple[Floats, Floats]:
        team, source = self._team, self._source
        if self._proposal.shape != (source.n, len(candidates)):
            self._proposal = np.empty((source.n, len(candidates)))
        lexicon = self._lexicon.load(team, candidates, source.d)
        self._gains = distances.measure_gains(
            team, source, lexicon, self._closest, self._weights, self._proposal
        )
        return self._gains, self._gains

    def gains(self, proposed: Indices) -> Floats:
        return self._gains[proposed]

    def commit(self, proposed: int) -> None:
        np.minimum(self._closest, self._proposal[:, proposed], out=self._closest)
