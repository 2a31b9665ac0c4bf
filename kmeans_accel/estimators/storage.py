"""Model files: centres, parameters, column names and scaling in an `.npz` with no pickle.

docs/model-format.md describes the format.
"""

import json
import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

import kmeans_accel
from kmeans_accel.atomic import PathLike, replacing
from kmeans_accel.backends.gpu.arrays import on_host
from kmeans_accel.estimators.inputs import as_centers

FORMAT = "kmeans-accel model"
VERSION = 1
# A million centres of 1,024 float32 columns, and as many starting centres.
MAX_UNPACKED_BYTES = 8 << 30
# A million column names of 60 bytes.
MAX_HEADER_BYTES = 64 << 20
# Deflate packs zeros 1,000 to 1. Files that `save` writes are not packed at all.
_MAX_PACKING = 100
_ESTIMATORS = ("KMeans", "MiniBatchKMeans")

Arrays = dict[str, NDArray[Any]]


def steps_of(model: Any) -> tuple[StandardScaler | None, Any]:
    """The scaler, if there is one, and the estimator of a model that `load` could return."""
    if not isinstance(model, Pipeline):
        return None, model
    if len(model) != 2 or type(model[0]) is not StandardScaler:
        raise ValueError("The pipeline must be a StandardScaler followed by a KMeans.")
    return model[0], model[1]


def save(model: Any, path: PathLike, columns: Sequence[str] | None = None) -> None:
    """Write a fitted `KMeans`, or a `Pipeline` of a `StandardScaler` and one, to exactly `path`.

    `columns` names the features of a model that was fitted on an array. A parameter whose
    value is code, a path or a generator's state is left at its default.
    """
    scaler, estimator = steps_of(model)
    check_is_fitted(estimator)
    kinds = [kind.__name__ for kind in type(estimator).__mro__ if kind.__name__ in _ESTIMATORS]
    if not kinds or not hasattr(estimator, "from_centers"):
        raise ValueError(f"Only kmeans_accel's models can be saved, not {type(estimator)}.")
    arrays = {"centers": np.asarray(on_host(estimator.cluster_centers_))}
    if scaler is not None:
        d = scaler.n_features_in_
        arrays["mean"] = np.asarray(scaler.mean_ if scaler.with_mean else np.zeros(d), np.float64)
        arrays["scale"] = np.asarray(scaler.scale_ if scaler.with_std else np.ones(d), np.float64)
    if getattr(estimator, "_masses", None) is not None:
        arrays["masses"] = estimator._masses
    parameters: dict[str, Any] = {}
    known = getattr(kmeans_accel, kinds[0])().get_params()
    for name, value in estimator.get_params().items():
        if name not in known or name == "checkpoint":
            continue
        if value is None or np.isscalar(value):
            parameters[name] = value.item() if isinstance(value, np.generic) else value
        elif name == "init" and not callable(value):
            arrays["init"] = as_centers(value, arrays["centers"].dtype, "init")
    parameters["n_clusters"] = len(arrays["centers"])
    names = getattr(model, "feature_names_in_", None) if columns is None else columns
    d = arrays["centers"].shape[1]
    if names is not None and len(names) != d:
        raise ValueError(f"columns must have {d} names, one for each feature. Got {len(names)}.")
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": kinds[0],
        "parameters": parameters,
        "columns": None if names is None else list(map(str, names)),
        "arrays": list(arrays),
    }
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def load(path: PathLike) -> Any:
    """Read a model that `save` wrote. No code in the file is run.

    Returns
    -------
    model : KMeans, or a Pipeline of a StandardScaler and a KMeans if the fit was scaled
        Ready for `predict`, `transform` and `score`.
    """
    with Path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                require_bounded(archive, Path(path).stat().st_size)
                header = json.loads(read_array(archive, "header").tobytes())
                if header["format"] != FORMAT:
                    raise ValueError("its header names another format")
                if header["version"] <= VERSION:
                    arrays = {name: read_array(archive, name) for name in header["arrays"]}
                    return _rebuild(header, arrays)
        except DAMAGE as error:
            raise ValueError(f"{path} is damaged, or is not a model file: {error}") from error
    raise ValueError(
        f"{path} has model format {header['version']}, and this kmeans-accel reads up to "
        f"{VERSION}. Upgrade kmeans-accel."
    )


# What zipfile, json and NumPy raise on bytes that are not what they claim to be.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
)


def require_bounded(archive: zipfile.ZipFile, packed: int) -> None:
    unpacked = sum(member.file_size for member in archive.infolist())
    limit = min(MAX_UNPACKED_BYTES, max(MAX_HEADER_BYTES, _MAX_PACKING * packed))
    if unpacked > limit:
        raise ValueError(f"it unpacks to {unpacked:,} bytes, past the limit of {limit:,}")
    if archive.getinfo("header.npy").file_size > MAX_HEADER_BYTES:
        raise ValueError(f"its header is past the limit of {MAX_HEADER_BYTES:,} bytes")


def read_array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """A member, read to its end so that its checksum counts."""
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        if _claimed_size(member) != entry.file_size:
            raise ValueError(f"the size of {name} does not match its shape")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def _claimed_size(member: IO[bytes]) -> int:
    if npy.read_magic(member) != (1, 0):
        raise ValueError("an array has an unknown layout")
    shape, _, dtype = npy.read_array_header_1_0(member)
    return member.tell() + math.prod(shape) * dtype.itemsize


def _rebuild(header: dict[str, Any], arrays: Arrays) -> Any:
    if header["estimator"] not in _ESTIMATORS:
        raise ValueError(f"it holds an unknown estimator, {header['estimator']!r}")
    kind = getattr(kmeans_accel, header["estimator"])
    init = arrays.get("init", kind().init)
    if "checkpoint" in header["parameters"]:
        raise ValueError("it names a file to write")
    model = first = kind.from_centers(arrays["centers"], **{"init": init, **header["parameters"]})
    k, d = model.cluster_centers_.shape
    if model.n_clusters != k:
        raise ValueError("its n_clusters does not match its centres")
    if (masses := arrays.get("masses")) is not None:
        if masses.shape != (k,) or not ((masses >= 0) & (masses < np.inf)).all():
            raise ValueError("its masses do not match its centres")
        model._masses = masses.astype(np.float64)
    if "mean" in arrays or "scale" in arrays:
        first = _scaler(arrays["mean"], arrays["scale"], d)
        model = make_pipeline(first, model)
    if (names := header["columns"]) is not None:
        if len(names) != d or not all(isinstance(name, str) for name in names):
            raise ValueError("its column names do not match its centres")
        first.feature_names_in_ = np.array(names, object)
    return model


def _scaler(mean: NDArray[Any], scale: NDArray[Any], d: int) -> StandardScaler:
    if not (mean.shape == scale.shape == (d,) and np.isfinite([mean, scale]).all() and scale.all()):
        raise ValueError("its scaling does not match its centres")
    scaler = StandardScaler()
    scaler.mean_, scaler.scale_, scaler.var_, scaler.n_features_in_ = mean, scale, scale**2, d
    return scaler
