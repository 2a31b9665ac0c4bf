"""The `KMeans` estimator."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from kmeans_accel.atomic import PathLike
from kmeans_accel.backends.choice import prepare
from kmeans_accel.backends.memory import as_bytes
from kmeans_accel.backends.protocol import Array, Floats, Job, Rows
from kmeans_accel.driver.lloyd import Fit, Stopping, best_run
from kmeans_accel.driver.moves import Moves
from kmeans_accel.driver.refine import refine
from kmeans_accel.driver.resume import Journal, Resumable
from kmeans_accel.estimators.inputs import (
    as_rows,
    as_weights,
    naming_columns,
    require_enough_rows,
)
from kmeans_accel.estimators.parameters import check_parameters
from kmeans_accel.estimators.progress import progress_bar
from kmeans_accel.estimators.randomness import as_generator
from kmeans_accel.estimators.starts import Clusterer

# Parameters that a fit may change and still go on from its checkpoint.
_INCIDENTAL = "verbose", "copy_x", "algorithm", "backend", "n_threads", "memory_limit", "checkpoint"


class KMeans(Clusterer):
    """Exact k-means clustering, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"auto", "k-means++", "k-means||", "random", "first"}, array or callable, default="auto"
        How to start: greedy k-means++, its kin that takes only a few passes, random rows, the first
        rows, these centres, or the centres that `init(X, n_clusters, random_state=...)` returns.
        "auto" is k-means++, but k-means|| for Dask input and for X over 2 GB or `memory_limit`.
    n_init : "auto" or int, default="auto"
        The number of runs, of which the best is kept. "auto" is 10 for "random" or a callable,
        and otherwise 1.
    max_iter : int, default=300
        The most iterations in one run.
    tol : float, default=1e-4
        A run ends when the centres' summed squared shift is at most `tol` times the mean column
        variance, or when no label changes.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState or None, default=None
    copy_x : bool, default=True
        Has no effect: X is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Has no effect: both name the same result.
    backend : {"auto", "cpu", "gpu"}, default="auto"
        "gpu" runs on a CUDA device or raises. "auto" uses the GPU for data that is already on one.
    n_threads : int or None, default=None
        The most CPU threads to use. By default, as many as the CPU quota, the affinity mask and
        `OMP_NUM_THREADS` allow. The result does not depend on it.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine" only the rows' directions count: centres have unit length, and `inertia_` is
        the weighted sum of 1 - cosine. A row of zeros adds nothing and gets label 0.
    refine : bool, default=False
        After the best run, move centres from where they help least to where the error is largest,
        for as long as that pays, and run once more. The inertia is never higher than without it.
    memory_limit : int, str or None, default=None
        The most bytes to allocate beside the labels, such as "2GB". A job that needs more streams
        X in pieces. By default it comes from the memory that is free.
    checkpoint : path or None, default=None
        A file in which the fit notes its progress, and from which the same fit goes on.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        float32 for float32 data, and otherwise float64.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest centre by float64 distance; the lowest index wins a tie.
        A lazy Dask array for Dask input.
    inertia_ : float
        The weighted sum of squared distances to those centres.
    n_iter_ : int
    history_ : list of Iteration
        `moved`, `shift` and `seconds` for each iteration of the run that gave the centres.
    backend_ : str
        The backend that ran: "cpu" or "gpu", after "streamed-" or "dask-" if it ran in pieces.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if X had column names.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "auto",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: int | np.random.RandomState | None = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        backend: str = "auto",
        n_threads: int | None = None,
        metric: str = "euclidean",
        refine: bool = False,
        memory_limit: int | str | None = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.backend = backend
        self.n_threads = n_threads
        self.metric = metric
        self.refine = refine
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X. A row of weight 0 gets a label but never moves a centre."""
        check_parameters(type(self).__name__, vars(self))
        array = as_rows(X, self.n_threads)
        require_enough_rows(array.shape[0], self.n_clusters)
        weights = as_weights(sample_weight, array.shape[0])
        job = Job(int(self.n_clusters), fitting=True, metric=self.metric)
        count, seed, journal = self._n_runs(), self.random_state, None
        if self.checkpoint is not None:
            journal = self._journal(self.checkpoint, array, weights, count)
            # Going on sets the generator's state, which must not be NumPy's global one.
            seed = np.random.RandomState(np.random.randint(2**31 - 1)) if seed is None else seed
        with naming_columns(X):
            rows = prepare(array, weights, job, self.backend, self.n_threads, self.memory_limit)
        stopping = Stopping.scaled_to(rows, self.max_iter, self.tol)
        with progress_bar(bool(self.verbose)) as observe:
            random_state = as_generator(seed)
            starts = partial(self._starts, array, rows, job.n_clusters, random_state)
            moves: Callable[[Rows, np.random.RandomState], Moves] = Moves
            if journal:
                work = Resumable(rows, stopping, journal, observe)
                fit, moves = work.best_run(starts, count, random_state), work.moves
            else:
                fit = best_run(rows, starts(count), stopping, observe)
            if self.refine:
                few = partial(prepare, job=job, backend="cpu", n_threads=self.n_threads)
                fit = refine(rows, fit, stopping, as_generator(seed), observe, few, moves)
        self._record_features(X)
        self._record_fit(rows, fit)
        return self

    def _journal(self, path: PathLike, X: Array, weights: Floats | None, count: int) -> Journal:
        from kmeans_accel.estimators.checkpoint import Checkpoint

        parameters = self.get_params() | {"init": self._init_for(X), "n_init": count}
        deciding = {name: value for name, value in parameters.items() if name not in _INCIDENTAL}
        return Checkpoint(path, deciding, X, weights, as_bytes(self.memory_limit))

    def _record_fit(self, rows: Rows, fit: Fit) -> None:
        self.cluster_centers_ = rows.to_host(fit.centers)
        self.labels_ = fit.labels
        self.inertia_ = fit.inertia
        self.n_iter_ = len(fit.history)
        self.history_ = fit.history
        self.backend_ = rows.backend
        distinct = np.count_nonzero(fit.totals.sizes)
        if distinct < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({distinct}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )
