"""What the chip that Numba compiles for can do."""

from llvmlite import binding
from numba import config

_FEATURES = frozenset(
    (
        binding.get_host_cpu_features().flatten()
        if config.CPU_FEATURES is None
        else config.CPU_FEATURES
    ).split(",")
)
_AVX512 = {"+avx512f", "+avx512bw"} <= _FEATURES
_AVX2 = "+avx2" in _FEATURES and bool(config.ENABLE_AVX)

LANES = 16 if _AVX512 and _AVX2 else 8 if _AVX2 else 4
"""float32 values in a vector register."""

VNNI = ("+avx512vnni" if LANES == 16 else "+avxvnni") in _FEATURES and _AVX2
"""Whether one instruction adds up four byte products in each lane."""

MULTIPLIES_BYTES = _AVX2
"""Whether the int8 screen is faster than float32: with VNNI or, in three steps, without."""


def describe() -> dict[str, str]:
    """The chip and the vector code in use, for people."""
    family = {16: "AVX-512", 8: "AVX2", 4: "portable"}[LANES]
    screen = "int8 (VNNI)" if VNNI else "int8" if MULTIPLIES_BYTES else "float32"
    return {
        "chip": config.CPU_NAME or binding.get_host_cpu_name(),
        "vector width": f"{32 * LANES} bits ({family})",
        "screen": screen,
    }
