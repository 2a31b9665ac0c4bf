"""Delimited text. DuckDB scans a plain UTF-8 table in place, and any other from a copy."""

import csv
import mmap
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, TextIO

import duckdb
import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files.layout import DELIMITERS, Layout, Record, find_layout, is_footer, records
from kmeans_accel.files.table import MAX_COLUMNS, Reading, Table, literal, path_literal, quoted

# 100,000 columns of 80 bytes.
MAX_LINE = 8_000_000
# The layout is judged from this many lines, or from fewer long ones.
_HEAD_LINES = 500
_HEAD_CHARACTERS = 100_000
_LEAST_HEAD_LINES = 12
# Larger blocks are each mapped afresh by malloc, which takes longer than the copy.
_BLOCK = 1 << 15
# The most lines of notes below a table, and in one note.
_TAIL_LINES = 100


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
        head = _head(islice(_lines(name, stream), skipped, None))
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
                copy.writelines(_blocks(name, stream))
            self._drop_tail(layout)
            self._scan(self._path, "\n")

    def place(self, row: int) -> str:
        with self._lines() as lines:
            rows = filter(self._is_row, records(lines, self.delimiter))
            return self._place_of(next(islice(rows, row, None)).line)

    def append_cells(self, cells: Callable[[int, int], Sequence[bytes]], file: IO[bytes]) -> bool:
        """Write each row's line as it is, and one more cell: `cells(start, stop)` gives them.

        This is many times faster than parsing the rows again. False means that lines and rows
        are not one to one, so that what was written is of no use.
        """
        delimiter, done = self.delimiter.encode(), 0
        with self._lines() as lines:
            for text in _blocks(self.name, lines):
                block = (text if text.endswith("\n") else text + "\n").encode()
                codes = np.frombuffer(block, np.uint8)
                count = int(np.count_nonzero(codes == ord("\n")))
                gaps = np.count_nonzero(codes == delimiter[-1])
                # DuckDB lets a row end in spare empty cells.
                if gaps != count * (len(self.header) - 1) and (
                    delimiter + b"\n" in block or delimiter + b'""\n' in block
                ):
                    return False
                if self._is_tidy or done + count > self.n_rows():
                    return False
                template = block.replace(b"%", b"%%").replace(b"\n", b"%b\n")
                file.write(template % tuple(cells(done, done + count)))
                done += count
        return done == self.n_rows()

    def execute(self, query: str) -> NDArray[Any]:
        """DuckDB reads regular files only. When it balks, the rows are made regular or refused."""
        try:
            return super().execute(query)
        except duckdb.InvalidInputException:
            if self._is_tidy:
                raise
        self._tidy()
        return super().execute(query)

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
        deque(_blocks(self.name, stream), maxlen=0)
        end = _table_end(original, layout)[0] if stream.newlines in ("\n", "\r\n") else None
        if end != original.stat().st_size:
            stream.seek(0)
            deque(islice(stream, len(head)), maxlen=0)
            return False
        self._path, self._header_lines = original, layout.start
        self._scan(original, stream.newlines, header=bool(layout.start))
        return True

    def _scan(self, path: Path, line_end: str, *, header: bool = False) -> None:
        self.most_cells = path.stat().st_size + 1
        columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(self.header)))
        self.database.execute(
            f"""CREATE OR REPLACE VIEW cells AS FROM read_csv({path_literal(path)},
            columns = {{{columns}}}, delim = {literal(self.delimiter)}, quote = '"', escape = '"',
            new_line = {line_end!r}, header = {header}, compression = 'none',
            auto_detect = false, hive_partitioning = false,
            max_line_size = {MAX_LINE}, buffer_size = {2 * MAX_LINE})"""
        )

    def _is_row(self, record: Record) -> bool:
        """A blank line is a row only in a table of one column, where it is a missing value."""
        return len(self.header) == 1 or len(record.cells) > 1 or bool(record.filled)

    def _drop_tail(self, layout: Layout) -> None:
        """Cut blank rows, notes and totals off the end of the copy."""
        end, dropped = _table_end(self._path, layout)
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
        return ValueError(
            f"{self.name}, {self._place_of(record.line)} has {len(record.cells)} cells where the "
            f"table has {width}. {advice} If the table is misread, see --delimiter and --skip-rows."
        )


def _unclosed_quote(name: str, place: str) -> ValueError:
    return ValueError(
        f"{name}, {place} has a quoted cell that does not end at its closing quote, or is longer "
        f"than {MAX_LINE:,} characters. Is a quote missing, or the file cut off?"
    )


def _line(name: str, stream: IO[str]) -> str:
    """The rest of the current line."""
    line = stream.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise ValueError(f"{name} has a line longer than the limit of {MAX_LINE:,} characters.")
    return line


def _lines(name: str, stream: IO[str]) -> Iterator[str]:
    while line := _line(name, stream):
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    for line in islice(lines, _HEAD_LINES):
        head.append(line)
        size += len(line)
        if size > _HEAD_CHARACTERS and len(head) >= _LEAST_HEAD_LINES:
            break
    return head


def _blocks(name: str, stream: IO[str]) -> Iterator[str]:
    """The rest of a stream, in whole lines."""
    while block := stream.read(_BLOCK):
        yield block + _line(name, stream)


def _table_end(path: Path, layout: Layout) -> tuple[int, list[Record]]:
    """The offset at which blank rows, notes and totals start, and those that are not blank."""
    end = path.stat().st_size
    footers: list[Record] = []
    with path.open("rb") as file:
        tail = list(_last_records(file, layout.delimiter)) if end else []
        file.seek(max(end - 1, 0))
        unended = file.read() != b"\n"
    for index, record in enumerate(tail):
        if record.filled:
            if not is_footer(record, tail[index + 1 :], layout, unended and index == 0):
                break
            footers.append(record)
        end = record.line
    return end, footers


def _last_records(file: IO[bytes], delimiter: str) -> Iterator[Record]:
    """A file's last records, the last first, with their offsets in bytes in place of lines.

    Of a run of blank ones, only the first in the file is given.
    """
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end, blank = len(content), None
        count = size = 0
        while end and count < _TAIL_LINES and (size < _HEAD_CHARACTERS or count < 3):
            start = _record_start(content, end)
            text = content[start:end].decode("utf-8-sig")
            found = list(records(text.removesuffix("\n").split("\n"), delimiter))
            if len(found) > 1:
                return
            record, end = Record(start, found[0].cells), start
            if not record.filled:
                blank = record
                continue
            yield from [blank, record] if blank else [record]
            blank, count, size = None, count + 1, size + len(text)
        if blank:
            yield blank


def _record_start(content: mmap.mmap, end: int) -> int:
    """The start of the fewest lines before `end` whose quotes pair up, or else of the last line."""
    start = last = content.rfind(b"\n", 0, end - 1) + 1
    for _ in range(_TAIL_LINES):
        if content[start:end].count(b'"') % 2 == 0:
            return start
        start = content.rfind(b"\n", 0, max(start - 1, 0)) + 1
    return last
