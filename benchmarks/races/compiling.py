"""How long each feature compiles at its first use, after nothing but a tiny fit."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.report import DOCS, markdown_table
from benchmarks.session import Result, Session

_MOST_SECONDS = 10
_PROGRAM = """
from time import perf_counter
import numpy as np, pandas as pd
from scipy.sparse import csr_array
from kmeans_accel import KMeans, MiniBatchKMeans, sweep

random = np.random.default_rng(0)
tiny, narrow, wide = (random.random(shape) for shape in [(150, 4), (50_000, 9), (20_000, 100)])
pixels = random.integers(30, size=(200_000, 3), dtype=np.uint8)
for _ in range(2):
    started = perf_counter()
    {call}
    print(perf_counter() - started)
"""


class Feature(NamedTuple):
    name: str
    call: str


_FEATURES = (
    Feature("narrow rows", "KMeans(64, max_iter=9).fit(narrow)"),
    Feature("wide rows", "KMeans(64, max_iter=9).fit(wide)"),
    Feature("pixels", "KMeans(64, max_iter=9).fit(pixels)"),
    Feature("a data frame", "KMeans(max_iter=9).fit(pd.DataFrame(narrow).astype({0: int}))"),
    Feature("sparse rows", "KMeans(max_iter=9).fit(csr_array(wide * (wide < 0.1)))"),
    Feature("transform", "KMeans.from_centers(wide[:8]).transform(wide)"),
    Feature("cosine", "KMeans(64, max_iter=9, metric='cosine').fit(wide)"),
    Feature("refine", "KMeans(max_iter=9, refine=True).fit(narrow)"),
    Feature("streaming", "KMeans(max_iter=9, memory_limit='4MB').fit(wide)"),
    Feature("mini-batch", "MiniBatchKMeans(512).fit(wide)"),
    Feature("a small sweep", "sweep(tiny, range(1, 11))"),
    Feature("a large sweep", "sweep(wide, range(1, 11), max_iter=9)"),
)


def _compiling(call: str, cache: Path) -> float:
    """How much longer the call takes the first time than the second."""
    printed = subprocess.check_output(
        [sys.executable, "-c", _PROGRAM.format(call=call)],
        env={**os.environ, "NUMBA_CACHE_DIR": str(cache)},
        cwd=DOCS.parent,
    )
    first, second = map(float, printed.split())
    return first - second


def _measure(primed: Path, feature: Feature) -> Result:
    with TemporaryDirectory() as cache:
        shutil.copytree(primed, cache, dirs_exist_ok=True)
        return {"seconds": _compiling(feature.call, Path(cache))}


def run(session: Session) -> None:
    with TemporaryDirectory() as primed:
        _compiling("KMeans(3).fit(tiny)", Path(primed))
        results = session.measure("compiling", _FEATURES, partial(_measure, Path(primed)))
    rows = ([name, f"{result['seconds']:.1f}"] for name, result in results.items())
    session.publish("compiling", markdown_table(["first use of", "compiling (s)"], rows))
    for name, result in results.items():
        session.check(result["seconds"] <= _MOST_SECONDS, f"{name} compiles for too long")
