"""The most arithmetic and memory traffic that this machine's cores sustain together."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.timing import best_time
from kmeans_accel.backends.cpu.chip import LANES, VNNI
from kmeans_accel.backends.cpu.native import F32, I32, U8, Bundle, Kernel, aligned
from kmeans_accel.backends.cpu.operations import Site, operation
from kmeans_accel.backends.cpu.simd import load, multiply_add, store
from kmeans_accel.backends.cpu.threads import Team

# Independent totals: enough to hide the latency of two units, and few enough to stay in registers.
_CHAINS = 12
_WIDE = _CHAINS * LANES
_STEPS = 1_000_000
_BLOCKS_PER_THREAD = 32
# Several times any cache.
_STREAM_BYTES = 1 << 30
_BLOCK_FLOATS = 1 << 18
_STRIDE = 4 * LANES


class Peaks(NamedTuple):
    """Per second. A multiply-add counts as two operations."""

    read_bytes: float
    float32_operations: float
    int8_operations: float | None


class _Buffers(Bundle):
    floats: F32
    words: I32
    float_totals: F32
    word_totals: I32


@Kernel
def _read(job: _Buffers, block: int, scratch: U8) -> None:
    totals = load(job.float_totals, block * _WIDE, _STRIDE)
    for index in range(block * _BLOCK_FLOATS, (block + 1) * _BLOCK_FLOATS, _STRIDE):
        totals += load(job.floats, index, _STRIDE)
    store(job.float_totals, block * _WIDE, totals)


@Kernel
def _multiply_floats(job: _Buffers, block: int, scratch: U8) -> None:
    totals, factor = load(job.float_totals, block * _WIDE, _WIDE), job.floats[0]
    for _ in range(_STEPS):
        totals = multiply_add(totals, factor, factor)
    store(job.float_totals, block * _WIDE, totals)


@operation(lambda totals, left, right: totals)
def _add_byte_products(site: Site, totals: Any, left: Any, right: Any) -> Any:
    """One VNNI instruction for each register of the totals."""
    builder, name = site.builder, f"llvm.x86.avx512.vpdpbusd.{32 * LANES}"
    for first in range(0, _WIDE, LANES):
        lanes = [left.type.element(lane) for lane in range(first, first + LANES)]
        register = builder.shuffle_vector(totals, totals, left.type(lanes))
        register = site.call(name, left.type, register, left, right)
        padded = builder.shuffle_vector(register, register, totals.type([*range(LANES)] * _CHAINS))
        picks = [lane + _WIDE * (first <= lane < first + LANES) for lane in range(_WIDE)]
        totals = builder.shuffle_vector(totals, padded, totals.type(picks))
    return totals


@Kernel
def _multiply_bytes(job: _Buffers, block: int, scratch: U8) -> None:
    totals, factors = load(job.word_totals, block * _WIDE, _WIDE), load(job.words, 0, LANES)
    for _ in range(_STEPS):
        totals = _add_byte_products(totals, factors, factors)
    store(job.word_totals, block * _WIDE, totals)


def measure_peaks() -> Peaks:
    team, floats = Team(None), aligned(_STREAM_BYTES // 4, np.float32, 0.5)
    read_blocks, blocks = len(floats) // _BLOCK_FLOATS, _BLOCKS_PER_THREAD * team.size
    job = _Buffers(
        floats=floats,
        words=aligned(LANES, np.int32, 0x01020304),
        float_totals=aligned(max(read_blocks, blocks) * _WIDE, np.float32, 1),
        word_totals=aligned(blocks * _WIDE, np.int32, 1),
    )

    def blocks_per_second(kernel: Kernel, count: int) -> float:
        team.run(kernel, job, count, cost=_BLOCK_FLOATS)
        return count / best_time(lambda: team.run(kernel, job, count, cost=_BLOCK_FLOATS))[0]

    operations = 2 * _WIDE * _STEPS
    return Peaks(
        4 * _BLOCK_FLOATS * blocks_per_second(_read, read_blocks),
        operations * blocks_per_second(_multiply_floats, blocks),
        4 * operations * blocks_per_second(_multiply_bytes, blocks) if VNNI else None,
    )
