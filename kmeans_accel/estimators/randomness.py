"""The generator that a `random_state` parameter names."""

from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from sklearn.utils import check_random_state


class _Blank(ISeedSequence):
    """`RandomState(seed)` first makes a state from entropy, which takes a fifth of a small fit."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [0] * n_words


def as_generator(random_state: Any) -> np.random.RandomState:
    """What scikit-learn's `check_random_state` gives."""
    if not isinstance(random_state, int):
        return check_random_state(random_state)
    generator = np.random.RandomState(np.random.MT19937(_Blank()))  # type: ignore[arg-type]
    generator.seed(random_state)
    return generator
