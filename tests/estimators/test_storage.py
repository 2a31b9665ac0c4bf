import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn.cluster
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from kmeans_accel import KMeans, load
from kmeans_accel.estimators.storage import VERSION, save

X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 10, 100]
MODELS = Path(__file__).parent / "models"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def rewrite(path, header=None, **arrays):
    """Write the first version's file again, with these changes."""
    parts = dict(np.load(MODELS / "version1.npz"))
    text = json.dumps(json.loads(parts["header"].tobytes()) | (header or {}))
    np.savez(path, **parts | {"header": np.frombuffer(text.encode(), np.uint8)} | arrays)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_loaded_model_has_the_same_centres_parameters_and_labels(tmp_path, dtype):
    model = KMeans(np.int64(4), init="random", n_init=2, tol=0, random_state=3).fit(X.astype(dtype))
    model.save(tmp_path / "no ending")
    loaded = load(tmp_path / "no ending")
    assert type(loaded) is KMeans and loaded.get_params() == model.get_params()
    np.testing.assert_array_equal(loaded.cluster_centers_, model.cluster_centers_, strict=True)
    np.testing.assert_array_equal(loaded.predict(X.astype(dtype)), model.labels_)


def test_column_names_are_kept_and_checked(path):
    frame = pd.DataFrame(X, columns=["größe", "a'b", ""])
    KMeans(2).fit(frame).save(path)
    assert load(path).feature_names_in_.tolist() == list(frame)
    with pytest.raises(ValueError, match="feature names"):
        load(path).predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("options", [{}, {"with_mean": False}, {"with_std": False}])
def test_a_scaled_fit_loads_as_a_pipeline(path, options):
    model = make_pipeline(StandardScaler(**options), KMeans(3, random_state=0)).fit(X)
    save(model, path)
    assert [type(step) for step in load(path)] == [StandardScaler, KMeans]
    np.testing.assert_array_equal(load(path).transform(X), model.transform(X))


def test_starting_centres_are_kept_but_code_and_generators_are_not(path):
    KMeans(2, init=X[:2]).fit(X).save(path)
    np.testing.assert_array_equal(load(path).init, X[:2])
    state = np.random.RandomState(0)
    KMeans(2, init=lambda X, k, random_state: X[:k], random_state=state).fit(X).save(path)
    assert load(path).get_params() == KMeans(2).get_params()


def test_what_could_not_be_loaded_is_not_saved(path):
    with pytest.raises(NotFittedError):
        KMeans().save(path)
    with pytest.raises(ValueError, match="StandardScaler"):
        save(make_pipeline(MinMaxScaler(), KMeans(2)).fit(X), path)
    with pytest.raises(ValueError, match="Only kmeans_accel's models"):
        save(sklearn.cluster.KMeans(2).fit(X), path)
    with pytest.raises(ValueError, match="3 names"):
        save(KMeans(2).fit(X), path, ["a"])
    assert not path.exists()


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_file_of_each_version_loads(version):
    model = load(MODELS / f"version{version}.npz")
    assert model.predict(pd.DataFrame({"größe": [2, 0], "mass": [45, 12]})).tolist() == [1, 0]
    assert model[0].inverse_transform(model[1].cluster_centers_).tolist() == [[0, 10], [2, 50]]
    assert (model[1].max_iter, model[1].random_state) == (7, 5)


def test_a_newer_version_asks_for_an_upgrade(path):
    rewrite(path, {"version": VERSION + 1, "estimator": "Unheard"})
    with pytest.raises(ValueError, match=f"model format {VERSION + 1}.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"header": {"format": "other"}},
        {"header": {"version": "1"}},
        {"header": {"estimator": "load"}},
        {"header": {"parameters": {"max_iter": -1}}},
        {"header": {"parameters": {"n_clusters": 9}}},
        {"header": {"parameters": {"unheard": 1}}},
        {"header": {"columns": ["one"]}},
        {"centers": np.full((2, 2), np.nan)},
        {"centers": np.array([None, {}])},
        {"scale": np.zeros(2)},
        {"mean": np.zeros(3)},
    ],
)
def test_a_file_that_contradicts_itself_is_refused(path, changes):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


def test_damage_anywhere_is_refused_or_harmless(path):
    content = (MODELS / "version1.npz").read_bytes()
    for at in range(0, len(content), 3):
        for damaged in content[:at], content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]:
            path.write_bytes(damaged)
            try:
                model = load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                centers = model[0].inverse_transform(model[1].cluster_centers_)
                assert centers.tolist() == [[0, 10], [2, 50]]


def test_an_array_that_claims_a_huge_shape_is_refused(path):
    claim = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(claim, header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.npy", claim.getvalue())
    with pytest.raises(ValueError, match="does not match its shape"):
        load(path)


def test_a_small_file_that_unpacks_to_a_huge_one_is_refused(path):
    parts = dict(np.load(MODELS / "version1.npz"))
    np.savez_compressed(path, **parts | {"centers": np.zeros((5_000_000, 2))})
    with pytest.raises(ValueError, match="past the limit"):
        load(path)
