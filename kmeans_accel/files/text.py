"""Delimited text. DuckDB scans a plain UTF-8 table in place, and any other from a copy."""

import csv
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO

import duckdb
from numpy.typing import NDArray

from kmeans_accel.files.appending import Shape, append_labels
from kmeans_accel.files.layout import DELIMITERS, Layout, Record, find_layout, records
from kmeans_accel.files.lines import MAX_LINE, count_lines, head_lines, line_blocks
from kmeans_accel.files.numerals import PLAIN_MISSING, is_plain
from kmeans_accel.files.table import (
    MAX_COLUMNS,
    Reading,
    Samples,
    Table,
    literal,
    path_literal,
    quoted,
)
from kmeans_accel.files.tail import table_end


class TextTable(Table):
    """The table in a stream of lines, less the titles above it and the notes and totals below."""

    was_csv = True

    def __init__(
        self,
        name: str,
        stream: TextIO,
        folder: Path,
        database: duckdb.DuckDBPyConnection,
        reading: Reading,
        original: Path | None = None,
    ) -> None:
        """`original` is the file behind the stream, if that is plain UTF-8."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
        skipped = reading.skip_rows or 0
        head = head_lines(name, stream, skipped)
        if any(line.count(delimiter) >= MAX_COLUMNS for line in head for delimiter in DELIMITERS):
            raise ValueError(f"{name} has more columns than the limit of {MAX_COLUMNS:,}.")
        if head and "\0" in head[0]:
            raise ValueError(f"{name} is not {reading.encoding} text. Try --encoding utf-16.")
        try:
            layout = find_layout(name, head, reading)
        except csv.Error as error:
            raise _unclosed_quote(name, f"line {skipped + error.args[0] + 1}") from None
        super().__init__(name, layout.header, database, reading)
        self.delimiter = layout.delimiter
        self._lines_above = skipped + layout.start
        self._folder = folder
        self._is_tidy = False
        if titles := [line.strip() for line in head[: layout.top] if line.strip()]:
            self.notes.append(f"Skipped what is above the table, from {quoted(titles[0])}.")
        if not (original and self._adopt(original, stream, layout, head)):
            self._path, self._header_lines = folder / "rows.csv", 0
            with self._path.open("w", encoding="utf-8", newline="") as copy:
                copy.writelines(head[layout.start :])
                copy.writelines(line_blocks(name, stream))
            self._drop_tail(layout)
            self.most_rows = count_lines(name, self._path, "\n")
            self._scan(self._path, "\n")

    def place(self, row: int) -> str:
        with self._lines() as lines:
            rows = filter(self._is_row, records(lines, self.delimiter))
            return self._place_of(next(islice(rows, row, None)).line)

    def write_lines(self, labels: NDArray[Any], file: IO[bytes]) -> bool:
        """Write each row's own line with its label. False if the lines do not allow it."""
        if self._is_tidy:
            return False
        n_lines = (self.most_rows or 0) - 1 - self._header_lines
        shape = Shape(self.delimiter, len(self.header), n_lines > len(labels))
        with self._path.open("rb") as lines:
            if self._header_lines:
                lines.readline()
            elif lines.read(len(BOM_UTF8)) != BOM_UTF8:
                lines.seek(0)
            return append_labels(line_blocks(self.name, lines), shape, labels, file)

    def _numbers(
        self, positions: Sequence[int], texts: Samples, mark: str | None, rows: str
    ) -> NDArray[Any]:
        """Columns that start with plain numbers are parsed as such, unless a later cell is not."""
        plain = {i for i, cells in texts.items() if mark == "." and all(map(is_plain, cells))}
        if plain:
            others = {i: cells for i, cells in texts.items() if i not in plain}
            with suppress(duckdb.ConversionException):
                return super()._numbers(positions, others, mark, self._parsed(plain, PLAIN_MISSING))
        return super()._numbers(positions, texts, mark, rows)

    def _scanning[Answer](self, scan: Callable[[], Answer]) -> Answer:
        """DuckDB reads regular files only. When it balks, the rows are made regular or refused."""
        try:
            return scan()
        except duckdb.InvalidInputException:
            if self._is_tidy:
                raise
        self._tidy()
        return scan()

    def _place_of(self, line: int) -> str:
        return f"line {self._lines_above + line + 1}"

    @contextmanager
    def _lines(self) -> Iterator[IO[str]]:
        """The lines of the rows."""
        with self._path.open(encoding="utf-8-sig") as lines:
            for _ in range(self._header_lines):
                lines.readline()
            yield lines

    def _adopt(self, original: Path, stream: TextIO, layout: Layout, head: list[str]) -> bool:
        """Scan a UTF-8 file in place if it holds the table alone, with one kind of line end."""
        if layout.top or self._lines_above != layout.start or not layout.start < min(len(head), 2):
            return False
        line_end = stream.newlines
        if line_end not in ("\n", "\r\n"):
            return False
        self.most_rows = count_lines(self.name, original, line_end)
        if not self.most_rows or table_end(original, layout)[0] != original.stat().st_size:
            return False
        self._path, self._header_lines = original, layout.start
        self._scan(original, line_end, header=bool(layout.start))
        return True

    def _scan(self, path: Path, line_end: str, *, header: bool = False) -> None:
        self.database.execute(
            f"""CREATE OR REPLACE MACRO parsed(types, missing) AS TABLE
            FROM read_csv({path_literal(path)}, columns = types, nullstr = missing,
            delim = {literal(self.delimiter)}, quote = '"', escape = '"',
            new_line = {line_end!r}, header = {header}, compression = 'none',
            auto_detect = false, hive_partitioning = false,
            max_line_size = {MAX_LINE}, buffer_size = {2 * MAX_LINE});
            CREATE OR REPLACE VIEW cells AS FROM {self._parsed(set(), [""])}"""
        )

    def _parsed(self, doubles: Container[int], missing: Sequence[str]) -> str:
        """SQL for the rows, with these columns as numbers and these spellings as NULL."""
        kinds = ("DOUBLE" if i in doubles else "VARCHAR" for i in range(len(self.header)))
        types = ", ".join(f"c{i}: '{kind}'" for i, kind in enumerate(kinds))
        return f"parsed({{{types}}}, [{', '.join(map(literal, missing))}])"

    def _is_row(self, record: Record) -> bool:
        """A blank line is a row only in a table of one column, where it is a missing value."""
        return len(self.header) == 1 or len(record.cells) > 1 or bool(record.filled)

    def _drop_tail(self, layout: Layout) -> None:
        """Cut blank rows, notes and totals off the end of the copy."""
        end, dropped = table_end(self._path, layout)
        if not end:
            raise ValueError(f"{self.name} has no rows of numbers below its first line.")
        os.truncate(self._path, end)
        if dropped:
            text = quoted(" ".join(dropped[-1].filled))
            self.notes.append(f"Skipped the notes or totals below the table, from {text}.")

    def _tidy(self) -> None:
        """Give every row the header's number of cells, or name the first that cannot have it."""
        self._is_tidy = True
        width = len(self.header)
        named = max((i + 1 for i, cell in enumerate(self.header) if cell.strip()), default=width)
        tidied = self._folder / "tidied.csv"
        short: list[Record] = []
        with self._lines() as lines, tidied.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter=self.delimiter, lineterminator="\n")
            try:
                for record in filter(self._is_row, records(lines, self.delimiter, strict=True)):
                    if any(cell.strip() for cell in record.cells[width:]):
                        raise self._ragged(record, width, "Quote cells that hold the delimiter.")
                    if len(record.cells) < named and record.filled:
                        short = [*short[:1], record]
                    writer.writerow(record.cells[:width] + [""] * (width - len(record.cells)))
            except csv.Error as error:
                raise _unclosed_quote(self.name, self._place_of(error.args[0])) from None
        # Some programs drop the empty cells that end a row, but they do so in more rows than one.
        if len(short) == 1:
            raise self._ragged(short[0], named, "Is the row, or the file, cut off?")
        self._scan(tidied, "\n")

    def _ragged(self, record: Record, width: int, advice: str) -> ValueError:
        cells = f"{len(record.cells)} cell{'s' * (len(record.cells) != 1)}"
        return ValueError(
            f"{self.name}, {self._place_of(record.line)} has {cells} where the "
            f"table has {width}. {advice} If the table is misread, see --delimiter and --skip-rows."
        )


def _unclosed_quote(name: str, place: str) -> ValueError:
    return ValueError(
        f"{name}, {place} has a quoted cell that does not end at its closing quote, or is longer "
        f"than {MAX_LINE:,} bytes. Is a quote missing, or the file cut off?"
    )
