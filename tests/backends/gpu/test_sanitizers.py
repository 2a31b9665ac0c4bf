"""The kernels under AddressSanitizer and ThreadSanitizer, and proof that those would notice."""

import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.backends.gpu.emulator.build import build, kernel_text
from tests.backends.gpu.tools import sanitizer_runtime

BARRIER = re.compile(r"__sync(threads|warp)\(\);")
BARRIERS = range(len(BARRIER.findall(kernel_text())))
# Each fault: some code, with the guard in «», and what replaces the guard.
FAULTS = {
    "sifted rows past the end": ("lane, «count - 1»)", "count"),
    "queued rows past the end": ("«first + i * WARP + lane < count» &&", "true"),
    "teams past the end": ("«min(item, count - 1)»", "item"),
    "moves past the end": ("«min(batch * BATCH + i, length - 1)»", "length"),
    "surveyed rows past the end": ("strands, «X.n - 1»)", "X.n"),
    "boxed rows past the end": ("«min(position, n - 1)»", "position"),
    "boxed labels past the end": ("«position >= n» ||", "false"),
    "boxed centres past the end": ("«min(start + lane, k - 1)»", "start + lane"),
    "limbs past the cache": ("«limb < cached») {", "true"),
    "seeds of rows past the end": ("if («row < X.n»)", "true"),
    "seats past the end": ("«min(row, n - 1)»", "row"),
    "own distances past the end": ("member, «X.n - 1»)", "X.n"),
    "centres past the end": ("«j < count» ?", "true"),
    "distances past the end": ("«seat.real && first + j < centers.n»", "true"),
    "gains past the end": ("«candidate < candidates.n»", "true"),
    "columns past the end": ("«min(first + i, X.d - 1)»", "first + i"),
    "scored rows past the end": ("«position >= length»", "false"),
    "movers past the end": ("«i < count» ? movers", "true"),
    "fetched rows past the end": ("threadIdx.x, «length - 1»)", "length"),
    "fetched columns past the end": ("«from < rows.width»", "true"),
    "tiles past the end": ("if («start < length»)", "true"),
    "a shortlist that overflows": ("«place < SHORTLIST»", "true"),
    "limbs past the end": ("if («level >= 0»)", "true"),
    "a copy that is not awaited": ("«await_copies<STAGES - 2>()»", "await_copies<STAGES - 1>()"),
}


def with_faults(text):
    """One program with every fault, of which the variable FAULT switches on one."""
    for number, (marked, faulty) in enumerate(FAULTS.values(), start=len(BARRIERS)):
        before, guard, after = re.split("[«»]", marked)
        assert text.count(before + guard + after) == 1, marked
        switch = f"(fault == {number} ? {faulty} : {guard})"
        text = text.replace(before + guard + after, before + switch + after)
    numbers = iter(BARRIERS)
    text = BARRIER.sub(lambda m: f"if (fault != {next(numbers)}) {m[0]}", text)
    return f'static const int fault = atoi(getenv("FAULT"));\n{text}'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs the workload under a sanitizer, on the kernels as they are or with a fault."""

    @cache
    def library(sanitizer, faulty):
        text = with_faults(kernel_text()) if faulty else kernel_text()
        return build(tmp_path_factory.mktemp(sanitizer), sanitizer, text)

    def run(sanitizer, fault=None):
        environment = os.environ | {
            "LD_PRELOAD": sanitizer_runtime(sanitizer),
            "ASAN_OPTIONS": "detect_leaks=0:redzone=256",
            "TSAN_OPTIONS": "halt_on_error=1",
            "OPENBLAS_NUM_THREADS": "1",
            "FAULT": str(fault),
        }
        return subprocess.run(
            [
                sys.executable,
                *("-m", "tests.backends.gpu.workload"),
                library(sanitizer, fault is not None),
            ],
            cwd=Path(__file__).parents[3],
            env=environment,
            capture_output=True,
            text=True,
        )

    return run


def assert_caught(outcome):
    assert outcome.returncode
    signs = r"Sanitizer: (data race|heap-|SEGV|global-)|runtime error|emulator: |AssertionError"
    assert re.search(signs, outcome.stderr), outcome.stderr


@pytest.mark.parametrize("sanitizer", ["asan", "tsan"])
@pytest.mark.parametrize("fault", [None, -1], ids=["as shipped", "with every fault off"])
def test_the_kernels_are_clean(run, sanitizer, fault):
    outcome = run(sanitizer, fault)
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("barrier", BARRIERS)
def test_removing_any_barrier_is_caught(run, barrier):
    assert_caught(run("tsan", barrier))


@pytest.mark.parametrize("name", FAULTS)
def test_removing_a_guard_is_caught(run, name):
    assert_caught(run("asan", len(BARRIERS) + list(FAULTS).index(name)))
