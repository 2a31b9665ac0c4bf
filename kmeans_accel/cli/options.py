"""The options that commands share, in groups."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

# Far more fits than a sweep is for, and few enough to list.
_MOST_COUNTS = 100_000

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        readable=False,
        help="CSV or TSV (also .gz, or - for standard input), Parquet, .xlsx, .npy or sparse .npz.",
    ),
]
Plot = Annotated[Path | None, Option(metavar="PNG", help="Draw a picture here (or .svg, .pdf).")]
Refine = Annotated[bool, Option(help="Move centres to where they help more, after Lloyd.")]
Metric = Annotated[
    str, Option(metavar="euclidean|cosine", help="With cosine, only each row's direction counts.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


@dataclass
class Output:
    out: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="OUT",
            help="Write the rows with their labels (.csv, .tsv, .parquet), or the labels (.npy).",
        ),
    ] = None
    label_column: Annotated[str, Option(metavar="NAME", help="The labels' column.")] = "cluster"


@dataclass
class Columns:
    columns: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="The features.  [default: columns of numbers, less IDs]"),
    ] = None
    exclude: Annotated[list[str] | None, Option(metavar="A,B", help="Columns to leave out.")] = None


@dataclass
class Choice(Columns):
    scale: Annotated[
        bool, Option("--scale", help="Give each feature mean 0 and variance 1 first.")
    ] = False
    weights: Annotated[str | None, Option(metavar="COLUMN", help="Each row's weight.")] = None


@dataclass
class Fitting:
    seed: Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="The random seed.")] = 0
    init: Annotated[
        str, Option(metavar="HOW", help="auto, k-means++, k-means||, random or first.")
    ] = "auto"
    tol: Annotated[
        float, Option(min=0, metavar="X", help="Stop at this shift, relative to the variance.")
    ] = 1e-4
    max_iter: Annotated[int, Option(min=1, metavar="N", help="The most iterations in a run.")] = 300

    def parameters(self) -> dict[str, Any]:
        stopping = {"tol": self.tol, "max_iter": self.max_iter}
        return {"random_state": self.seed, "init": self.init, **stopping}


@dataclass
class Machine:
    backend: Annotated[str, Option(metavar="auto|cpu|gpu", help="Where to compute.")] = "auto"
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="The most CPU threads.  [default: all]")
    ] = None
    memory_limit: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Stream the rows if they need more, such as 2GB.  [default: by what is free]",
        ),
    ] = None

    def parameters(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "n_threads": self.threads,
            "memory_limit": self.memory_limit,
        }


@dataclass
class Format:
    encoding: Annotated[str, Option(metavar="NAME", help="The encoding of text.")] = "utf-8"
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="What parts the cells: a character, or tab.")
    ] = None
    skip_rows: Annotated[
        int | None, Option(min=0, metavar="N", help="The number of lines above the header.")
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
    ] = None
    decimal: Annotated[str | None, Option(metavar=".|,", help="The decimal mark.")] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let Typer see the fields of each dataclass among a command's parameters as options."""
    flat: list[inspect.Parameter] = []
    groups: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if is_dataclass(parameter.annotation):
            group = groups[parameter.name] = parameter.annotation
            flat += inspect.signature(group).parameters.values()  # type: ignore[arg-type]
        else:
            flat.append(parameter)

    @functools.wraps(command)
    def grouped(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, inspect.signature(group).parameters))
        command(**values)

    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    grouped.__signature__ = signature  # type: ignore[attr-defined]
    grouped.__annotations__ = {each.name: each.annotation for each in flat}
    return grouped


def parse_counts(option: str, text: str) -> list[int]:
    """The positive whole numbers in text such as `3`, `1,2,4` or `2..10`, in order."""
    counts: set[int] = set()
    for part in text.split(","):
        ends = re.fullmatch(r" *([0-9]{1,9})(?:(?:\.\.|-)([0-9]{1,9}))? *", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(span) <= _MOST_COUNTS or not span.start:
            raise ValueError(
                f"{option} takes whole numbers from 1 up, such as 3, 1,2,4 or 2..10 "
                f"(at most {_MOST_COUNTS:,} of them). Got {text!r}."
            )
        counts.update(span)
    return sorted(counts)
