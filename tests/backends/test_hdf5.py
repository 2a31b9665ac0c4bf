"""A dataset is mapped only where the map holds what h5py would read."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.backends.hdf5 import mapped
from kmeans_accel.backends.sliced import Sliced

X = np.arange(600.0).reshape(100, 6)


@pytest.mark.parametrize("dtype", ["f4", ">f8", "f2", "u1", "i8"])
@pytest.mark.parametrize("userblock", [None, 512])
def test_a_plain_dataset_is_mapped_with_its_latest_writes(tmp_path, dtype, userblock):
    with h5py.File(tmp_path / "X.h5", "w", userblock_size=userblock) as file:
        stored = file.create_dataset("X", data=X.astype(dtype))
        stored[7, 2] = 1
        assert_array_equal(mapped(stored), stored[:], strict=True)


def twelve_bits(file):
    kind = h5py.h5t.STD_I16LE.copy()
    kind.set_precision(12)
    stored = h5py.Dataset(h5py.h5d.create(file.id, b"X", kind, h5py.h5s.create_simple(X.shape)))
    stored[:] = -X
    return stored


@pytest.mark.parametrize(
    ("options", "make"),
    [
        ({}, lambda file: file.create_dataset("X", data=X, compression="gzip")),
        ({}, lambda file: file.create_dataset("X", data=X, external="cells.bin")),
        ({"userblock_size": 512}, lambda file: file.create_dataset("X", (9, 2), "f4", fillvalue=3)),
        ({"driver": "core"}, lambda file: file.create_dataset("X", data=X)),
        ({}, twelve_bits),
    ],
    ids=["compressed", "external", "unwritten", "in memory", "packed"],
)
def test_any_other_dataset_is_read_through_h5py(tmp_path, monkeypatch, options, make):
    monkeypatch.chdir(tmp_path)
    with h5py.File("X.h5", "w", **options) as file:
        stored = make(file)
        assert mapped(stored) is None
        assert_array_equal(np.asarray(Sliced(stored)), stored[:])


def test_another_file_that_took_the_name_is_not_mapped(tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        stored = file.create_dataset("X", data=X)
        (tmp_path / "X.h5").rename(tmp_path / "old.h5")
        assert mapped(stored) is None
        (tmp_path / "X.h5").write_bytes(bytes(10_000))
        assert mapped(stored) is None


def test_a_map_does_not_keep_the_file_locked(tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        view = mapped(file.create_dataset("X", data=X))
    with h5py.File(tmp_path / "X.h5", "r+") as file:
        assert_array_equal(view, file["X"])
