"""Input that is on the device already."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kmeans_accel import KMeans, kmeans_plusplus
from kmeans_accel.backends.choice import prepare
from kmeans_accel.backends.protocol import Job
from kmeans_accel.estimators.inputs import as_rows
from tests.test_docs import ROOT, examples

X = np.random.default_rng(0).normal(size=(400, 20)).astype(np.float32)
WEIGHTS = np.arange(400.0) % 3


class DlpackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class InterfaceOnly:
    def __init__(self, array):
        self.owner, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


FORMS = {
    "CuPy": lambda xp, array: xp.asarray(array),
    "Fortran": lambda xp, array: xp.asarray(np.asfortranarray(array)),
    "strided": lambda xp, array: xp.asarray(array.repeat(2, axis=0))[::2],
    "DLPack": lambda xp, array: DlpackOnly(xp.asarray(array)),
    "array interface": lambda xp, array: InterfaceOnly(xp.asarray(array)),
}


@pytest.mark.parametrize("form", FORMS)
def test_device_input_gives_the_cpus_answers_on_the_device(device, form):
    rows, weights, start = (FORMS[form](device.xp, array) for array in (X, WEIGHTS, X[:6]))
    model = KMeans(6, init=start).fit(rows, sample_weight=weights)
    expected = KMeans(6, init=X[:6], backend="cpu").fit(X, sample_weight=WEIGHTS)
    assert (model.backend_, model.n_features_in_) == ("gpu", 20)
    assert_array_equal(model.labels_.get(), expected.labels_)
    assert_array_equal(model.predict(rows).get(), expected.labels_)
    assert_allclose(model.transform(rows).get(), expected.transform(X), rtol=1e-5)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, atol=1e-6)
    assert model.score(rows, sample_weight=weights) == pytest.approx(-expected.inertia_)
    assert_array_equal(model.predict(X), expected.labels_)


@pytest.mark.parametrize("form", ["CuPy", "DLPack", "array interface"])
def test_device_rows_are_used_where_they_lie(device, form):
    array = device.xp.asarray(X)
    rows = prepare(as_rows(FORMS[form](device.xp, array)), None, Job(2, True), "auto", None)
    assert rows.table.cells.data.ptr == array.data.ptr


def test_the_cpu_backend_takes_device_input_too(device):
    model = KMeans(3, random_state=0, backend="cpu").fit(device.xp.asarray(X))
    assert_array_equal(model.labels_, KMeans(3, random_state=0).fit(X).labels_)


def test_a_model_fitted_on_the_device_pickles_as_host_arrays(device):
    model = KMeans(3, init=device.xp.asarray(X[:3])).fit(device.xp.asarray(X))
    pickled = pickle.dumps(model)
    assert b"cupy" not in pickled
    assert_array_equal(pickle.loads(pickled).labels_, model.labels_.get())


def test_device_centres_make_a_model(device):
    model = KMeans.from_centers(device.xp.asarray(X[:5]))
    assert_array_equal(model.predict(X[:5]), range(5))
    model.cluster_centers_ = device.xp.asarray(X[4::-1])
    assert_array_equal(model.predict(X[:5]), range(5)[::-1])


def test_a_callable_init_gets_device_rows_and_cannot_change_them(device):
    def init(rows, k, random_state):
        start = rows[:k].copy()
        rows.fill(0)
        return start

    rows = device.xp.asarray(X)
    model = KMeans(3, init=init, n_init=2).fit(rows)
    assert_array_equal(rows.get(), X)
    assert_array_equal(model.labels_.get(), KMeans(3, init=X[:3]).fit(X).labels_)


def test_seeding_picks_the_cpus_rows(device):
    centers, indices = kmeans_plusplus(device.xp.asarray(X), 30, random_state=0)
    assert_array_equal(indices, kmeans_plusplus(X, 30, random_state=0)[1])
    assert_array_equal(centers, X[indices])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.ones(5), r"2D array.*\(5,\)"),
        (np.ones((0, 3)), r"2D array.*\(0, 3\)"),
        (np.ones((5, 2), np.complex64), "complex64"),
        (np.array([[1, 2], [3, np.nan]]), "NaN at row 1, column 1"),
    ],
)
def test_bad_device_input_is_refused_with_its_cause(device, rows, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(2).fit(device.xp.asarray(rows))


def test_the_example_in_the_docs_runs(device):
    names = {}
    exec(examples(ROOT / "docs/gpu.md"), names)
    assert names["model"].backend_ == "gpu"
    assert isinstance(names["model"].labels_, device.xp.ndarray)


def test_dlpack_input_on_the_host_stays_there():
    model = KMeans(3, random_state=0).fit(DlpackOnly(X))
    assert (model.backend_, model.n_features_in_) == ("cpu", 20)
    assert_array_equal(model.labels_, KMeans(3, random_state=0).fit(X).labels_)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_torch_tensor_is_clustered_on_its_device(device):
    tensor = pytest.importorskip("torch").as_tensor(X, device="cuda").half()
    expected = KMeans(3, init="first").fit(X.astype(np.float16))
    assert_array_equal(KMeans(3, init="first").fit(tensor).labels_.get(), expected.labels_)
