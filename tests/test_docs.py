"""The documentation's examples run, and its links lead somewhere."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import sklearn.cluster
import zarr
from scipy import sparse
from sklearn.datasets import load_iris

from kmeans_accel import KMeans

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


@pytest.fixture
def given(tmp_path, monkeypatch):
    """The names and files that examples take for granted. Dask gets no client, and runs here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dask.distributed.Client", lambda address: None)
    X = np.random.default_rng(0).random((1200, 8))
    np.save("rows.npy", X)
    zarr.array(X, chunks=(600, 8), store="rows.zarr")
    np.savetxt("Iris.csv", load_iris().data, "%g", ",")
    return {
        "np": np,
        "json": json,
        "KMeans": KMeans,
        "X": X,
        "vectors": X,
        "chunks": np.split(X, 3),
        "tf_idf": sparse.random(300, 50, 0.2, "csr", random_state=0),
        "old_model": sklearn.cluster.KMeans(3, random_state=0).fit(X),
    }


# The GPU's page runs among that backend's tests, which have a device.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page.stem != "gpu"], ids=lambda p: p.name
)
def test_the_examples_run(page, given):
    exec(examples(page), given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_name_files_that_exist(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
