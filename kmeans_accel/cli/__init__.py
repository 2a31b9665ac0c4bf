"""The `kmeans-accel` command.

`--help` must not wait for NumPy, so each command imports the module that does its work.
"""

import atexit
import gc
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kmeans_accel.cli import options as o

_OBJECTS_PER_COLLECTION = 1_000_000

app = typer.Typer(
    help="Exact k-means, fast: from a table to labels, a model and a picture.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
@o.with_groups
def fit(
    data: o.Data,
    k: Annotated[
        str,
        Option("-k", metavar="N|auto", help="Clusters. A range A..B, or auto (1..30), picks one."),
    ],
    output: o.Output,
    model: Annotated[Path | None, Option(metavar="FILE", help="Save the model here.")] = None,
    plot: o.Plot = None,
    truth: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare the clusters with these classes.")
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Note progress here, and go on from it.")
    ] = None,
    *,
    choice: o.Choice,
    fitting: o.Fitting,
    metric: o.Metric = "euclidean",
    refine: o.Refine = True,
    minibatch: Annotated[
        bool, Option("--minibatch", help="Fit from small batches, which is quicker at large k.")
    ] = False,
    machine: o.Machine,
    reading: o.Format,
    json: o.Json = False,
) -> None:
    """Cluster the rows of a table."""
    from kmeans_accel.cli import clustering, sources

    source = sources.Source(data, reading, choice, machine.threads, machine.memory_limit)
    parameters = fitting.parameters() | machine.parameters() | {"metric": metric, "refine": refine}
    parameters["checkpoint"] = checkpoint
    ks = o.parse_counts("-k", "1..30" if k == "auto" else k)
    clustering.fit(source, ks, parameters, minibatch, truth, output, model, plot, json)


@app.command()
@o.with_groups
def sweep(
    data: o.Data,
    k: Annotated[str, Option("-k", metavar="A..B", help="A range, or a list.")] = "1..10",
    plot: o.Plot = None,
    *,
    choice: o.Choice,
    fitting: o.Fitting,
    metric: o.Metric = "euclidean",
    refine: o.Refine = True,
    machine: o.Machine,
    reading: o.Format,
    json: o.Json = False,
) -> None:
    """Find how many clusters a table has."""
    from kmeans_accel.cli import clustering, sources

    source = sources.Source(data, reading, choice, machine.threads, machine.memory_limit)
    parameters = fitting.parameters() | machine.parameters() | {"metric": metric, "refine": refine}
    clustering.sweep(source, o.parse_counts("-k", k), parameters, plot, json)


@app.command()
@o.with_groups
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file that fit --model wrote.")],
    data: o.Data,
    output: o.Output,
    *,
    columns: o.Columns,
    machine: o.Machine,
    reading: o.Format,
    json: o.Json = False,
) -> None:
    """Label the rows of a table with a saved model."""
    from kmeans_accel.cli import clustering, sources

    choice = o.Choice(columns.columns, columns.exclude)
    source = sources.Source(data, reading, choice, machine.threads, machine.memory_limit)
    clustering.predict(model, source, machine.parameters(), output, json)


@app.command()
@o.with_groups
def bench(
    data: o.Data,
    k: Annotated[int, Option("-k", min=1, metavar="N", help="Clusters.")],
    backend: Annotated[str, Option(metavar="cpu,gpu", help="Backends to time.")] = "cpu",
    threads: Annotated[
        str | None, Option(metavar="1,2,4", help="Thread counts to time.  [default: all]")
    ] = None,
    *,
    choice: o.Choice,
    fitting: o.Fitting,
    reading: o.Format,
    json: o.Json = False,
) -> None:
    """Time backends, thread counts and scikit-learn on a table."""
    from kmeans_accel.cli import sources, timings

    counts = o.parse_counts("--threads", threads) if threads else []
    backends = [name.strip() for name in backend.split(",")]
    source = sources.Source(data, reading, choice, max(counts, default=None))
    timings.bench(source, k, backends, counts, fitting.parameters(), json)


@app.command()
def demo(
    plot: Annotated[
        Path | None,
        Option(metavar="PNG", help="Where to draw Iris.  [default: a new iris.png here]"),
    ] = None,
) -> None:
    """Cluster Iris, then race scikit-learn on a photo."""
    from kmeans_accel.cli import showcase

    showcase.demo(plot)


@app.command()
def info(json: o.Json = False) -> None:
    """Show the chip, the threads, the GPU and the versions in use."""
    from kmeans_accel.cli import showcase

    showcase.info(json)


def main() -> None:
    """The whole process: one command, from `sys.argv`."""
    # The libraries make half a million objects that last to the end. Searching those for cycles,
    # while they load and again at exit, would take a second.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    """Run a command. Bad input ends it with one line on standard error, and status 1."""
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    # Unwinding removes the temporary files.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(arguments, prog_name="kmeans-accel")
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        _complain("error", _cause(error))
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return str(error) or type(error).__name__


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _complain("warning", str(message))


def _complain(level: str, message: str) -> None:
    from kmeans_accel.cli.terminal import printable

    print(f"{level}: {printable(message)}", file=sys.stderr)
