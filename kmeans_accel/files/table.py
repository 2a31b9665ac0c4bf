"""A table of any format, as the rest of this package sees it."""

import glob
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files import numerals
from kmeans_accel.spool import new_array

# More than the genes of any genome.
MAX_COLUMNS = 100_000
# Enough cells to show a file's decimal mark.
_SAMPLE_CELLS = 5_000
# Columns read with every rule in the first scan. Each takes milliseconds to plan.
_MOST_INLINED = 50
_SHOWN_CHARACTERS = 60
# A row group of Parquet, which is unpacked whole.
_LEAST_FETCHED = 122_880


@dataclass(frozen=True)
class Reading:
    """What a file may leave ambiguous. None means "as the file suggests"."""

    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_rows: int | None = None
    """The number of lines above the header."""
    header: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    n_threads: int | None = None
    most_bytes: float = math.inf
    """An array larger than this is made in a temporary file."""


def connect(folder: Path, n_threads: int | None) -> duckdb.DuckDBPyConnection:
    """A database in memory that downloads nothing, prints nothing and spills only to `folder`."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "temp_directory": str(folder / "spill"),
    }
    database = duckdb.connect(config=settings | ({"threads": n_threads} if n_threads else {}))
    return database.execute("SET enable_progress_bar = false")


def literal(text: object) -> str:
    """Text as an SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """A file's name as an SQL string that DuckDB takes for neither a pattern nor an address."""
    return literal(glob.escape(str(path.absolute())))


def quoted(text: str) -> str:
    """The start of a cell or a name, fit for a message."""
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")


def folded(name: str) -> str:
    """The form in which names are compared."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def distinct_names(header: Sequence[str]) -> list[str]:
    """A name for each column: `column3` if the header has none, and `x_2` for a second `x`."""
    names: dict[str, None] = {}
    typed = {cell.strip() for cell in header}
    for position, cell in enumerate(header, start=1):
        name = cell.strip() or f"column{position}"
        while name in names or (name != cell.strip() and name in typed):
            name += f"_{position}"
        names[name] = None
    return list(names)


class Table:
    """Rows that DuckDB can scan, in order, as the columns c0, c1, ... of the view `cells`.

    Attributes
    ----------
    name : str
        How messages refer to the file.
    header : list of str
        The column names as typed; all empty if the file has none.
    columns : list of str
        A distinct name for each column.
    notes : list of str
        What a person should know about how the file was read.
    """

    path: Path
    folder: Path
    """For temporary files."""
    most_cells = math.inf
    """A bound that is known without a scan."""
    delimiter = ","
    is_bare = False
    """Whether this is a bare matrix, with no names, IDs or totals."""
    was_csv = False
    """Whether a spreadsheet would already have taken this file's text for formulas."""

    def __init__(
        self, name: str, header: list[str], database: duckdb.DuckDBPyConnection, reading: Reading
    ) -> None:
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"{name} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
        self.name = name
        self.header = header
        self.columns = distinct_names(header)
        self.types = ["VARCHAR"] * len(header)
        self.notes: list[str] = []
        self.database = database
        self.decimal = reading.decimal
        self.most_bytes = reading.most_bytes
        self._n_rows: int | None = None

    def n_rows(self) -> int:
        if self._n_rows is None:
            self._n_rows = int(self.execute("SELECT count(*) FROM cells")[0])
        return self._n_rows

    def position(self, name: str) -> int:
        """The column of this name, or else the one whose name differs only in case or spaces."""
        if name in self.columns:
            return self.columns.index(name)
        alike = [i for i, column in enumerate(self.columns) if folded(column) == folded(name)]
        if len(alike) != 1:
            known = ", ".join(map(quoted, self.columns[:30])) + ", ..." * (len(self.columns) > 30)
            raise ValueError(f"{self.name} has no column {quoted(name)}. It has {known}.")
        return alike[0]

    def place(self, row: int) -> str:
        """Where a person finds this row."""
        return f"row {row + 1}"

    def execute(self, query: str) -> NDArray[Any]:
        """The single column that a query on `cells` gives."""
        (column,) = self.database.execute(query).fetchnumpy().values()
        return np.asarray(column)

    def numbers(self, positions: Sequence[int]) -> NDArray[Any]:
        """These columns as a matrix, with NaN, `TEXT` or `UNCLEAR` for a cell that is no number.

        Most columns need only a cast. Those in which it fails are read again, with every rule.
        """
        texts = [position for position in positions if self.types[position] == "VARCHAR"]
        sample = self._sample(texts)
        mark = self.decimal or self._decimal_mark(texts, sample)
        values = {i: numerals.typed_sql(f"c{i}", self.types[i]) for i in positions}
        odd = []
        for position, cells in zip(texts, sample.T, strict=True):
            values[position] = numerals.cast_sql(f"c{position}", mark)
            if not all(map(numerals.is_plain, cells)):
                odd.append(position)
        for position in odd[:_MOST_INLINED]:
            values[position] = numerals.value_sql(f"c{position}", mark)
        matrix = self._matrix([values[position] for position in positions], "cell")
        self._n_rows = len(matrix)
        failed = np.fmax.reduce(matrix, axis=0, initial=0) == numerals.TEXT
        cast, doubted = set(texts) - set(odd[:_MOST_INLINED]), set(odd)
        again = [i for i, p in enumerate(positions) if p in cast and (failed[i] or p in doubted)]
        if again:
            cells = [f"c{positions[index]}" for index in again]
            matrix[:, again] = self._matrix(cells, numerals.value_sql("cell", mark))
        return matrix

    def texts(self, position: int, start: int = 0, count: int | None = None) -> NDArray[Any]:
        """Cells of one column as text, with "" for an empty one."""
        rows = f"LIMIT {count} OFFSET {start}" if count else ""
        return self.execute(f"SELECT coalesce(c{position}::VARCHAR, '') FROM cells {rows}")

    def _matrix(self, columns: Sequence[str], value: str) -> NDArray[Any]:
        values = f"SELECT {value} AS value FROM ({_cell_by_cell(columns, 'cells')})"
        query = f"SELECT {numerals.marked_sql('value')} FROM ({values})"
        most = self.most_bytes / 8
        if self.most_cells <= most or self.n_rows() * len(columns) <= most:
            return self.execute(query).reshape(-1, len(columns))
        return self._spool(query, max(int(most) // 4, _LEAST_FETCHED)).reshape(-1, len(columns))

    def _spool(self, query: str, step: int) -> NDArray[Any]:
        """A query's one column, in a temporary array. DuckDB gives NumPy only whole results."""
        path = self.folder / "cells.parquet"
        options = "FORMAT parquet, COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0"
        (count,) = self.execute(f"COPY ({query}) TO {literal(path)} ({options})")
        cells = new_array((count,), np.float64, most_bytes=0)
        for start in range(0, count, step):
            cells[start : start + step] = self.execute(
                f"""SELECT * EXCLUDE file_row_number
                FROM read_parquet({path_literal(path)}, file_row_number = true,
                hive_partitioning = false)
                WHERE file_row_number >= {start} AND file_row_number < {start + step}"""
            )
        path.unlink()
        return cells

    def _sample(self, positions: Sequence[int], condition: str = "") -> NDArray[Any]:
        """The text in these columns of the first rows that meet the condition."""
        if not positions:
            return np.empty((0, 0), object)
        rows = f"cells {condition} LIMIT {max(_SAMPLE_CELLS // len(positions), 3)}"
        cells = _cell_by_cell([f"c{position}" for position in positions], rows)
        return self.execute(f"SELECT coalesce(cell, '') FROM ({cells})").reshape(-1, len(positions))

    def _decimal_mark(self, positions: Sequence[int], sample: NDArray[Any]) -> str | None:
        mark = numerals.decimal_mark(sample.T, self.delimiter)
        if not sample.size or (mark and self.delimiter == ",") or numerals.marks_shown(sample.T):
            return mark
        cells = ", ".join(f"c{position}" for position in positions)
        marked = self._sample(
            positions, f"WHERE regexp_matches(concat_ws(' ', {cells}), '[.,][0-9]')"
        )
        return numerals.decimal_mark(np.concatenate([sample, marked]).T, self.delimiter)


def _cell_by_cell(columns: Sequence[str], rows: str) -> str:
    """SQL for these columns as one, `cell`, in row order. One expression then serves them all."""
    # Unnesting in the query that builds the list would take time by the square of its length.
    return f"SELECT unnest(list) AS cell FROM (SELECT [{', '.join(columns)}] AS list FROM {rows})"
