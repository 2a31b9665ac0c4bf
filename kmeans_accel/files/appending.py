"""Adding labels to rows of text as they are, which is many times faster than parsing them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kmeans_accel.files.lines import MAX_LINE

_FEED, _QUOTE = b'\n"'


class Shape(NamedTuple):
    """What a scan of the rows has shown."""

    delimiter: str
    width: int
    has_extra_lines: bool
    """Whether there are more lines than rows, as when quoted cells hold line feeds."""


def append_labels(
    blocks: Iterable[bytes], shape: Shape, labels: NDArray[Any], file: IO[bytes]
) -> bool:
    """Write each row in these blocks of lines with one more cell: its label, or nothing for -1.

    False means that the rows are too irregular for this, so what was written is of no use.
    """
    cells = [f"{shape.delimiter}{label}" for label in ["", *range(labels.max() + 1)]]
    spelled = pa.array(cells, pa.binary())
    done, rest = 0, b""
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(file.flush)
        for lines in blocks:
            block = rest + lines.replace(b"\r", b"") + b"\n" * (not lines.endswith(b"\n"))
            ends = _row_ends(block, shape)
            if ends is None or done + len(ends) > len(labels) or len(rest) > MAX_LINE:
                return False
            rest = block[ends.max(initial=-1) + 1 :]
            if len(ends):
                joined = _joined(block, ends, spelled.take(labels[done : done + len(ends)] + 1))
                writing.result()
                writing = writer.submit(file.writelines, [joined, b"\n"])
                done += len(ends)
        writing.result()
    return done == len(labels) and not rest


def _row_ends(block: bytes, shape: Shape) -> NDArray[np.intp] | None:
    """The line feeds that end rows, or None if a row does not have the table's width."""
    codes, delimiter = np.frombuffer(block, np.uint8), ord(shape.delimiter)
    ends = np.flatnonzero(codes == _FEED)
    # DuckDB has checked the widths, but it lets a row end in spare empty cells.
    last, before = codes[ends - 1], codes.take(ends - 2, mode="clip")
    ends_empty = (last == delimiter) | ((last == _QUOTE) & (before == _QUOTE))
    if not (shape.has_extra_lines or ends_empty.any()):
        return ends
    gaps = np.flatnonzero(codes == delimiter)
    if b'"' in block:
        is_quoted = np.logical_xor.accumulate(codes == _QUOTE)
        ends, gaps = ends[~is_quoted[ends]], gaps[~is_quoted[gaps]]
    return ends if (np.diff(gaps.searchsorted(ends), prepend=0) == shape.width - 1).all() else None


def _joined(block: bytes, ends: NDArray[np.intp], cells: pa.Array) -> pa.Buffer:
    """The block up to the last of these line feeds, with a cell put before each."""
    offsets = np.concatenate([[0], ends], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
    rows = pa.Array.from_buffers(pa.binary(), len(ends), buffers)
    return pc.binary_join_element_wise(rows, cells, b"").buffers()[2]
