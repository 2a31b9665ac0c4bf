"""Writing a table with its labels, or the labels alone."""

import csv
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.atomic import PathLike, replacing, require_writable
from kmeans_accel.files.numerals import NUMBER, matches_sql
from kmeans_accel.files.table import Table, folded, literal, quoted
from kmeans_accel.files.text import TextTable

LABEL = "cluster"
_ENDINGS = ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".npy"
# What a spreadsheet would run. A leading apostrophe makes it text.
_FORMULA = r"^\s*(?:=|[-+@][\s\S])"


def require_label_output(path: PathLike, table: Table | None = None, label: str = LABEL) -> str:
    """Raise unless `write_labels` can write here. Gives the ending that names the format."""
    require_writable(path, *([table.path] if table else []))
    ending = next((e for e in _ENDINGS if Path(path).name.lower().endswith(e)), None)
    if ending is None:
        raise ValueError(f"Cannot write {path}: its name must end in {', '.join(_ENDINGS)}.")
    if table and ending != ".npy" and folded(label) in map(folded, table.columns):
        raise ValueError(
            f"{table.name} already has a column {quoted(label)}. "
            "Give the new one another name with --label-column."
        )
    return ending


def write_labels(table: Table, labels: NDArray[Any], path: PathLike, label: str = LABEL) -> None:
    """Write every row of the table with its label, which is empty where `labels` has -1.

    The ending of `path` gives the format. An `.npy` file gets the labels alone.
    """
    ending = require_label_output(path, table, label)
    if len(labels) != table.n_rows():
        raise ValueError(f"{table.name} has {table.n_rows():,} rows, but {len(labels):,} labels.")
    with replacing(path) as draft:
        if ending == ".npy":
            with draft.open("wb") as file:
                np.save(file, labels)
        elif ending == ".parquet":
            _write_parquet(table, labels, draft, label)
        else:
            _write_text(table, labels, draft, label, ending)


def _write_parquet(table: Table, labels: NDArray[Any], path: Path, label: str) -> None:
    *names, last = ('"' + name.replace('"', '""') + '"' for name in [*table.columns, label])
    cells = [f"c{i} AS {name}" for i, name in enumerate(names)]
    _copy(table, labels, path, f"{', '.join(cells)}, nullif(label, -1) AS {last}", "FORMAT parquet")


def _write_text(table: Table, labels: NDArray[Any], path: Path, label: str, ending: str) -> None:
    # A person whose CSV files have semicolons has a spreadsheet that expects them.
    delimiter = "\t" if ending.startswith(".tsv") else ";" if table.delimiter == ";" else ","
    header = table.header if any(table.header) else table.columns
    cells = [f"c{i}" for i in range(len(header))]
    if not table.was_csv:
        header = ["'" + name if re.match(_FORMULA, name) else name for name in header]
        cells = [
            cell if kind == "NUMBER" else _defused_sql(f"{cell}::VARCHAR")
            for cell, kind in zip(cells, table.types, strict=True)
        ]
    # DuckDB's own header would rename columns that are unnamed or have the same name.
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow([*header, label])
    packed = ending.endswith(".gz")
    if (
        isinstance(table, TextTable)
        and table.was_csv
        and delimiter == table.delimiter
        and not packed
    ):
        with path.open("wb") as file:
            file.write(line.getvalue().encode())
            if table.write_lines(labels, file):
                return
    options = (
        f"FORMAT csv, DELIMITER {literal(delimiter)}, HEADER false, "
        f"PREFIX {literal(line.getvalue())}, SUFFIX '\n', "
        f"COMPRESSION {'gzip' if packed else 'none'}"
    )
    _copy(table, labels, path, f"{', '.join(cells)}, nullif(label, -1)", options)


def _copy(table: Table, labels: NDArray[Any], path: Path, columns: str, options: str) -> None:
    table.database.register("labels", {"label": labels})
    rows = f"SELECT {columns} FROM cells POSITIONAL JOIN labels"
    if table.execute(f"COPY ({rows}) TO {literal(path)} ({options})")[0] != len(labels):
        raise ValueError(f"{table.name} changed while it was being read.")


def _defused_sql(cell: str) -> str:
    is_formula = f"regexp_matches({cell}, '{_FORMULA}') AND NOT {matches_sql(cell, NUMBER)}"
    return f"CASE WHEN {is_formula} THEN '''' || {cell} ELSE {cell} END"
