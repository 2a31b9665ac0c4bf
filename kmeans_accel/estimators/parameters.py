"""The values that each parameter may take."""

import os
from collections.abc import Callable, Collection, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from kmeans_accel.backends.choice import BACKENDS, METRICS
from kmeans_accel.backends.gpu.arrays import is_on_device
from kmeans_accel.backends.memory import as_bytes
from kmeans_accel.driver.seeding import INITS


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description} or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def _one_of(names: Collection[str]) -> Rule:
    return Rule(
        ", ".join(map(repr, names)), lambda value: isinstance(value, str) and value in names
    )


def _whole_from(least: int) -> Rule:
    return Rule(
        f"an int of at least {least}",
        lambda value: isinstance(value, Integral) and int(value) >= least,
    )


_NONE = Rule("None", lambda value: value is None)
_FLAG = Rule("a bool", lambda value: isinstance(value, bool | np.bool_))
_NOT_NEGATIVE = Rule(
    "a number of at least 0", lambda value: isinstance(value, Real) and float(value) >= 0
)
_CENTERS = Rule(
    "an array or a callable",
    lambda value: (
        callable(value)
        or is_on_device(value)
        or (hasattr(value, "__len__") and not isinstance(value, str))
    ),
)
_GENERATOR = Rule("a RandomState", lambda value: isinstance(value, np.random.RandomState))

_RULES = {
    "n_clusters": _whole_from(1),
    "init": _one_of(INITS) | _CENTERS,
    "n_init": _one_of(["auto"]) | _whole_from(1),
    "n_local_trials": _NONE | _whole_from(1),
    "max_iter": _whole_from(1),
    "tol": _NOT_NEGATIVE,
    "verbose": _whole_from(0) | _FLAG,
    "random_state": _NONE | _whole_from(0) | _GENERATOR,
    "copy_x": _FLAG,
    "algorithm": _one_of(["lloyd", "elkan"]),
    "backend": _one_of(BACKENDS),
    "n_threads": _NONE | _whole_from(1),
    "metric": _one_of(METRICS),
    "refine": _FLAG,
    "batch_size": _one_of(["auto"]) | _whole_from(1),
    "compute_labels": _FLAG,
    "max_no_improvement": _NONE | _whole_from(0),
    "init_size": _NONE | _whole_from(1),
    "reassignment_ratio": _NOT_NEGATIVE,
    "memory_limit": _NONE
    | Rule('a number of bytes or text such as "2GB"', lambda size: as_bytes(size) is not None),
    "checkpoint": _NONE | Rule("a path", lambda path: isinstance(path, str | os.PathLike)),
}


def check_parameters(owner: str, values: Mapping[str, Any]) -> None:
    """Raise for the first of these values that is a parameter and breaks its rule."""
    for name, value in values.items():
        if name in _RULES and not _RULES[name].accepts(value):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {_RULES[name].description}. "
                f"Got {value!r} instead."
            )
