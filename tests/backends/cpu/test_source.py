"""Reading rows of every dtype and layout."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel.backends.cpu.layout import readable
from kmeans_accel.backends.cpu.rows import CpuRows
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.protocol import Job


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(20_001, 2), (4099, 17), (129, 300), (3, 20_000)])
@pytest.mark.parametrize("step", [1, -1, 2])
def test_columns_are_copied_to_rows(dtype, shape, step):
    X = np.random.default_rng(0).integers(256, size=(shape[0] * abs(step), shape[1]))
    X = np.asfortranarray(X, dtype)[::step]
    copy = readable(Team(2), X)
    assert copy.flags.c_contiguous
    assert_array_equal(copy, X, strict=True)


@pytest.mark.parametrize("dtype", ["f2", "i1", "u1", "u2", "i4", "u4", "i8", "u8"])
def test_any_bits_are_read_as_their_value(dtype):
    X = np.random.default_rng(0).integers(256, size=(4000, 11 * int(dtype[1])), dtype=np.uint8)
    X = X.view(dtype)
    X[~np.isfinite(X)] = 0
    center = np.arange(11.0)[None] / 1e6
    _, distances = CpuRows(X, None, Job(1, fitting=False)).closest(center)
    assert distances == pytest.approx(((X.astype(float) - center) ** 2).sum(axis=1), rel=1e-14)
