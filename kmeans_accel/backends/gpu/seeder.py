"""The GPU's `Seeder`."""

from typing import NamedTuple

import numpy as np

from kmeans_accel.backends.gpu.device import Device, Table
from kmeans_accel.backends.gpu.source import BLOCK
from kmeans_accel.backends.protocol import Array, Floats, Indices


class Seeding(NamedTuple):
    weights: Array | None
    closest: Array
    tempted: Array
    tile_masses: Array


class GpuSeeder:
    """Gains are summed in float64 from the start, so their bounds are the gains themselves."""

    def __init__(self, device: Device, X: Table, weights: Array | None) -> None:
        self._device, self._X = device, X
        xp, self._tiles = device.xp, -(-X.n // BLOCK)
        self._state = Seeding(
            weights,
            xp.full(X.n, 1, np.float64),
            xp.zeros(X.n, np.uint8),
            xp.empty(self._tiles, np.float64),
        )
        # With every distance 1 and no row tempted, a commit only sums the weights.
        self._candidates = X
        self.commit(0)
        self._tile_weights = self._state.tile_masses.copy()
        self._state.tile_masses.fill(0)

    def draw(self, uniforms: Floats) -> Indices:
        device, count = self._device, len(uniforms)
        rows = device.xp.empty(count, np.int64)
        masses = self._state, self._tile_weights
        device.run(
            "draw_rows", count * BLOCK, self._X.n, *masses, device.put(uniforms), count, rows
        )
        return rows.get()

    def start(self, center: Array) -> None:
        self._state.closest.fill(np.inf)
        self._state.tempted.fill(1)
        self._candidates = self._device.table(center)
        self.commit(0)

    def propose(self, candidates: Array) -> tuple[Floats, Floats]:
        device, X = self._device, self._X
        self._candidates = device.table(candidates)
        gains = device.xp.empty((len(candidates), self._tiles), np.float64)
        device.run("propose_centers", X.n, X, self._candidates, self._state, gains)
        self._gains: Floats = gains.sum(axis=1).get()
        return self._gains, self._gains

    def gains(self, proposed: Indices) -> Floats:
        return self._gains[proposed]

    def commit(self, proposed: int) -> None:
        X = self._X
        self._device.run("commit_center", X.n, X, self._candidates, proposed, self._state)
