from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from kmeans_accel import KMeans, MiniBatchKMeans, load
from tests.estimators.test_sparse import documents


@pytest.fixture
def X(run):
    X = documents(200, 150_000)
    sparse.save_npz("text.npz", X.tocoo())
    return X


@pytest.mark.parametrize("option", ["--no-refine", "--minibatch"])
def test_sparse_rows_are_fitted_saved_and_predicted_by_angle(run, X, option):
    done = run(f"fit text.npz -k 3 --metric cosine {option} --model model.npz -o out.csv")
    assert "largest values of the centre" in done.out
    assert "Sum of 1 - cosine" in done.out
    kind = MiniBatchKMeans if option == "--minibatch" else KMeans
    labels = kind(3, metric="cosine", random_state=0).fit(X).labels_
    assert pd.read_csv("out.csv").to_dict("list") == {"row": [*range(1, 201)], "cluster": [*labels]}
    assert type(load("model.npz")) is kind
    assert run("predict model.npz text.npz -o again.npy").status == 0
    assert_array_equal(np.load("again.npy"), labels)


def test_sparse_rows_are_swept_and_drawn(run):
    sparse.save_npz("text.npz", documents())
    assert run("sweep text.npz -k 1..3 --metric cosine --json").json()["n_rows"] == 400
    assert run("fit text.npz -k 3 --metric cosine --plot text.png").status == 0
    assert Path("text.png").stat().st_size


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit text.npz -k 3 --scale", "--scale does not apply"),
        ("fit text.npz -k 3 --backend gpu", "CPU only"),
        ("bench text.npz -k 3", "sparse"),
        ("fit dense.npz -k 3", "holds no matrix from scipy"),
        ("fit cut.npz -k 3", "is damaged"),
        ("fit iris.csv -k 2..4 --minibatch", "a single k"),
        ("fit iris.csv -k 3 --metric manhattan", "'euclidean', 'cosine'"),
    ],
)
def test_what_cannot_work_is_one_line(run, X, command, cause):
    np.savez("dense.npz", X=np.eye(3))
    Path("cut.npz").write_bytes(Path("text.npz").read_bytes()[:500])
    status, _, err = run(command)
    assert (status, err.count("\n")) == (1, 1)
    assert cause in err
