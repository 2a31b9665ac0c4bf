"""Exact k-means, fast, behind scikit-learn's interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmeans_accel.estimators.functions import k_means, kmeans_plusplus
    from kmeans_accel.estimators.kmeans import KMeans
    from kmeans_accel.estimators.minibatch import MiniBatchKMeans
    from kmeans_accel.estimators.storage import load
    from kmeans_accel.estimators.sweep import sweep

__version__ = "0.1.0"
__all__ = ["KMeans", "MiniBatchKMeans", "k_means", "kmeans_plusplus", "load", "sweep"]

# Names load on first use, so that `kmeans-accel --help` does not wait for scikit-learn.
_HOMES = {
    "KMeans": "estimators.kmeans",
    "MiniBatchKMeans": "estimators.minibatch",
    "k_means": "estimators.functions",
    "kmeans_plusplus": "estimators.functions",
    "load": "estimators.storage",
    "sweep": "estimators.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
