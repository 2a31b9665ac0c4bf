"""The CPU backend: Numba kernels that screen in int8 or float32 and decide in float64."""
