"""Adding a batch on the device to a codebook on the host."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.gpu.device import Device, Table
from kmeans_accel.backends.gpu.source import WARP
from kmeans_accel.backends.protocol import Array, Codebook, Floats


class Book(NamedTuple):
    means: Table
    axes: Table
    masses: Array
    spreads: Array
    errors: Array
    stretches: Array


class Batch(NamedTuple):
    labels: Array
    weights: Array | None
    members: Array
    starts: Array
    heights: Array
    squares: Array


def absorb(
    device: Device, X: Table, labels: NDArray[Any], weights: Floats | None, codebook: Codebook
) -> Floats:
    """Add labelled rows to the codebook, and return their errors by cluster."""
    xp, put, (k, d) = device.xp, device.put, codebook.means.shape
    if codebook.axes is None:
        codebook = codebook._replace(axes=np.zeros_like(codebook.means), spreads=np.zeros(k))
    batch = Batch(
        put(labels),
        None if weights is None else put(weights),
        put(np.argsort(labels, kind="stable")),
        put(np.append(0, np.bincount(labels, minlength=k).cumsum())),
        xp.empty(X.n, np.float64),
        xp.empty(X.n, np.float64),
    )
    means, masses, axes, spreads = copies = [put(field) for field in codebook]
    errors, stretches = xp.empty(k, np.float64), xp.empty((k, d), np.float64)
    book = Book(Table.of(means), Table.of(axes), masses, spreads, errors, stretches)
    device.run("measure_gaps", X.n * WARP, X, batch, book)
    device.run("pull_means", k * d, X, batch, book)
    device.run("turn_axes", k, batch, book)
    for field, copy in zip(codebook, copies, strict=True):
        field[:] = copy.get()
    return errors.get()
