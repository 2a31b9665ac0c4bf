from pathlib import Path

import numba
import pytest
import sklearn.datasets
from PIL import Image


def test_the_demo_finds_three_species_draws_them_and_races_on_a_photo(run, monkeypatch):
    small = sklearn.datasets.load_sample_image("china.jpg")[::8, ::8]
    monkeypatch.setattr(sklearn.datasets, "load_sample_image", lambda name: small)
    Path("iris.png").write_text("mine")
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    rows = [line.split() for line in out.splitlines()]
    assert "best_k = 3" in out and ["50", "0", "0"] in [row[1:] for row in rows]
    assert str(Path("iris-2.png").absolute()) in out and Image.open("iris-2.png").format == "PNG"
    assert Path("iris.png").read_text() == "mine"
    ours, theirs = (
        float(row[-2].replace(",", "")) for row in rows if row[:1] in (["cpu"], ["scikit-learn"])
    )
    assert ours == pytest.approx(theirs, rel=0.01)


def test_info_shows_the_chip_the_threads_the_gpu_and_the_versions(run):
    out = run("info").out
    assert all(word in out for word in ("chip", "vector width", "threads", "GPU"))
    assert run("info --json").json()["versions"]["numba"] == numba.__version__
