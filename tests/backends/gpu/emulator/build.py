"""Builds the kernels with g++, and offers the library as a `Device`."""

import ctypes
import itertools
import subprocess
from pathlib import Path

from kmeans_accel.backends.gpu import source
from kmeans_accel.backends.gpu.device import Device
from tests.backends.gpu.emulator import cupy

_FLAGS = {
    "plain": ["-O2"],
    "asan": [
        *("-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
        *("-fsanitize=bounds-strict", "-fsanitize-sections=cuda_shared", "--param=asan-stack=0"),
    ],
    "tsan": ["-O1", "-g1", "-fsanitize=thread"],
}
_COMMON_FLAGS = [
    *("-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", "-march=native"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fcf-protection=none"),
]


def kernel_text():
    """Every kernel as shipped. Only ptx.cu is left out: cuda.h has its twins."""
    return source.program(tuple(name for name in source.FILES if name != "ptx"))


def build(folder, mode="plain", text=None):
    entries = [
        f'extern "C" __attribute__((visibility("default"))) '
        f"void launch_{name}(void** packed, int grid, int order) {{ emulator::launch("
        f"[](void** packed) {{ emulator::call({name}, packed); }}, packed, grid, order); }}"
        for name in source.kernels()
    ]
    unit = "\n".join(['#include "cuda.h"', text or kernel_text(), *entries])
    library = Path(folder) / f"{mode}.so"
    flags = [*_COMMON_FLAGS, *_FLAGS[mode], f"-I{Path(__file__).parent}"]
    subprocess.run(["g++", *flags, "-xc++", "-", "-o", library], input=unit, text=True, check=True)
    return library


def launcher(library):
    """What `RawModule.get_function` is to CuPy. Each launch runs its threads in another order."""
    # PyDLL keeps the GIL, so that Python threads take turns on the one set of fibers.
    functions = ctypes.PyDLL(str(library))
    orders = itertools.cycle([0, 15, 6, 9, 3, 12, 5, 10, 1, 14, 7])

    def kernel(name):
        def launch(grid, block, arguments, *, shared_mem):
            assert shared_mem == source.shared_bytes(name)
            assert grid[0] > 0 and block == (source.BLOCK,)
            assert all(argument.size == 1 for argument in arguments)
            addresses = (argument.ctypes.data for argument in arguments)
            packed = (ctypes.c_void_p * len(arguments))(*addresses)
            functions[f"launch_{name}"](packed, grid[0], next(orders))

        return launch

    return kernel


def emulated_device(library):
    # Three blocks make even small problems stride.
    return Device("emulator", 1 << 33, True, 3, cupy, launcher(library))
