"""The launcher refuses what CuPy would pass on in silence, and every dtype is read."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.backends.gpu import rows, source
from kmeans_accel.backends.gpu.device import Table
from kmeans_accel.backends.gpu.survey import take
from tests.reference import distances


@pytest.mark.parametrize("kind", source.KINDS)
def test_every_dtype_is_read_as_its_float64_value(device, kind):
    X = np.random.default_rng(0).integers(256, size=(50, 16), dtype=np.uint8).view(kind)
    with np.errstate(invalid="ignore"):
        expected = X.astype(np.float64)
    assert_array_equal(take(device, device.table(X), np.arange(50), np.float64).get(), expected)


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda X: X.astype(">f4")[::-1]])
def test_host_rows_are_sent_in_parts_and_never_staged_whole(device, monkeypatch, form):
    monkeypatch.setattr("kmeans_accel.backends.gpu.device._SENT_BYTES", 1000)
    monkeypatch.delattr(device.xp, "asarray")
    X = form(np.random.default_rng(0).random((333, 7), np.float32))
    sent = device.put(X)
    assert sent.flags.c_contiguous and sent.dtype == np.float32
    assert_array_equal(sent.get(), X)


@pytest.mark.parametrize("fault", ["host", "dtype", "strided"])
def test_an_array_that_the_kernel_would_misread_is_refused(device, fault):
    indices = {
        "host": np.zeros(2, np.int64),
        "dtype": device.xp.zeros(2, np.int32),
        "strided": device.xp.zeros(4, np.int64)[::2],
    }
    table = device.table(np.eye(2))
    with pytest.raises(TypeError, match="rows must be a C-ordered device array: const i64"):
        device.run("take_rows", 4, table, indices[fault], table)


@pytest.mark.parametrize(("d", "error"), [(2**31, OverflowError), (2.0, TypeError)])
def test_a_number_that_does_not_fit_its_parameter_is_refused(device, d, error):
    table = device.table(np.eye(2))
    with pytest.raises(error):
        device.run("take_rows", 4, table._replace(d=d), device.xp.zeros(2, np.int64), table)


def test_a_missing_argument_is_refused(device):
    with pytest.raises(ValueError, match="shorter"):
        device.run("take_rows", 4, Table.of(device.xp.zeros((2, 2), np.float32)))


def test_more_rows_than_the_sums_can_hold_are_refused_before_any_copy(device):
    with pytest.raises(ValueError, match="4,294,967,297 rows"):
        rows.GpuRows(device, np.broadcast_to(np.float32(1), (2**32 + 1, 2)), None)


def test_distances_for_the_host_come_back_in_parts(device, monkeypatch):
    monkeypatch.setattr(rows, "_TRANSFORM_CELLS", 1000)
    X = np.random.default_rng(0).normal(size=(333, 20))
    assert_array_equal(rows.GpuRows(device, X, None).transform(X[:7]), distances(X, X[:7]) ** 0.5)
