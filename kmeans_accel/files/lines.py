"""Reading a text file's lines, of which none may be longer than the limit."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

# 100,000 columns of 80 bytes.
MAX_LINE = 8_000_000
# The layout is judged from this many lines, or from fewer long ones.
_HEAD_LINES = 500
_HEAD_CHARACTERS = 100_000
_LEAST_HEAD_LINES = 12
# A block and its copies stay in cache.
_BLOCK = 1 << 19


def head_lines(name: str, stream: IO[str], skipped: int) -> list[str]:
    """The lines that show a file's layout, after those that are to be skipped."""
    head, size = [], 0
    for line in islice(iter(lambda: _rest_of_line(name, stream), ""), skipped, None):
        head.append(line)
        size += len(line)
        if len(head) >= (_LEAST_HEAD_LINES if size > _HEAD_CHARACTERS else _HEAD_LINES):
            break
    return head


def line_blocks[AnyStr: (bytes, str)](name: str, stream: IO[AnyStr]) -> Iterator[AnyStr]:
    """The rest of a stream, in whole lines."""
    while block := stream.read(_BLOCK):
        yield block + _rest_of_line(name, stream)


def count_lines(name: str, path: Path, line_end: str) -> int | None:
    """A bound on the lines of a file, or None if some end otherwise. Raises unless it is UTF-8."""
    count = 1
    with path.open("rb") as file:
        for block in line_blocks(name, file):
            if not block.isascii():
                block.decode()
            codes = np.frombuffer(block, np.uint8)
            feeds = codes == ord("\n")
            count += int(np.count_nonzero(feeds))
            if line_end == "\n":
                if b"\r" in block:
                    return None
            elif (
                feeds[0] or block.endswith(b"\r") or (feeds[1:] != (codes[:-1] == ord("\r"))).any()
            ):
                return None
    return count


def _rest_of_line[AnyStr: (bytes, str)](name: str, stream: IO[AnyStr]) -> AnyStr:
    line = stream.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise ValueError(f"{name} has a line longer than the limit of {MAX_LINE:,} bytes.")
    return line
