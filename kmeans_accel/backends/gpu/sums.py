"""Exact sums of each cluster's rows, kept up to date from the rows that move."""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Queue, Table
from kmeans_accel.backends.gpu.source import RUN, WARP
from kmeans_accel.backends.gpu.survey import Survey, survey
from kmeans_accel.backends.protocol import Array, Floats, Indices, Totals, center_dtype

# A limb's sum stays below 2 to the first power, and float64 holds any digit of the second.
_SUM_BITS, _MOST_LIMB_BITS = 62, 50
# Four blocks' caches of limbs fit on a multiprocessor, and each must be added to the ledger.
_TRANSFER_SHARE = 1 / 4


class Weights(NamedTuple):
    """Weights on the device, with the bits that they use, as in `Survey`."""

    values: Array | None
    lowest: int
    highest: int

    @classmethod
    def of(cls, device: Device, weights: Floats | None) -> "Weights":
        if weights is None:
            return cls(None, 0, 1)
        values = device.put(weights)
        found = survey(device, Table.of(values.reshape(-1, 1)))
        return cls(values, int(found.lowest[0]), int(found.highest[0]))


class Ledger(NamedTuple):
    limbs: Array
    bases: Array
    labels: Array
    moves: Queue
    sources: Array
    k: int
    bits: int
    depth: int
    width: int

    @classmethod
    def empty(cls, device: Device, X: Table, found: Survey, weights: Weights, k: int) -> "Ledger":
        xp, bits = device.xp, min(_SUM_BITS - (X.n - 1).bit_length(), _MOST_LIMB_BITS)
        tops = np.append(found.highest, 1) + weights.highest
        if weights.values is not None:
            tops = np.append(tops, 1)
        used = max(1, int((found.highest - found.lowest).max())) + weights.highest - weights.lowest
        depth, width = -(-used // bits), len(tops)
        return cls(
            xp.zeros((depth, k, width), np.uint64),
            device.put((tops - bits).astype(np.int32)),
            xp.full(X.n, -1, np.int32),
            Queue(xp.empty(X.n, np.uint32), xp.zeros(1, np.uint64)),
            xp.empty(X.n, np.int32),
            *(k, bits, depth, width),
        )


class ClusterSums:
    """Follows an array of labels, in which -1 leaves a row out.

    A step is measured from `centers`, a float64 table that the caller keeps up to date.
    """

    def __init__(
        self,
        device: Device,
        X: Table,
        weights: Weights,
        labels: Array,
        ledger: Ledger,
        centers: Table | None = None,
    ) -> None:
        self._device, self._X, self._weights, self._ledger = device, X, weights, ledger
        bind, k = device.bind, ledger.k
        self._dtype = center_dtype(X.cells.dtype)
        self._means = means = Table.of(device.xp.zeros((k, X.d), np.float64))
        self._report = report = device.xp.empty(3 * k + 1, np.float64)
        self._list = bind("list_moves", X.n // RUN, X.n, labels, ledger)
        self._transfer = bind(
            "transfer_rows", X.n * WARP, X, weights.values, ledger, share=_TRANSFER_SHARE
        )
        self._read = bind("read_means", k * WARP, ledger, centers or means, means, report)

    def update(self) -> Totals:
        """The totals for the labels as they are now. This waits for the device."""
        self._list()
        self._transfer()
        means = self._means.cells
        rounded = self._device.xp.empty(means.shape, self._dtype)
        self._read(Table.of(rounded))
        report = self._report.get()
        weights, sizes, shifts = report[:-1].reshape(3, -1)
        step = rounded, float(shifts.sum())
        return Totals(means, weights, sizes.astype(np.int64), int(report[-1]), lambda: step)

    def means_without(self, rows: Indices) -> Array:
        """Every cluster's mean if these rows were left out."""
        now = self._ledger
        labels = now.labels.copy()
        labels[rows] = -1
        ledger = now._replace(limbs=now.limbs.copy(), labels=now.labels.copy())
        return ClusterSums(self._device, self._X, self._weights, labels, ledger).update().means


def sum_by_cluster(
    device: Device, values: Array, weights: Weights, labels: Array, k: int
) -> Floats:
    """Each cluster's weighted sum of one value per row."""
    column = Table.of(values.reshape(-1, 1))
    ledger = Ledger.empty(device, column, survey(device, column), weights, k)
    totals = ClusterSums(device, column, weights, labels, ledger).update()
    return totals.means.get()[:, 0] * totals.weights
