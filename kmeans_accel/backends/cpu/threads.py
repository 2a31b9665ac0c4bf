"""The one place that decides about threads.

Work is cut into blocks by the data alone, and threads claim blocks as they come free. So a result
cannot depend on the thread count, provided that each block writes only its own outputs.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path

import joblib
import numba
import numpy as np
from threadpoolctl import threadpool_limits

from kmeans_accel.backends.cpu.native import (
    I64,
    LINE,
    U8,
    Bundle,
    Kernel,
    address_of,
    aligned,
    compile_cached,
    compiling,
    padded,
)
from kmeans_accel.backends.cpu.operations import at, call, fetch_add
from kmeans_accel.backends.cpu.simd import minimum

# In cycles. Waking a thread pays from about 25 µs of work for it.
_WORK_PER_THREAD = 100_000
# A kernel cannot be interrupted, so a launch returns to Python after about this much per thread.
_WORK_PER_LAUNCH = 200_000_000
# Claims per thread and launch: enough to even out the load, too few to contend for the counter.
_CLAIMS = 32
# Shares lie a cache line apart.
_SHARE_WORDS = LINE // 8
# Enough for a small job never to ask twice.
_LEAST_SCRATCH = 64 << 10

# Numba's workqueue layer aborts if two threads enter it, and GNU OpenMP kills a forked child that
# does. Whoever cannot take this lock runs the same kernels on Python's threads.
_numba_pool = threading.Lock()
if sys.platform == "linux":
    # The kernel's flag for a process that was forked and has run no new program since.
    with suppress(OSError):
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & 0x40:
            _numba_pool.acquire()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _numba_pool.acquire(blocking=False))


def default_threads() -> int:
    """As many as the CPU quota, the affinity mask and `OMP_NUM_THREADS` allow."""
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested) > 0:
        return min(int(requested), _usable_cores())
    return _usable_cores()


def _usable_cores() -> int:
    mask = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return min(_cores_within_quota(len(mask)), numba.config.NUMBA_NUM_THREADS)


@cache
def _cores_within_quota(cores_in_mask: int) -> int:
    """Cached for each size of the affinity mask, since it reads files."""
    return int(joblib.cpu_count())


@Kernel
def _run_blocks(kernel: int, job: U8, first: int, stop: int, scratch: U8) -> None:
    for block in range(first, stop):
        call(kernel, job, block, scratch)


@Kernel
def _drain(
    kernel: int, job: U8, shares: I64, threads: int, claim: int, own: int, scratch: U8
) -> None:
    """A thread's own share comes first, since its cache may still hold that from the last pass."""
    for turn in range(own, own + threads):
        share = at(shares, turn % threads * _SHARE_WORDS)
        while share[0] < share[1]:
            first = fetch_add(share, claim)
            for block in range(first, minimum(first + claim, share[1])):
                call(kernel, job, block, scratch)


def _drain_on_threads(
    drain: int,
    kernel: int,
    job: int,
    shares: int,
    threads: int,
    claim: int,
    scratch: int,
    scratch_size: int,
) -> None:
    for thread in numba.prange(threads):
        own = np.int64(thread)
        call(drain, kernel, job, shares, threads, claim, own, scratch + own * scratch_size)


@lru_cache(256)
def _dealt(first: int, stop: int, threads: int) -> bytes:
    """Each thread's next block and the end of its share."""
    shares = np.zeros((threads, _SHARE_WORDS), np.int64)
    shares[:, :2] = first + (stop - first) * (np.arange(threads)[:, None] + [0, 1]) // threads
    return shares.tobytes()


@cache
def _from_python(kernel: Kernel, arguments: int) -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(kernel.address)


@cache
def _drain_in_parallel() -> Callable[..., None]:
    signature = numba.void(*[numba.int64] * 8)
    # Starting Numba's pool overwrites the thread count of an OpenMP runtime that it shares.
    with compiling, threadpool_limits(limits=None):
        numba.get_num_threads()
        return compile_cached(
            numba.njit, _drain_on_threads, "", signature, parallel=True, nogil=True
        )


@cache
def _python_pool(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="kmeans-accel", max_workers=os.cpu_count())


class Team:
    """The threads of one fit or prediction, and their scratch memory."""

    def __init__(self, n_threads: int | None) -> None:
        self._requested = n_threads
        self._scratch_size = self._scratch_address = 0

    @cached_property
    def size(self) -> int:
        return default_threads() if self._requested is None else int(self._requested)

    def run(
        self,
        kernel: Kernel,
        job: Bundle,
        blocks: int,
        cost: float,
        scratch_size: int = 0,
        first: int = 0,
    ) -> None:
        """Call `kernel(job, block, scratch)` for each block in `range(first, blocks)`.

        `cost` is a rough count of cycles per block. Each thread has `scratch_size` bytes to itself.
        """
        work, threads = (blocks - first) * cost, 1
        if work >= 2 * _WORK_PER_THREAD:
            threads = min(self.size, blocks - first, int(work) // _WORK_PER_THREAD)
        elif scratch_size <= self._scratch_size:
            # A small fit is mostly launches, so these take the shortest way.
            _from_python(_run_blocks, 5)(
                kernel.address, job.address, first, blocks, self._scratch_address
            )
            return
        scratch_size = padded(scratch_size, LINE)
        if self._scratch_size < threads * scratch_size:
            self._scratch_size = max(threads * scratch_size, _LEAST_SCRATCH)
            self._scratch = aligned(self._scratch_size, np.uint8)
            self._scratch_address = address_of(self._scratch)
        batch = threads * (1 + int(_WORK_PER_LAUNCH / cost))
        while first < blocks:
            stop = first + batch if first + batch < blocks else blocks
            if threads == 1:
                run = _from_python(_run_blocks, 5)
                run(kernel.address, job.address, first, stop, self._scratch_address)
            else:
                shares = ctypes.create_string_buffer(_dealt(first, stop, threads))
                claim = 1 + (stop - first) // (threads * _CLAIMS)
                task = kernel.address, job.address, ctypes.addressof(shares), threads, claim
                self._spread(task, scratch_size, threads)
            first = stop

    def _spread(self, task: tuple[int, ...], scratch_size: int, threads: int) -> None:
        if threads > numba.config.NUMBA_NUM_THREADS or not _numba_pool.acquire(blocking=False):
            self._spread_over_python(task, scratch_size, threads)
            return
        try:
            drain = _drain_in_parallel()
            callers_count = numba.get_num_threads()
            try:
                if threads != callers_count:
                    numba.set_num_threads(threads)
                drain(_drain.address, *task, self._scratch_address, scratch_size)
            finally:
                if threads != callers_count:
                    numba.set_num_threads(callers_count)
        finally:
            _numba_pool.release()

    def _spread_over_python(self, task: tuple[int, ...], scratch_size: int, threads: int) -> None:
        drain, pool = partial(_from_python(_drain, 7), *task), _python_pool(os.getpid())
        scratch = self._scratch_address
        others = [
            pool.submit(drain, own, scratch + own * scratch_size) for own in range(1, threads)
        ]
        try:
            drain(0, scratch)
        finally:
            # The arrays must outlive every thread that reads them, even after Ctrl-C.
            for other in others:
                if not other.cancel():
                    other.result()
