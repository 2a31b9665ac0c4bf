"""The commands and their equivalents in pandas with scikit-learn, each run as a whole process."""

import compileall
import json
import os
import subprocess
import sys
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import kmeans_accel
from benchmarks.report import DOCS

PEER = "pandas and scikit-learn"
COMMAND = sys.executable, "-m", "kmeans_accel.cli"

_READ = """
import json, pickle, sys
import pandas as pd
from sklearn.cluster import KMeans
data, k, out, model_file = sys.argv[1:]
frame = pd.read_csv(data)
X = lambda: frame.select_dtypes("number").drop(columns="id")
"""
_SCRIPTS = {
    "fit": """
model = KMeans(int(k), random_state=0).fit(X())
frame["cluster"] = model.labels_
frame.to_csv(out, index=False)
if model_file:
    with open(model_file, "wb") as file:
        pickle.dump(model, file)
print(json.dumps({"sse": model.inertia_}))
""",
    "sweep": """
rows = X().to_numpy()
sse = [KMeans(each, random_state=0).fit(rows).inertia_ for each in range(1, int(k) + 1)]
print(json.dumps({"sse": sse}))
""",
    "predict": """
with open(model_file, "rb") as file:
    frame["cluster"] = pickle.load(file).predict(X())
frame.to_csv(out, index=False)
print("{}")
""",
}


class Run(NamedTuple):
    seconds: float
    bytes: int
    """Peak resident memory."""
    sse: Any


def compile_sources() -> None:
    """Write the package's bytecode, as pip does for it and has done for the peers."""
    compileall.compile_dir(Path(kmeans_accel.__file__).parent, quiet=1)


def run_ours(command: str, data: Path, k: int, out: Path, model: Path | None = None) -> Run:
    """`fit` writes the model, if there is one, and `predict` reads it. `sweep` goes from 1 to k."""
    arguments = {
        "fit": [data, "-k", k, "-o", out, *(["--model", model] if model else [])],
        "sweep": [data, "-k", f"1..{k}"],
        "predict": [model, data, "-o", out],
    }
    return _run(*COMMAND, command, *arguments[command], "--json")


def run_peer(command: str, data: Path, k: int, out: Path, model: Path | None = None) -> Run:
    return _run(sys.executable, "-c", _READ + _SCRIPTS[command], data, k, out, model or "")


def _run(*arguments: object) -> Run:
    started = perf_counter()
    with subprocess.Popen(
        list(map(str, arguments)), stdout=subprocess.PIPE, cwd=DOCS.parent
    ) as child:
        assert child.stdout
        printed = child.stdout.read()
        usage = os.wait4(child.pid, 0)[2]
    return Run(perf_counter() - started, usage.ru_maxrss * 1024, json.loads(printed).get("sse"))
