"""A tiny problem, checked against NumPy before a device is trusted."""

from collections.abc import Iterator

import numpy as np

from kmeans_accel.backends.gpu.device import Device
from kmeans_accel.backends.gpu.rows import GpuRows
from kmeans_accel.backends.protocol import Array, Floats

# Rows for the screen by boxes, and rows that the tensor-core screen keeps and streams.
_WIDTHS = 3, 72, 200
# More than a tile for each block, and enough centres for the movers to be scored apart.
_ROWS, _CENTERS = 340, 260


def wrong_answers(device: Device) -> list[str]:
    """What the device got wrong."""
    # With so few blocks, even this problem makes the kernels stride.
    device = device._replace(max_blocks=2)
    return [
        f"{name} at {d} columns" for d in _WIDTHS for name, right in _checks(device, d) if not right
    ]


def _checks(device: Device, d: int) -> Iterator[tuple[str, bool]]:
    # Small whole numbers tie often, and NumPy's sums of them are exact in any order.
    random = np.random.default_rng(d)
    X = random.integers(-3, 4, (_ROWS, d)).astype(np.float32)
    X[::4] += 1000  # Exact in float16, but not in a tensor core's sums.
    X[_CENTERS::29, 0] = 2**20  # Beyond float16.
    weights = random.integers(1, 4, _ROWS).astype(np.float64)
    rows = GpuRows(device, X, weights)

    partition = rows.partition(_CENTERS)
    for centers in X[:_CENTERS], X[:_CENTERS] + np.eye(_CENTERS, d, dtype=np.float32) / 4:
        distances = _distances(X, centers)
        labels = distances.argmin(axis=1)
        shares = (labels == np.arange(_CENTERS)[:, None]) * weights
        means = shares @ X / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        totals = partition.assign(centers)
        yield "labels", np.array_equal(partition.labels(), labels)
        yield "means", np.array_equal(totals.means.get(), means)
    yield "inertia", bool(np.isclose(partition.inertia(), distances.min(axis=1) @ weights))
    yield "distances", np.allclose(rows.transform(centers[:3]), np.sqrt(distances[:, :3]))

    search, ranked = rows.search(_CENTERS), np.sqrt(np.sort(distances)) * rows.survey.frame.scale
    search.run(centers)
    upper, lower = search.assignment.upper.get(), search.assignment.lower.get()
    yield "bounds", bool(np.all((upper >= ranked[:, 0]) & (lower <= ranked[:, 1])))

    seeder, closest = rows.seeder(), distances[:, 0]
    seeder.start(centers[:1])
    gains = weights @ np.maximum(closest[:, None] - distances[:, 1:4], 0)
    yield "gains", np.allclose(seeder.propose(centers[1:4])[0], gains)
    running, uniforms = np.cumsum(weights * closest), random.random(3)
    drawn = np.searchsorted(running, uniforms * running[-1], side="right")
    yield "draws", np.array_equal(seeder.draw(uniforms), drawn)


def _distances(X: Array, centers: Array) -> Floats:
    return np.stack([np.square(X - center).sum(axis=1) for center in centers.astype(float)], axis=1)
