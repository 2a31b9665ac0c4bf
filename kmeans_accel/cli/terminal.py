"""Printing. Text from a file stays text: it is never markup, nor a terminal's control code."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rich.cells import cell_len

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_GAP = "  "
_LEAST_WIDTH = 100


def printable(text: str) -> str:
    """Text on one line, with its control characters spelled out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", flush=True)


def say_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, default=lambda array: array.tolist(), allow_nan=False))


def say_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Aligned columns. Those that do not fit the terminal follow below, beside the first again."""
    columns = [list(map(printable, cells)) for cells in zip(header, *rows, strict=True)]
    widths = [max(map(cell_len, cells)) for cells in columns]
    room = max(shutil.get_terminal_size().columns, _LEAST_WIDTH)
    first = [cell + " " * (widths[0] - cell_len(cell)) for cell in columns[0]]
    lines = first
    for cells, width in zip(columns[1:], widths[1:], strict=True):
        if lines is not first and cell_len(lines[0] + _GAP) + width > room:
            say(*lines, "")
            lines = first
        padded = (" " * (width - cell_len(cell)) + cell for cell in cells)
        lines = [line + _GAP + cell for line, cell in zip(lines, padded, strict=True)]
    say(*(line.rstrip() for line in lines))


def shows_progress() -> bool:
    return sys.stderr.isatty()


def working(activity: str) -> AbstractContextManager[Any]:
    """A spinner on standard error, if that is a terminal."""
    if not shows_progress():
        return nullcontext()
    from rich.console import Console

    return Console(stderr=True).status(activity)


def number(value: float) -> str:
    """Five significant digits, or every digit of a large number."""
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
