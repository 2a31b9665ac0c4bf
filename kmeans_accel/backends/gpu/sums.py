"""Exact sums of each cluster's rows, kept up to date from the rows that move."""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Table
from kmeans_accel.backends.gpu.source import LIMB_BITS
from kmeans_accel.backends.gpu.survey import Survey, survey
from kmeans_accel.backends.protocol import Array, Floats, Indices, Totals

# Atomic additions to one address wait in line, so a small ledger is copied up to this many limbs.
_SPREAD_LIMBS = 1 << 17
_MAX_COPIES = 32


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
    moves: Array
    k: int
    copies: int
    depth: int
    width: int

    @classmethod
    def empty(cls, device: Device, X: Table, found: Survey, weights: Weights, k: int) -> "Ledger":
        xp = device.xp
        bases = np.append(found.lowest, 0) + weights.lowest
        if weights.values is not None:
            bases = np.append(bases, 0)
        bits = max(1, int((found.highest - found.lowest).max())) + weights.highest - weights.lowest
        depth, width = -(-bits // LIMB_BITS), len(bases)
        copies = max(1, min(_SPREAD_LIMBS // (k * depth * width), _MAX_COPIES, device.max_blocks))
        return cls(
            xp.zeros((copies, k, depth, width), np.uint64),
            device.put(bases.astype(np.int32)),
            xp.full(X.n, -1, np.int32),
            xp.zeros(1, np.uint64),
            *(k, copies, depth, width),
        )


class ClusterSums:
    """Follows an array of labels, in which -1 leaves a row out."""

    def __init__(
        self, device: Device, X: Table, weights: Weights, labels: Array, ledger: Ledger
    ) -> None:
        self._device, self._X, self._weights, self._ledger = device, X, weights, ledger
        k = ledger.k
        self._means = device.xp.empty((k, X.d), np.float64)
        self._report = device.xp.empty(2 * k + 1, np.float64)
        self._moves = 0
        self._transfer = device.bind("transfer_rows", X.n, X, weights.values, labels, ledger)
        self._read = device.bind("read_means", k * X.d, ledger, Table.of(self._means), self._report)

    def update(self) -> Totals:
        """The totals for the labels as they are now. This waits for the device."""
        self._transfer()
        self._read()
        report, k = self._report.get(), self._ledger.k
        before, self._moves = self._moves, int(report[-1])
        return Totals(self._means, report[:k], report[k:-1].astype(np.int64), self._moves - before)

    def means_without(self, rows: Indices) -> Array:
        """Every cluster's mean if these rows were left out."""
        now = self._ledger
        labels = now.labels.copy()
        labels[rows] = -1
        ledger = now._replace(
            limbs=now.limbs.copy(), labels=now.labels.copy(), moves=now.moves.copy()
        )
        return ClusterSums(self._device, self._X, self._weights, labels, ledger).update().means


def sum_by_cluster(
    device: Device, values: Array, weights: Weights, labels: Array, k: int
) -> Floats:
    """Each cluster's weighted sum of one value per row."""
    column = Table.of(values.reshape(-1, 1))
    ledger = Ledger.empty(device, column, survey(device, column), weights, k)
    totals = ClusterSums(device, column, weights, labels, ledger).update()
    return totals.means.get()[:, 0] * totals.weights
