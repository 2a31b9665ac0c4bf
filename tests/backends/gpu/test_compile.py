"""What NVIDIA's own compiler says of the kernels. It needs no device."""

import re
from functools import cache
from importlib import import_module

import pytest
from numpy.lib.recfunctions import repack_fields

from kmeans_accel.backends.gpu import source
from tests.backends.gpu.tools import require

ARCHITECTURES = ["75", "80", "90", "120"]
TENSOR_KERNELS = {
    *(
        "pack_halves",
        "screen_tensor",
        "gather_halves",
        "prove_stirred",
        "prove_scores",
        "fill_shortlists",
        "decide_shortlists",
    )
}


@cache
def compiled(text, architecture):
    """NVRTC's log and PTX, under the options that CuPy would use. An error gives no PTX."""
    try:
        nvrtc = import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        require(False, "NVRTC (the packages cuda-bindings and cuda-toolkit[nvrtc])")
    options = [*source.OPTIONS, f"-arch=sm_{architecture}", "-ftz=true", "--ptxas-options=-v"]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], [])
    (error,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(str.encode, options)))
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    ptx = bytearray(0 if error else nvrtc.nvrtcGetPTXSize(program)[1])
    if ptx:
        nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(program)
    return log.decode(), ptx.decode()


def layout_assertions(layout=source.layout):
    """C++ that compiles only if the launcher lays out every argument as the kernels read it."""
    lines = [
        "template <class A, class B> constexpr bool same = false;",
        "template <class A> constexpr bool same<A, A> = true;",
    ]
    types = set()
    for name, parameters in source.kernels().items():
        declared = [parameter.declared for parameter in parameters]
        lines.append(f"static_assert(same<decltype({name}), void({', '.join(declared)})>);")
        types.update(declared)
    while types:
        struct = types.pop()
        lines.append(f"static_assert(sizeof({struct}) == {layout(struct).itemsize});")
        for name, declared, *_ in source.members(struct):
            offset = layout(struct).fields[name][1]
            lines.append(f"static_assert(same<decltype({struct}::{name}), {declared}>);")
            lines.append(f"static_assert((u64)__INTADDR__(&(({struct}*)0)->{name}) == {offset});")
            types.add(declared)
    return "\n".join(lines)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles_with_its_variables_in_registers(architecture):
    log, ptx = compiled(source.program(), architecture)
    assert ptx, log
    memory = dict(re.findall(r"Function properties for (\w+)\n(.*)", log))
    expected = set(source.kernels()) - (TENSOR_KERNELS if architecture == "75" else set())
    assert expected == set(re.findall(r"\.entry (\w+)", ptx))
    for name in expected:
        assert re.findall(r"\d+", memory[name]) == ["0", "0", "0"], f"{name}: {memory[name]}"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_sum_uses_a_float_atomic(architecture):
    atomics = re.findall(r"\b(?:atom|red)\.\S+", compiled(source.program(), architecture)[1])
    assert atomics
    assert [name for name in atomics if not re.search(r"\.[us](32|64)$", name)] == []


@pytest.mark.parametrize("kernel", ["take_rows", "measure_own", "transform", "commit_center"])
def test_exact_kernels_neither_fuse_nor_flush_to_zero(kernel):
    _, ptx = compiled(source.program(), "90")
    body = ptx.split(f".entry {kernel}(")[1].split(".entry")[0]
    assert "cvt.f64.f32" in body
    assert not re.search(r"\.ftz|fma\.", body)


def test_the_launcher_lays_out_arguments_as_the_compiler_does():
    log, ptx = compiled(source.program() + layout_assertions(), "80")
    assert ptx, log


def test_a_wrong_layout_would_be_noticed():
    def without_padding(declared):
        return repack_fields(source.layout(declared))

    log, _ = compiled(source.program() + layout_assertions(without_padding), "80")
    assert "static assertion failed" in log
