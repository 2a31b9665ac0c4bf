"""Formats whose columns have types: Parquet and NumPy's `.npy`."""

import re
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files.table import Reading, Table, path_literal
from kmeans_accel.spool import new_array, row_blocks

_NUMBER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]*\)")


class ParquetTable(Table):
    """A Parquet file. Its text columns count as numbers if they spell them."""

    def __init__(self, path: Path, database: duckdb.DuckDBPyConnection, reading: Reading) -> None:
        scan = f"read_parquet({path_literal(path)}, hive_partitioning = false)"
        try:
            described = database.execute(f"DESCRIBE FROM {scan}").fetchall()
        except duckdb.Error as error:
            raise ValueError(f"{path} is damaged, cut off or not a Parquet file.") from error
        super().__init__(str(path), [name for name, *_ in described], database, reading)
        self.types = ["NUMBER" if _NUMBER_TYPE.fullmatch(row[1]) else row[1] for row in described]
        aliases = ", ".join(f"c{i}" for i in range(len(described)))
        database.execute(f"CREATE VIEW cells ({aliases}) AS FROM {scan}")


class ArrayTable(Table):
    """A memory-mapped array of rows, or of single values. Every column is a feature."""

    is_bare = True

    def __init__(self, path: Path, database: duckdb.DuckDBPyConnection, reading: Reading) -> None:
        try:
            array = np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except (ValueError, EOFError, SyntaxError, TokenError) as error:
            raise ValueError(f"{path} is cut off, or is no .npy of numbers: {error}") from error
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or not array.size:
            raise ValueError(
                f"{path} holds {array.dtype} in the shape {array.shape}, not rows of numbers."
            )
        self._array = array.reshape(len(array), -1)
        super().__init__(str(path), [""] * self._array.shape[1], database, reading)
        self.types = ["NUMBER"] * len(self.header)
        self._n_rows = len(array)
        self._is_registered = False

    def numbers(self, positions: Sequence[int]) -> NDArray[Any]:
        whole = list(positions) == list(range(len(self.header)))
        if whole:
            return self._array
        cells = new_array((len(self._array), len(positions)), self._array.dtype, self.most_bytes)
        for rows in row_blocks(self._array):
            cells[rows] = self._array[rows, positions]
        return cells

    def texts(self, position: int, start: int = 0, count: int | None = None) -> NDArray[Any]:
        return self._array[start:, position][:count].astype(str)

    def execute(self, query: str) -> NDArray[Any]:
        if not self._is_registered:
            dtype = self._array.dtype.newbyteorder("=")
            if dtype.kind == "f":
                dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
            columns = new_array(self._array.shape[::-1], dtype, self.most_bytes)
            for rows in row_blocks(self._array):
                columns[:, rows] = self._array[rows].T
            self.database.register("cells", {f"c{i}": cells for i, cells in enumerate(columns)})
            self._is_registered = True
        return super().execute(query)
