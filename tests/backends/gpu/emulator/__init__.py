"""A GPU on the CPU: the real kernel source built by g++, under arrays as strict as CuPy's."""
