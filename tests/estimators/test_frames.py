import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel import KMeans
from kmeans_accel.estimators.inputs import as_rows


@pytest.mark.parametrize("step", [1, -2])
@pytest.mark.parametrize("n", [40, 17_001])
def test_columns_of_any_dtypes_give_their_values(n, step):
    values = np.random.default_rng(0).uniform(0, 100, (n, 21))
    dtypes = ["f8", "i8", "?", "f4", "u1", "f2", "i4"] * 3
    frame = pd.DataFrame({j: values[:, j].astype(dtype) for j, dtype in enumerate(dtypes)})[::step]
    assert_array_equal(as_rows(frame, 2), frame.to_numpy(np.float64), strict=True)


def test_a_frame_around_one_array_is_not_copied():
    X = np.zeros((20_000, 3))
    assert np.shares_memory(as_rows(pd.DataFrame(X, copy=False)), X)


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 5.0]})
    with pytest.raises(ValueError, match="same order"):
        KMeans(2).fit(frame).predict(frame[["b", "a"]])
