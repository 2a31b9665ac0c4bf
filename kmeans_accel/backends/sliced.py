"""Arrays that are read by slices of rows, such as h5py's and Zarr's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.hdf5 import mapped

# Up to this many rows are read one by one. More would unpack the same stored chunks too often.
_SINGLE_READS = 8
_BLOCK_CELLS = 1 << 20


def is_sliced(X: Any) -> bool:
    """Whether X offers a shape and slices, and is no array, frame or matrix in memory."""
    in_memory = ("columns", "__dlpack__", "__cuda_array_interface__", "nnz")
    return (
        len(getattr(X, "shape", ())) == 2
        and hasattr(X, "__getitem__")
        and not any(hasattr(X, name) for name in in_memory)
    )


class Sliced:
    """A run of such an array's rows. Slicing it reads nothing, and `np.asarray` reads it all.

    Where the array's file can be mapped, both give views of that map.
    """

    ndim = 2

    def __init__(self, stored: Any, rows: range | None = None, dtype: Any = None) -> None:
        self.stored = stored
        self._mapped = mapped(stored) if rows is None else None
        self._rows = range(stored.shape[0]) if rows is None else rows
        self.shape = len(self._rows), int(stored.shape[1])
        self.dtype: np.dtype[Any] = np.asarray(stored[:1]).dtype if dtype is None else dtype
        if self.dtype.kind == "f" and self.dtype.itemsize > 8:
            self.dtype, self._mapped = np.dtype(np.float64), None
        self.size = self.shape[0] * self.shape[1]
        self.nbytes = self.size * self.dtype.itemsize

    @property
    def chunk_rows(self) -> int:
        """The rows that are stored together, if the library says."""
        chunks = getattr(self.stored, "chunks", None)
        return chunks[0] if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1

    @property
    def block_rows(self) -> int:
        """The rows to read at a time where there is no plan: whole stored chunks."""
        return self.chunk_rows * max(1, _BLOCK_CELLS // (self.chunk_rows * self.shape[1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | NDArray[np.int64]) -> Any:
        """A run of the rows, or an array of those with these rising numbers."""
        if self._mapped is not None:
            return self._mapped[rows]
        if isinstance(rows, slice):
            return Sliced(self.stored, self._rows[rows], self.dtype)
        step = 1 if len(rows) <= _SINGLE_READS else self.block_rows
        runs = np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1)
        return np.concatenate(
            [np.asarray(self[run[0] : run[-1] + 1])[run - run[0]] for run in runs]
        )

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        start, stop = self._rows.start, self._rows.stop
        block = self.stored[start:stop] if self._mapped is None else self._mapped
        if np.ma.is_masked(block):
            row, column = np.argwhere(np.ma.getmask(block))[0]
            raise ValueError(f"X is masked at row {start + row}, column {column}. Drop such rows.")
        block = np.asarray(block, dtype or self.dtype)
        if block.shape != self.shape:
            raise ValueError(f"X[{start}:{stop}] has the shape {block.shape}, not {self.shape}.")
        return block
