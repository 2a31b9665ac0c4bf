import numpy as np
import pytest

from kmeans_accel.files import Reading, choose_features, open_table


@pytest.fixture
def put(tmp_path):
    """Write text or bytes to a file."""

    def put(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return put


@pytest.fixture
def read(put):
    """The features of a file, or of this content."""

    def read(content, *, columns=None, exclude=(), weights=None, truth=None, **reading):
        path = put(content) if isinstance(content, str | bytes) else content
        with open_table(path, Reading(**reading)) as table:
            return choose_features(table, columns, exclude, weights, truth)

    return read


@pytest.fixture
def values():
    """The numbers of the clean table."""
    return np.random.default_rng(0).uniform(-500, 3000, (30, 3)).round(2)


@pytest.fixture
def rows(values):
    """The clean table's cells: a header, then an ID, three numbers and a class in each row."""
    body = [
        [f"{i + 1:04d}", *map(str, row), ["café", "tea", "milk"][i % 3]]
        for i, row in enumerate(values)
    ]
    return [["Id", "length", "width", "mass", "kind"], *body]
