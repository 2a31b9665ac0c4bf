"""The `MiniBatchKMeans` estimator."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random import RandomState
from numpy.typing import ArrayLike, NDArray

from kmeans_accel.backends.cells import CellError
from kmeans_accel.backends.choice import in_pieces, prepare_whole
from kmeans_accel.backends.gpu.arrays import is_on_device, on_host
from kmeans_accel.backends.protocol import Array, Floats, Job, WholeRows, center_dtype
from kmeans_accel.backends.spherical import directions_of
from kmeans_accel.driver import minibatch
from kmeans_accel.driver.lloyd import Observer, Stopping, lloyd
from kmeans_accel.driver.stream import Memory, add_chunk
from kmeans_accel.estimators.inputs import as_rows, as_weights, naming_columns, require_enough_rows
from kmeans_accel.estimators.parameters import check_parameters
from kmeans_accel.estimators.progress import progress_bar
from kmeans_accel.estimators.randomness import as_generator
from kmeans_accel.estimators.starts import Clusterer

# The default sample for a start holds this many batches, or rows for each centre if that is more.
_SAMPLE_BATCHES = 3


class _Training(NamedTuple):
    memory: Memory
    steps: int
    sample: WholeRows
    """The rows on which the inertia can be estimated."""


class MiniBatchKMeans(Clusterer):
    """k-means from small random batches, with scikit-learn's interface.

    It is meant for wide rows at large k. The final labels and inertia are exact.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"auto", "k-means++", "k-means||", "random", "first"}, array or callable, default="auto"
        As for `KMeans`, on a sample. In `fit`, "auto" picks a few centres by k-means++ and splits
        their clusters until there are enough.
    max_iter : int, default=100
        The most passes over the data. A fit plans 2.5, or more on small data.
    batch_size : "auto" or int, default="auto"
    verbose : int, default=0
        Show a progress bar on standard error.
    compute_labels : bool, default=True
        If false, there is no `labels_`, and `inertia_` is estimated from a sample.
    random_state : int, RandomState or None, default=None
    tol : float, default=0.0
        If positive, go to the closing pass once a step's summed squared shift is at most `tol`
        times the mean column variance.
    max_no_improvement : int or None, default=10
        Go to the closing pass after so many steps in a row that do not lower the smoothed error.
        With None, the fit plans all `max_iter` passes.
    init_size : int or None, default=None
        Rows in the sample for the start: by default 3 batches of 1,024 or `batch_size`, and at
        least 3 for each centre.
    n_init : "auto" or int, default="auto"
        The number of starts, of which the best on the sample is run. "auto" is 3 for "random" or a
        callable, and otherwise 1.
    reassignment_ratio : float, default=0.01
        Centres lighter than this share of the heaviest are always tried for a move, and a centre
        moves only if that should lower the inertia. At 0 no centre is moved.
    backend, n_threads, metric
        As for `KMeans`.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, backend_, n_features_in_, feature_names_in_
        As for `KMeans`. After `partial_fit`, labels and inertia are those of its chunk.
    n_iter_ : int
        Passes over the data in `fit`, rounded up.
    n_steps_ : int
        Batches, each call of `partial_fit` included.
    """

    _random_starts = 3
    _masses: Floats | None = None
    """The weight of the rows behind each centre, from which `partial_fit` goes on."""

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "auto",
        max_iter: int = 100,
        batch_size: int | str = "auto",
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: int | RandomState | None = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | str = "auto",
        reassignment_ratio: float = 0.01,
        backend: str = "auto",
        n_threads: int | None = None,
        metric: str = "euclidean",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.backend = backend
        self.n_threads = n_threads
        self.metric = metric

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of X. A row of weight 0 gets a label but never moves a centre."""
        array, k = self._checked(X), int(self.n_clusters)
        require_enough_rows(array.shape[0], k)
        random_state = as_generator(self.random_state)
        n, weights = array.shape[0], as_weights(sample_weight, array.shape[0])
        # A step on all the rows is one of Lloyd's iterations, which cost far less on so few.
        small = n <= min(minibatch.LEAST_BATCH, self._batch_size(n))
        with naming_columns(X), progress_bar(bool(self.verbose)) as observe:
            rows = self._prepare(array, weights, fitting=small)
            train = self._train_at_once if small else self._train_in_batches
            memory, steps, sample = train(array, rows, random_state, observe)
            masses = self._publish(rows, array, memory)
        if not self.compute_labels:
            inertia = sample.inertia(self.cluster_centers_)
            self.inertia_ = inertia * _weight(rows) / _weight(sample)
        self._record_features(X)
        self._masses, self.n_steps_ = masses, steps
        self.n_iter_ = math.ceil(steps * self._batch_size(n) / n)
        return self

    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add a chunk of any size to the clusters. Chunks may come in any order, even sorted."""
        array, k, first = self._checked(X), int(self.n_clusters), not self.__sklearn_is_fitted__()
        with naming_columns(X):
            centers = None if first else self._centers_for(X, array)
            rows = self._prepare(array, as_weights(sample_weight, array.shape[0]))
            settled = False
            if centers is None:
                centers, settled = self._first_centers(array, rows)
            elif len(centers) != k:
                raise ValueError(f"n_clusters={k}, but the model has {len(centers)} centres.")
            masses = np.zeros(k) if first or self._masses is None else self._masses
            # Copies of a centre stand in for those that a small first chunk could not give.
            moves = k if self.reassignment_ratio else k - len(np.unique(centers, axis=0))
            moves = 0 if settled else moves
            with _counting_in(rows):
                memory = add_chunk(
                    rows,
                    Memory(centers, masses),
                    moves,
                    self._prepare_centers,
                    lambda chosen, weights: self._prepare(array[chosen], weights),
                )
            self._masses = self._publish(rows, array, memory)
        if first:
            self._record_features(X)
        self.n_steps_ = getattr(self, "n_steps_", 0) + 1
        return self

    def _checked(self, X: ArrayLike) -> Array:
        check_parameters(type(self).__name__, vars(self))
        array = as_rows(X, self.n_threads)
        if in_pieces(array):
            raise ValueError(
                f"{type(self).__name__} draws rows at random, which is too slow from Dask, HDF5 or "
                "Zarr. Give partial_fit one NumPy chunk at a time, or use KMeans."
            )
        return array

    def _prepare(self, X: Array, weights: Floats | None, fitting: bool = False) -> WholeRows:
        job = Job(int(self.n_clusters), fitting, metric=self.metric)
        return prepare_whole(X, weights, job, self.backend, self.n_threads)

    def _prepare_centers(self, centers: NDArray[Any], weights: Floats | None) -> WholeRows:
        job = Job(int(self.n_clusters), fitting=False)
        return prepare_whole(centers, weights, job, self.backend, self.n_threads)

    def _train_at_once(
        self, X: Array, rows: WholeRows, random_state: RandomState, observe: Observer | None
    ) -> _Training:
        start, _ = self._start(X, rows, int(self.n_clusters), random_state)
        stopping = Stopping.scaled_to(rows, int(self.max_iter), self.tol)
        fit = lloyd(rows, rows.partition(len(start)), start, stopping, observe)
        masses = np.bincount(rows.to_host(fit.labels), rows.weights, len(start)).astype(np.float64)
        return _Training(Memory(rows.to_host(fit.centers), masses), len(fit.history), rows)

    def _train_in_batches(
        self, X: Array, rows: WholeRows, random_state: RandomState, observe: Observer | None
    ) -> _Training:
        k, grows = int(self.n_clusters), isinstance(self.init, str) and self.init == "auto"
        start, sample = self._start(X, rows, min(k, minibatch.SEEDED) if grows else k, random_state)
        schedule = self._schedule(rows)
        visits = schedule.steps * schedule.batch_size
        learner = minibatch.Learner(rows, start, k, visits, random_state, self._prepare_centers)
        learner.grow(schedule.batch_size)
        means, steps = learner.train(schedule, observe)
        return _Training(Memory(means, learner.masses), steps, sample)

    def _batch_size(self, n: int) -> int:
        if isinstance(self.batch_size, str):
            return minibatch.automatic_batch_size(n, int(self.n_clusters))
        return min(int(self.batch_size), n)

    def _schedule(self, rows: WholeRows) -> minibatch.Schedule:
        n, k = rows.shape[0], int(self.n_clusters)
        size = self._batch_size(n)
        steps = int(self.max_iter) * n // size
        if self.max_no_improvement is not None:
            steps = min(steps, minibatch.automatic_steps(n, k, size))
        shift = Stopping.scaled_to(rows, steps, self.tol).shift
        light = float(self.reassignment_ratio)
        return minibatch.Schedule(size, steps, shift, self.max_no_improvement, light)

    def _first_centers(self, X: Array, rows: WholeRows) -> tuple[NDArray[Any], bool]:
        """A start, and whether k-means++ has seen every row, so that none lacks a centre.

        With too few rows to pick k from, some centres are copies.
        """
        k, named = int(self.n_clusters), isinstance(self.init, str)
        count = min(k, X.shape[0]) if named else k
        start, sample = self._start(X, rows, count, as_generator(self.random_state))
        spread = named and self.init in ("auto", "k-means++")
        return np.resize(start, (k, X.shape[1])), spread and sample.shape == X.shape

    def _start(
        self, X: Array, rows: WholeRows, count: int, random_state: RandomState
    ) -> tuple[NDArray[Any], WholeRows]:
        """The best start of `count` centres on a sample, and that sample."""
        pool = minibatch.weighty_rows(rows)
        size = min(self._sample_size(count), len(pool))
        if isinstance(self.init, str) and self.init == "first":
            chosen = pool[:size]
        else:
            random = np.random.default_rng(random_state.randint(2**31 - 1))
            chosen = pool[np.sort(random.choice(len(pool), size, replace=False))]
        few, weights = X[chosen], None if rows.weights is None else rows.weights[chosen]
        with _counting_in(rows):
            sample = self._prepare(few, weights, fitting=True)
        starts = list(self._starts(few, sample, count, random_state, self._n_runs()))
        best = min(starts, key=sample.inertia) if len(starts) > 1 else starts[0]
        return on_host(best), sample

    def _sample_size(self, count: int) -> int:
        k = int(self.n_clusters)
        if self.init_size is None:
            size = minibatch.LEAST_BATCH if isinstance(self.batch_size, str) else self.batch_size
            return _SAMPLE_BATCHES * max(int(size), count)
        if self.init_size < k:
            warnings.warn(
                f"init_size={self.init_size} should be larger than n_clusters={k}. "
                "Setting it to min(3*n_clusters, n_samples)",
                RuntimeWarning,
                stacklevel=4,
            )
            return _SAMPLE_BATCHES * k
        return int(self.init_size)

    def _publish(self, rows: WholeRows, X: Array, memory: Memory) -> Floats:
        """Set the centres, and the labels if they are wanted. Return the centres' masses."""
        centers, masses = memory
        if self.metric == "cosine":
            units, lengths = directions_of(centers, self.n_threads)
            centers, masses = units.astype(center_dtype(centers.dtype)), masses * lengths
        if self.compute_labels:
            labels, distances = rows.closest(centers)
            self.labels_ = np.asarray(labels, like=X) if is_on_device(X) else labels
            weighted = distances if rows.weights is None else distances * rows.weights
            self.inertia_ = float(weighted.sum())
        else:
            self.__dict__.pop("labels_", None)
            self.__dict__.pop("inertia_", None)
        self.cluster_centers_, self.backend_ = centers, rows.backend
        return masses

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return each row's label."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)


@contextmanager
def _counting_in(rows: WholeRows) -> Iterator[None]:
    """If a sample has a bad cell, a pass over all the rows names the first, by its place in X."""
    try:
        yield
    except CellError:
        rows.nearest(np.ones((1, rows.shape[1])))
        raise


def _weight(rows: WholeRows) -> float:
    return rows.shape[0] if rows.weights is None else float(rows.weights.sum())
