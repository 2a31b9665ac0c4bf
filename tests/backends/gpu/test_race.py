"""The GPU race runs from end to end, and counts wrong labels."""

import re
import sys

import pytest

from benchmarks.__main__ import main
from benchmarks.races import gpu


@pytest.fixture
def race(device, monkeypatch, tmp_path, capsys):
    def race(*options):
        arguments = "benchmarks", "gpu", "--rows", "600", "--cache", str(tmp_path), *options
        monkeypatch.setattr(sys, "argv", list(arguments))
        monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)
        return main(), capsys.readouterr().out

    return race


def test_the_race_prints_a_table_with_the_baseline(race):
    status, output = race("--only", "clustered-64-64", "noise-3-256")
    assert status == 0
    assert "| kmeans-accel | CuPy matmul |" in output
    assert re.search(r"\| noise-3-256 \| [\d.]+ ms, 0 wrong \| [\d.]+ ms, \d+ wrong", output)


def test_wrong_labels_of_ours_fail_the_race(race, monkeypatch):
    label = gpu._label_ours
    monkeypatch.setattr(gpu, "_label_ours", lambda X, centers: (label(X, centers) + 1) % 64)
    status, output = race("--only", "clustered-64-64", "--ours")
    assert status == 1
    assert "600 wrong" in output
