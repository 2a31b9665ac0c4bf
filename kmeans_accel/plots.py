"""Figures of a sweep and of clusters. Each function takes axes or makes them, and returns them."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import normalize

from kmeans_accel.backends.choice import is_dask
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.backends.protocol import Array, Floats, Indices
from kmeans_accel.backends.sliced import Sliced
from kmeans_accel.estimators.inputs import as_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kmeans_accel.estimators.sweep import Sweep

# Past this many rows, the dots are thinned to one for each cell of a grid about as fine as a dot.
_MAX_DOTS = 20_000
_GRID_SIDE = 300
_PCA_ROWS = 10_000
_BLOCK_CELLS = 1 << 20
_MAX_NAMED = 20
_MAX_NAME_LENGTH = 40
_PANEL_INCHES = (5.5, 4.5)
# How bright red, green and blue look.
_BRIGHTNESS = np.array([0.299, 0.587, 0.114])
# Names come from users' files, where $ and \ mean only themselves.
_AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}


class View(NamedTuple):
    """Rows and centres in the plane. A single column has no name for the second axis."""

    points: Floats
    centers: Floats
    names: list[str]


def plot_elbow(result: "Sweep", ax: "Axes | None" = None) -> "Axes":
    """Draw a sweep's SSE against k, and mark its `best_k` and `elbow_k`."""
    from matplotlib.ticker import MaxNLocator

    ax = _new_axes(1)[0] if ax is None else ax
    ax.plot(result.ks, result.sse, marker="o", markersize=4, color="C0")
    if result.best_k is not None:
        ax.axvline(result.best_k, color="C3", linestyle="--", label=f"best k = {result.best_k}")
    if result.elbow_k is not None:
        height = result.sse[result.ks == result.elbow_k]
        ring: dict[str, Any] = {"s": 160, "facecolors": "none", "edgecolors": "C1", "linewidths": 2}
        ax.scatter([result.elbow_k], height, label=f"elbow at k = {result.elbow_k}", **ring)
    if result.best_k or result.elbow_k:
        ax.legend(loc="upper right")
    ax.set_title("Elbow curve" if result.best_k else "Elbow curve: no k is clear")
    ax.set(xlabel="number of clusters, k", ylabel="within-cluster SSE", ylim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return ax


def plot_clusters(
    X: ArrayLike,
    model: Any,
    truth: ArrayLike | None = None,
    ax: "Axes | Sequence[Axes] | None" = None,
) -> "Axes | tuple[Axes, Axes]":
    """Draw the rows in the colours of their clusters, with the centres.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        One or two columns are drawn as they are, and more on their first two principal components.
    model : fitted estimator with `cluster_centers_` and `predict`
    truth : array-like of shape (n_samples,), optional
        Known classes, drawn on second axes, each in the colour of the cluster that matches it.
    ax : Axes, or a pair of them if `truth` is given, optional

    Returns
    -------
    Axes, or a pair of them if `truth` is given
    """
    labels = np.asarray(on_host(model.predict(X)))
    classes = None if truth is None else _as_classes(truth, len(labels))
    count = 1 if classes is None else 2
    axes = _new_axes(count) if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) != count:
        raise ValueError(f"ax must be one Axes, or two if truth is given. Got {len(axes)}.")
    names = getattr(X, "columns", getattr(model, "feature_names_in_", None))
    angular = getattr(model, "metric", None) == "cosine"
    view = _view(as_rows(X), np.asarray(model.cluster_centers_, np.float64), names, angular)
    shown = _thinned(view.points)
    view, labels, k = view._replace(points=view.points[shown]), labels[shown], len(view.centers)
    _draw_rows(axes[0], view, _palette(k)[labels], f"{k} cluster{'s' * (k > 1)}")
    _draw_centers(axes[0], view.centers)
    if classes is None:
        return axes[0]
    _draw_classes(axes[1], view, classes[shown], labels)
    axes[1].set(xlim=axes[0].get_xlim(), ylim=axes[0].get_ylim())
    return axes[0], axes[1]


def _new_axes(count: int) -> list["Axes"]:
    from matplotlib import pyplot

    width, height = _PANEL_INCHES
    figure = pyplot.figure(figsize=(width * count, height), layout="constrained")
    return list(figure.subplots(1, count, squeeze=False)[0])


def _as_classes(truth: ArrayLike, n: int) -> NDArray[Any]:
    classes = np.asarray(truth)
    if classes.shape not in ((n,), (n, 1)):
        raise ValueError(f"truth.shape == {classes.shape}, expected {(n,)}: one class per row.")
    return classes.reshape(n)


def _view(X: Array, centers: Floats, columns: Any, angular: bool) -> View:
    n, d = X.shape
    if issparse(X):
        if min(n, d) > 2:
            return _sparse_view(normalize(X) if angular else X, centers)
        X = X.toarray()
    if d > 2:
        return _principal_view(X, centers, angular)
    names = [f"column {j}" for j in range(d)] if columns is None else list(map(str, columns))
    points = _projected(X, np.zeros(d), np.eye(2, d), angular)
    if d == 1:
        # Random heights keep the rows of a single column from hiding each other.
        points[:, 1] = np.random.default_rng(0).uniform(-1, 1, n)
    return View(points, centers @ np.eye(d, 2), names)


def _sparse_view(X: Any, centers: Floats) -> View:
    from sklearn.decomposition import PCA

    plane = PCA(2, svd_solver="arpack", random_state=0).fit(X)
    names = _component_names(plane.explained_variance_ratio_)
    return View(plane.transform(X), plane.transform(centers), names)


def _principal_view(X: Array, centers: Floats, angular: bool) -> View:
    from sklearn.utils.extmath import randomized_svd

    n, d = X.shape
    picks = np.sort(np.random.default_rng(0).choice(n, min(n, _PCA_ROWS), replace=False))
    sample = _as_drawn(X[picks], angular)
    mean = sample.mean(axis=0)
    # Rows of zeros change no component, and give even a single row two of them.
    sample = np.concatenate([sample - mean, np.zeros((1, d))])
    _, spreads, components = randomized_svd(sample, 2, random_state=0)
    names = _component_names(spreads**2 / (np.square(sample).sum() or 1))
    return View(_projected(X, mean, components, angular), (centers - mean) @ components.T, names)


def _component_names(shares: Floats) -> list[str]:
    return [f"principal component {i} ({s:.0%} of variance)" for i, s in enumerate(shares, start=1)]


def _as_drawn(rows: Array, angular: bool) -> Floats:
    block = np.asarray(on_host(rows), np.float64)
    return normalize(block) if angular else block


def _projected(X: Array, origin: Floats, axes: Floats, angular: bool) -> Floats:
    """Each row's place along two axes. Rows are read a block at a time, where they lie."""
    n, d = X.shape
    if is_dask(X):
        blocks = X.rechunk({1: d})
        each = partial(_projected, origin=origin, axes=axes, angular=angular)
        return blocks.map_blocks(each, chunks=(X.chunks[0], 2), meta=np.empty((0, 2))).compute()
    points = np.empty((n, 2))
    step = X.block_rows if isinstance(X, Sliced) else max(1, _BLOCK_CELLS // d)
    for start in range(0, n, step):
        block = slice(start, start + step)
        points[block] = (_as_drawn(X[block], angular) - origin) @ axes.T
    return points


def _thinned(points: Floats) -> Indices:
    """The rows to draw, shuffled so that no group covers another. Outliers are never lost."""
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= _MAX_DOTS:
        return order
    cells = np.zeros(len(points), np.int32)
    for column in points.T:
        low, high = np.float64(column.min()), np.float64(column.max())
        cells *= _GRID_SIDE
        cells += np.rint((column - low) / (high - low or 1) * (_GRID_SIDE - 1)).astype(np.int32)
    turns = np.full(_GRID_SIDE**2, -1)
    turns[cells[order]] = np.arange(len(order))
    return order[np.sort(turns[turns >= 0])]


def _palette(count: int) -> Floats:
    """RGB colours: twenty familiar ones, then hues a golden angle apart."""
    from matplotlib import colormaps, colors

    familiar = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    turns = np.arange(max(0, count - len(familiar)))
    hsv = np.column_stack([turns * 0.618034 % 1, 0.5 + turns % 3 / 6, 0.95 - turns % 2 / 4])
    return np.concatenate([familiar, colors.hsv_to_rgb(hsv)])[:count]


def _draw_rows(ax: "Axes", view: View, colours: Floats, title: str) -> None:
    n = len(view.points)
    area = float(np.clip(20_000 / n, 3, 24))
    x, y = view.points.T
    ax.scatter(x, y, c=colours, s=area, linewidths=0, rasterized=n > _MAX_DOTS / 4)
    ax.set_title(title)
    ax.set_xlabel(_shortened(view.names[0]), **_AS_TYPED)
    if len(view.names) == 2:
        ax.set_ylabel(_shortened(view.names[1]), **_AS_TYPED)
    else:
        ax.set_yticks([])


def _draw_centers(ax: "Axes", centers: Floats) -> None:
    xs, ys = centers.T
    if len(centers) > _MAX_NAMED:
        ax.scatter(xs, ys, c="black", marker="+", s=16, linewidths=0.8)
        return
    colours = _palette(len(centers))
    ax.scatter(xs, ys, c=colours, s=170, edgecolors="black", linewidths=1.2)
    style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "size": 8, "weight": "bold"}
    for cluster, (x, y) in enumerate(centers):
        is_dark = colours[cluster] @ _BRIGHTNESS < 0.55
        ax.text(x, y, str(cluster), color="white" if is_dark else "black", **style)


def _draw_classes(ax: "Axes", view: View, classes: NDArray[Any], labels: Indices) -> None:
    from matplotlib.lines import Line2D

    comparable = classes.astype(str) if classes.dtype == object else classes
    names, codes = np.unique(comparable, return_inverse=True)
    matches = _matching_clusters(codes, len(names), labels, len(view.centers))
    colours = _palette(int(matches.max()) + 1)[matches]
    _draw_rows(ax, view, colours[codes], "True classes")
    if len(names) <= _MAX_NAMED:
        dots = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in colours]
        # The names go in afterwards, as `legend` may skip those that start with an underscore.
        legend = ax.legend(dots, ["class"] * len(dots), fontsize="small", loc="best")
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=_shortened(str(name)), **_AS_TYPED)


def _matching_clusters(codes: Indices, n_classes: int, labels: Indices, k: int) -> Indices:
    """The cluster paired with each class so that most rows agree. Spare classes count on from k."""
    from scipy.optimize import linear_sum_assignment

    shared = np.bincount(codes * k + labels, minlength=n_classes * k).reshape(n_classes, k)
    paired, clusters = linear_sum_assignment(shared, maximize=True)
    matches = np.full(n_classes, -1)
    matches[paired] = clusters
    matches[matches < 0] = k + np.arange(n_classes - len(paired))
    return matches


def _shortened(name: str) -> str:
    return name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"
