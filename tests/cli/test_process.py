import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kmeans_accel

COMMAND = [sys.executable, "-m", "kmeans_accel.cli"]


@pytest.fixture(autouse=True)
def _importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(kmeans_accel.__file__).parents[1]))


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "fit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert "--no-refine" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "numba", "sklearn", "duckdb", "matplotlib"}


def test_standard_input_is_read_and_labelled(tmp_path):
    command = [*COMMAND, "fit", "-", "-k", "1", "--json", "-o", tmp_path / "out.csv"]
    done = subprocess.run(command, input=b"x\n1\n5\n", capture_output=True, check=True)
    assert (json.loads(done.stdout)["centers"], done.stderr) == ([[3]], b"")
    assert (tmp_path / "out.csv").read_text() == "x,cluster\n1,0\n5,0\n"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_terminated_command_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([*COMMAND, "fit", "-", "-k", "1"], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"1\n" * 50_000)
        process.stdin.flush()
        while process.poll() is None and not any(tmp_path.glob("*/rows.csv")):
            time.sleep(0.05)
        process.terminate()
        assert process.wait() == 143
    assert not any(tmp_path.iterdir())
