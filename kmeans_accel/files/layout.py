"""Where the table lies among the lines of a text file: its delimiter, its header and its end."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from statistics import median_high
from typing import NamedTuple

from kmeans_accel.files.numerals import Kind, is_mostly_numbers, kind_of
from kmeans_accel.files.table import Reading, quoted

DELIMITERS = ",;\t|"


class Record(NamedTuple):
    line: int
    """How many lines come before it."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]

    def pick(self, positions: Iterable[int]) -> list[str]:
        return [self.cells[position] for position in positions if position < len(self.cells)]

    def kinds(self, positions: Iterable[int]) -> list[Kind]:
        return list(map(kind_of, self.pick(positions)))

    def touches(self, below: "Record") -> bool:
        """Whether that record is on the next line."""
        return below.line == self.line + 1 + "".join(self.cells).count("\n")


class Layout(NamedTuple):
    delimiter: str
    header: list[str]
    """One cell per column, all empty if the file has no header."""
    top: int
    """The number of lines above the table."""
    start: int
    """The number of lines above the first row of data."""
    numeric: list[int]
    """The columns whose first cells are mostly numbers."""
    sample: list[Record]


def records(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Iterator[Record]:
    """The rows in these lines. Raises `csv.Error` with the number of lines before a bad one."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 0
    try:
        for cells in reader:
            yield Record(line, cells)
            line = reader.line_num
    except csv.Error as error:
        raise csv.Error(line) from error


def find_layout(name: str, lines: Sequence[str], reading: Reading) -> Layout:
    """The layout that a file's first lines show. `lines` starts after `reading.skip_rows`."""
    delimiter = reading.delimiter or max(DELIMITERS, key=lambda d: _delimiter_score(lines, d))
    everything = list(records(lines, delimiter))
    rows = [record for record in everything if record.filled]
    if not rows:
        raise ValueError(f"{name} is empty.")
    # The rows with the most numbers are surely data, however long the notes around them are.
    counts = [_count_numbers(record.cells) for record in rows]
    usual = median_high([count for count in counts if count] or [0])
    body = [record for record, count in zip(rows, counts, strict=True) if 2 * count > usual]
    # Export details, such as "Rows, 150", can have as many numbers as the table's rows.
    fuller = [record for record in body if len(record.filled) > 2]
    body = fuller if 2 * len(fuller) > len(body) else body or rows[-1:]
    width = _usual_width(body)
    columns = zip_longest(*(record.cells for record in body[1:] or body), fillvalue="")
    numeric = [i for i, cells in enumerate(columns) if is_mostly_numbers(cells) and i < width]

    given = reading.skip_rows is not None
    first = 0 if given else _first_row(rows, rows.index(body[0]), width, numeric)
    top = rows[first]
    where = f"{name}, line {(reading.skip_rows or 0) + top.line + 1}"
    headed = (
        _is_header(top, rows[first + 1 :], numeric) if reading.header is None else reading.header
    )
    if headed is None:
        raise ValueError(
            f"{where} could be column names or data: {quoted(', '.join(top.cells))}. "
            "Say which with --header or --no-header."
        )
    above = rows[first - 1] if first and not headed and reading.header is None else None
    if above and above.touches(top) and not above.cells[0].startswith("#"):
        raise ValueError(
            f"{where} has {len(top.cells)} cells, but the line above, which may be its header, "
            f"names {len(above.filled)}. Give the right --delimiter, or use --skip-rows."
        )
    if not headed:
        return Layout(delimiter, [""] * width, top.line, top.line, numeric, rows[first:])
    start = next((record.line for record in everything if record.line > top.line), len(lines))
    return Layout(delimiter, top.cells, top.line, start, numeric, rows[first + 1 :])


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(kind_of(cell) is Kind.NUMBER for cell in cells)


def _usual_width(rows: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in rows)
    return max(widths, key=lambda width: (widths[width], width))


def _delimiter_score(lines: Sequence[str], delimiter: str) -> tuple[bool, int, int]:
    """The right delimiter splits the rows, and leaves the most characters in whole numbers."""
    rows = [record for record in records(lines, delimiter) if record.filled]
    if not rows:
        return False, 0, 0
    width = _usual_width(rows)
    cells = (cell for record in rows for cell in record.cells) if width > 1 else ()
    return width > 1, sum(len(cell) for cell in cells if kind_of(cell) is Kind.NUMBER), width


def _first_row(rows: Sequence[Record], data: int, width: int, numeric: list[int]) -> int:
    """The header or, with none, the first row of data. `rows[data]` is full of numbers."""

    def words(record: Record) -> int:
        return record.kinds(numeric).count(Kind.TEXT)

    def is_full(record: Record) -> bool:
        return 2 * len(record.cells) > width and 2 * len(record.filled) >= len(rows[data].filled)

    for last in reversed(range(data)):
        if 2 * words(rows[last]) >= len(numeric) and is_full(rows[last]):
            # Titles fill fewer cells than the header. Of equally full rows that follow one another
            # the first is the header, so that no row of units or of data is taken for it.
            first = last
            while first and rows[first - 1].touches(rows[first]):
                first -= 1
            fill = [(len(record.filled), len(record.cells) == width) for record in rows[: last + 1]]
            return max(range(first, last + 1), key=fill.__getitem__)
    first = data
    while first and is_full(rows[first - 1]) and not words(rows[first - 1]):
        first -= 1
    return first


def _is_header(top: Record, below: Sequence[Record], numeric: list[int]) -> bool | None:
    """Whether the first row names the columns, or None if it might."""
    kinds = Counter(top.kinds(numeric))
    if not kinds or kinds[Kind.TEXT] > kinds[Kind.NUMBER]:
        return True
    numbered = [
        i for i, kind in zip(numeric, top.kinds(numeric), strict=False) if kind is Kind.NUMBER
    ]
    values = _plain_numbers(top.pick(numbered))
    others = [_plain_numbers(row.pick(numbered)) for row in below]
    seen = [value for row in others for value in row]
    steps = {after - before for before, after in pairwise(values)}
    whole = bool(values) and all(cell.strip().isdigit() for cell in top.pick(numbered))
    # Numbers can be names, if the rows below are of another kind.
    if whole and values[0] in (0, 1) and steps == {1}:
        spelled_alike = any(cell.strip().isdigit() for row in below for cell in row.pick(numbered))
        if not top.cells[0].strip() or (len(below) > 2 and not spelled_alike):
            return True
        unusual = len(values) > 2
    elif whole and all(map(_is_year, values)) and 2 * sum(map(_is_year, seen)) < len(seen):
        if (_rises(values) or _rises(values[::-1])) and len(top.filled) > 2:
            return True
        return None
    else:
        unusual = len(values) >= (4 if len(steps) == 1 else 8)
    stands_out = unusual and _rises(values) and 4 * sum(map(_rises, others)) <= len(others)
    return None if stands_out or kinds[Kind.TEXT] else False


def _is_year(value: float) -> bool:
    return 1900 <= value <= 2100


def _plain_numbers(cells: Iterable[str]) -> list[float]:
    plain = (cell for cell in cells if re.fullmatch(r" *-?[0-9]+(?:[.,][0-9]+)? *", cell))
    return [float(cell.replace(",", ".")) for cell in plain]


def _rises(values: Sequence[float]) -> bool:
    return all(before < after for before, after in pairwise(values))
