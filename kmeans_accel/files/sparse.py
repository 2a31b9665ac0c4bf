"""A sparse matrix in the `.npz` that `scipy.sparse.save_npz` writes."""

import zipfile
from pathlib import Path

import duckdb
from scipy.sparse import load_npz

from kmeans_accel.estimators.inputs import as_rows
from kmeans_accel.estimators.storage import DAMAGE
from kmeans_accel.files.table import Reading, Table

# Each column takes a name, and a cell in every centre. Hashed text usually has 2²⁰.
MAX_SPARSE_COLUMNS = 1 << 24


class SparseTable(Table):
    """Every column is a feature. As a table it has only the rows' numbers, to go with labels."""

    is_bare = True

    def __init__(self, path: Path, database: duckdb.DuckDBPyConnection, reading: Reading) -> None:
        with path.open("rb") as file:
            try:
                zipfile.ZipFile(file).close()
                file.seek(0)
                matrix = load_npz(file)
            except (*DAMAGE, AttributeError) as error:
                raise ValueError(
                    f"{path} is damaged, or holds no matrix from scipy.sparse.save_npz. "
                    "Save a dense array as .npy."
                ) from error
        if matrix.shape[-1] > MAX_SPARSE_COLUMNS:
            raise ValueError(
                f"{path} has {matrix.shape[-1]:,} columns; the limit is {MAX_SPARSE_COLUMNS:,}."
            )
        self.sparse_rows = as_rows(matrix)
        super().__init__(str(path), ["row"], database, reading)
        self.types, self._n_rows = ["NUMBER"], matrix.shape[0]
        database.execute(f"CREATE VIEW cells (c0) AS FROM range(1, {self._n_rows + 1})")
