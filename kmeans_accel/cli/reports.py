"""The parts of the printed reports."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.cli.terminal import counted, number, say, say_table
from kmeans_accel.files.features import Classes, Features

# Past these, a printed table is of no use to a reader. `--json` has everything.
_MOST_COLUMNS = 40
_MOST_CLASSES = 40
_LARGEST_CELLS = 4


def input_facts(features: Features) -> dict[str, Any]:
    """What every JSON report says of its input."""
    return {
        "n_rows": features.X.shape[0],
        "columns": features.columns,
        "left_out": features.left_out,
        "n_missing": features.n_missing,
        "notes": features.notes,
    }


def say_input(features: Features, *, scaled: bool = False) -> None:
    n, d = features.X.shape
    say(f"Used {counted(n, 'row')} of {counted(d, 'column')}: {_listed(features.columns)}")
    by_reason = defaultdict(list)
    for name, reason in features.left_out.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        say(f"Left out {_listed(names)}: {reason}")
    if features.n_missing:
        say(f"Gave no label to {counted(features.n_missing, 'row')} with a missing value")
    if scaled:
        say("Scaled each column to variance 1. The SSE is in those units")
    say(*(f"Note: {note}" for note in features.notes), "")


def say_clusters(sizes: NDArray[Any], centers: NDArray[Any], columns: Sequence[str]) -> None:
    rows = (
        [str(cluster), f"{size:,}", *map(number, center[:_MOST_COLUMNS])]
        for cluster, (size, center) in enumerate(zip(sizes, centers, strict=True))
    )
    say_table(["cluster", "size", *columns[:_MOST_COLUMNS]], rows)
    if len(columns) > _MOST_COLUMNS:
        say(f"Only the first {_MOST_COLUMNS} columns are shown; --json gives them all.")


def say_largest(sizes: NDArray[Any], centers: NDArray[Any], columns: Sequence[str]) -> None:
    """For sparse rows, whose first columns say nothing."""

    def largest(center: NDArray[Any]) -> str:
        (filled,) = center.nonzero()
        order = filled[np.argsort(-np.abs(center[filled]), kind="stable")[:_LARGEST_CELLS]]
        return ", ".join(f"{columns[column]} {number(center[column])}" for column in order)

    rows = ([str(j), f"{size:,}", largest(centers[j])] for j, size in enumerate(sizes))
    say_table(["cluster", "size", "largest values of the centre"], rows)


def truth_facts(truth: Classes, labels: NDArray[Any], k: int) -> dict[str, Any]:
    """The rows of each cluster in the largest classes, and how well clusters and classes agree."""
    from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

    largest = np.sort(np.argsort(-np.bincount(truth.codes), kind="stable")[:_MOST_CLASSES])
    counts = np.zeros((k, len(largest)), np.int64)
    table = contingency_matrix(labels, truth.codes, sparse=True)
    counts[np.unique(labels)] = table[:, largest].toarray()
    return {
        "classes": [truth.names[code] for code in largest],
        "n_classes": len(truth.names),
        "counts": counts,
        "adjusted_rand": adjusted_rand_score(truth.codes, labels),
    }


def say_truth(facts: dict[str, Any]) -> None:
    rows = ([str(i), *(f"{n:,}" for n in counts)] for i, counts in enumerate(facts["counts"]))
    say_table(["cluster", *facts["classes"]], rows)
    if facts["n_classes"] > _MOST_CLASSES:
        say(f"Only the largest {_MOST_CLASSES} of {facts['n_classes']:,} classes are shown.")
    say(f"Adjusted Rand index {facts['adjusted_rand']:.3f} (1 is full agreement, 0 is chance)")


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_COLUMNS
    return ", ".join(names[:_MOST_COLUMNS]) + f" and {more:,} more" * (more > 0)
