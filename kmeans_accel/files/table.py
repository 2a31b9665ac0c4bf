"""A table of any format, as the rest of this package sees it."""

import glob
import math
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kmeans_accel.files import numerals
from kmeans_accel.spool import new_array

# More than the genes of any genome.
MAX_COLUMNS = 100_000
# Enough cells to show a file's decimal mark.
_SAMPLE_CELLS = 5_000
# Columns of text that get an expression each, which takes milliseconds to plan. The others share
# one, in a second scan.
_MOST_INLINED = 50
_SHOWN_CHARACTERS = 60
# Cells handed over at a time: few enough to stay in cache, and enough to seldom need the GIL.
_BATCH_CELLS = 1 << 18
# Each column of a batch takes microseconds, however short it is.
_LEAST_ROWS = 256
# A thread that is ahead of the rows being handed over stops when its part of the queue is full.
_QUEUED_MB_PER_THREAD = 32

type Samples = dict[int, NDArray[Any]]
"""The first cells of some columns, by position."""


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
        # This one takes time by the square of the number of columns.
        "disabled_optimizers": "common_subexpressions",
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        "temp_directory": str(folder / "spill"),
    }
    database = duckdb.connect(config=settings | ({"threads": n_threads} if n_threads else {}))
    ((threads,),) = database.execute("SELECT current_setting('threads')").fetchall()
    database.execute(f"SET streaming_buffer_size = '{threads * _QUEUED_MB_PER_THREAD}MB'")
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
    most_rows: int | None = None
    """A bound that is known without a scan."""
    delimiter = ","
    is_bare = False
    """Whether this is a bare matrix, with no names, IDs or totals."""
    sparse_rows: Any = None
    """A SciPy matrix, if the file holds that in place of cells."""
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
        (column,) = self._scanning(lambda: self.database.execute(query).fetchnumpy()).values()
        return np.asarray(column)

    def numbers(self, positions: Sequence[int]) -> NDArray[Any]:
        """These columns as a matrix, with NaN, `TEXT` or `UNCLEAR` for a cell that is no number."""
        texts = [position for position in positions if self.types[position] == "VARCHAR"]
        sample = self._sample(texts)
        mark = self.decimal or self._decimal_mark(texts, sample)
        return self._numbers(positions, dict(zip(texts, sample.T, strict=True)), mark, "cells")

    def texts(self, position: int, start: int = 0, count: int | None = None) -> NDArray[Any]:
        """Cells of one column as text, with "" for an empty one."""
        rows = f"LIMIT {count} OFFSET {start}" if count else ""
        return self.execute(f"SELECT coalesce(c{position}::VARCHAR, '') FROM cells {rows}")

    def _scanning[Answer](self, scan: Callable[[], Answer]) -> Answer:
        """Scan `cells`. A kind of table that can mend itself does so here, and scans again."""
        return scan()

    def _numbers(
        self, positions: Sequence[int], texts: Samples, mark: str | None, rows: str
    ) -> NDArray[Any]:
        """`rows` is SQL for the table, in which only the columns of `texts` hold text."""
        values = {
            i: numerals.value_sql(f"c{i}", mark, wordy=not numerals.is_mostly_numbers(cells))
            for i, cells in islice(texts.items(), _MOST_INLINED)
        }
        later = [index for index, i in enumerate(positions) if i in texts and i not in values]
        values |= {positions[index]: "NULL::DOUBLE" for index in later}
        columns = ", ".join(
            f"{values.get(i) or numerals.typed_sql(f'c{i}', self.types[i])} AS v{index}"
            for index, i in enumerate(positions)
        )
        matrix = self._matrix(f"SELECT {columns} FROM {rows}", len(positions))
        if later:
            cells = _cell_by_cell([positions[index] for index in later], "cells")
            query = f"SELECT {numerals.value_sql('cell', mark)} FROM ({cells})"
            matrix[:, later] = self._matrix(query, len(later))
        return matrix

    def _matrix(self, query: str, d: int) -> NDArray[Any]:
        """A query's values in rows of d, with NaN for NULL."""
        n = self.most_rows
        if n is None or 8 * n * d > self.most_bytes:
            n = self.n_rows()
        cells = new_array((n * d,), np.float64, self.most_bytes)

        def fill() -> int:
            done = 0
            for batch in self._batches(query):
                values = np.asarray(batch.to_tensor(null_to_nan=True)).reshape(-1)
                if done + len(values) > len(cells):
                    raise ValueError(f"{self.name} changed while it was being read.")
                cells[done : done + len(values)] = values
                done += len(values)
            return done

        self._n_rows = self._scanning(fill) // d
        return cells.reshape(n, d)[: self._n_rows]

    def _batches(self, query: str) -> Iterator[pa.RecordBatch]:
        """A query's rows, some at a time. DuckDB gives NumPy only whole results."""
        rows = self.database.sql(query)
        try:
            yield from rows.to_arrow_reader(max(_BATCH_CELLS // len(rows.columns), _LEAST_ROWS))
        except OSError as error:  # Arrow keeps only the text of DuckDB's errors.
            unconverted = "Conversion Error" in str(error)
            kind = duckdb.ConversionException if unconverted else duckdb.InvalidInputException
            raise kind(str(error)) from error

    def _sample(self, positions: Sequence[int], condition: str = "") -> NDArray[Any]:
        """The text in these columns of the first rows that meet the condition."""
        if not positions:
            return np.empty((0, 0), object)
        rows = f"cells {condition} LIMIT {max(_SAMPLE_CELLS // len(positions), 3)}"
        cells = _cell_by_cell(positions, rows)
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


def _cell_by_cell(positions: Sequence[int], rows: str) -> str:
    """SQL for these columns as one, `cell`, in row order. One expression then serves them all."""
    columns = ", ".join(f"c{position}" for position in positions)
    # Unnesting in the query that builds the list would take time by the square of its length.
    return f"SELECT unnest(list) AS cell FROM (SELECT [{columns}] AS list FROM {rows})"
