"""Import and a small fit in a new process: the first time ever, and later."""

import os
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.report import DOCS, markdown_table
from benchmarks.session import Result, Session
from benchmarks.timing import best_time

_PROGRAM = """
import numpy as np
from {module} import KMeans
KMeans({k}, random_state=0).fit(np.random.default_rng(0).random(({n}, {d})))
"""


class Case(NamedTuple):
    name: str
    n: int
    d: int
    k: int


# Each of the CPU's paths has its own kernels to compile.
_CASES = (Case("tiny", 150, 4, 3), Case("narrow", 5000, 3, 8), Case("wide", 2000, 100, 16))


def _measure(case: Case) -> Result:
    with TemporaryDirectory() as cache:

        def seconds(module: str, budget: float) -> float:
            command = [sys.executable, "-c", _PROGRAM.format(module=module, **case._asdict())]
            variables = {**os.environ, "NUMBA_CACHE_DIR": cache}
            call = partial(subprocess.run, command, env=variables, cwd=DOCS.parent, check=True)
            return best_time(call, budget)[0]

        return {
            "first": seconds("kmeans_accel", 0),
            "later": seconds("kmeans_accel", 3),
            "theirs": seconds("sklearn.cluster", 3),
        }


def _cells(result: Result) -> list[str]:
    later, theirs = result["later"], result["theirs"]
    return [f"{time:.2f}" for time in (result["first"] - later, later, theirs, later - theirs)]


def run(session: Session) -> None:
    line = "compiling {} s, later {} s, scikit-learn {} s, difference {} s".format
    results = session.measure("startup", _CASES, _measure, lambda result: line(*_cells(result)))
    header = ["fit", "compiling, once (s)", "later (s)", "scikit-learn (s)", "difference (s)"]
    rows = (
        [f"{case.name}: {case.n:,} × {case.d}, k = {case.k}", *_cells(results[case.name])]
        for case in _CASES
        if case.name in results
    )
    session.publish("startup", markdown_table(header, rows))
