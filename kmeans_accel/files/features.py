"""Which columns and rows of a table are clustered, and why the others are not."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.files.identifiers import is_named_id, row_name_kind
from kmeans_accel.files.numerals import TEXT, UNCLEAR, Kind, kind_of
from kmeans_accel.files.table import Table, quoted
from kmeans_accel.files.totals import set_totals_aside
from kmeans_accel.spool import new_array, row_blocks


class Classes(NamedTuple):
    """Each row's class, as an index into the sorted names."""

    names: list[str]
    codes: NDArray[np.intp]


@dataclass
class Features:
    """The rows and columns to cluster."""

    X: NDArray[Any]
    columns: list[str]
    left_out: dict[str, str]
    """The reason for each other column."""
    used: NDArray[np.bool_]
    """For each row of the table, whether it is in `X`."""
    n_missing: int
    """Rows that lack a feature or their weight."""
    weights: NDArray[np.float64] | None
    truth: Classes | None
    notes: list[str]

    def labels_by_row(self, labels: NDArray[Any]) -> NDArray[np.int32]:
        """Labels for all the table's rows, given those of `X`: -1 for a row that was not used."""
        spread = np.full(len(self.used), -1, np.int32)
        spread[self.used] = labels
        return spread

    def variance_shares(self) -> NDArray[np.float64]:
        """Each column's share of the total variance."""
        origin, sums, squares = self.X[0].astype(np.float64), *np.zeros((2, self.X.shape[1]))
        total = len(self.X) if self.weights is None else self.weights.sum()
        with np.errstate(all="ignore"):
            for rows in row_blocks(self.X):
                block = self.X[rows] - origin
                weighted = block if self.weights is None else block * self.weights[rows, None]
                sums += np.einsum("ij->j", weighted)
                squares += np.einsum("ij,ij->j", weighted, block)
            spread = squares - sums * sums / total
            return np.nan_to_num(spread / spread.sum())

    def require_rows(self, k: int) -> None:
        if (n := self.X.shape[0]) < k:
            raise ValueError(f"-k is {k:,}, but the table has only {n:,} complete rows.")


def choose_features(
    table: Table,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    weights: str | None = None,
    truth: str | None = None,
) -> Features:
    """Read `columns`, or else every column that is mostly numbers and is no ID or row index.

    Rows with a missing cell in those columns are set aside. Any other cell there that is not a
    number raises a `ValueError` with its line, column and text.
    """
    if table.sparse_rows is not None:
        options = {"columns": columns, "exclude": exclude, "weights": weights, "truth": truth}
        return _sparse_features(table, [option for option, value in options.items() if value])
    reasons = {table.position(name): "excluded" for name in exclude}
    for name, reason in (weights, "the weights"), (truth, "the true classes"):
        if name is not None:
            reasons[table.position(name)] = reason
    wanted = range(len(table.columns)) if columns is None else map(table.position, columns)
    candidates = [position for position in dict.fromkeys(wanted) if position not in reasons]
    if not candidates:
        raise ValueError(f"No column of {table.name} is left to cluster.")
    read = candidates + ([] if weights is None else [table.position(weights)])
    cells = table.numbers(read)
    if not len(cells):
        raise ValueError(f"{table.name} has no rows.")
    census = _census(cells)
    if columns is None and not table.is_bare:
        reasons |= _unfit_columns(table, cells, census, candidates)
    chosen = [index for index, position in enumerate(candidates) if position not in reasons]
    needed = chosen + list(range(len(candidates), len(read)))

    used = _complete_rows(table, cells, [i for i in needed if census.gaps[i]], read)
    n_missing = len(used) - int(np.count_nonzero(used))
    if not used.any():
        raise ValueError(f"Every row of {table.name} lacks a number. Choose fewer --columns.")
    notes = list(table.notes)
    if not table.is_bare:
        notes += set_totals_aside(table, cells, chosen, census.sums[chosen], used)
    row_weights = None if weights is None else _weights(table, cells[:, -1], used, read[-1])
    names = [table.columns[candidates[index]] for index in chosen]
    taken = set(names)
    return Features(
        X=_compact(cells, used, chosen, table.most_bytes),
        columns=names,
        left_out={
            name: reasons.get(position, "not chosen")
            for position, name in enumerate(table.columns)
            if name not in taken
        },
        used=used,
        n_missing=n_missing,
        weights=row_weights,
        truth=None if truth is None else _classes(table.texts(table.position(truth))[used]),
        notes=notes,
    )


def _sparse_features(table: Table, options: list[str]) -> Features:
    if options:
        raise ValueError(f"--{options[0]} does not apply to the sparse rows of {table.name}.")
    n, d = table.sparse_rows.shape
    return Features(
        X=table.sparse_rows,
        columns=[f"column{position}" for position in range(1, d + 1)],
        left_out={},
        used=np.ones(n, bool),
        n_missing=0,
        weights=None,
        truth=None,
        notes=[],
    )


class _Census(NamedTuple):
    """For each column: the sum of its numbers, its text and missing cells, and any gap."""

    sums: NDArray[np.float64]
    texts: NDArray[np.int64]
    missing: NDArray[np.int64]
    gaps: NDArray[np.bool_]


def _census(cells: NDArray[Any]) -> _Census:
    d = cells.shape[1]
    census = _Census(np.zeros(d), np.zeros(d, np.int64), np.zeros(d, np.int64), np.zeros(d, bool))
    with np.errstate(over="ignore", invalid="ignore"):
        for rows in row_blocks(cells) if cells.dtype.kind == "f" else ():
            sums = np.einsum("ij->j", cells[rows], dtype=np.float64)
            (odd,) = np.nonzero(~np.isfinite(sums))
            block = cells[rows].T[odd]
            sums[odd] = np.nansum(block, axis=1)
            census.sums[:] += sums
            census.texts[odd] += np.count_nonzero(block == TEXT, axis=1)
            census.missing[odd] += np.count_nonzero(np.isnan(block), axis=1)
            census.gaps[odd] = True
    return census


def _unfit_columns(
    table: Table, cells: NDArray[Any], census: _Census, positions: list[int]
) -> dict[int, str]:
    """The reason for each of these columns that is not a feature."""
    texts, missing = census.texts, census.missing
    numbers = len(cells) - texts - missing
    reasons, counters = {}, {}
    for index, position in enumerate(positions):
        if table.types[position] not in ("VARCHAR", "NUMBER"):
            reasons[position] = f"holds {table.types[position]}"
        elif not numbers[index] and not texts[index]:
            reasons[position] = "empty"
        elif texts[index] > numbers[index]:
            some = f", and {numbers[index]:,} numbers" if numbers[index] else ""
            reasons[position] = ("text" if texts[index] >= missing[index] else "some text") + some
        elif 2 * numbers[index] < numbers.max():
            reasons[position] = f"mostly empty: {numbers[index]:,} numbers in {len(cells):,} rows"
        elif is_named_id(table.header[position], cells[:, index]):
            reasons[position] = "an ID"
        elif reason := row_name_kind(table, position, cells[:, index]):
            counters[position] = reason
    if len(reasons) + len(counters) < len(positions):
        return reasons | counters
    if counters:
        return reasons
    found = [f"{quoted(table.columns[position])} ({why})" for position, why in reasons.items()]
    raise ValueError(
        f"{table.name} has no column of numbers to cluster. It has {', '.join(found[:8])}"
        f"{', ...' * (len(found) > 8)}. If that is a misreading, see --delimiter and --skip-rows."
    )


def _complete_rows(
    table: Table, cells: NDArray[Any], needed: list[int], positions: list[int]
) -> NDArray[np.bool_]:
    """Which rows have a number in each needed column. Raises for a cell with something else."""
    complete = np.ones(len(cells), bool)
    for rows in row_blocks(cells) if needed else ():
        block = cells[rows].take(needed, axis=1)
        complete[rows] = np.isfinite(block).all(axis=1)
        if (wrong := np.argwhere(np.isinf(block))).size:
            row, index = rows.start + int(wrong[0, 0]), needed[wrong[0, 1]]
            raise _not_a_number(table, row, positions[index], cells[row, index])
    return complete


def _cell_error(table: Table, row: int, position: int, problem: str) -> ValueError:
    text = quoted(str(table.texts(position, row, 1)[0]))
    column = quoted(table.columns[position])
    return ValueError(f"{table.name}, {table.place(row)}, column {column}: {text} {problem}")


def _not_a_number(table: Table, row: int, position: int, value: float) -> ValueError:
    text = str(table.texts(position, row, 1)[0])
    if value == UNCLEAR and kind_of(text) is Kind.NUMBER and "e" not in text.lower():
        problem = (
            "does not show, or does not share, the file's decimal mark. "
            "Give the mark with --decimal . or --decimal , or correct the cell."
        )
    else:
        problem = "is not a finite number. Correct or empty the cell, or --exclude the column."
        if row == 0 and table.types[position] == "VARCHAR":
            problem += " If this row is part of the header, remove it or see --skip-rows."
    return _cell_error(table, row, position, problem)


def _weights(
    table: Table, values: NDArray[Any], used: NDArray[np.bool_], position: int
) -> NDArray[np.float64]:
    if (negative := used & (values < 0)).any():
        raise _cell_error(table, int(negative.argmax()), position, "is a negative weight.")
    return values[used].astype(np.float64)


def _compact(
    cells: NDArray[Any], used: NDArray[np.bool_], chosen: list[int], most_bytes: float
) -> NDArray[Any]:
    """These rows and columns. They take the place of `cells` if it is ours to change."""
    shape = int(np.count_nonzero(used)), len(chosen)
    if shape == cells.shape:
        return cells
    if cells.flags.writeable and cells.flags.c_contiguous:
        kept = cells.reshape(-1)[: shape[0] * shape[1]].reshape(shape)
    else:
        kept = new_array(shape, cells.dtype, most_bytes)
    done = 0
    for rows in row_blocks(cells):
        block = cells[rows].take(chosen, axis=1)
        block = block if used[rows].all() else block[used[rows]]
        kept[done : done + len(block)] = block
        done += len(block)
    return kept


def _classes(texts: NDArray[Any]) -> Classes:
    """Classes whose names have no stray spaces, and one spelling of each accent."""
    cells = texts.tolist()
    clean = {text: unicodedata.normalize("NFC", text.strip()) or "(empty)" for text in set(cells)}
    # Shorter first, so that class 10 follows class 9.
    names = sorted(set(clean.values()), key=lambda name: (name.isdigit() * len(name), name))
    index = {name: code for code, name in enumerate(names)}
    code_of = {text: index[name] for text, name in clean.items()}
    return Classes(names, np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells)))
