"""The figures that commands save."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.atomic import replacing
from kmeans_accel.cli.terminal import printable
from kmeans_accel.files.features import Classes

_ENDINGS = ".png", ".svg", ".pdf"
_PANEL_INCHES = 4.6, 4.2


def require_picture(path: Path | None) -> None:
    if path and path.suffix.lower() not in _ENDINGS:
        raise ValueError(f"Cannot draw {path}: its name must end in {', '.join(_ENDINGS)}.")


def draw(
    path: Path,
    curve: Any = None,
    X: NDArray[Any] | None = None,
    columns: Sequence[str] = (),
    model: Any = None,
    truth: Classes | None = None,
) -> None:
    """Save, side by side, those that are given of a sweep's curve, the clusters and the classes."""
    from matplotlib.figure import Figure

    from kmeans_accel.plots import plot_clusters

    count = sum(part is not None for part in (curve, X, truth))
    width, height = _PANEL_INCHES
    figure = Figure(figsize=(max(count, 1.4) * width, height), dpi=130, layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    if curve is not None:
        curve.plot(axes.pop(0))
    if X is not None:
        named = SimpleNamespace(
            predict=lambda _: model.labels_,
            metric=model.metric,
            cluster_centers_=model.cluster_centers_,
            feature_names_in_=[printable(name) for name in columns],
        )
        classes = truth and np.array([printable(name) for name in truth.names], object)[truth.codes]
        plot_clusters(X, named, classes, axes)
    with replacing(path) as draft:
        figure.savefig(draft)
