"""Each command as a whole process, beside a script of pandas with scikit-learn; and `--help`."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.peers import OURS
from benchmarks.programs import COMMAND, PEER, compile_sources, run_ours, run_peer
from benchmarks.report import DOCS, markdown_table
from benchmarks.session import Result, Session
from benchmarks.tables import Table
from benchmarks.timing import best_time

_COLUMNS, _BLOBS, _LAST_K = 6, 5, 10
# The models that predict are fitted on so many rows.
_TRAINING_ROWS = 10_000
# The contestants take turns, so that a slow spell of the machine hits both.
_ROUNDS, _BUDGET_SECONDS = 3, 12


class Case(NamedTuple):
    command: str
    n: int

    @property
    def name(self) -> str:
        return f"{self.command}-{self.n}"


_CASES = [
    Case(command, n) for command in ("fit", "sweep", "predict") for n in (150, 10_000, 2_000_000)
]


def _table(session: Session, n: int) -> Path:
    return Table("blobs", n, _COLUMNS, "round({}, 3)", blobs=_BLOBS).path(session.folders.cache)


def _measure(session: Session, case: Case) -> Result:
    path = _table(session, min(case.n, session.options.rows or case.n))
    k = _LAST_K if case.command == "sweep" else _BLOBS
    programs = {OURS.name: run_ours} | ({} if session.options.ours else {PEER: run_peer})
    times: dict[str, list[float]] = {name: [] for name in programs}
    with TemporaryDirectory() as folder:
        out = Path(folder, "out.csv")
        models = {name: Path(folder, name) for name in programs if case.command == "predict"}
        for name, model in models.items():
            programs[name]("fit", _table(session, _TRAINING_ROWS), k, out, model)
        # This leaves the kernels in Numba's cache.
        run_ours(case.command, path, k, out, models.get(OURS.name))
        while len(times[OURS.name]) < _ROUNDS and sum(map(sum, times.values())) < _BUDGET_SECONDS:
            for name, program in programs.items():
                out.unlink(missing_ok=True)
                times[name].append(program(case.command, path, k, out, models.get(name)).seconds)
    return {"seconds": {name: min(seconds) for name, seconds in times.items()}}


def _cells(case: Case, result: Result) -> list[str]:
    ours, theirs = result["seconds"][OURS.name], result["seconds"][PEER]
    figures = f"{ours:.2f}", f"{theirs:.2f}", f"{ours - theirs:+.2f}", f"{theirs / ours:.1f}×"
    return [f"`{case.command}`", f"{case.n:,}", *figures]


def run(session: Session) -> None:
    compile_sources()
    results = session.measure("processes", _CASES, partial(_measure, session))
    if results and not session.options.ours:
        header = ["command", "rows", f"{OURS.name} (s)", f"{PEER} (s)", "gap (s)", "speed-up"]
        rows = (_cells(case, results[case.name]) for case in _CASES if case.name in results)
        call = partial(subprocess.run, [*COMMAND, "--help"], capture_output=True, cwd=DOCS.parent)
        answer = f"`--help` answers in {best_time(call)[0]:.2f} s."
        session.publish("processes", f"{markdown_table(header, rows)}\n\n{answer}")
