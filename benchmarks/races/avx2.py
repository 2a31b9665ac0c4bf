"""20 iterations in float32, with every contestant held to AVX2."""

from functools import partial

import numpy as np

from benchmarks.machine import vector_kernels
from benchmarks.peers import PEERS
from benchmarks.races.iterations import measure
from benchmarks.session import Session
from benchmarks.standard import race_workloads
from benchmarks.timing import warmed

ENVIRONMENT = {
    "NUMBA_CPU_NAME": "haswell",
    # Given only the name, Numba would still add every feature of the host.
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+popcnt,+sse4.2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def run(session: Session) -> None:
    warmed(session.contestants(PEERS), np.dtype(np.float32))
    for library, kernel in vector_kernels().items():
        if kernel not in ("AVX2", "Haswell"):
            print(f"{library} cannot be held to AVX2, and runs {kernel}.")
    race_workloads(session, "avx2", partial(measure, session, "float32"))
