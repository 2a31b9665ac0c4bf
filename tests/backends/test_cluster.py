"""Dask input, on the local scheduler and on a cluster of two processes."""

import gc
import os
import pickle
import signal
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans, sweep
from kmeans_accel.backends import cluster
from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.choice import prepare as prepare_any
from kmeans_accel.backends.pieces.rows import PiecedPartition
from kmeans_accel.backends.protocol import Job
from tests.backends.contract import Contract
from tests.backends.test_streamed import blobs


class TestDask(Contract):
    seeds = range(1)

    @pytest.fixture(params=["held", "computed in every pass"])
    def prepare(self, request, monkeypatch):
        monkeypatch.setattr(cluster, "_FAN_IN", 2)
        monkeypatch.setattr(cluster, "_JOINED_BYTES", 0)
        if request.param != "held":
            monkeypatch.setattr(cluster, "default_limit", lambda: 0)

        def prepare(X, weights, job):
            chunks = (len(X) // 3, 0, 1, len(X) - len(X) // 3 - 1), 3
            return prepare_any(da.from_array(X, chunks), weights, job, "cpu", None)

        return prepare

    @pytest.mark.parametrize("use", ["fit", "nearest", "inertia", "transform"])
    def test_the_first_bad_cell_is_named(self, prepare, use):
        X = blobs(700, 5)
        X[[377, 377, 401], [2, 4, 0]] = np.nan
        with pytest.raises(CellError, match="row 377, column 2"):
            np.asarray(getattr(prepare(X, None, Job(3, use == "fit")), use)(X[:3]))


@pytest.fixture(scope="module")
def two_workers():
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options = {"host": "127.0.0.1", "scheduler_kwargs": scheduler, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, processes=True, **options) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_workers):
    with two_workers.as_current():
        yield two_workers


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    if request.param == "cluster":
        request.getfixturevalue("client")


X = blobs(6000, 6)
make = partial(KMeans, 7, init=X[:7], max_iter=12)


def assert_same_fit(model, expected):
    assert_array_equal(model.labels_.compute(), expected.labels_)
    assert [each.moved for each in model.history_] == [each.moved for each in expected.history_]
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-9)


def test_an_array_gives_the_in_memory_answers_in_its_own_chunks(anywhere):
    chunked, weights = da.from_array(X, (700, 4)), np.arange(len(X)) % 3
    expected = make().fit(X, sample_weight=weights)
    model = make().fit(chunked, sample_weight=da.from_array(weights))
    assert_same_fit(model, expected)
    assert model.backend_ == "dask-cpu" and model.labels_.chunks == chunked.chunks[:1]
    assert_array_equal(model.predict(chunked).compute(), expected.labels_)
    assert_allclose(model.transform(chunked).compute(), expected.transform(X), rtol=1e-5)
    assert model.score(chunked) == pytest.approx(expected.score(X), rel=1e-9)


def test_chunks_may_be_empty_and_of_unknown_size(anywhere):
    wanted = (np.arange(len(X)) // 1000 % 2 == 1) & (X[:, 0] > 0)
    chunked = da.from_array(X, (1000, 6))[da.from_array(wanted, 1000)]
    assert_same_fit(make().fit(chunked), make().fit(X[wanted]))
    assert np.isnan(chunked.shape[0])


def test_a_frame_keeps_its_names_and_may_have_nullable_columns(anywhere):
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(f=lambda t: t.f.round().astype("Int64"))
    chunked = dd.from_pandas(frame, npartitions=4)
    model = make().fit(chunked)
    assert_same_fit(model, make().fit(frame))
    assert list(model.feature_names_in_) == list("abcdef")
    assert_array_equal(model.predict(chunked).compute(), model.predict(frame))
    frame.loc[[2000, 5000], "f"] = pd.NA
    with pytest.raises(ValueError, match="NaN at row 2000, column 'f'"):
        make().fit(dd.from_pandas(frame, npartitions=4))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (dd.from_pandas(pd.DataFrame({"x": [1, 2], "y": ["a", "b"]})), {}, "Column 'y'"),
        (da.ones(9), {}, "2D array"),
        (da.ones((9, 2))[da.zeros(9, dtype=bool)], {}, "2D array with rows"),
        (da.ones((9, 2), dtype=complex), {}, "complex"),
        (da.ones((9, 2)), {"memory_limit": "1GB"}, "workers' own memory_limit"),
    ],
)
def test_what_cannot_be_clustered_is_refused(data, options, message):
    with pytest.raises(ValueError, match=message):
        KMeans(1, **options).fit(data)


def test_the_default_start_is_that_of_scalable_seeding_in_memory(anywhere):
    model = KMeans(7, max_iter=3, random_state=0).fit(da.from_array(X, (2000, 6)))
    assert_same_fit(model, KMeans(7, init="k-means||", max_iter=3, random_state=0).fit(X))


def test_a_sweep_gives_the_in_memory_curve():
    rng = np.random.default_rng(0)
    three = rng.normal(size=(7000, 2)) + 20 * np.eye(3, 2)[rng.integers(3, size=7000)]
    result = sweep(da.from_array(three, (3500, 2)), range(2, 5), random_state=0)
    assert result.best_k == 3 and isinstance(result.model(3).labels_, da.Array)
    assert_allclose(result.sse, sweep(three, range(2, 5), random_state=0).sse, rtol=1e-3)


def test_a_fit_leaves_nothing_on_the_workers(client):
    model = make().fit(da.from_array(X, (1500, 6)))
    gc.collect()
    for _ in range(600):
        if not any(client.has_what().values()):
            break
        time.sleep(0.05)
    assert not any(client.has_what().values())
    assert model.labels_.shape == (len(X),)


def test_a_pickled_model_holds_its_labels_but_not_the_data():
    model = make().fit(da.from_array(X, (1500, 6)))
    pickled = pickle.dumps(model)
    assert len(pickled) < X.nbytes / 4
    assert_array_equal(pickle.loads(pickled).labels_, model.labels_.compute())


def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch):
    assign, killed = PiecedPartition.assign, []

    def assign_and_kill(partition, centers):
        if partition._steps == 4:
            holder = max(client.has_what().items(), key=lambda held: len(held[1]))[0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        return assign(partition, centers)

    monkeypatch.setattr(PiecedPartition, "assign", assign_and_kill)
    model = make().fit(da.from_array(X, (1500, 6)))
    assert killed
    assert_same_fit(model, make().fit(X))
