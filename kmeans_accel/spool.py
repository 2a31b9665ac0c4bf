"""Arrays too large for memory, in temporary files that have no name and cannot be left behind."""

import math
from collections.abc import Iterator
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_BLOCK_CELLS = 1 << 17
_ZEROS = 1 << 16


def row_blocks(X: NDArray[Any]) -> Iterator[slice]:
    """Runs of rows whose copies stay in cache."""
    step = max(_BLOCK_CELLS // X.shape[1], 1)
    return (slice(start, start + step) for start in range(0, len(X), step))


def new_array(shape: tuple[int, ...], dtype: DTypeLike, most_bytes: float) -> NDArray[Any]:
    """An array to fill: in memory if it has at most so many bytes, and otherwise in a file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= max(most_bytes, 0):
        return np.empty(shape, dtype)
    try:
        with TemporaryFile(prefix="kmeans-accel-") as file:
            # The room is claimed now, since a full disk kills a process that writes through a map.
            file.writelines(bytes(min(_ZEROS, size - done)) for done in range(0, size, _ZEROS))
            file.flush()
            return np.asarray(np.memmap(file, dtype, "r+", shape=shape))
    except OSError as error:
        raise OSError(
            f"Cannot write a temporary array of {size:,} bytes in {gettempdir()}: "
            f"{error.strerror}. Make room there, or set TMPDIR to another folder."
        ) from error
