"""Streamed rows: the contract under each plan, and fits that stay within their limit."""

import tracemalloc
from functools import partial

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.races import stream
from kmeans_accel import KMeans, sweep
from kmeans_accel.backends.cpu.rows import CpuRows
from kmeans_accel.backends.footprint import Plan, host_bytes
from kmeans_accel.backends.protocol import Job
from kmeans_accel.backends.sliced import Sliced
from kmeans_accel.backends.streamed import StreamedRows
from tests.backends.contract import Contract


def streamed(
    X, weights, job, whole=CpuRows, kept=2, memory=0, notes_bytes=1 << 30, wrap=np.asarray
):
    once = job._replace(fitting=False, memory=memory)
    plan = Plan(len(X) // 5 + 1, once, kept * job.fitting, job._replace(memory=memory), notes_bytes)
    rows = StreamedRows(wrap(X), weights, plan, whole)
    if job.fitting:
        rows.moments()
    return rows


PLANS = {
    "some kept": {"memory": 1 << 30},
    "all kept, lean": {"kept": 5},
    "none kept, sliced, notes in files": {"kept": 0, "notes_bytes": 0, "wrap": Sliced},
}


class TestStreamed(Contract):
    most_rows = 3000

    @pytest.fixture(params=PLANS)
    def prepare(self, request):
        return partial(streamed, **PLANS[request.param])


def blobs(n, d, dtype=np.float32):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, d)) + rng.normal(size=(30, d))[rng.integers(30, size=n)]).astype(
        dtype
    )


class Counting:
    """The least that can stream: a shape and row slices."""

    def __init__(self, X):
        self._X, self.shape, self.rows_read = X, X.shape, 0

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        self.rows_read += len(self._X[rows])
        return self._X[rows].copy()


@pytest.fixture(params=["memmap", "fortran", "h5py", "h5py in chunks", "zarr", "slices"])
def store(request, tmp_path):
    def store(X):
        if request.param in ("memmap", "fortran"):
            np.save(tmp_path / "X.npy", X if request.param == "memmap" else np.asfortranarray(X))
            return np.load(tmp_path / "X.npy", mmap_mode="r")
        if request.param.startswith("h5py"):
            file = h5py.File(tmp_path / "X.h5", "w")
            request.addfinalizer(file.close)
            return file.create_dataset(
                "X", data=X, chunks=None if request.param == "h5py" else (900, 9)
            )
        if request.param == "zarr":
            return zarr.array(X, chunks=(1000, X.shape[1]), store=tmp_path / "X.zarr")
        return Counting(X)

    return store


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_stored_arrays_give_the_in_memory_fit_within_the_limit(store):
    X, limit = blobs(40_000, 70), 5_000_000
    stored, options = store(X), {"init": X[:12], "max_iter": 3}
    expected = KMeans(12, **options).fit(X)
    KMeans(12, memory_limit=limit, **options).fit(X)
    model, peak = peak_bytes(lambda: KMeans(12, memory_limit=limit, **options).fit(stored))
    assert model.backend_ == "streamed-cpu"
    assert peak <= limit + model.labels_.nbytes
    assert_array_equal(model.labels_, expected.labels_)
    assert [each.moved for each in model.history_] == [each.moved for each in expected.history_]
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)
    assert_array_equal(model.predict(stored), expected.labels_)
    assert_allclose(model.transform(stored), expected.transform(X), rtol=1e-5)
    assert model.score(stored) == pytest.approx(-expected.inertia_, rel=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"init": "k-means++"},
        {"init": "k-means||"},
        {"init": "random", "n_init": 2},
        {"init": np.full((3, 2), 99.0)},
    ],
    ids=["k-means++", "k-means||", "restarts", "empty clusters"],
)
def test_no_kind_of_fit_allocates_a_distance_for_every_row(options):
    X, limit = blobs(300_000, 2), 2_000_000
    weights = np.arange(len(X)) % 3.0
    make = partial(KMeans, 3, max_iter=2, random_state=0, n_threads=2, **options)
    expected = make().fit(X, sample_weight=weights)
    make(memory_limit=limit).fit(X[:40_000], sample_weight=weights[:40_000])
    model, peak = peak_bytes(lambda: make(memory_limit=limit).fit(X, sample_weight=weights))
    assert peak <= limit + model.labels_.nbytes
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("d", "k"), [(1, 255), (3, 10), (3, 900), (30, 200), (70, 40)])
def test_one_pass_takes_no_more_than_its_estimate(d, k, metric):
    X = blobs(200_000, d)
    model = KMeans.from_centers(X[:k], metric=metric, n_threads=2)
    X[7] = 0
    model.score(X)
    estimate = host_bytes(X, Job(k, fitting=False, metric=metric))
    assert peak_bytes(lambda: model.score(X))[1] <= estimate + 2_000_000


def test_pieces_that_are_kept_are_read_once():
    X = blobs(40_000, 70)
    reads = []
    for limit in "1MB", "12MB", "1GB":
        stored = Counting(X)
        KMeans(5, init=X[:5], max_iter=8, memory_limit=limit).fit(stored)
        reads.append(stored.rows_read // len(X))
    assert reads[0] >= 9 and reads[1] <= 7 and reads[2] == 1


def test_the_default_limit_follows_the_free_memory_but_the_start_does_not(monkeypatch):
    X = blobs(700_000, 3)
    expected = KMeans(5, random_state=0, max_iter=5).fit(X)
    monkeypatch.setattr("kmeans_accel.backends.choice.default_limit", lambda: 35_000_000)
    model = KMeans(5, random_state=0, max_iter=5).fit(X)
    assert (expected.backend_, model.backend_) == ("cpu", "streamed-cpu")
    assert_array_equal(model.labels_, expected.labels_)


def test_a_streamed_sweep_finds_the_in_memory_curve():
    X = blobs(9000, 3)
    expected = sweep(X, range(1, 5), random_state=0)
    result = sweep(Counting(X), range(1, 5), random_state=0, memory_limit="1MB")
    assert result.model(3).backend_ == "streamed-cpu"
    assert_allclose(result.sse, expected.sse, rtol=1e-6)


def test_pieces_of_no_weight_are_labelled_and_move_nothing():
    X, weights = blobs(9000, 4), np.repeat([0.0, 1, 0], 3000)
    make = partial(KMeans, 5, init="k-means++", random_state=0)
    model = make(memory_limit="400kB").fit(X, sample_weight=weights)
    assert_array_equal(model.labels_, make().fit(X, sample_weight=weights).labels_)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random", "first"])
@pytest.mark.parametrize("place", ["sliced", "dask"])
def test_by_the_cosine_no_start_is_a_row_of_zeros(place, init, weighted):
    X = blobs(9000, 4)
    X[:3500] = X[::2] = 0
    weights = np.arange(len(X)) % 3.0 if weighted else None
    make = partial(KMeans, 5, init=init, n_init=1, max_iter=2, metric="cosine", random_state=0)
    data, limit = (Counting(X), "400kB") if place == "sliced" else (da.from_array(X, 2000), None)
    model = make(memory_limit=limit).fit(data, sample_weight=weights)
    assert_array_equal(model.labels_, make().fit(X, sample_weight=weights).labels_)
    with pytest.raises(ValueError, match="zero or has no weight"):
        model.fit(data, sample_weight=~X.any(axis=1))


def test_values_that_overflow_only_in_the_sum_of_all_pieces_are_refused():
    X = np.resize([[2e152], [-2e152]], (50_000, 1))
    with pytest.raises(ValueError, match="Rescale"):
        KMeans(1, memory_limit="20kB").fit(X)


def test_a_limit_that_cannot_hold_the_centres_is_refused_unread():
    stored = Counting(blobs(3000, 70))
    with pytest.raises(ValueError, match=r"1,000 centres of 70 columns need .* is 1,000,000"):
        KMeans(1000, memory_limit="1MB").fit(stored)
    assert stored.rows_read <= 1


def test_a_slice_of_the_wrong_shape_is_refused():
    stored = Counting(blobs(50, 3))
    stored.shape = 60, 3
    with pytest.raises(ValueError, match=r"X\[0:60\] has the shape \(50, 3\)"):
        KMeans(2).fit(stored)


@pytest.mark.slow
def test_four_gigabytes_stay_within_a_tenth_of_that(tmp_path):
    path = tmp_path / "X.npy"
    try:
        stream.write_rows(path, 8_000_000, 125)
        result = stream.streamed(path, stream.Case(125, 16))
    finally:
        path.unlink(missing_ok=True)
    assert result["extra"] <= stream.LIMIT + result["labels"] and not result["other labels"]
