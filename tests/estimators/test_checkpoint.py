"""A fit that is cut off, and run again."""

import errno
import signal
import subprocess
import sys
from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel import KMeans, load, sweep
from kmeans_accel.backends.cpu.partition import CpuPartition
from kmeans_accel.driver import resume

X = np.random.default_rng(0).normal(size=(3000, 5))


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "_WORK_PER_NOTE", 0)
    return tmp_path / "fit.checkpoint"


@pytest.fixture
def passes(monkeypatch):
    """Counts assignments, and interrupts the one numbered `stop`."""
    assign = CpuPartition.assign

    def counted(partition, centers):
        counted.count += 1
        if counted.count == counted.stop:
            raise KeyboardInterrupt
        return assign(partition, centers)

    counted.count, counted.stop = 0, None
    monkeypatch.setattr(CpuPartition, "assign", counted)
    return counted


def assert_same_fit(model, expected):
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert [each[:2] for each in model.history_] == [each[:2] for each in expected.history_]


@pytest.mark.parametrize(
    "options",
    [
        {"tol": 0},
        {"max_iter": 9},
        {"init": "random", "n_init": 4, "max_iter": 12},
        {"refine": True},
        {"refine": True, "n_init": 2, "max_iter": 5, "generator": True},
    ],
    ids=str,
)
def test_a_fit_cut_off_anywhere_ends_as_it_would_have(options, path, passes):
    def fit(**more):
        chosen = dict(options)
        seed = np.random.RandomState(3) if chosen.pop("generator", False) else 3
        return KMeans(40, random_state=seed, **chosen, **more).fit(X)

    expected, total = fit(), passes.count
    for stop in np.unique(np.linspace(1, total, 6, dtype=int)):
        path.unlink(missing_ok=True)
        passes.count, passes.stop = 0, stop
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=path)
        passes.stop = None
        assert_same_fit(fit(checkpoint=path), expected)
        # Refining repeats its last move; a run repeats a pass or two, and so does the best one.
        assert passes.count <= total + (total // 3 if "refine" in options else 7)
    assert_same_fit(fit(checkpoint=path), expected)


def test_without_a_seed_the_first_attempt_decides_the_outcome(path, passes):
    make = partial(KMeans, 9, init="random", n_init=3, checkpoint=path)
    passes.stop = 4
    with pytest.raises(KeyboardInterrupt):
        make().fit(X)
    cut_off, first = path.read_bytes(), make().fit(X)
    path.write_bytes(cut_off)
    assert_same_fit(make().fit(X), first)


def test_a_fit_may_go_on_under_another_memory_limit(path, passes):
    make = partial(KMeans, 9, init="k-means++", random_state=0)
    passes.stop = 5
    with pytest.raises(KeyboardInterrupt):
        make(checkpoint=path).fit(X)
    model = make(checkpoint=path, memory_limit="200kB").fit(X)
    assert_array_equal(model.labels_, make().fit(X).labels_)


def test_a_dask_fit_knows_its_own_data(path):
    make = partial(KMeans, 4, max_iter=3, checkpoint=path)
    first = make().fit(da.from_array(X, 1000))
    assert_same_fit(make().fit(da.from_array(X, 1000)), first)
    with pytest.raises(ValueError, match="another X"):
        make().fit(da.from_array(X, 1000) + 1)


KILLED = """
import os, signal, sys
import numpy as np
from kmeans_accel import KMeans
from kmeans_accel.driver import resume

resume._WORK_PER_NOTE, savez, writes = 0, np.savez, []

def die_in_the_fifth(file, **arrays):
    savez(file, **arrays)
    writes.append(1)
    if len(writes) == 5:
        file.truncate(100)
        os.kill(os.getpid(), signal.SIGKILL)

np.savez = die_in_the_fifth
X = np.random.default_rng(0).normal(size=(3000, 5))
KMeans(9, random_state=0, checkpoint=sys.argv[1]).fit(X)
"""


def test_a_kill_during_a_write_loses_only_the_last_iterations(path, passes):
    assert subprocess.run([sys.executable, "-c", KILLED, path]).returncode == -signal.SIGKILL
    expected, total = KMeans(9, random_state=0).fit(X), passes.count
    assert_same_fit(KMeans(9, random_state=0, checkpoint=path).fit(X), expected)
    assert passes.count - total < total


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_whole(path, monkeypatch):
    savez, writes = np.savez, []

    def fill_the_disk(file, **arrays):
        writes.append(path.exists() and path.read_bytes())
        if len(writes) == 4:
            file.write(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(file, **arrays)

    monkeypatch.setattr(np, "savez", fill_the_disk)
    make = partial(KMeans, 9, random_state=0)
    with pytest.raises(OSError, match=r"checkpoint .*fit\.checkpoint: No space left on device"):
        make(checkpoint=path).fit(X)
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == writes[-1]
    assert_same_fit(make(checkpoint=path).fit(X), make().fit(X))


def one_cell_changed():
    changed = X.copy()
    changed[1717, 3] = np.nextafter(changed[1717, 3], 9)
    return changed


@pytest.mark.parametrize(
    ("other", "options", "fit"),
    [
        ("X", {}, {"X": one_cell_changed()}),
        ("X", {}, {"X": X.reshape(5000, 3)}),
        ("sample_weight", {}, {"X": X, "sample_weight": np.arange(len(X))}),
        ("n_clusters", {"n_clusters": 4}, {"X": X}),
        ("random_state", {"random_state": 1}, {"X": X}),
        ("init", {"init": X[:3]}, {"X": X}),
        ("tol", {"tol": 0}, {"X": X}),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_left(other, options, fit, path):
    model = KMeans(3, random_state=0, max_iter=2, checkpoint=path).fit(X)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"with another {other}\\."):
        model.set_params(**options).fit(**fit)
    assert path.read_bytes() == before


@pytest.mark.parametrize("kind", ["text", "empty", "cut off", "model"])
def test_a_file_of_another_kind_is_refused_and_left(kind, path):
    model = KMeans(3, max_iter=2, checkpoint=path).fit(X)
    if kind == "model":
        model.save(path)
    else:
        path.write_bytes({"text": b"1,2\n", "empty": b"", "cut off": path.read_bytes()[:-9]}[kind])
    before = path.read_bytes()
    with pytest.raises(ValueError, match="is not a checkpoint"):
        model.fit(X)
    assert path.read_bytes() == before


def test_a_saved_model_does_not_carry_the_path(path):
    KMeans(3, max_iter=2, checkpoint=str(path)).fit(X).save(path.with_name("model.npz"))
    assert load(path.with_name("model.npz")).checkpoint is None


def test_a_sweep_refuses_a_checkpoint(path):
    with pytest.raises(ValueError, match="not a sweep"):
        sweep(X, [1, 2], checkpoint=path)
