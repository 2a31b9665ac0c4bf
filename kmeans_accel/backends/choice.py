"""The choice among backends."""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kmeans_accel.backends.cosine import require_directions
from kmeans_accel.backends.cpu.rows import CpuRows
from kmeans_accel.backends.cpu.sparse.rows import SparseRows
from kmeans_accel.backends.cpu.threads import Team
from kmeans_accel.backends.footprint import Plan, device_bytes, host_bytes, plan_stream
from kmeans_accel.backends.gpu.arrays import is_on_device, on_host
from kmeans_accel.backends.gpu.cuda import GpuFaultError, GpuUnavailableError, current_device
from kmeans_accel.backends.gpu.device import Device
from kmeans_accel.backends.gpu.rows import GpuRows
from kmeans_accel.backends.memory import as_bytes, default_limit
from kmeans_accel.backends.pieces.rows import PiecedRows
from kmeans_accel.backends.protocol import Array, Floats, Job, Rows, WholeRows
from kmeans_accel.backends.sliced import Sliced
from kmeans_accel.backends.spherical import SphericalRows
from kmeans_accel.backends.streamed import StreamedRows

BACKENDS = ("auto", "cpu", "gpu")
METRICS = ("euclidean", "cosine")

# The self-test is too small to find a race between blocks. Until `pytest -m gpu` has passed on a
# real device, "auto" sends no host data there.
_PROVEN_ON_A_DEVICE = False
# Estimates, not measurements. Starting CUDA takes about a second, which a CPU spends on some 10¹¹
# multiply-adds; and sending a cell takes it as long as comparing that cell with 200 centres.
_MIN_MULTIPLY_ADDS = 10**11
_MIN_COMPARISONS_PER_CELL = 200
_PASSES_PER_FIT = 20
# Of a device's total memory, not its free memory, so that the same job always runs the same way.
_DEVICE_SHARE = 0.8
# A job this small is not worth asking the system what is free.
_SURELY_FREE_BYTES = 32 << 20


def prepare(
    X: Array,
    weights: Floats | None,
    job: Job,
    backend: str,
    n_threads: int | None,
    memory_limit: int | str | None = None,
) -> Rows:
    """Hand checked rows to the backend that is to run the job."""
    return _in_metric(_place(X, weights, job, backend, n_threads, memory_limit), job, n_threads)


def prepare_whole(
    X: Array, weights: Floats | None, job: Job, backend: str, n_threads: int | None
) -> WholeRows:
    """As `prepare`, for rows that are not `in_pieces`. They are never streamed."""
    return _in_metric(_whole(X, weights, job, backend, n_threads), job, n_threads)


def in_pieces(X: Array) -> bool:
    """Whether these checked rows can be reached only a run at a time."""
    return is_dask(X) or isinstance(X, Sliced)


def _in_metric(rows: Any, job: Job, n_threads: int | None) -> Any:
    if job.metric != "cosine":
        return rows
    if job.fitting:
        require_directions(rows)
    return SphericalRows(rows, Team(n_threads))


def _place(
    X: Array,
    weights: Floats | None,
    job: Job,
    backend: str,
    n_threads: int | None,
    memory_limit: int | str | None,
) -> Rows:
    if is_dask(X):
        if memory_limit is not None:
            raise ValueError(
                "memory_limit does not apply to Dask input. Set the workers' own memory_limit."
            )
        from kmeans_accel.backends.cluster import DaskRows

        return _checked(DaskRows(X, weights, job, partial(_whole, backend=backend), n_threads), job)
    if plan := _stream_plan(X, job, backend, as_bytes(memory_limit)):
        each = partial(_whole, backend="gpu" if backend == "gpu" else "cpu")
        rows = StreamedRows(X, weights, plan, partial(each, n_threads=Team(n_threads)))
        return _checked(rows, job)
    return _whole(np.asarray(X) if isinstance(X, Sliced) else X, weights, job, backend, n_threads)


def is_dask(X: Any) -> bool:
    """Whether this is a Dask collection. Asking imports nothing."""
    return hasattr(X, "__dask_graph__") and type(X).__module__.startswith("dask")


def _stream_plan(X: Array, job: Job, backend: str, limit: int | None) -> Plan | None:
    """None if the job fits as it is."""
    if issparse(X) and limit is not None:
        raise ValueError("memory_limit does not apply to sparse X, which is never streamed.")
    if is_on_device(X) or issparse(X):
        return None
    device_limit = int(_DEVICE_SHARE * current_device().memory) if backend == "gpu" else None
    fits_device = device_limit is None or device_bytes(X) <= device_limit
    needed = host_bytes(X, job)
    if limit is None and fits_device and needed <= _SURELY_FREE_BYTES:
        return None
    limit = limit or max(default_limit(), _SURELY_FREE_BYTES)
    return None if fits_device and needed <= limit else plan_stream(X, job, limit, device_limit)


def _checked(rows: PiecedRows, job: Job) -> Rows:
    if job.fitting:
        rows.moments()  # This pass checks every cell.
    return rows


def _whole(
    X: Array, weights: Floats | None, job: Job, backend: str, n_threads: int | Team | None
) -> Rows:
    if issparse(X):
        if backend == "gpu":
            raise ValueError('Sparse X runs on the CPU only. Use backend="cpu" or "auto".')
        team = n_threads if isinstance(n_threads, Team) else Team(n_threads)
        return SparseRows(X, weights, job, team)
    if backend == "gpu":
        return GpuRows(current_device(), X, weights, job.metric)
    if backend == "auto" and (device := _device_for(X, job)):
        return GpuRows(device, X, weights, job.metric)
    return CpuRows(on_host(X), weights, job, n_threads)


def _device_for(X: Array, job: Job) -> Device | None:
    """A working device, if X is there already or the job repays sending it."""
    resident = is_on_device(X)
    if not (resident or (_PROVEN_ON_A_DEVICE and _repays_transfer(X, job))):
        return None
    try:
        device = current_device()
    except GpuUnavailableError as error:
        if resident or isinstance(error, GpuFaultError):
            warnings.warn(f"{error} Using the CPU.", RuntimeWarning, stacklevel=5)
        return None
    # Total memory, not free memory, so that the same job always takes the same backend.
    return device if resident or device_bytes(X) < device.memory / 2 else None


def _repays_transfer(X: Array, job: Job) -> bool:
    comparisons = job.n_clusters * (_PASSES_PER_FIT if job.fitting else 1)
    return comparisons >= _MIN_COMPARISONS_PER_CELL and X.size * comparisons >= _MIN_MULTIPLY_ADDS
