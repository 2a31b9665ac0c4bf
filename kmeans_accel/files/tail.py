"""Where a text file's table ends, and its notes and totals begin."""

import mmap
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from kmeans_accel.files.layout import Layout, Record, records
from kmeans_accel.files.numerals import Kind, kind_of
from kmeans_accel.files.table import folded

_TOTAL = re.compile(
    r"(?:grand |overall |sub-? ?)?(?:totals?|totale|totaal|totalt|sum|summe|summa|suma|somme|"
    r"gesamt(?:summe|ergebnis)?|итого|всего|合计|合計|总计|합계|"
    r"averages?|avg|mean|median|mittelwert|moyenne)(?: général| general)?[ .:]*"
)
# These may be names too, so they need another sign of a footer.
_STATISTIC = re.compile(r"(?:min|max|minimum|maximum|count|std|stdev|std\.? dev|sd|n)[ .:]*")
# The most rows between a footer's first line and another.
_FOOTER_ROWS = 12
# The most lines of notes below a table, and in one note. Of long lines, fewer are looked at.
_TAIL_LINES = 100
_TAIL_CHARACTERS = 100_000


def table_end(path: Path, layout: Layout) -> tuple[int, list[Record]]:
    """The offset at which blank rows, notes and totals start, and those that are not blank."""
    end = path.stat().st_size
    footers: list[Record] = []
    with path.open("rb") as file:
        tail = list(_last_records(file, layout.delimiter)) if end else []
        file.seek(max(end - 1, 0))
        unended = file.read() != b"\n"
    for index, record in enumerate(tail):
        if record.filled:
            if not _is_footer(record, tail[index + 1 :], layout, unended and index == 0):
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
        while end and count < _TAIL_LINES and (size < _TAIL_CHARACTERS or count < 3):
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


def _is_footer(record: Record, above: Sequence[Record], layout: Layout, unended: bool) -> bool:
    """Whether a last row is a total or a note. `above` has the rows before, nearest first."""
    near = above[:_FOOTER_ROWS]
    apart = any(not other.filled for other in near)
    if _is_labelled(record, _TOTAL, layout):
        return True
    measured = record.kinds(layout.numeric)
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
            peers = [peer for row in layout.sample for peer in row.pick([position])]
            if peers.count(cell) <= 1 < len(peers):
                return True
    return False
