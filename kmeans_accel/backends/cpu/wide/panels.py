"""Centres packed side by side in panels, and the screen of listed rows against one panel."""

from typing import Any

import numpy as np

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.frame import WILD
from kmeans_accel.backends.cpu.native import F32, I32, U8, Bundle, Kernel, helper
from kmeans_accel.backends.cpu.operations import at, call, local, present, view
from kmeans_accel.backends.cpu.products import PANEL, ROWS, multiply_tile
from kmeans_accel.backends.cpu.simd import convert, least_of_each, load, multiply_add, store
from kmeans_accel.backends.cpu.wide.words import FACTS, NORM, RESIDUAL, SCALE, SQUARE, Packing

WILD_CENTER = 32 * WILD
"""From this norm on, a centre is known only to lie over half of it from every tame row."""

ABSENT = 1e37
"""The score of a panel's unused lanes."""

_FACTOR, BASE, _BY_RESIDUAL, _BY_NORM, WIDTH, _BIAS = (line * PANEL for line in range(6))
TERMS = 6 * PANEL
"""Values per panel: a line of each of the terms above."""
FOLDED = 8
"""ROWS, rounded up to a power of two."""
_PRODUCTS = FOLDED * PANEL


class Panels(Bundle):
    packing: Packing
    count: int
    singles: F32
    """The centres as float32, if the rows are read so too."""
    rounds: int
    """Whether `singles` are rounded from float64 directions."""
    single_rows: int
    slots: int
    members: I32
    """The centre in each slot. A slot that repeats the one before it is unused."""
    words: I32
    """By panel, word and lane."""
    terms: F32
    rounding: float
    row_bias: int
    drifts: F32
    """By centre: 0 if it has not changed since it was packed. None to pack them all."""
    buffer_size: int
    screen: Kernel


@Kernel
def pack_panel(job: Panels, panel: int, scratch: U8) -> None:
    packing, depth = job.packing, job.packing.depth
    words, facts = view(at(scratch, job.buffer_size), np.int32), local(np.float32, FACTS)
    for lane in range(PANEL):
        slot, terms = panel * PANEL + lane, at(job.terms, panel * TERMS + lane)
        if slot >= job.slots or (slot and job.members[slot] == job.members[slot - 1]):
            terms[BASE] = ABSENT
            continue
        if present(job.drifts) and job.drifts[job.members[slot]] == 0:
            continue
        call(packing.pack, packing, np.int64(job.members[slot]), words, facts, scratch)
        for word in range(depth):
            job.words[(panel * depth + word) * PANEL + lane] = words[word]
        level_sum = 0
        for column in range(4 * depth if job.row_bias else 0):
            level_sum += view(words, np.int8)[column]
        view(terms, np.int32)[_BIAS] = level_sum * job.row_bias
        tame = facts[SQUARE] < np.inf
        terms[_FACTOR] = -2 * facts[SCALE]
        terms[BASE] = facts[SQUARE] * (1 - job.rounding) if tame else (WILD_CENTER / 2) ** 2
        terms[_BY_RESIDUAL] = -2 * (facts[NORM] + facts[RESIDUAL])
        terms[_BY_NORM] = -2 * facts[RESIDUAL]
        terms[WIDTH] = 2 * job.rounding * facts[SQUARE]


def _screen_kernel(dtype: type[np.number[Any]]) -> Kernel:
    quantised = dtype is np.int32

    def screen(
        job: Panels,
        panel: int,
        words: I32,
        facts: F32,
        members: I32,
        count: int,
        upcoming: U8,
        stride: int,
        scores: F32,
        least_scores: F32,
    ) -> None:
        """Score `members[:count]`, which must be followed by 16 more valid entries.

        A score is a lower bound on the squared distance, but for the row's own term.
        """
        depth, terms = job.packing.depth, at(job.terms, panel * TERMS)
        rows, centers = view(words, dtype), view(at(job.words, panel * depth * PANEL), dtype)
        products, leasts = local(dtype, _PRODUCTS), local(np.float32, FOLDED)
        tile_scores = view(products, np.float32)
        for first in range(0, count, ROWS):
            if job.slots - panel * PANEL <= LANES:
                multiply_tile(
                    rows, at(members, first), depth, centers, products, 1, upcoming, stride
                )
            else:
                multiply_tile(
                    rows, at(members, first), depth, centers, products, 2, upcoming, stride
                )
            for r in range(ROWS):
                product, score = load(products, r * PANEL, PANEL), load(terms, BASE, PANEL)
                member = members[first + r]
                if quantised:
                    row = at(facts, member * FACTS)
                    unbiased = convert(product - load(view(terms, dtype), _BIAS, PANEL), np.float32)
                    score = multiply_add(load(terms, _BY_RESIDUAL, PANEL), row[RESIDUAL], score)
                    score = multiply_add(load(terms, _BY_NORM, PANEL), row[NORM], score)
                    score = multiply_add(unbiased * load(terms, _FACTOR, PANEL), row[SCALE], score)
                else:
                    score = multiply_add(convert(product, np.float32), -2, score)
                store(scores, member * PANEL, score)
                store(tile_scores, r * PANEL, score)
            store(leasts, 0, least_of_each(tile_scores, FOLDED, PANEL))
            for r in range(ROWS):
                least_scores[members[first + r]] = leasts[r]

    return Kernel(screen, dtype.__name__)


screen_bytes, screen_floats = _screen_kernel(np.int32), _screen_kernel(np.float32)


@helper
def upper_scores(job: Panels, panel: int, row: F32, scores: Any) -> Any:
    """The upper bounds that go with these scores, but for the row's own term."""
    terms = at(job.terms, panel * TERMS)
    margin = load(terms, _BY_RESIDUAL, PANEL) * row[RESIDUAL]
    margin = multiply_add(load(terms, _BY_NORM, PANEL), row[NORM], margin)
    return multiply_add(margin, -2, scores + load(terms, WIDTH, PANEL))
