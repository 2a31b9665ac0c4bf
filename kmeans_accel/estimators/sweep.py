"""`sweep`: k-means for many k at once, and the choice among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from kmeans_accel.backends.choice import is_dask, prepare
from kmeans_accel.backends.cpu.hartigan import run_trials
from kmeans_accel.backends.protocol import Floats, Indices, Job, Rows
from kmeans_accel.driver.choosing import Curve, calinski_harabasz, choose, counted_rows, elbow
from kmeans_accel.driver.lloyd import Fit, Stopping, best_run
from kmeans_accel.driver.sweep import Optimum, Plan, Tools, optima, padded
from kmeans_accel.estimators.inputs import as_rows, as_weights, naming_columns
from kmeans_accel.estimators.kmeans import KMeans
from kmeans_accel.estimators.parameters import check_parameters
from kmeans_accel.estimators.progress import progress_bar
from kmeans_accel.estimators.randomness import as_generator

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """The result of `sweep`. It keeps the centres for each k and a reference to the data.

    Attributes
    ----------
    ks : ndarray of int
        The ks that were asked for, rising and without repeats.
    sse : ndarray of float
        The weighted sum of squared distances to the nearest centre at each k. It never rises.
    calinski_harabasz : ndarray of float
        The score at each k: NaN for k = 1 or k >= n, and otherwise infinite where the SSE is 0.
    elbow_k : int or None
        The k farthest below the line between the curve's ends. Even noise has one.
    best_k : int or None
        The number of clusters, or None when no k is clear.
    reason : str
        Why `best_k` is what it is.
    """

    ks: Indices
    sse: Floats
    calinski_harabasz: Floats
    elbow_k: int | None
    best_k: int | None
    reason: str
    _X: Any
    _options: dict[str, Any]
    _optima: dict[int, Optimum]
    _backend: str

    def model(self, k: int) -> KMeans:
        """The fitted model for one of `ks`. Its labels take one pass over the data."""
        if k is None:
            raise ValueError(f"k is None: pass one of ks. {self.reason}")
        if k not in self.ks:
            listed = np.array2string(self.ks, threshold=12)
            raise ValueError(f"k={k!r} is not among the ks of this sweep: {listed}.")
        optimum = self._optima[k]
        model = KMeans(int(k), **self._options)
        model._record_features(self._X)
        model.cluster_centers_ = padded(optimum.centers, int(k))
        model.labels_ = model.predict(self._X)
        model.inertia_ = optimum.sse
        model.n_iter_, model.history_ = len(optimum.history), list(optimum.history)
        model.backend_ = self._backend
        return model

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the SSE against k, with the chosen k marked, and return the axes."""
        from kmeans_accel.plots import plot_elbow

        return plot_elbow(self, ax)

    def __repr__(self) -> str:
        lines = [f"{'k':>5}  {'SSE':>12}  {'Calinski-Harabasz':>17}"]
        for k, sse, score in zip(self.ks, self.sse, self.calinski_harabasz, strict=True):
            shown = "-" if np.isnan(score) else f"{score:.6g}"
            marks = ["best"] * int(k == self.best_k) + ["elbow"] * int(k == self.elbow_k)
            lines.append(f"{k:>5}  {sse:>12.6g}  {shown:>17}  {', '.join(marks)}".rstrip())
        return "\n".join([*lines, f"best_k = {self.best_k}. {self.reason}"])


def sweep(
    X: ArrayLike, ks: Iterable[int], *, sample_weight: ArrayLike | None = None, **options: Any
) -> Sweep:
    """Cluster X for each k, and say which k fits best.

    The rows are prepared once, and centres are carried from each k to its neighbours.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    ks : iterable of int
        In any order, such as `range(1, 11)`. Past the number of distinct rows the SSE is 0.
    sample_weight : array-like of shape (n_samples,), optional
    **options
        Any parameter of `KMeans` but `n_clusters` and `checkpoint`. Here `refine` is True by
        default. Carried centres need no start; if `init` or `n_init` is given, such fits compete
        at every k.
    """
    wanted = _as_ks(ks)
    options = {"refine": True, **options}
    settings = _as_settings(options)
    array = as_rows(X, settings.n_threads)
    weights = as_weights(sample_weight, array.shape[0])
    job = Job(min(int(wanted[-1]), array.shape[0]), fitting=True, metric=settings.metric)
    with naming_columns(X):
        rows = prepare(
            array, weights, job, settings.backend, settings.n_threads, settings.memory_limit
        )
    stopping = Stopping.scaled_to(rows, settings.max_iter, settings.tol)

    def prepare_small(small: NDArray[Any], small_weights: Floats | None) -> Rows:
        # A cluster's client may have no GPU.
        backend = "cpu" if is_dask(array) else settings.backend
        return prepare(small, small_weights, job, backend, settings.n_threads)

    def fresh_fit(k: int) -> Fit:
        model = KMeans(k, **options)
        seed = as_generator(model.random_state)
        return best_run(rows, model._starts(array, rows, k, seed, model._n_runs()), stopping)

    rival = None if settings.init == settings.n_init == "auto" else fresh_fit
    tools = Tools(prepare_small, run_trials, as_generator(settings.random_state))
    fitted = sorted({1, *wanted.tolist()})
    with progress_bar(bool(settings.verbose)) as observe:
        plan = Plan(settings.refine, stopping, tools, rival, observe)
        found = dict(zip(fitted, optima(rows, fitted, plan), strict=True))
    curve = Curve(
        wanted, np.array([found[k].sse for k in wanted]), found[1].sse, counted_rows(rows)
    )
    best_k, reason = choose(curve, rows, job.metric == "cosine", tools)
    return Sweep(
        ks=wanted,
        sse=curve.sse,
        calinski_harabasz=calinski_harabasz(curve),
        elbow_k=elbow(curve),
        best_k=best_k,
        reason=reason,
        _X=X,
        _options=options,
        _optima=found,
        _backend=rows.backend,
    )


def _as_ks(ks: Iterable[int]) -> Indices:
    if isinstance(ks, str) or not np.iterable(ks):
        raise ValueError(f"ks must list the numbers of clusters, like range(1, 11). Got {ks!r}.")
    values = list(ks)
    if not values:
        raise ValueError("ks is empty. List at least one number of clusters.")
    for k in values:
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"Each of ks must be an int of at least 1. Got {k!r} instead.")
    return np.unique(np.array(values, np.int64))


def _as_settings(options: dict[str, Any]) -> KMeans:
    """An unfitted model that holds the checked options and the other defaults."""
    if "n_clusters" in options:
        raise TypeError("sweep takes the numbers of clusters as ks, not as n_clusters.")
    settings = KMeans(**options)
    check_parameters("sweep", vars(settings))
    if not isinstance(settings.init, str) and not callable(settings.init):
        raise ValueError("An array as init fits only one k. Give sweep a name or a callable.")
    if settings.checkpoint is not None:
        raise ValueError("A checkpoint holds one fit, not a sweep. Fit a single k to use one.")
    return settings
