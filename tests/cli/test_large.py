"""The commands on tables that do not fit their memory limit, and with a checkpoint."""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pytest

from kmeans_accel import spool
from kmeans_accel.files import table


@pytest.fixture
def spooled(tmp_path, monkeypatch):
    """The temporary arrays that were made. Nothing may be left in their folder."""
    folder, made = tmp_path / "temporary", []
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(table, "_BATCH_CELLS", 7001)
    monkeypatch.setattr(spool, "_BLOCK_CELLS", 5000)
    opened = spool.TemporaryFile
    monkeypatch.setattr(spool, "TemporaryFile", lambda **how: made.append(1) or opened(**how))
    yield made
    assert not list(folder.iterdir())


def write(name):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(9000, 4)) + 9 * np.eye(4)[rng.integers(4, size=9000)]).round(3)
    X[[5, 8000], 2] = np.nan
    if name.endswith(".npy"):
        return np.save(name, X.astype(np.float32))
    lines = [f"{i},{','.join(map(str, row))},row {i}" for i, row in enumerate(X)]
    Path("big.csv").write_text("\n".join(["id,a,b,c,d,note", *lines, ""]).replace("nan", "NA"))
    return duckdb.sql("COPY (FROM 'big.csv') TO 'big.parquet'")


@pytest.mark.parametrize("name", ["big.csv", "big.parquet", "big.npy"])
def test_a_spooled_table_gives_the_same_output(run, spooled, name):
    write(name)
    command = f"fit {name} -k 4 --init k-means|| --scale --model model.npz --json -o"
    expected = run(command, "held.csv").json()
    assert not spooled
    facts = run(command, "spooled.csv", "--memory-limit", "300kB").json()
    assert spooled and (expected["backend"], facts["backend"]) == ("cpu", "streamed-cpu")
    assert facts["n_missing"] == 2 and facts["sse"] == pytest.approx(expected["sse"])
    run(f"predict model.npz {name} --memory-limit 300kB --json -o predicted.csv").json()
    assert len({Path(f"{out}.csv").read_text() for out in ("held", "spooled", "predicted")}) == 1


def test_a_bad_cell_in_a_spooled_table_is_named(run, spooled):
    write("big.csv")
    text = Path("big.csv").read_text()
    Path("big.csv").write_text(text.replace("\n8500,", "\n8500,oops", 1))
    outcome = run("sweep big.csv --memory-limit 300kB")
    assert outcome.status == 1 and "line 8502, column 'a'" in outcome.err and spooled


def test_a_fit_goes_on_from_its_checkpoint_and_no_other_does(run):
    first = run("fit iris.csv -k 3 --json --checkpoint fit.ckpt").json()
    again = run("fit iris.csv -k 3 --json --checkpoint fit.ckpt").json()
    assert again["centers"] == first["centers"] == run("fit iris.csv -k 3 --json").json()["centers"]
    assert "another n_clusters" in run("fit iris.csv -k 4 --checkpoint fit.ckpt").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-k 3 --checkpoint iris.csv", "it is the input"),
        ("-k 3 --checkpoint same --model same", "twice"),
        ("-k auto --checkpoint fit.ckpt", "not a sweep"),
        ("-k 3 --memory-limit plenty", "2GB"),
    ],
)
def test_options_that_cannot_work_are_refused(run, options, message):
    outcome = run(f"fit iris.csv {options}")
    assert outcome.status == 1 and message in outcome.err
