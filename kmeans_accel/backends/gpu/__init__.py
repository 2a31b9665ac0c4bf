"""The GPU backend: CUDA kernels run through CuPy, which is imported only when a GPU is wanted."""

from kmeans_accel.backends.gpu.cuda import GpuUnavailableError, describe

__all__ = ["GpuUnavailableError", "describe"]
