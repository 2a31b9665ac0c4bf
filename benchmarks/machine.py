"""The hardware and libraries behind a table."""

import ctypes
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count
from threadpoolctl import threadpool_info

_DISTRIBUTIONS = {
    "numpy": "numpy",
    "numba": "numba",
    "sklearn": "scikit-learn",
    "sklearnex": "scikit-learn-intelex",
    "faiss": "faiss-cpu",
}
_ONEDAL_LEVELS = {0: "SSE2", 2: "SSE4.2", 4: "AVX2", 6: "AVX512"}


def describe_machine() -> str:
    """A sentence on the chip, and on each library that this process has loaded."""
    from llvmlite.binding import get_host_cpu_name

    libraries = [
        f"{name} {version(name)}"
        for module, name in _DISTRIBUTIONS.items()
        if module in sys.modules
    ]
    kernels = [f"{owner} {kernel}" for owner, kernel in vector_kernels().items()]
    return (
        f"Measured on {_chip()} ({get_host_cpu_name()}), {cpu_count()} cores, with Python "
        f"{platform.python_version()}, {', '.join(libraries)}. Kernels: {', '.join(kernels)}."
    )


def vector_kernels() -> dict[str, str]:
    """The kernel or instruction set that each loaded library says it uses."""
    kernels = {
        f"{Path(library['filepath']).parent.stem}'s OpenBLAS": library["architecture"]
        for library in threadpool_info()
        if library["internal_api"] == "openblas"
    }
    if "faiss" in sys.modules:
        kernels["faiss"] = sys.modules["faiss"].SIMDConfig.get_level_name()
    if "sklearnex" in sys.modules:
        kernels["oneDAL"] = _ONEDAL_LEVELS[_onedal_level()]
    return dict(sorted(kernels.items()))


def _onedal_level() -> int:
    """oneDAL tells only C++ callers which of its builds it dispatches to."""
    mapped = Path("/proc/self/maps").read_text().split()
    library = ctypes.CDLL(next(path for path in mapped if "libonedal_core" in path))
    return int(library["_Z23daal_enabled_cpu_detectv"]())


def _chip() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in cpuinfo if line.startswith("model name"))
    return next(names, platform.machine())
