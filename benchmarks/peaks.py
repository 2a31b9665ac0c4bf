"""The most arithmetic and memory traffic that this machine's cores sustain together."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from benchmarks.timing import best_time
from kmeans_accel.backends.cpu.chip import LANES, VNNI
from kmeans_accel.backends.cpu.native import F32, I32, U8, Bundle, Kernel, aligned
from kmeans_accel.backends.cpu.operations import INT64, Site, at, no_result, operation
from kmeans_accel.backends.cpu.simd import load, store, suffix, vector_address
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


@operation(no_result)
def _multiply_in_registers(site: Site, totals: Any, factors: Any) -> None:
    """Repeat a multiply-add on each chain. An int32 lane stands for four bytes."""
    builder, vector = site.builder, factors.type
    of_bytes = isinstance(vector.element, ir.IntType)
    name = (
        f"llvm.x86.avx512.vpdpbusd.{32 * LANES}" if of_bytes else f"llvm.fmuladd.{suffix(vector)}"
    )
    homes = [vector_address(builder, totals, INT64(i), vector) for i in range(0, _WIDE, LANES)]
    chains = [cgutils.alloca_once_value(builder, builder.load(home)) for home in homes]
    with cgutils.for_range(builder, INT64(_STEPS)):
        for chain in chains:
            builder.store(site.call(name, vector, builder.load(chain), factors, factors), chain)
    for chain, home in zip(chains, homes, strict=True):
        builder.store(builder.load(chain), home)


@Kernel
def _multiply_floats(job: _Buffers, block: int, scratch: U8) -> None:
    _multiply_in_registers(at(job.float_totals, block * _WIDE), load(job.floats, 0, LANES))


@Kernel
def _multiply_bytes(job: _Buffers, block: int, scratch: U8) -> None:
    _multiply_in_registers(at(job.word_totals, block * _WIDE), load(job.words, 0, LANES))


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
