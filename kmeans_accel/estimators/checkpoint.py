"""Checkpoint files: a fit's progress, and what it is the progress of, in an `.npz`."""

import hashlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kmeans_accel.atomic import PathLike, replacing, require_writable
from kmeans_accel.backends.choice import is_dask
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.backends.protocol import Array, Floats
from kmeans_accel.driver.lloyd import Iteration
from kmeans_accel.driver.moves import Layout
from kmeans_accel.driver.resume import Mark, Progress
from kmeans_accel.estimators.storage import DAMAGE, read_array, require_bounded

FORMAT = "kmeans-accel checkpoint 1"
# Hashed at a time. With less, h5py and Zarr would unpack the same stored chunks again and again.
_HASHED_BYTES = 16 << 20
_LAYOUT_ARRAYS = "centers", "weights", "errors"


class Checkpoint:
    """The journal of one fit, whose outcome `parameters` and the data decide.

    A file of any other fit, or of any other kind, is refused at once and never written.
    """

    def __init__(
        self,
        path: PathLike,
        parameters: dict[str, Any],
        X: Array,
        weights: Floats | None,
        memory_limit: int | None,
    ) -> None:
        self._path = path
        found = self._load() if require_writable(path).exists() else None
        self._fit = {name: _describe(value) for name, value in parameters.items()}
        self._fit["sample_weight"] = _describe(weights)
        if found:
            self._require_same(found[0])
        self._fit["X"] = _digest(X, min(_HASHED_BYTES, (memory_limit or 1 << 62) // 8))
        if found:
            self._require_same(found[0])
        self._saved = found[1] if found else None

    def read(self) -> Progress | None:
        return self._saved

    def write(self, progress: Progress) -> None:
        marks = {"current": progress.current, "best": progress.best}
        arrays: dict[str, Any] = {
            name: np.stack([each for each in (mark.centers, mark.previous) if each is not None])
            for name, mark in marks.items()
            if mark
        }
        header = {
            "format": FORMAT,
            "fit": self._fit,
            "run": progress.run,
            "histories": {name: mark.history for name, mark in marks.items() if mark},
            "random_state": progress.random_state,
            "layouts": [(layout.k, layout.sse) for layout in progress.layouts],
            "moves_state": progress.moves_state,
        }
        for field in _LAYOUT_ARRAYS if progress.layouts else ():
            arrays[field] = np.concatenate([getattr(each, field) for each in progress.layouts])
        arrays["header"] = np.frombuffer(_as_json(header).encode(), np.uint8)
        try:
            with replacing(self._path) as draft, draft.open("wb") as file:
                np.savez(file, **arrays)
        except OSError as error:
            raise OSError(
                f"Cannot write the checkpoint {self._path}: {error.strerror or error}. "
                "The last one is still whole: mend that, and run the fit again to go on from it."
            ) from error

    def _load(self) -> tuple[dict[str, Any], Progress]:
        with Path(self._path).open("rb") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    require_bounded(archive, Path(self._path).stat().st_size)
                    header = json.loads(read_array(archive, "header").tobytes())
                    if header["format"] != FORMAT:
                        raise ValueError("its header names another format")
                    return dict(header["fit"]), _progress(header, archive)
            except DAMAGE as error:
                raise ValueError(
                    f"{self._path} is damaged, or is not a checkpoint: {error}. "
                    "It was left as it is. Remove it, or name another file."
                ) from error

    def _require_same(self, saved: dict[str, Any]) -> None:
        if others := [name for name, value in self._fit.items() if saved.get(name) != value]:
            raise ValueError(
                f"The checkpoint {self._path} belongs to a fit with another {', '.join(others)}. "
                "It was left as it is. Remove it, or name another file."
            )


def _progress(header: dict[str, Any], archive: zipfile.ZipFile) -> Progress:
    marks, layouts = {}, []
    for name, history in header["histories"].items():
        centers, previous, *_ = *read_array(archive, name), None
        marks[name] = Mark(centers, previous, list(map(Iteration._make, history)))
    if header["layouts"]:
        ks, sses = zip(*header["layouts"], strict=True)
        fields = [
            np.split(read_array(archive, name), np.cumsum(ks)[:-1]) for name in _LAYOUT_ARRAYS
        ]
        layouts = list(map(Layout._make, zip(*fields, sses, strict=True)))
    run, current, best = header["run"], marks["current"], marks.get("best")
    return Progress(run, current, best, header["random_state"], layouts, header["moves_state"])


def _as_json(value: Any) -> str:
    return json.dumps(value, default=lambda array: array.tolist())


def _describe(value: Any) -> Any:
    """A parameter as JSON holds it. A function is known by its name alone."""
    if value is None or np.isscalar(value):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, np.random.RandomState):
        return hashlib.sha256(_as_json(value.get_state(legacy=False)).encode()).hexdigest()
    if callable(value):
        return getattr(value, "__qualname__", type(value).__qualname__)
    array = np.asarray(value.toarray() if issparse(value) else on_host(value), np.float64)
    return _digest(array.reshape(len(array), -1))


def _digest(X: Array, step_bytes: int = _HASHED_BYTES) -> str:
    """A hash of every cell. A Dask array's is made on its workers, and depends on its chunks."""
    if is_dask(X):
        import dask

        digests = dask.compute(*map(dask.delayed(_digest), X.to_delayed().ravel()))
        return hashlib.sha256(repr(digests).encode()).hexdigest()
    if issparse(X):
        parts = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False), X.data
        digests = [X.shape, *(_digest(part[:, None]) for part in parts)]
        return hashlib.sha256(repr(digests).encode()).hexdigest()
    dtype = X.dtype.newbyteorder("=")
    digest = hashlib.sha256(f"{dtype} {X.shape[0]} {X.shape[1]}".encode())
    step = max(1, step_bytes // max(1, X.shape[1] * dtype.itemsize))
    for start in range(0, X.shape[0], step):
        block = np.ascontiguousarray(on_host(X[start : start + step]), dtype)
        digest.update(block.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
