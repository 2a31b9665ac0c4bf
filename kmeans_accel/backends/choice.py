"""The choice among backends."""

import warnings

from kmeans_accel.backends.cpu.rows import CpuRows
from kmeans_accel.backends.gpu.arrays import is_on_device, on_host
from kmeans_accel.backends.gpu.cuda import GpuFaultError, GpuUnavailableError, current_device
from kmeans_accel.backends.gpu.device import Device
from kmeans_accel.backends.gpu.rows import GpuRows
from kmeans_accel.backends.protocol import Array, Floats, Job, Rows

BACKENDS = ("auto", "cpu", "gpu")

# The self-test is too small to find a race between blocks. Until `pytest -m gpu` has passed on a
# real device, "auto" sends no host data there.
_PROVEN_ON_A_DEVICE = False
# Estimates, not measurements. Starting CUDA takes about a second, which a CPU spends on some 10¹¹
# multiply-adds; and sending a cell takes it as long as comparing that cell with 200 centres.
_MIN_MULTIPLY_ADDS = 10**11
_MIN_COMPARISONS_PER_CELL = 200
_PASSES_PER_FIT = 20
# Device memory beside X: its float16 copy, and each row's bounds, queues and shortlist.
_BYTES_PER_CELL, _BYTES_PER_ROW = 2, 160


def prepare(
    X: Array, weights: Floats | None, job: Job, backend: str, n_threads: int | None
) -> Rows:
    """Hand checked rows to the backend that is to run the job."""
    if backend == "gpu":
        return GpuRows(current_device(), X, weights)
    if backend == "auto" and (device := _device_for(X, job)):
        return GpuRows(device, X, weights)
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
            warnings.warn(f"{error} Using the CPU.", RuntimeWarning, stacklevel=4)
        return None
    # Total memory, not free memory, so that the same job always takes the same backend.
    needed = X.nbytes + X.size * _BYTES_PER_CELL + len(X) * _BYTES_PER_ROW
    return device if resident or needed < device.memory / 2 else None


def _repays_transfer(X: Array, job: Job) -> bool:
    comparisons = job.n_clusters * (_PASSES_PER_FIT if job.fitting else 1)
    return comparisons >= _MIN_COMPARISONS_PER_CELL and X.size * comparisons >= _MIN_MULTIPLY_ADDS
