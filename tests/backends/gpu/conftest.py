"""Each test that takes `device` runs on the emulator, and under `-m gpu` on a real GPU."""

import sys
from functools import partial

import pytest

import kmeans_accel
from kmeans_accel.backends.gpu.cuda import GpuFaultError, GpuUnavailableError, current_device
from tests.backends.gpu.emulator import cupy
from tests.backends.gpu.emulator.build import build, launcher
from tests.backends.gpu.tools import require_gcc


@pytest.fixture(scope="session")
def emulated_kernels(tmp_path_factory):
    require_gcc()
    return launcher(build(tmp_path_factory.mktemp("emulator")))


@pytest.fixture(scope="session")
def emulated_cupy(emulated_kernels):
    return cupy.with_device(emulated_kernels)


@pytest.fixture(params=["emulator", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """The device that `backend="gpu"` now finds."""
    if request.param == "emulator":
        monkeypatch.setitem(sys.modules, "cupy", request.getfixturevalue("emulated_cupy"))
    try:
        return current_device()
    except GpuFaultError:
        raise
    except GpuUnavailableError as error:
        if request.param == "emulator":
            raise
        pytest.skip(str(error))


@pytest.fixture(params=["tensor", "plain"])
def screening_device(request, device):
    """The device with each screen in turn, and so few blocks that small problems stride."""
    if request.param == "tensor" and not device.tensor_cores:
        pytest.skip(f"{device.name} has no tensor-core screen")
    return device._replace(tensor_cores=request.param == "tensor", max_blocks=3)


@pytest.fixture
def make_kmeans(device):
    return partial(kmeans_accel.KMeans, backend="gpu")
