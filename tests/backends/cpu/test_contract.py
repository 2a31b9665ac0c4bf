"""The contract on each of the CPU's paths, forced, so that small inputs reach them all."""

import numpy as np
import pytest

from kmeans_accel.backends.cpu import merging, rows, sums, threads
from kmeans_accel.backends.cpu.direct import DirectPath
from kmeans_accel.backends.cpu.frame import frame_of
from kmeans_accel.backends.cpu.narrow import path as narrow
from kmeans_accel.backends.cpu.narrow import tiles as narrow_tiles
from kmeans_accel.backends.cpu.wide import path as wide
from tests.backends.contract import Contract


def forced(path_class):
    return lambda team, source, job: path_class(
        team, source, frame_of(team, source, job.fitting), job
    )


NARROW, WIDE = (
    (rows, "choose_path", forced(narrow.NarrowPath)),
    (rows, "choose_path", forced(wide.WidePath)),
)
MANY = [WIDE, (wide, "are_few", lambda d, k: False)]
SORTED = [
    (narrow, "_SORT_FOR_FIT", 0),
    (narrow, "_SORT_FOR_PASS", 0),
    (narrow, "_USELESS_PRUNING", 2),
]
SMALL_SLABS = [(narrow, "_LEAST_SLAB_ROWS", 1024), (narrow, "_SLAB_ROWS_PER_CENTER", 0)]
# Patch only names that Python reads: a kernel would carry the patched value into the cache.
SETTINGS = {
    "chosen": [],
    "direct": [(rows, "choose_path", lambda team, source, job: DirectPath(team, source))],
    "narrow": [NARROW, (narrow, "_SORT_FOR_FIT", np.inf), (narrow, "_SORT_FOR_PASS", np.inf)],
    "narrow sorted": [NARROW, *SORTED, *SMALL_SLABS],
    "narrow unkept": [NARROW, (narrow, "memory_allowance", lambda source, job: 0)],
    "wide": [WIDE, (wide, "_TRIAL_BLOCKS", 1)],
    "wide int8": [*MANY, (wide.WidePath, "suited_screen", lambda self, screen, *counts: screen)],
    "wide float32": [*MANY, (wide, "MULTIPLIES_BYTES", False)],
    "wide one bound": [WIDE, (wide, "memory_allowance", lambda source, job: 0)],
    "merged": [
        (merging, "_LEAST_ROWS", 0),
        (merging, "_SAMPLE_REPEATS", 0),
        (merging, "_SLAB_ROWS", 500),
    ],
}


@pytest.fixture(params=SETTINGS)
def prepare(request, monkeypatch):
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 5000)
    monkeypatch.setattr(sums, "_SLAB_ROWS", 256)
    monkeypatch.setattr(sums, "_SLAB_ROWS_PER_CLUSTER", 16)
    for setting in SETTINGS[request.param]:
        monkeypatch.setattr(*setting)
    return rows.CpuRows


class TestCpu(Contract):
    seeds = range(2)
    most_rows, most_columns, most_centers = 2400, narrow_tiles.MOST_COLUMNS, 130
