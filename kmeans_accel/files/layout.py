"""Where the table lies among the lines of a text file: its delimiter, its header and its end."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from statistics import median_high
from typing import NamedTuple

from kmeans_accel.files.numerals import Kind, is_mostly_numbers, kind_of
from kmeans_accel.files.table import Reading, folded, quoted

DELIMITERS = ",;\t|"
_TOTAL = re.compile(
    r"(?:grand |overall |sub-? ?)?(?:totals?|totale|totaal|totalt|sum|summe|summa|suma|somme|"
    r"gesamt(?:summe|ergebnis)?|итого|всего|合计|合計|总计|합계|"
    r"averages?|avg|mean|median|mittelwert|moyenne)(?: général| general)?[ .:]*"
)
# These may be names too, so they need another sign of a footer.
_STATISTIC = re.compile(r"(?:min|max|minimum|maximum|count|std|stdev|std\.? dev|sd|n)[ .:]*")
# The most rows between a footer's first line and another.
_FOOTER_ROWS = 12


class Record(NamedTuple):
    line: int
    """How many lines come before it."""
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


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
    body = body or rows[-1:]
    width = _usual_width(body)
    columns = zip_longest(*(record.cells for record in body[1:] or body), fillvalue="")
    numeric = [i for i, cells in enumerate(columns) if is_mostly_numbers(cells) and i < width]

    first = _first_row(rows, rows.index(body[0]), width) if reading.skip_rows is None else 0
    top = rows[first]
    where = f"{name}, line {(reading.skip_rows or 0) + top.line + 1}"
    headed = reading.header
    if headed is None:
        headed = _is_header(where, top, rows[first + 1 :], numeric)
        _refuse_lost_header(where, rows[:first], top, headed)
    if not headed:
        return Layout(delimiter, [""] * width, top.line, top.line, numeric, rows[first:])
    start = next((record.line for record in everything if record.line > top.line), len(lines))
    sample = rows[first + 1 :]
    return Layout(delimiter, top.cells, top.line, start, numeric, sample)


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


def _first_row(rows: Sequence[Record], data: int, width: int) -> int:
    """The header or, with none, the first row of data. `rows[data]` has numbers.

    Titles and export details fill fewer cells than the header does. Of full rows that follow one
    another the first is the header, so that no row of data is taken for a title.
    """
    filled = [len(record.filled) for record in rows[: data + 1]]
    for last in reversed(range(data)):
        # A blank line ends the notes above a table.
        lines = 1 + "".join(rows[last].cells).count("\n")
        parted = rows[last + 1].line > rows[last].line + lines
        if parted and (last + 1 < data or 2 * filled[last] <= width):
            filled[: last + 1] = [0] * (last + 1)
            break
    for index, record in enumerate(rows[:data]):
        if 2 * len(record.cells) <= width and width > 2:
            filled[index] = 0
    fullest = max(filled[:data], default=0)
    if 2 * fullest < filled[data] or not fullest:
        return data
    return filled.index(fullest)


def _is_header(where: str, top: Record, below: Sequence[Record], numeric: list[int]) -> bool:
    cells = [top.cells[i] for i in numeric if i < len(top.cells)]
    kinds = Counter(map(kind_of, cells))
    if not cells or kinds[Kind.TEXT] > kinds[Kind.NUMBER]:
        return True
    values = _plain_numbers(cells)
    others = [_plain_numbers(row.cells[i] for i in numeric if i < len(row.cells)) for row in below]
    rising = _rises(values) and 4 * sum(map(_rises, others)) <= len(others)
    even = len({after - before for before, after in pairwise(values)}) <= 1
    years = bool(values) and all(value.is_integer() and 1800 <= value <= 2200 for value in values)
    counting = values in ([*range(len(values))], [*range(1, len(values) + 1)]) and bool(values)
    if years or counting:
        # Such names are told from data by the rows below, which are of another kind.
        seen = [value for row in others for value in row]
        if years:
            alike = 2 * sum(1800 <= value <= 2200 for value in seen) > len(seen)
        else:
            alike = all(value.is_integer() for value in seen) or "." in "".join(cells)
        if not alike and (kinds[Kind.TEXT] or len(values) > 1 or not top.cells[0].strip()):
            return True
        rising &= len(values) > 2 and "." not in "".join(cells)
    elif len(values) < (4 if even else 8):
        rising = False
    if rising or kinds[Kind.TEXT]:
        raise ValueError(
            f"{where} could be column names or data: {quoted(', '.join(top.cells))}. "
            "Say which with --header or --no-header."
        )
    return False


def _plain_numbers(cells: Iterable[str]) -> list[float]:
    plain = (cell for cell in cells if re.fullmatch(r" *-?[0-9]+(?:[.,][0-9]+)? *", cell))
    return [float(cell.replace(",", ".")) for cell in plain]


def _rises(values: Sequence[float]) -> bool:
    return all(before < after for before, after in pairwise(values))


def _refuse_lost_header(where: str, above: Sequence[Record], top: Record, headed: bool) -> None:
    """Text right above a table with no header may be a header that was split wrongly."""
    last = above[-1] if above else None
    if last and not headed and last.line + 1 == top.line and not last.cells[0].startswith("#"):
        raise ValueError(
            f"{where} has {len(top.cells)} cells, but the line above, which may be its header, "
            f"names {len(last.filled)}. Give the right --delimiter, or use --skip-rows."
        )


def is_footer(record: Record, above: Sequence[Record], layout: Layout, unended: bool) -> bool:
    """Whether a last row is a total or a note. `above` has the rows before, nearest first."""
    near = above[:_FOOTER_ROWS]
    apart = any(not other.filled for other in near)
    if _is_labelled(record, _TOTAL, layout):
        return True
    measured = [kind_of(record.cells[i]) for i in layout.numeric if i < len(record.cells)]
    if _is_labelled(record, _STATISTIC, layout) and (
        apart or Kind.TEXT in measured or any(_is_labelled(other, _TOTAL, layout) for other in near)
    ):
        return True
    filled, width = record.filled, len(layout.header)
    if kind_of(filled[0]) is not Kind.TEXT:
        return False
    if apart:
        named = sum(map(bool, layout.header)) or width
        few_numbers = 2 * measured.count(Kind.NUMBER) < len(layout.numeric)
        return len(filled) == 1 or (len(filled) != named and few_numbers)
    if len(record.cells) < width:
        # With no line end, anything but a sentence may be the start of a row that was cut off.
        return Kind.NUMBER not in measured and not (unended and filled[0].count(" ") < 3)
    return width > 1 and len(filled) == 1 and Kind.TEXT in measured


def _is_labelled(record: Record, label: re.Pattern[str], layout: Layout) -> bool:
    """Whether a cell has this label, and that is not one of its column's usual values."""
    for position, cell in enumerate(record.cells):
        if label.fullmatch(folded(cell)):
            peers = [row.cells[position] for row in layout.sample if position < len(row.cells)]
            if peers.count(cell) <= 1 < len(peers):
                return True
    return False
