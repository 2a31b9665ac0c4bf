"""Arrays that a caller keeps on a GPU."""

from typing import Any

import numpy as np

from kmeans_accel.backends.gpu.cuda import import_cupy
from kmeans_accel.backends.protocol import Array

# DLPack's codes for CUDA memory and CUDA managed memory.
_DLPACK_CUDA = 2, 13


def is_on_device(array: Any) -> bool:
    """Whether this is a CUDA array of any library. Asking imports nothing."""
    if isinstance(array, np.ndarray):
        return False
    return _has_cuda_dlpack(array) or hasattr(array, "__cuda_array_interface__")


def as_cupy(array: Any) -> Array:
    """A CUDA array as a CuPy array that shares its memory."""
    cupy = import_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    # DLPack comes first because only it makes PyTorch order its stream before ours.
    return cupy.from_dlpack(array) if _has_cuda_dlpack(array) else cupy.asarray(array)


def on_host(array: Any) -> Any:
    """A CUDA array copied to NumPy. Anything else is returned as it is."""
    return as_cupy(array).get() if is_on_device(array) else array


def _has_cuda_dlpack(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA
