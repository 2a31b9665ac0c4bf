"""What the estimators share in fitting: `init`, `n_init`, and the methods built on `fit`."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from kmeans_accel.backends.choice import is_dask, prepare
from kmeans_accel.backends.memory import as_bytes
from kmeans_accel.backends.protocol import Array, Job, Rows
from kmeans_accel.driver.scalable import scalable_centers
from kmeans_accel.driver.seeding import SEEDINGS
from kmeans_accel.estimators.base import CentersModel
from kmeans_accel.estimators.inputs import as_start, read_only

# k-means++ makes a pass for each centre, which is too many for data larger than this.
_PLUSPLUS_BYTES = 2 * 10**9


class Clusterer(CentersModel):
    """Subclasses add `fit`."""

    init: str | ArrayLike | Callable[..., ArrayLike]
    n_init: int | str
    _random_starts = 10
    """What n_init="auto" means for starts that are much worse than k-means++ on average."""

    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return the distance from each row to each centre."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def _n_runs(self) -> int:
        named = self.init if isinstance(self.init, str) else None
        if isinstance(self.n_init, str):
            return self._random_starts if named == "random" or callable(self.init) else 1
        if named is None and not callable(self.init) and self.n_init > 1:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
            return 1
        return 1 if named == "first" else self.n_init

    def _init_for(self, X: Array) -> Any:
        """`init`, with "auto" decided: by the data's size, and never by the free memory."""
        if not isinstance(self.init, str) or self.init != "auto":
            return self.init
        if issparse(X):
            return "k-means++"
        most = min(_PLUSPLUS_BYTES, as_bytes(self.memory_limit) or _PLUSPLUS_BYTES)
        return "k-means||" if is_dask(X) or X.nbytes > most else "k-means++"

    def _starts(
        self, X: Array, rows: Rows, k: int, random_state: np.random.RandomState, count: int
    ) -> Iterator[Array]:
        d, init = rows.shape[1], self._init_for(X)
        job = Job(k, fitting=True, metric=self.metric)
        # A cluster's client may have no GPU, and the few rows that k-means|| draws need none.
        few = partial(prepare, job=job, backend="cpu", n_threads=self.n_threads)
        for _ in range(count):
            if callable(init):
                yield as_start(init(read_only(X), k, random_state=random_state), k, d, rows.dtype)
            elif not isinstance(init, str):
                yield as_start(init, k, d, rows.dtype)
            elif init == "k-means||":
                yield scalable_centers(rows, k, random_state, few)
            else:
                yield rows.take(SEEDINGS[init](rows, k, random_state))
