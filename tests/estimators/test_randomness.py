import pickle

import numpy as np
import pytest

from kmeans_accel.estimators.randomness import as_generator


@pytest.mark.parametrize("seed", [0, 7, np.int64(7), 2**32 - 1])
def test_a_seed_gives_numpy_s_own_stream(seed):
    generator = pickle.loads(pickle.dumps(as_generator(seed)))
    assert (
        generator.normal(size=700).tolist() == np.random.RandomState(seed).normal(size=700).tolist()
    )
