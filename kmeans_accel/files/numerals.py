"""How numbers are spelled in cells. The patterns serve both Python's `re` and DuckDB."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from enum import Enum

# What a cell that is not a number reads as. A missing one reads as NaN.
TEXT = math.inf
UNCLEAR = -math.inf
"""Infinite, or a number only under another decimal mark than the file's, or under either."""
_NAN_SQL, _TEXT_SQL, _UNCLEAR_SQL = (f"'{value}'::DOUBLE" for value in (math.nan, TEXT, UNCLEAR))

PLAIN_MISSING = "", "NA"
"""How most programs, and R, write a missing value."""
_MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "-nan",
    "null",
    "none",
    "?",
    ".",
    "-",
    "–",
    "—",
)
# Ranges of first letters, less those of NA, null and inf.
_WORD_STARTS = ("A", "I"), ("J", "N"), ("O", "i"), ("j", "n"), ("o", "{")
_SPACE = " \t\u00a0\u2009\u202f"
_MINUS = "-−–"
_CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺])"


def _pattern(mark: str) -> str:
    """A number as a spreadsheet shows it: -1,234.5, 1 234.5, 1,23,456, $12, (12), 12%, 1e-3."""
    other = "," if mark == "." else "."
    groups = f"[1-9][0-9]{{0,2}}(?:[{other}'\u2019{_SPACE}][0-9]{{3}})+"
    lakhs = f"[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}" if mark == "." else groups
    digits = f"(?:(?:[0-9]+|{groups}|{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    gap = f"[{_SPACE}]*"
    before, sign = f"(?:{_CURRENCY}{gap})?", f"[{_MINUS}+]"
    amount = f"{digits}(?:[eE][-+]?[0-9]+)?(?:{gap}(?:%|{_CURRENCY}))?"
    signed = f"(?:{sign}{before}|{before}{sign}?){amount}|{before}{digits}-"
    return f"{gap}(?:{signed}|{before}[(]{before}{amount}[)]){gap}"


_PATTERNS = {mark: _pattern(mark) for mark in ".,"}
NUMBER = "|".join(_PATTERNS.values())
_NO_NUMBER = (
    f"[{_SPACE}]*(?i:{'|'.join(map(re.escape, _MISSING))}|[-+]?inf|[-+]?infinity)[{_SPACE}]*"
)
_is_number = {mark: re.compile(pattern).fullmatch for mark, pattern in _PATTERNS.items()}


class Kind(Enum):
    NUMBER = "number"
    MISSING = "missing"
    TEXT = "text"


def kind_of(cell: str) -> Kind:
    """What a cell holds, under either decimal mark."""
    if _is_number["."](cell) or _is_number[","](cell):
        return Kind.NUMBER
    return Kind.MISSING if cell.strip(_SPACE).lower() in _MISSING else Kind.TEXT


def is_mostly_numbers(cells: Iterable[str]) -> bool:
    kinds = Counter(map(kind_of, cells))
    return kinds[Kind.NUMBER] > kinds[Kind.TEXT]


def marks_shown(columns: Iterable[Sequence[str]]) -> Counter[str]:
    """For each decimal mark, the cells in columns of numbers that are numbers under it alone."""
    cells = (cell for cells in filter(is_mostly_numbers, columns) for cell in cells)
    possible = ([mark for mark in ".," if _is_number[mark](cell)] for cell in cells)
    return Counter(marks[0] for marks in possible if len(marks) == 1)


def decimal_mark(columns: Collection[Sequence[str]], delimiter: str) -> str | None:
    """The decimal mark that these cells show, or None if 1,234 and 1.234 could mean either."""
    if shown := marks_shown(columns):
        return max(".,", key=shown.__getitem__)
    for cells in filter(is_mostly_numbers, columns):
        numbers = filter(_is_number["."], cells)
        marks = {"," if "," in cell else "." if "." in cell else "none" for cell in numbers}
        # Points that always precede three digits are decimal, unless they stand among bare 214s.
        if "," in marks or marks == {".", "none"}:
            return None
    return None if delimiter == ";" else "."


def is_plain(cell: str) -> bool:
    """Whether a cell has only what a cast may read, or is one of `PLAIN_MISSING`."""
    if cell in PLAIN_MISSING:
        return True
    return not cell.strip("0123456789.+-eE ") and bool(_is_number["."](cell))


def typed_sql(cell: str, kind: str) -> str:
    """SQL for the DOUBLE in a cell that holds no text, or else NULL, `TEXT` or `UNCLEAR`."""
    if kind == "VARCHAR":  # The scan has converted it.
        return cell
    if kind == "NUMBER":
        return f"if(isinf({cell}::DOUBLE), {_UNCLEAR_SQL}, {cell}::DOUBLE)"
    return _TEXT_SQL


def value_sql(cell: str, mark: str | None, *, wordy: bool = False) -> str:
    """SQL for the DOUBLE that any text spells, or else NaN, `TEXT` or `UNCLEAR`.

    `wordy` says that few cells will be numbers, which only changes what is tried first.
    """
    if wordy:
        # Of all that start with a letter, only US$12 and the like, NA and inf are no text.
        letters = " OR ".join(f"({cell} >= '{a}' AND {cell} < '{b}')" for a, b in _WORD_STARTS)
        quick = f"CASE WHEN ({letters}) AND NOT contains({cell}, '$') THEN {_TEXT_SQL} END"
    else:
        # The cast would read 2020_01 as a number, and it is slow to fail on words.
        quick = f"CASE WHEN {cell} < ':' AND NOT contains({cell}, '_') THEN {_cast(cell, mark)} END"
    if mark:
        dressed = f"CASE WHEN {matches_sql(cell, _PATTERNS[mark])} THEN {_undress(cell, mark)} END"
    else:
        point, comma = (matches_sql(cell, pattern) for pattern in _PATTERNS.values())
        dressed = f"""CASE
            WHEN NOT {comma} THEN {_undress(cell, ".")}
            WHEN NOT {point} THEN {_undress(cell, ",")}
            WHEN NOT regexp_matches({cell}, '[.,]') THEN {_undress(cell, ".")} END"""
    slow = f"""CASE WHEN {cell} IS NULL THEN {_NAN_SQL}
        WHEN NOT {matches_sql(cell, f"{_NO_NUMBER}|{NUMBER}")} THEN {_TEXT_SQL}
        WHEN {cell} ILIKE '%inf%' THEN {_UNCLEAR_SQL}
        WHEN {matches_sql(cell, _NO_NUMBER)} THEN {_NAN_SQL}
        ELSE coalesce({dressed}, {_UNCLEAR_SQL}) END"""
    return f"coalesce({quick}, {slow})"


def matches_sql(cell: str, pattern: str) -> str:
    return f"regexp_full_match({cell}, '{pattern.replace(chr(39), chr(39) * 2)}')"


def _cast(cell: str, mark: str | None) -> str:
    # A mark that may stand for thousands is made to fail, which leaves it to the patterns.
    text = cell if mark == "." else f"replace({cell}, '.', '!')"
    text = f"replace({text}, ',', '.')" if mark == "," else text
    return f"try_cast({text} AS DOUBLE)"


def _undress(cell: str, mark: str) -> str:
    """SQL for the value of a cell that matches the mark's pattern."""
    kept = f"regexp_replace({cell}, '[^0-9{mark}eE+-]', '', 'g')"
    digits = f"regexp_extract({kept}, '[0-9{mark}]+(?:[eE][-+]?[0-9]+)?')"
    negative = f"regexp_matches({cell}, '(?:^|[^eE])[{_MINUS}(]')"
    return (
        f"try_cast(replace({digits}, ',', '.') AS DOUBLE) * if({negative}, -1, 1)"
        f" / if(contains({cell}, '%'), 100, 1)"
    )
