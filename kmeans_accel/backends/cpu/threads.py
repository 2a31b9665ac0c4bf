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
from functools import cache, cached_property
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
from kmeans_accel.backends.cpu.operations import call, fetch_add
from kmeans_accel.backends.cpu.simd import minimum

# In cycles. Waking a thread pays from about 25 µs of work for it.
_WORK_PER_THREAD = 100_000
# A kernel cannot be interrupted, so a launch returns to Python after about this much per thread.
_WORK_PER_LAUNCH = 200_000_000
# Claims per thread and launch: enough to even out the load, too few to contend for the counter.
_CLAIMS = 32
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
def _drain(kernel: int, job: U8, counter: I64, stop: int, claim: int, scratch: U8) -> None:
    while True:
        first = fetch_add(counter, claim)
        if first >= stop:
            return
        for block in range(first, minimum(first + claim, stop)):
            call(kernel, job, block, scratch)


def _drain_on_threads(
    drain: int,
    kernel: int,
    job: int,
    counter: int,
    stop: int,
    claim: int,
    scratch: int,
    scratch_size: int,
    threads: int,
) -> None:
    for thread in numba.prange(threads):
        call(drain, kernel, job, counter, stop, claim, scratch + np.int64(thread) * scratch_size)


@cache
def _drain_here() -> Callable[..., None]:
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 6)(_drain.address)


@cache
def _drain_in_parallel() -> Callable[..., None]:
    signature = numba.void(*[numba.int64] * 9)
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
        self._counter = ctypes.c_int64()
        self._counter_address = ctypes.addressof(self._counter)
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
            self._counter.value, counter = first, self._counter_address
            _drain_here()(kernel.address, job.address, counter, blocks, 1, self._scratch_address)
            return
        scratch_size = padded(scratch_size, LINE)
        if self._scratch_size < threads * scratch_size:
            self._scratch_size = max(threads * scratch_size, _LEAST_SCRATCH)
            self._scratch = aligned(self._scratch_size, np.uint8)
            self._scratch_address = address_of(self._scratch)
        batch = threads * (1 + int(_WORK_PER_LAUNCH / cost))
        while first < blocks:
            stop = first + batch if first + batch < blocks else blocks
            claim = 1 + (stop - first) // (threads * _CLAIMS)
            self._counter.value, first = first, stop
            task = kernel.address, job.address, self._counter_address, stop, claim
            if threads == 1:
                _drain_here()(*task, self._scratch_address)
            else:
                self._spread(task, scratch_size, threads)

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
                drain(_drain.address, *task, self._scratch_address, scratch_size, threads)
            finally:
                if threads != callers_count:
                    numba.set_num_threads(callers_count)
        finally:
            _numba_pool.release()

    def _spread_over_python(self, task: tuple[int, ...], scratch_size: int, threads: int) -> None:
        drain, pool = _drain_here(), _python_pool(os.getpid())
        scratches = [self._scratch_address + thread * scratch_size for thread in range(threads)]
        others = [pool.submit(drain, *task, scratch) for scratch in scratches[1:]]
        try:
            drain(*task, scratches[0])
        finally:
            # The arrays must outlive every thread that reads them, even after Ctrl-C.
            for other in others:
                if not other.cancel():
                    other.result()
