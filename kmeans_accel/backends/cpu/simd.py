"""Vectors as values in kernels.

A vector may have any number of lanes: LLVM spreads it over as many registers as the chip needs.
Operators work lane by lane, and a number beside a vector is broadcast to it. `minimum`, `maximum`,
`where` and `sqrt` take plain numbers too.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from kmeans_accel.backends.cpu.chip import LANES
from kmeans_accel.backends.cpu.operations import (
    INT32,
    INT64,
    Function,
    Site,
    integer_result,
    no_result,
    operation,
)

HALF = LANES // 2
"""float64 values in a vector register."""

TILE = 4 * LANES
"""Rows that are handled as one vector, a row to a lane."""


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    first = builder.insert_element(empty, scalar, INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(INT32, lanes)(None))


def suffix(llvm_type: Any) -> str:
    """How the names of LLVM's intrinsics spell a type."""
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def _common(*operands: Any) -> Any:
    """The first vector's type or, among plain numbers, the first one's."""
    return next(
        (each for each in operands if isinstance(each, Vector)), types.unliteral(operands[0])
    )


def _coerce(site: Site, position: int, value: Any, target: Any) -> Any:
    given = site.signature.args[position]
    if isinstance(given, Vector):
        return value
    if not isinstance(target, Vector):
        return site.context.cast(site.builder, value, given, target)
    return broadcast(site.builder, _coerce(site, position, value, target.dtype), target.lanes)


def _operands(site: Site, *values: Any) -> list[Any]:
    target = _common(*site.signature.args)
    return [_coerce(site, position, value, target) for position, value in enumerate(values)]


def _is_float(value: Any) -> bool:
    return not isinstance(getattr(value.type, "element", value.type), ir.IntType)


def _compare(builder: Any, relation: str, left: Any, right: Any) -> Any:
    compare = builder.fcmp_ordered if _is_float(left) else builder.icmp_signed
    return compare(relation, left, right)


def _lesser(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, "<", left, right), left, right)


def _greater(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_compare(builder, ">", left, right), left, right)


def _extend(name: Function, emit: Function, gives_mask: bool = False) -> None:
    """Give a binary operator a meaning for vectors."""

    def result_type(*operands: Any) -> Any:
        if len(operands) != 2 or not isinstance(operands[0], Vector):
            return None
        return Vector(types.boolean, operands[0].lanes) if gives_mask else operands[0]

    def lower(site: Site, left: Any, right: Any) -> Any:
        return emit(site.builder, *_operands(site, left, right))

    operation(result_type, name, (Vector, types.Any))(lower)


def _extend_arithmetic(name: str, on_floats: str, on_integers: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, on_floats if _is_float(left) else on_integers)(left, right)

    _extend(getattr(operator, f"__{name}__"), emit)
    _extend(getattr(operator, f"__i{name}__"), emit)


def _extend_comparison(name: Function, relation: str) -> None:
    _extend(name, lambda builder, *sides: _compare(builder, relation, *sides), gives_mask=True)


_extend_arithmetic("add", "fadd", "add")
_extend_arithmetic("sub", "fsub", "sub")
_extend_arithmetic("mul", "fmul", "mul")
_extend_arithmetic("truediv", "fdiv", "sdiv")
_extend_arithmetic("and", "", "and_")
_extend_arithmetic("or", "", "or_")
_extend_arithmetic("xor", "", "xor")
_extend_arithmetic("rshift", "", "lshr")
_extend_comparison(operator.lt, "<")
_extend_comparison(operator.le, "<=")
_extend_comparison(operator.gt, ">")
_extend_comparison(operator.ge, ">=")
_extend_comparison(operator.eq, "==")
_extend_comparison(operator.ne, "!=")


def _lane_by_lane(intrinsic: str) -> Function:
    @operation(_common)
    def emit(site: Site, *values: Any) -> Any:
        name = f"llvm.{intrinsic}.{suffix(site.result)}"
        return site.call(name, site.result, *_operands(site, *values))

    return emit


multiply_add = _lane_by_lane("fmuladd")
"""a × b + c, fused where the chip can."""
fused_multiply_add = _lane_by_lane("fma")
"""a × b + c, with one rounding on every chip."""
sqrt = _lane_by_lane("sqrt")
absolute = _lane_by_lane("fabs")
rint = _lane_by_lane("rint")


@operation(_common)
def subtract_product(site: Site, left: Any, right: Any, minuend: Any) -> Any:
    """minuend - left × right, fused where the chip can."""
    left, right, minuend = _operands(site, left, right, minuend)
    name = f"llvm.fmuladd.{suffix(site.result)}"
    return site.call(name, site.result, site.builder.fneg(left), right, minuend)


@operation(_common)
def minimum(site: Site, left: Any, right: Any) -> Any:
    """The lesser, or `right` if either is NaN."""
    return _lesser(site.builder, *_operands(site, left, right))


@operation(_common)
def maximum(site: Site, left: Any, right: Any) -> Any:
    """The greater, or `right` if either is NaN."""
    return _greater(site.builder, *_operands(site, left, right))


@operation(lambda mask, chosen, other: _common(chosen, other))
def where(site: Site, mask: Any, chosen: Any, other: Any) -> Any:
    target = site.signature.return_type
    chosen, other = _coerce(site, 1, chosen, target), _coerce(site, 2, other, target)
    return site.builder.select(mask, chosen, other)


@operation(integer_result)
def bits(site: Site, mask: Any) -> Any:
    """A mask as an int64, lane 0 in the lowest bit."""
    return site.builder.zext(site.builder.bitcast(mask, ir.IntType(mask.type.count)), INT64)


@operation(lambda bits, lanes: Vector(types.boolean, lanes.literal_value))
def mask_of(site: Site, bits: Any, lanes: Any) -> Any:
    """The reverse of `bits`."""
    return site.builder.bitcast(
        site.builder.trunc(bits, ir.IntType(site.result.count)), site.result
    )


@operation(lambda value, dtype, lanes: Vector(dtype.instance_type, lanes.literal_value))
def full(site: Site, value: Any, dtype: Any, lanes: Any) -> Any:
    return _coerce(site, 0, value, site.signature.return_type)


@operation(lambda lanes: Vector(types.int64, lanes.literal_value))
def lane_numbers(site: Site, lanes: Any) -> Any:
    return site.result(list(range(site.result.count)))


@operation(lambda vector, dtype: Vector(dtype.instance_type, vector.lanes))
def convert(site: Site, vector: Any, dtype: Any) -> Any:
    """The same values as another dtype. Floats become integers by truncation."""
    source, target = site.signature.args[0].dtype, site.signature.return_type.dtype
    if source == target:
        return vector
    floats = isinstance(source, types.Float), isinstance(target, types.Float)
    wider = target.bitwidth > source.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp" if floats[0] or source.signed else "uitofp",
        (False, False): "sext" if wider else "trunc",
    }[floats]
    return getattr(site.builder, instruction)(vector, site.result)


def _reinterpreted(vector: Vector, dtype: Any) -> Vector:
    target = dtype.instance_type
    return Vector(target, vector.lanes * vector.dtype.bitwidth // target.bitwidth)


@operation(_reinterpreted)
def reinterpret(site: Site, vector: Any, dtype: Any) -> Any:
    """The same bits as another dtype."""
    return site.builder.bitcast(vector, site.result)


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    picks = (ir.VectorType(INT32, half)(list(range(start, start + half))) for start in (0, half))
    return [builder.shuffle_vector(vector, vector, pick) for pick in picks]


def _across_lanes(combine: Function) -> Function:
    @operation(lambda vector: vector.dtype)
    def emit(site: Site, vector: Any) -> Any:
        while vector.type.count > 1:
            vector = combine(site.builder, *_halves(site.builder, vector))
        return site.builder.extract_element(vector, INT32(0))

    return emit


total = _across_lanes(lambda builder, a, b: (builder.fadd if _is_float(a) else builder.add)(a, b))
least = _across_lanes(_lesser)
greatest = _across_lanes(_greater)


@operation(lambda rows, count, width: Vector(rows.dtype, count.literal_value))
def least_of_each(site: Site, rows: Any, count: Any, width: Any) -> Any:
    """The least of each of `count` adjacent rows of `width` values, both powers of two.

    Rows are folded in half two at a time, which takes a third of the shuffles of `least` on each.
    """
    builder, (count, width) = site.builder, (each.literal_value for each in site.signature.args[1:])
    row_type = ir.VectorType(rows.type.pointee, width)
    parts = [
        builder.load(vector_address(builder, rows, INT64(r * width), row_type), align=1)
        for r in range(count)
    ]
    while width > 1:
        width //= 2
        pairs = [(part, part) for part in parts]
        lanes = parts[0].type.count
        if len(parts) > (1 if lanes <= LANES else width):
            pairs, lanes = list(zip(parts[::2], parts[1::2], strict=True)), 2 * lanes
        sides = [[lane for lane in range(lanes) if lane // width % 2 == side] for side in (0, 1)]
        picks = [ir.VectorType(INT32, lanes // 2)(side) for side in sides]
        parts = [
            _lesser(builder, *(builder.shuffle_vector(*pair, pick) for pick in picks))
            for pair in pairs
        ]
    return parts[0]


def vector_address(builder: Any, pointer: Any, index: Any, vector_type: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [index]), vector_type.as_pointer())


def _first_lanes(site: Site, count: Any, lanes: int) -> Any:
    count = broadcast(site.builder, site.builder.trunc(count, INT32), lanes)
    return site.builder.icmp_signed("<", count.type(list(range(lanes))), count)


def _loaded(pointer: Any, index: Any, lanes: Any, *_: Any) -> Vector:
    return Vector(pointer.dtype, lanes.literal_value)


@operation(_loaded)
def load(site: Site, pointer: Any, index: Any, lanes: Any, end: Any = None) -> Any:
    """`pointer[index : index + lanes]`. Lanes from index `end` on are zero, and are not read."""
    builder, index = site.builder, site.integer(1, index)
    address = vector_address(builder, pointer, index, site.result)
    if end is None:
        return builder.load(address, align=1)
    count = builder.sub(end, index)
    result = cgutils.alloca_once(builder, site.result)
    with builder.if_else(builder.icmp_signed(">=", count, lanes)) as (whole, part):
        with whole:
            builder.store(builder.load(address, align=1), result)
        with part:
            name = f"llvm.masked.load.{suffix(site.result)}.p0"
            mask = _first_lanes(site, count, site.result.count)
            loaded = site.call(name, site.result, address, INT32(1), mask, site.result(None))
            builder.store(loaded, result)
    return builder.load(result)


@operation(no_result)
def store(site: Site, pointer: Any, index: Any, vector: Any, end: Any = None) -> None:
    """Write a vector at `pointer[index:]`, but not from index `end` on."""
    builder, index = site.builder, site.integer(1, index)
    if site.signature.args[0].dtype != site.signature.args[2].dtype:
        raise TypeError(f"Cannot store {site.signature.args[2]} at {site.signature.args[0]}.")
    address = vector_address(builder, pointer, index, vector.type)
    if end is None:
        builder.store(vector, address, align=1)
        return
    count, lanes = builder.sub(end, index), vector.type.count
    with builder.if_else(builder.icmp_signed(">=", count, INT64(lanes))) as (whole, part):
        with whole:
            builder.store(vector, address, align=1)
        with part:
            name = f"llvm.masked.store.{suffix(vector.type)}.p0"
            mask = _first_lanes(site, count, lanes)
            site.call(name, ir.VoidType(), vector, address, INT32(1), mask)


@operation(no_result)
def transpose(site: Site, rows: Any, stride: Any, square: Any) -> None:
    """Write the transpose of LANES × LANES values, whose rows lie `stride` apart, to `square`."""
    builder, vector_type = site.builder, ir.VectorType(rows.type.pointee, LANES)
    lines = [
        builder.load(
            vector_address(builder, rows, builder.mul(stride, INT64(r)), vector_type), align=1
        )
        for r in range(LANES)
    ]
    interleavings = [
        ir.VectorType(INT32, LANES)([start + lane // 2 + lane % 2 * LANES for lane in range(LANES)])
        for start in (0, HALF)
    ]
    for _ in range(LANES.bit_length() - 1):
        pairs = zip(lines[:HALF], lines[HALF:], strict=True)
        lines = [builder.shuffle_vector(a, b, picks) for a, b in pairs for picks in interleavings]
    for r, line in enumerate(lines):
        builder.store(line, vector_address(builder, square, INT64(r * LANES), vector_type), align=1)
