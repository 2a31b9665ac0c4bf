"""The GPU's `Rows` and `Partition`."""

from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.cells import largest_safe_value
from kmeans_accel.backends.cosine import RIGHT_ANGLE, without_zero_rows
from kmeans_accel.backends.drawing import Drawing
from kmeans_accel.backends.gpu.batches import absorb
from kmeans_accel.backends.gpu.device import Device, Table
from kmeans_accel.backends.gpu.screens import Halves, Points, suits_tensor_cores
from kmeans_accel.backends.gpu.search import Search
from kmeans_accel.backends.gpu.seeder import GpuSeeder
from kmeans_accel.backends.gpu.source import BOX_COLUMNS, WARP
from kmeans_accel.backends.gpu.sums import ClusterSums, Ledger, Weights, sum_by_cluster
from kmeans_accel.backends.gpu.survey import survey, take
from kmeans_accel.backends.groups import keep_to_groups
from kmeans_accel.backends.protocol import (
    Array,
    Codebook,
    Floats,
    Groups,
    Indices,
    Moments,
    Outliers,
    Totals,
    center_dtype,
)

# Queues number their rows in 32 bits.
_MAX_ROWS = 1 << 32
# Cells of `transform` that the device holds at a time, when they are bound for the host.
_TRANSFORM_CELLS = 1 << 26


class GpuRows(Drawing):
    """Rows on a device, in their own dtype. Labels and distances go back to where X came from."""

    backend = "gpu"

    def __init__(
        self, device: Device, X: Array, weights: Floats | None, metric: str = "euclidean"
    ) -> None:
        if len(X) > _MAX_ROWS:
            raise ValueError(f"X has {len(X):,} rows, and the GPU backend takes {_MAX_ROWS:,}.")
        self.shape: tuple[int, int] = X.shape
        self.dtype, self.weights = center_dtype(X.dtype), weights
        self._from_host = isinstance(X, np.ndarray)
        self.device, self.table = device, device.table(X)
        if metric == "cosine":
            scales = device.xp.empty(len(X), np.float64)
            device.run("measure_scales", len(X) * WARP, self.table, scales)
            self.table = self.table._replace(scales=scales)
            self.weights = without_zero_rows(weights, scales.get())
        self.survey = survey(device, self.table, largest_safe_value(self.shape, weights))
        self.device_weights = Weights.of(device, self.weights)

    def moments(self) -> Moments:
        return self.survey.moments

    def take(self, indices: Indices) -> Array:
        return take(self.device, self.table, indices, self.dtype)

    def seeder(self) -> GpuSeeder:
        return GpuSeeder(self.device, self.table, self.device_weights.values)

    def partition(self, n_clusters: int) -> "GpuPartition":
        return GpuPartition(self, n_clusters)

    def nearest(self, centers: Array) -> Array:
        return self.deliver(self._search_once(centers).labels)

    def closest(self, centers: Array) -> tuple[NDArray[Any], Floats]:
        search = self._search_once(centers)
        return search.labels.get(), search.distances().get()

    def inertia(self, centers: Array) -> float:
        return self.weighted_sum(self._search_once(centers).distances())

    def transform(self, centers: Array) -> Array:
        table = self.device.table(centers)
        dtype = np.result_type(self.dtype, table.cells.dtype)
        if not self._from_host:
            return self._transform(self.table, table, dtype)
        distances = np.empty((self.table.n, table.n), dtype)
        step = max(1, _TRANSFORM_CELLS // table.n)
        for start in range(0, len(distances), step):
            part = self._part(slice(start, start + step))
            distances[start : start + step] = self._transform(part, table, dtype).get()
        return distances

    def add(self, labels: NDArray[np.int32], book: Codebook) -> Floats:
        return absorb(self.device, self.table, labels, self.weights, book)

    def absorb(
        self, indices: Indices, centers: Array, book: Codebook, groups: Groups | None = None
    ) -> Floats:
        device, batch, frame = self.device, self._part(indices), self.survey.frame
        tensor = suits_tensor_cores(device, batch.d, len(centers))
        halves = Halves.of_rows(device, batch, frame) if tensor else None
        search = Search(device, batch, frame, halves, len(centers))
        search.run(centers)
        labels = search.labels.get()

        def measure(points: Array, rows: Indices | slice = slice(None)) -> Floats:
            part, dtype = self._part(indices[rows]), np.dtype(np.float64)
            return self._transform(part, device.table(points), dtype).get()

        if groups:
            keep_to_groups(labels, groups, measure(groups.guides), partial(measure, centers))
        weights = None if self.weights is None else self.weights[indices]
        return absorb(device, batch, labels, weights, book)

    def to_host(self, array: Array) -> NDArray[Any]:
        return array if isinstance(array, np.ndarray) else array.get()

    def deliver(self, array: Array) -> Array:
        """A result per row, on the side that X came from."""
        return array.get() if self._from_host else array

    def search(self, k: int, repeated: bool = False) -> Search:
        """Only a repeated search repays sorting narrow rows."""
        packed: Halves | Points | None = None
        if repeated and self.table.d <= BOX_COLUMNS:
            packed = self._points
        elif suits_tensor_cores(self.device, self.table.d, k):
            packed = self._halves
        return Search(self.device, self.table, self.survey.frame, packed, k)

    def weighted_sum(self, values: Array) -> float:
        weights = self.device_weights.values
        return float((values if weights is None else values * weights).sum())

    @cached_property
    def _halves(self) -> Halves:
        return Halves.of_rows(self.device, self.table, self.survey.frame)

    @cached_property
    def _points(self) -> Points:
        return Points.of_rows(self.device, self.table, self.survey.frame)

    def _part(self, rows: slice | Indices) -> Table:
        scales = self.table.scales
        return Table.of(self.table.cells[rows], None if scales is None else scales[rows])

    def _search_once(self, centers: Array) -> Search:
        search = self.search(len(centers))
        search.run(centers)
        return search

    def _transform(self, X: Table, centers: Table, dtype: np.dtype[Any]) -> Array:
        distances = self.device.xp.empty((X.n, centers.n), dtype)
        self.device.run("transform", X.n, X, centers, Table.of(distances))
        if X.scales is not None:
            distances[np.flatnonzero(X.scales.get() == 0)] = RIGHT_ANGLE
        return distances


class GpuPartition:
    """A search and the sums that follow its labels. An assignment waits for the device once."""

    def __init__(self, rows: GpuRows, k: int) -> None:
        self._rows, self._k = rows, k
        self._search = search = rows.search(k, repeated=True)
        device, X, weights = rows.device, rows.table, rows.device_weights
        ledger = Ledger.empty(device, X, rows.survey, weights, k)
        self._sums = ClusterSums(device, X, weights, search.labels, ledger, search.centers)

    def assign(self, centers: Array) -> Totals:
        self._search.run(centers)
        return self._sums.update()

    def farthest(self, count: int) -> Outliers:
        distances, weights = self._search.distances(), self._rows.device_weights.values
        if weights is not None:
            distances *= weights > 0
        order = self._rows.device.xp.argsort(-distances, kind="stable")[:count]
        rows, clusters, far = order.get(), self._search.labels[order].get(), distances[order].get()
        return Outliers(rows[far > 0], clusters[far > 0].astype(np.int64), far[far > 0])

    def means_without(self, outliers: Outliers) -> Array:
        return self._sums.means_without(outliers.rows)[outliers.clusters]

    def errors(self) -> Floats:
        return self._sum_by_cluster(self._search.distances())

    def removal_costs(self) -> Floats:
        return self._sum_by_cluster(self._search.margins())

    def inertia(self) -> float:
        return self._rows.weighted_sum(self._search.distances())

    def labels(self) -> Array:
        return self._rows.deliver(self._search.labels)

    def _sum_by_cluster(self, values: Array) -> Floats:
        rows = self._rows
        return sum_by_cluster(
            rows.device, values, rows.device_weights, self._search.labels, self._k
        )
