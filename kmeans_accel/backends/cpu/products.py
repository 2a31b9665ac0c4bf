"""The register tile: a few rows times a panel of centres, in int8, float32 or float64."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from kmeans_accel.backends.cpu.chip import LANES, VNNI
from kmeans_accel.backends.cpu.native import LINE
from kmeans_accel.backends.cpu.operations import INT64, Site, emit_prefetch, no_result, operation
from kmeans_accel.backends.cpu.simd import broadcast, suffix, vector_address

PANEL = 2 * LANES
"""Centres in a panel of 32-bit words: two registers. Of float64, a panel holds half as many."""

ROWS = 8 if LANES == 16 else 5
"""Rows in a tile. Their totals, the panel's two registers and three spare fill 16 registers;
with 32 registers, eight row addresses are the limit."""

ROW_LEVELS = 127 if VNNI else 63
"""The largest quantised row value. Without VNNI two products must fit in 16 bits."""


def _multiply_add(site: Site, totals: Any, row: Any, centers: Any) -> Any:
    """An int32 lane packs four unsigned bytes of the row, or four signed bytes of a centre."""
    builder, result, width = site.builder, totals.type, 32 * LANES
    if not isinstance(result.element, ir.IntType):
        return site.call(f"llvm.fmuladd.{suffix(result)}", result, row, centers, totals)
    if VNNI:
        return site.call(f"llvm.x86.avx512.vpdpbusd.{width}", result, totals, row, centers)
    octets, shorts = (ir.VectorType(ir.IntType(size), width // size) for size in (8, 16))
    add_pairs, add_quads = (
        ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")
        if LANES == 16
        else ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")
    )
    operands = (builder.bitcast(operand, octets) for operand in (row, centers))
    pairs = site.call(f"llvm.x86.{add_pairs}", shorts, *operands)
    quads = site.call(f"llvm.x86.{add_quads}", result, pairs, shorts([1] * shorts.count))
    return builder.add(totals, quads)


@contextmanager
def _plain_loop(builder: Any, start: Any, stop: Any) -> Iterator[Any]:
    """A loop of one turn or more that LLVM may not unroll, which would spill row addresses."""
    counter = cgutils.alloca_once(builder, INT64)
    body, after = builder.append_basic_block("turn"), builder.append_basic_block("turned")
    builder.store(start, counter)
    builder.branch(body)
    builder.position_at_end(body)
    yield builder.load(counter)
    builder.store(builder.add(builder.load(counter), INT64(1)), counter)
    back = builder.cbranch(builder.icmp_signed("<", builder.load(counter), stop), body, after)
    module = builder.module
    # A loop's hints are a list that starts with itself.
    hints = module.add_metadata([f"loop {len(module.metadata)}"])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]))
    back.set_metadata("llvm.loop", hints)
    builder.position_at_end(after)


@operation(no_result)
def multiply_tile(
    site: Site,
    rows: Any,
    members: Any,
    depth: Any,
    panel: Any,
    out: Any,
    registers: Any,
    upcoming: Any,
    stride: Any,
) -> None:
    """Write the products of rows `members[:ROWS]` with a panel to `out`, row by row.

    A row is `depth` words, and a panel is `depth` lines of two registers. If the constant
    `registers` is 1, only the first is multiplied and the other gives zeros. Meanwhile, unless the
    stride is 0, `depth` words at `upcoming + member * stride` are prefetched for the next members.
    """
    builder = site.builder
    lanes = 32 * LANES // site.signature.args[0].dtype.bitwidth
    vector_type = ir.VectorType(rows.type.pointee, lanes)
    used = range(site.signature.args[5].literal_value)

    def member(r: int) -> Any:
        return builder.sext(builder.load(builder.gep(members, [INT64(r)])), INT64)

    starts = [builder.gep(rows, [builder.mul(member(r), depth)]) for r in range(ROWS)]
    # Python's loops unroll the tile, and LLVM then keeps every total in a register.
    totals = [
        [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(2)] for _ in starts
    ]
    line_words = INT64(LINE * 8 // site.signature.args[0].dtype.bitwidth)
    with cgutils.for_range_slice(builder, INT64(0), depth, line_words) as (first_word, _):
        with builder.if_then(builder.icmp_signed("!=", stride, INT64(0))):
            for r in range(ROWS, 2 * ROWS):
                row = builder.gep(upcoming, [builder.mul(member(r), stride)])
                emit_prefetch(site, builder.gep(builder.bitcast(row, rows.type), [first_word]), 2)
        stop = builder.add(first_word, line_words)
        stop = builder.select(builder.icmp_signed("<", stop, depth), stop, depth)
        with _plain_loop(builder, first_word, stop) as word:
            line = builder.gep(panel, [builder.mul(word, INT64(2 * lanes))])
            centers = [
                builder.load(vector_address(builder, line, INT64(v * lanes), vector_type), align=1)
                for v in used
            ]
            for start, row_totals in zip(starts, totals, strict=True):
                cell = broadcast(builder, builder.load(builder.gep(start, [word])), lanes)
                for v in used:
                    updated = _multiply_add(site, builder.load(row_totals[v]), cell, centers[v])
                    builder.store(updated, row_totals[v])
    for position, each in enumerate(each for row_totals in totals for each in row_totals):
        target = vector_address(builder, out, INT64(position * lanes), vector_type)
        builder.store(builder.load(each), target, align=1)
