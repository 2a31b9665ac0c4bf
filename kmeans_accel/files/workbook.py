"""Excel workbooks. One sheet is turned into text, so that the rules for text find its table."""

import csv
import datetime
import re
import warnings
import zipfile
import zlib
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import duckdb

from kmeans_accel.files.layout import records
from kmeans_accel.files.table import Reading, quoted
from kmeans_accel.files.text import TextTable

# A full sheet of 1,048,576 rows by 100 columns.
MAX_UNPACKED_BYTES = 4 << 30
MAX_CELLS = 120_000_000
# Every part but the sheets is held in memory: 5 million different texts.
MAX_HELD_BYTES = 256 << 20
# Sheets pack 5 to 30 times.
MAX_PACKING = 200
_MAX_ROWS = 1 << 20
# What zipfile, the XML parsers and openpyxl raise on a file that is no sound workbook.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError


class WorkbookTable(TextTable):
    """The table on one sheet. A formula counts as the value that was saved with it."""

    was_csv = False

    def __init__(
        self, path: Path, folder: Path, database: duckdb.DuckDBPyConnection, reading: Reading
    ) -> None:
        self._sheet_path = folder / "sheet.csv"
        with self._sheet_path.open("w", encoding="utf-8", newline="") as text:
            titles, title = _export(path, text, reading)
        if title is None:
            raise ValueError(
                f"{path} has no sheet {quoted(reading.sheet or '')}. "
                f"It has {', '.join(map(quoted, titles))}."
            )
        name = f"{path} (sheet {quoted(title)})" if len(titles) > 1 else str(path)
        _pad(name, self._sheet_path, padded := folder / "padded.csv")
        with padded.open(encoding="utf-8") as text:
            super().__init__(name, text, folder, database, replace(reading, delimiter=","))
        if len(titles) > 1 and reading.sheet is None:
            others = ", ".join(quoted(other) for other in titles if other != title)
            self.notes.append(f"Read the sheet {quoted(title)}; --sheet chooses from {others}.")

    def _place_of(self, line: int) -> str:
        with self._sheet_path.open(encoding="utf-8") as text:
            lines = islice(text, self._lines_above + line)
            return f"row {sum(1 for _ in records(lines, ',')) + 1}"


def _export(path: Path, text: IO[str], reading: Reading) -> tuple[list[str], str | None]:
    """Write the chosen sheet, or else the first visible one with numbers. Gives the titles."""
    import openpyxl

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            # One shared text, or one far cell in each row, can make a small sheet a huge table.
            limit = room = _unpacked_limit(file, path.stat().st_size)
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = {sheet.title: sheet for sheet in book.worksheets}
            if reading.sheet is None:
                visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
                sheet = next(filter(_has_numbers, visible), visible[0])
            elif not (sheet := sheets.get(reading.sheet)):
                return list(sheets), None
            sheet.reset_dimensions()
            writer = csv.writer(text, lineterminator="\n")
            for row in islice(sheet.iter_rows(), _MAX_ROWS):
                room -= writer.writerow(_as_text(cell, reading.decimal or ".") for cell in row)
                if room < 0:
                    raise ValueError(f"its sheet's text is past the limit of {limit:,} characters.")
        except _DAMAGE as error:
            raise ValueError(f"{path} cannot be read as an .xlsx workbook: {error}") from error
    return list(sheets), sheet.title


def _unpacked_limit(file: IO[bytes], packed: int) -> int:
    """The most bytes that this workbook may unpack to. Raises if its parts have more."""
    with zipfile.ZipFile(file) as archive:
        parts = archive.infolist()
    unpacked = sum(part.file_size for part in parts)
    held = sum(
        part.file_size
        for part in parts
        if not re.match("xl/(worksheets|media|pivotCache)/|xl/calcChain", part.filename)
    )
    limit = min(MAX_UNPACKED_BYTES, max(MAX_PACKING * packed, 16 << 20))
    for size, most in (unpacked, limit), (held, MAX_HELD_BYTES):
        if size > most:
            raise ValueError(f"it unpacks to {size:,} bytes, past the limit of {most:,}.")
    return limit


def _has_numbers(sheet: Any) -> bool:
    """Whether a sheet is more than a cover: three of its first rows have a number."""
    sheet.reset_dimensions()
    rows = islice(sheet.iter_rows(values_only=True), 200)
    return sum(any(type(value) in (int, float) for value in row) for row in rows) >= 3


def _as_text(cell: Any, decimal: str) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).replace(".", decimal)
    if isinstance(value, int) and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    return str(value)


def _pad(name: str, ragged: Path, padded: Path) -> None:
    """A sheet's row ends at its last filled cell. Give all rows the same length."""
    with (
        ragged.open(encoding="utf-8") as lines,
        padded.open("w", encoding="utf-8", newline="") as text,
    ):
        ends = (
            max((i + 1 for i, cell in enumerate(cells) if cell), default=0)
            for cells in csv.reader(lines)
        )
        counts = Counter(filter(None, ends))
        width = max(counts, default=0)
        if width * counts.total() > MAX_CELLS:
            raise ValueError(
                f"{name} has cells out to column {width:,} and so more than the limit of "
                f"{MAX_CELLS:,} cells. Delete any stray cell far to the right."
            )
        lines.seek(0)
        csv.writer(text, lineterminator="\n").writerows(
            cells[:width] + [""] * (width - len(cells)) if any(cells) else []
            for cells in csv.reader(lines)
        )
