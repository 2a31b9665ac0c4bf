"""Adding labels to lines of text as they are, which is many times faster than parsing them."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_FEED, _QUOTE = b'\n"'


def append_labels(
    blocks: Iterable[bytes], delimiter: str, width: int, labels: NDArray[Any], file: IO[bytes]
) -> bool:
    """Write each line of these blocks with its label, which is empty for -1, as one more cell.

    False means that some line is not one row of `width` cells, so what was written is of no use.
    """
    spelled = pa.array([f"{delimiter}{n}" for n in ["", *range(labels.max() + 1)]], pa.binary())
    done = 0
    with ThreadPoolExecutor(1) as writer:
        writing = writer.submit(file.flush)
        for raw in blocks:
            block = raw.replace(b"\r", b"") + b"\n" * (not raw.endswith(b"\n"))
            codes = np.frombuffer(block, np.uint8)
            feeds = np.flatnonzero(codes == _FEED)
            start, done = done, done + len(feeds)
            if done > len(labels) or _has_spare_cells(codes, feeds, ord(delimiter), width):
                return False
            joined = _joined(block, feeds, spelled.take(labels[start:done] + 1))
            writing.result()
            writing = writer.submit(file.writelines, [joined, b"\n"])
        writing.result()
    return done == len(labels)


def _has_spare_cells(
    codes: NDArray[np.uint8], feeds: NDArray[np.intp], delimiter: int, width: int
) -> bool:
    """Whether a line may end in empty cells past the last column, as DuckDB lets it."""
    last = codes[feeds - 1]
    if not ((last == delimiter) | (last == _QUOTE) & (codes[feeds - 2] == _QUOTE)).any():
        return False
    gaps = np.flatnonzero(codes == delimiter)
    quotes = np.flatnonzero(codes == _QUOTE)
    if (quotes.searchsorted(feeds) % 2).any():
        return True
    in_quotes = np.diff(gaps.searchsorted(quotes))[::2].sum()
    return bool(len(gaps) - in_quotes != len(feeds) * (width - 1))


def _joined(block: bytes, feeds: NDArray[np.intp], cells: pa.Array) -> pa.Buffer:
    """The block with a cell before each line feed, less the last line feed."""
    offsets = np.concatenate([[0], feeds], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(block)]
    lines = pa.Array.from_buffers(pa.binary(), len(feeds), buffers)
    return pc.binary_join_element_wise(lines, cells, b"").buffers()[2]
