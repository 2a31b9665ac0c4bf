"""From a 500 MB CSV to a labelled CSV, beside pandas with scikit-learn; and `--help`."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

from benchmarks.peers import OURS
from benchmarks.report import DOCS, markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time

_K = 16
_MB = 1e6
_PEER = "pandas and scikit-learn"
_COMMAND = [sys.executable, "-m", "kmeans_accel.cli"]
_PEER_PROGRAM = f"""
import json, sys
import pandas as pd
from sklearn.cluster import KMeans
frame = pd.read_csv(sys.argv[1])
model = KMeans({_K}, random_state=0).fit(frame.drop(columns=["id", "kind"]))
frame["cluster"] = model.labels_
frame.to_csv(sys.argv[2], index=False)
print(json.dumps({{"sse": model.inertia_}}))
"""


class Case(NamedTuple):
    name: str
    n: int
    d: int
    cell: str
    """SQL that spells the value `{}`."""


# pandas is slow to write decimals, and quick to write whole numbers.
_CASES = (
    Case("decimals", 3_900_000, 12, "round({}, 6)"),
    Case("integers", 3_900_000, 20, "round(1000 * {})::INTEGER"),
)


def _write_table(case: Case, n: int, path: Path) -> None:
    """An ID, columns in which 16 blobs overlap, and a column of text."""
    import duckdb

    def value(j: int) -> str:
        noise = " + ".join(f"hash(i * 1000 + {3 * j + term}) / 2 ** 64" for term in range(3))
        return f"(hash(i % {_K} * 1000 + {j}) % 1000 / 100 + 8 * ({noise}))"

    cells = ", ".join(f"{case.cell.format(value(j))} AS x{j}" for j in range(case.d))
    rows = f"SELECT i AS id, {cells}, 'kind ' || i % 7 AS kind FROM range({n}) AS t(i)"
    duckdb.sql(rows).write_csv(str(path))


def _run(*command: object) -> tuple[float, int, float]:
    """A process's seconds, its peak memory in bytes, and the SSE that it printed."""
    started = perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, cwd=DOCS.parent
    ) as child:
        usage = os.wait4(child.pid, 0)[2]
        seconds = perf_counter() - started
        return seconds, usage.ru_maxrss * 1024, json.loads(child.communicate()[0])["sse"]


def _table(session: Session, case: Case, n: int) -> Path:
    path = session.folders.cache / f"{case.name}-{n}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_table(case, n, draft := path.with_suffix(".part"))
        draft.replace(path)
    return path


def _measure(session: Session, case: Case) -> Result:
    path = _table(session, case, session.options.rows or case.n)
    with TemporaryDirectory() as folder:
        ours = [*_COMMAND, "fit", "-k", _K, "--json", "-o", Path(folder, "ours.csv")]
        # This leaves the kernels in Numba's cache.
        _run(*ours, _table(session, case, 50_000))
        runs = {OURS.name: _run(*ours, path)}
        if not session.options.ours:
            runs[_PEER] = _run(sys.executable, "-c", _PEER_PROGRAM, path, Path(folder, "peer.csv"))
    figures = enumerate(("seconds", "bytes", "sse"))
    result = {figure: {name: run[i] for name, run in runs.items()} for i, figure in figures}
    help_call = partial(subprocess.run, [*_COMMAND, "--help"], capture_output=True, check=True)
    return result | {"size": path.stat().st_size, "help": best_time(help_call)[0]}


def _cells(case: Case, result: Result) -> list[str]:
    seconds, memory, sse = result["seconds"], result["bytes"], result["sse"]
    return [
        f"{result['size'] / _MB:.0f} MB, {case.d} columns of {case.name}",
        *(f"{seconds[name]:.1f} s, {memory[name] / _MB:,.0f} MB" for name in (OURS.name, _PEER)),
        f"**{seconds[_PEER] / seconds[OURS.name]:.1f}×**",
        f"{sse[OURS.name] / sse[_PEER] - 1:+.2%}",
    ]


def run(session: Session) -> None:
    results = session.measure("command", _CASES, partial(_measure, session))
    if session.options.ours or not results:
        return
    header = ["file", OURS.name, _PEER, "speed-up", "our SSE against theirs"]
    rows = (_cells(case, results[case.name]) for case in _CASES if case.name in results)
    help_seconds = min(result["help"] for result in results.values())
    table = f"{markdown_table(header, rows)}\n\n`--help` answers in {help_seconds:.2f} s."
    session.publish("command", table, page="commands.md")
