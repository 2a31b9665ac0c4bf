"""The real device: finding it through CuPy, or saying what is missing."""

from functools import cache
from importlib import import_module
from typing import Any

from kmeans_accel.backends.gpu.device import Device
from kmeans_accel.backends.gpu.selftest import wrong_answers
from kmeans_accel.backends.gpu.source import OPTIONS, program, shared_bytes

_INSTALL = (
    "Install kmeans-accel with the extra that matches the CUDA version that nvidia-smi shows: "
    "[cuda12] or [cuda13]."
)
_INSUFFICIENT_DRIVER, _NO_DEVICE = 35, 100
_NO_DEVICE_MESSAGE = (
    "No CUDA device was found. Check nvidia-smi and CUDA_VISIBLE_DEVICES, and that a container "
    "was started with access to the GPU."
)
_BLOCKS_PER_MULTIPROCESSOR = 16
_FIRST_TENSOR_GENERATION = 8


class GpuUnavailableError(RuntimeError):
    """There is no GPU that works."""


class GpuFaultError(GpuUnavailableError):
    """There is a GPU, but it cannot run the kernels or gives wrong answers."""


def import_cupy() -> Any:
    try:
        return import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"fails to import ({error})"
        raise GpuUnavailableError(f"CuPy {problem}. {_INSTALL}") from error


def current_device() -> Device:
    """CuPy's current device, if it passes the self-test."""
    device, problem = _examine_current()
    if problem:
        raise GpuFaultError(f"The self-test of {device.name} {problem}")
    return device


def describe() -> dict[str, str]:
    """The device and the outcome of its self-test, or why there is no device."""
    try:
        device, problem = _examine_current()
    except GpuUnavailableError as error:
        return {"GPU": f"none. {error}"}
    screen = "tensor cores" if device.tensor_cores else "float32 screen"
    return {
        "GPU": f"{device.name}, {device.memory / 2**30:.0f} GiB, {screen}",
        "GPU self-test": problem or "passed",
    }


def _examine_current() -> tuple[Device, str | None]:
    cupy = import_cupy()
    runtime = cupy.cuda.runtime
    try:
        if not runtime.getDeviceCount():
            raise GpuUnavailableError(_NO_DEVICE_MESSAGE)
        return _examine(cupy, runtime.getDevice())
    except runtime.CUDARuntimeError as error:
        raise GpuUnavailableError(_explain(error, runtime)) from error


def _explain(error: Any, runtime: Any) -> str:
    if error.status == _NO_DEVICE:
        return _NO_DEVICE_MESSAGE
    if error.status != _INSUFFICIENT_DRIVER:
        return f"CUDA failed to start: {error}"
    if version := runtime.driverGetVersion():
        return (
            f"The NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, which is "
            f"too old for this CuPy. Update the driver. Or: {_INSTALL}"
        )
    return "No NVIDIA driver was found. Install the driver for your GPU, and check nvidia-smi."


@cache
def _examine(cupy: Any, index: int) -> tuple[Device, str | None]:
    """The device, and what went wrong in its self-test. CuPy's own errors are not remembered."""
    properties = cupy.cuda.runtime.getDeviceProperties(index)
    module = cupy.RawModule(code=program(), options=OPTIONS)

    @cache
    def kernel(name: str) -> Any:
        function = module.get_function(name)
        if size := shared_bytes(name):
            function.max_dynamic_shared_size_bytes = size
        return function

    device = Device(
        name=properties["name"].decode(),
        memory=properties["totalGlobalMem"],
        tensor_cores=properties["major"] >= _FIRST_TENSOR_GENERATION,
        max_blocks=properties["multiProcessorCount"] * _BLOCKS_PER_MULTIPROCESSOR,
        xp=cupy,
        kernel=kernel,
    )
    try:
        wrong = wrong_answers(device)
    except Exception as error:
        # A missing NVRTC, a card too old for it and a full card each raise their own class.
        raise GpuFaultError(
            f"{device.name} could not run the kernels ({type(error).__name__}: {error}). "
            f"If a CUDA library is missing: {_INSTALL}"
        ) from error
    return device, f"failed: wrong {', '.join(wrong)}. Please report this." if wrong else None
