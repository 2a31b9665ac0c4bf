"""From a command's options to its rows, and the checks on its output paths."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray
from scipy.sparse import issparse

from kmeans_accel.atomic import require_writable
from kmeans_accel.backends.cpu.threads import default_threads
from kmeans_accel.backends.memory import as_bytes, default_limit
from kmeans_accel.backends.protocol import center_dtype
from kmeans_accel.cli.options import Choice, Format
from kmeans_accel.cli.terminal import working
from kmeans_accel.files import Features, Reading, Table, choose_features, open_table
from kmeans_accel.files.table import folded
from kmeans_accel.spool import new_array, row_blocks

if TYPE_CHECKING:
    from sklearn.preprocessing import StandardScaler

# Past this share of the variance, the other columns hardly move a label.
_DOMINANT_SHARE = 0.9
# Of the memory limit. DuckDB's buffers, a scaled copy and the fit need room too.
_HELD_SHARE = 0.25


@dataclass
class Source:
    """A file, and what is wanted from it."""

    path: Path
    format: Format
    choice: Choice
    threads: int | None
    memory_limit: str | None = None

    @cached_property
    def most_bytes(self) -> float:
        """The largest array of rows to hold in memory."""
        return _HELD_SHARE * (as_bytes(self.memory_limit) or default_limit())

    @contextmanager
    def open(self) -> Iterator[Table]:
        settings = asdict(self.format)
        if self.format.delimiter in ("tab", r"\t"):
            settings["delimiter"] = "\t"
        most = default_threads()
        reading = Reading(
            **settings, n_threads=min(self.threads or most, most), most_bytes=self.most_bytes
        )
        with ExitStack() as stack:
            with working("Reading"):
                table = stack.enter_context(open_table(self.path, reading))
            yield table

    def features(
        self, table: Table, truth: str | None = None, default: Sequence[str] | None = None
    ) -> Features:
        """The columns that the options name, or else `default`, or else those that fit.

        `default` also gives the order, if the options name the same columns.
        """
        columns: Sequence[str] | None = _names(self.choice.columns, table)
        if not columns or (default and {*map(folded, columns)} == {*map(folded, default)}):
            columns = default
        exclude = _names(self.choice.exclude, table)
        with working("Reading"), ThreadPoolExecutor(1) as meanwhile:
            # Importing scikit-learn takes a second, which DuckDB can spend reading.
            meanwhile.submit(import_module, "kmeans_accel.estimators.kmeans")
            return choose_features(table, columns, exclude, self.choice.weights, truth)

    def scale(self, features: Features) -> "StandardScaler | None":
        """Scale the features if that was asked for. If not, note a column that drowns the rest."""
        if issparse(features.X):
            if self.choice.scale:
                raise ValueError(f"--scale does not apply to the sparse rows of {self.path}.")
            return None
        if self.choice.scale:
            from sklearn.preprocessing import StandardScaler

            scaler = StandardScaler()
            for rows in row_blocks(features.X):
                weights = None if features.weights is None else features.weights[rows]
                if weights is None or weights.any():
                    scaler.partial_fit(features.X[rows], sample_weight=weights)
            features.X = self.scaled(features.X, scaler)
            return scaler
        shares = features.variance_shares()
        if len(shares) > 1 and shares.max() >= _DOMINANT_SHARE:
            features.notes.append(
                f"{features.columns[shares.argmax()]} holds {shares.max():.1%} of the variance, so "
                "it decides the clusters nearly alone. --scale gives each column the same say."
            )
        return None

    def scaled(self, X: NDArray[Any], scaler: "StandardScaler") -> NDArray[Any]:
        """The scaled rows. They take the place of X if it is ours to change."""
        if issparse(X):
            raise ValueError(
                "The model was fitted with --scale, which does not apply to sparse rows."
            )
        dtype = center_dtype(X.dtype)
        fits = X.flags.writeable and X.dtype == dtype
        scaled = X if fits else new_array(X.shape, dtype, self.most_bytes)
        for rows in row_blocks(X):
            scaled[rows] = scaler.transform(X[rows].astype(dtype), copy=False)
        return scaled

    def require_safe(self, outputs: Sequence[Path | None], *other_inputs: Path) -> None:
        """Refuse outputs that cannot be written, or would replace an input or one another."""
        targets = set()
        for path in filter(None, outputs):
            target = require_writable(path, self.path, *other_inputs)
            if target in targets:
                raise ValueError(f"Will not write {path} twice. Give each output its own name.")
            targets.add(target)


def _names(values: Sequence[str] | None, table: Table) -> list[str]:
    """The names in options such as `A,B`. A name may itself hold commas."""
    names, known = [], set(table.columns)
    for value in values or ():
        parts = value.split(",")
        while parts:
            ends = range(min(len(parts), 20), 1, -1)
            end = next((end for end in ends if ",".join(parts[:end]).strip() in known), 1)
            names.append(",".join(parts[:end]).strip())
            del parts[:end]
    return names
