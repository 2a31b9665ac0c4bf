"""From a 500 MB CSV to a labelled CSV, beside pandas with scikit-learn."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers import OURS
from benchmarks.programs import PEER, Run, compile_sources, run_ours, run_peer
from benchmarks.report import markdown_table
from benchmarks.session import Result, Session
from benchmarks.tables import BLOBS, CUSTOMER, INTEGER, Table

_MB = 1e6
# pandas is slow to write decimals, and quick to write whole numbers.
_CASES = (
    Table("decimals", 3_900_000, 12),
    Table("integers", 3_900_000, 20, INTEGER),
    Table("mixed", 4_500_000, 8, "round({}, 2)", CUSTOMER),
    Table("noise", 3_900_000, 12, blobs=1),
    Table("narrow", 11_500_000, 3),
    Table("wide", 175_000, 300),
)


def _measure(session: Session, case: Table) -> Result:
    cache = session.folders.cache
    n = session.options.rows or case.n
    path = case._replace(n=n).path(cache)
    runs = {}
    with TemporaryDirectory() as folder:
        # This leaves the kernels in Numba's cache, and the file in the system's.
        run_ours("fit", case._replace(n=n // 10).path(cache), BLOBS, Path(folder, "labels.npy"))
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass
        runs[OURS.name] = run_ours("fit", path, BLOBS, Path(folder, "ours.csv"))
        if not session.options.ours:
            runs[PEER] = run_peer("fit", path, BLOBS, Path(folder, "peer.csv"))
    figures = {
        figure: {name: getattr(run, figure) for name, run in runs.items()} for figure in Run._fields
    }
    return figures | {"size": path.stat().st_size}


def _cells(case: Table, result: Result) -> list[str]:
    seconds, memory, sse = result["seconds"], result["bytes"], result["sse"]
    return [
        f"{case.name}: {result['size'] / _MB:.0f} MB, {case.n:,} × {case.d}",
        *(f"{seconds[name]:.1f} s, {memory[name] / _MB:,.0f} MB" for name in (OURS.name, PEER)),
        f"**{seconds[PEER] / seconds[OURS.name]:.1f}×**",
        f"{round(sse[OURS.name] / sse[PEER] - 1, 4) + 0.0:+.2%}",
    ]


def run(session: Session) -> None:
    compile_sources()
    results = session.measure("command", _CASES, partial(_measure, session))
    if results and not session.options.ours:
        header = ["file", OURS.name, PEER, "speed-up", "our SSE against theirs"]
        rows = (_cells(case, results[case.name]) for case in _CASES if case.name in results)
        session.publish("command", markdown_table(header, rows), page="commands.md")
