"""What any model that is a set of centres can do."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from kmeans_accel.atomic import PathLike
from kmeans_accel.backends.choice import is_dask, prepare
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.backends.protocol import Array, Job, Rows, center_dtype
from kmeans_accel.backends.spherical import unit_centers
from kmeans_accel.estimators.frames import is_pandas
from kmeans_accel.estimators.inputs import (
    as_centers,
    as_rows,
    as_weights,
    naming_columns,
    require_usable,
)
from kmeans_accel.estimators.parameters import check_parameters


class CentersModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Prediction from `cluster_centers_`. Subclasses add the ways to fit them."""

    backend: str
    n_threads: int | None
    metric: str
    memory_limit: int | str | None = None
    cluster_centers_: NDArray[Any]

    @classmethod
    def from_centers(cls, centers: ArrayLike, **parameters: Any) -> Self:
        """A model that predicts with these centres, and starts from them if it is fitted.

        Parameters
        ----------
        centers : array-like of shape (n_clusters, n_features)
            A data frame's column names become `feature_names_in_`.
        **parameters
            Other parameters of the estimator, such as `n_threads`.
        """
        array = as_rows(centers)
        array = as_centers(array, center_dtype(array.dtype), "centers")
        model = cls(**{"n_clusters": len(array), "init": array.copy(), **parameters})
        check_parameters(cls.__name__, vars(model))
        model._record_features(centers)
        if model.metric == "cosine":
            array = unit_centers(array, model.n_threads)
        model.cluster_centers_ = array
        return model

    def predict(self, X: ArrayLike) -> Array:
        """The index of each row's nearest centre, as int32. The lowest index wins a tie."""
        return self._ask(X, None, lambda rows, centers: rows.nearest(centers))

    def transform(self, X: ArrayLike) -> Array:
        """The Euclidean distance from each row to each centre, or 1 - cosine for that metric."""
        return self._ask(X, None, lambda rows, centers: rows.transform(centers))

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the weighted sum of squared distances to the nearest centres, or of 1 - cosine."""
        return -self._ask(X, sample_weight, lambda rows, centers: rows.inertia(centers))

    def save(self, path: PathLike) -> None:
        """Write the centres, parameters and column names to a file that `load` reads."""
        from kmeans_accel.estimators.storage import save

        save(self, path)

    def _ask[Answer](
        self,
        X: ArrayLike,
        sample_weight: ArrayLike | None,
        question: Callable[[Rows, Array], Answer],
    ) -> Answer:
        """Check new rows against the fit, and make one pass over them."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        array = as_rows(X, self.n_threads)
        centers = self._centers_for(X, array)
        weights = as_weights(sample_weight, array.shape[0])
        job = Job(len(centers), fitting=False, metric=self.metric)
        with naming_columns(X):
            rows = prepare(array, weights, job, self.backend, self.n_threads, self.memory_limit)
            return question(rows, centers)

    def _centers_for(self, X: Any, array: Array) -> NDArray[Any]:
        """The fitted centres, if X, whose checked rows are `array`, has their columns."""
        # Programs do assign to `cluster_centers_`, and the kernels trust its shape.
        centers = as_rows(on_host(self.cluster_centers_))
        centers = np.ascontiguousarray(centers, center_dtype(centers.dtype))
        require_usable(centers, "cluster_centers_")
        names = getattr(self, "feature_names_in_", None)
        unchanged = names is not None and is_pandas(X) and X.columns.tolist() == list(names)
        if not unchanged and (_has_columns(X) or names is not None):
            named = _header(X) if _has_columns(X) else array
            validate_data(self, named, reset=False, skip_check_array=True)
        if array.shape[1] != centers.shape[1]:
            raise ValueError(
                f"X has {array.shape[1]} features, but {type(self).__name__} "
                f"is expecting {centers.shape[1]} features as input."
            )
        return centers

    def _record_features(self, X: Any) -> None:
        """Set `n_features_in_`, and `feature_names_in_` if X has names."""
        if _has_columns(X):
            validate_data(self, _header(X), skip_check_array=True)
        else:
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1] if hasattr(X, "shape") else as_rows(X).shape[1]

    def __getstate__(self) -> dict[str, Any]:
        """The state with every array on the host, so that it unpickles where there is no GPU."""
        state = {name: on_host(value) for name, value in super().__getstate__().items()}
        if is_dask(state.get("labels_")):
            # Lazy labels would take the data along.
            state["labels_"] = state["labels_"].compute()
        return state

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "cluster_centers_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.sparse = True
        return tags


def _header(table: Any) -> Any:
    """A table in which scikit-learn finds the columns. A Dask frame keeps an empty pandas one."""
    return table._meta if is_dask(table) else table


def _has_columns(X: Any) -> bool:
    """Whether X may have column names: a data frame, or an Arrow table."""
    return hasattr(X, "columns") or hasattr(X, "__dataframe__")
