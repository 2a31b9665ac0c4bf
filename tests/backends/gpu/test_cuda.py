"""Finding a device, testing it, and choosing it."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kmeans_accel import KMeans
from kmeans_accel.backends import choice
from kmeans_accel.backends.gpu import GpuUnavailableError, describe
from kmeans_accel.backends.gpu.selftest import wrong_answers
from tests.backends.gpu.emulator import cupy
from tests.backends.gpu.emulator.build import build, emulated_device, kernel_text
from tests.backends.gpu.test_compile import TENSOR_KERNELS
from tests.backends.gpu.tools import require_gcc

X = np.random.default_rng(0).normal(size=(200, 3))


def fail_with(error, *arguments):
    raise error


def install(monkeypatch, kernel, **runtime):
    module = cupy.with_device(kernel)
    vars(module.cuda.runtime).update(runtime)
    monkeypatch.setitem(sys.modules, "cupy", module)


def assert_unavailable(cause):
    with pytest.raises(GpuUnavailableError, match=cause) as caught:
        KMeans(2, backend="gpu").fit(X)
    assert describe() == {"GPU": f"none. {caught.value}"}


@pytest.fixture
def small_jobs_repay(monkeypatch):
    monkeypatch.setattr(choice, "_MIN_MULTIPLY_ADDS", X.size * 200)


@pytest.fixture
def proven(monkeypatch, small_jobs_repay):
    monkeypatch.setattr(choice, "_PROVEN_ON_A_DEVICE", True)


def test_fitting_host_data_never_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import kmeans_accel.backends.gpu;"
        "kmeans_accel.KMeans(2).fit([[0.0], [1.0], [5.0]])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_without_cupy_the_error_names_the_extras(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_unavailable(r"CuPy is not installed.*\[cuda12\] or \[cuda13\]")


@pytest.mark.parametrize(
    ("status", "driver", "cause"),
    [
        (35, 0, "No NVIDIA driver"),
        (35, 12040, r"supports CUDA 12\.4, which is too old"),
        (100, 13000, "No CUDA device"),
        (999, 13000, "CUDA failed to start: CUDA error 999"),
    ],
)
def test_the_error_says_whether_the_driver_or_the_device_is_missing(
    monkeypatch, status, driver, cause
):
    count = partial(fail_with, cupy.CUDARuntimeError(status))
    install(monkeypatch, None, getDeviceCount=count, driverGetVersion=lambda: driver)
    assert_unavailable(cause)


def test_a_missing_compiler_is_named(monkeypatch):
    install(monkeypatch, partial(fail_with, OSError("libnvrtc.so.13 not found")))
    assert_unavailable(r"Emulator could not run the kernels.*libnvrtc.*\[cuda13\]")


def test_a_working_device_is_described(device):
    assert device.name in describe()["GPU"]
    assert describe()["GPU self-test"] == "passed"


def test_a_card_without_tensor_cores_takes_the_plain_screen(monkeypatch, emulated_kernels):
    def kernel(name):
        assert name not in TENSOR_KERNELS
        return emulated_kernels(name)

    turing = {"name": b"T4", "totalGlobalMem": 16 << 30, "major": 7, "multiProcessorCount": 40}
    install(monkeypatch, kernel, getDeviceProperties=lambda index: turing)
    assert describe() == {"GPU": "T4, 16 GiB, float32 screen", "GPU self-test": "passed"}


def test_a_failed_self_test_raises_for_gpu_and_warns_for_auto(monkeypatch, emulated_kernels):
    def kernel(name):
        return (
            (lambda *launch, shared_mem: None) if name == "prove_scores" else emulated_kernels(name)
        )

    install(monkeypatch, kernel)
    assert describe()["GPU self-test"].startswith("failed: wrong labels at 72 columns")
    with pytest.raises(GpuUnavailableError, match="self-test of Emulator failed"):
        KMeans(2, backend="gpu").fit(X)
    with pytest.warns(RuntimeWarning, match="self-test of Emulator failed.*Using the CPU"):
        model = KMeans(2, random_state=0).fit(cupy.asarray(X))
    assert model.backend_ == "cpu"
    assert_array_equal(model.labels_, KMeans(2, random_state=0).fit(X).labels_)


@pytest.mark.parametrize(
    ("sound", "faulty"),
    [("a[m], b[2], b[3]", "a[m], b[3], b[2]"), ("0x1.4p-23f", "0")],
    ids=["swapped operands", "rounding beyond the bound"],
)
def test_the_self_test_would_notice_a_faulty_tensor_core(tmp_path, sound, faulty):
    require_gcc()
    text = kernel_text().replace(sound, faulty)
    assert "bounds at 200 columns" in wrong_answers(emulated_device(build(tmp_path, text=text)))


def test_auto_keeps_host_data_on_the_cpu_until_a_device_has_passed(device, small_jobs_repay):
    assert KMeans(10).fit(X).backend_ == "cpu"


def test_auto_then_sends_only_jobs_that_repay_it(device, proven):
    assert KMeans(10).fit(X).backend_ == "gpu"
    assert KMeans(10).fit(X[:100]).backend_ == "cpu"
    assert KMeans(2).fit(X.repeat(10, axis=0)).backend_ == "cpu"


def test_auto_then_keeps_back_what_would_not_fit(device, proven, monkeypatch):
    monkeypatch.setattr(choice, "current_device", lambda: device._replace(memory=X.nbytes))
    assert KMeans(10).fit(X).backend_ == "cpu"


@pytest.mark.filterwarnings("error")
def test_auto_then_says_nothing_where_there_is_no_gpu(proven, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert KMeans(10).fit(X).backend_ == "cpu"
