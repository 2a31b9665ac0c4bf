"""Opening a table, by the ending of its name."""

import codecs
import csv
import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb

from kmeans_accel.atomic import PathLike
from kmeans_accel.files.table import Reading, Table, connect
from kmeans_accel.files.text import TextTable
from kmeans_accel.files.typed import ArrayTable, ParquetTable
from kmeans_accel.files.workbook import WorkbookTable

_UNREAD = ".xls", ".xlsb", ".ods", ".numbers", ".zip", ".bz2", ".xz", ".zst", ".json"


@contextmanager
def open_table(path: PathLike, reading: Reading | None = None) -> Iterator[Table]:
    """The table in a Parquet, `.xlsx`, `.npy`, `.npz` or text file, or on standard input for "-".

    Its temporary files last as long as the block. A `ValueError` names what is wrong with a file.
    """
    reading = reading or Reading()
    delimiter = reading.delimiter
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n\0'):
        raise ValueError(f"--delimiter must be one character, and no quote. Got {delimiter!r}.")
    if reading.decimal not in (None, ".", ","):
        raise ValueError(f"--decimal must be '.' or ','. Got {reading.decimal!r}.")
    with TemporaryDirectory(prefix="kmeans-accel-") as name:
        folder = Path(name)
        with connect(folder, reading.n_threads) as database:
            try:
                table = _open(Path(path), folder, database, reading)
                table.path = Path(path)
                yield table
            except (duckdb.Error, csv.Error) as error:
                raise ValueError(f"{path}: {str(error).splitlines()[0]}") from error


def _open(path: Path, folder: Path, database: duckdb.DuckDBPyConnection, reading: Reading) -> Table:
    ending = path.suffix.lower()
    if ending in _UNREAD:
        raise ValueError(f"{path}: {ending} files are not read. Save it as CSV, Parquet or .xlsx.")
    if ending in (".parquet", ".pq"):
        path.open("rb").close()
        return ParquetTable(path, database, reading)
    if ending == ".npz":
        from kmeans_accel.files.sparse import SparseTable  # It imports scikit-learn.

        return SparseTable(path, database, reading)
    if ending == ".npy":
        return ArrayTable(path, database, reading)
    if ending in (".xlsx", ".xlsm"):
        return WorkbookTable(path, folder, database, reading)
    return _open_text(path, folder, database, reading)


def _open_text(
    path: Path, folder: Path, database: duckdb.DuckDBPyConnection, reading: Reading
) -> Table:
    piped, packed = str(path) == "-", path.suffix.lower() == ".gz"
    name = "standard input" if piped else str(path)
    try:
        is_utf8 = codecs.lookup(reading.encoding).name == "utf-8"
        encoding = "utf-8-sig" if is_utf8 else reading.encoding
        if packed:
            stream = gzip.open(path, "rt", encoding=encoding)  # noqa: SIM115
        else:
            source = sys.stdin.fileno() if piped else path
            stream = open(source, encoding=encoding, closefd=not piped)  # noqa: SIM115
    except LookupError:
        raise ValueError(f"--encoding {reading.encoding} names no text encoding.") from None
    try:
        with stream:
            is_plain = is_utf8 and not (piped or packed) and path.is_file()
            return TextTable(name, stream, folder, database, reading, path if is_plain else None)
    except UnicodeError:
        raise ValueError(
            f"{name} is not {reading.encoding} text. Name its encoding with --encoding, "
            "such as cp1252, latin-1 or utf-16."
        ) from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{name} is cut off or damaged: {error}") from error
