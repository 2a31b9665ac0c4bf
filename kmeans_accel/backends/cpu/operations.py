"""Operations on pointers and bits that kernels need and Numba lacks, emitted as LLVM IR."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from kmeans_accel.backends.cpu.native import LINE

Function = Callable[..., Any]
INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Site(NamedTuple):
    """The place where an operation is being emitted."""

    context: Any
    builder: Any
    signature: Any

    @property
    def result(self) -> Any:
        """The LLVM type that the operation must return."""
        return self.context.get_value_type(self.signature.return_type)

    def call(self, name: str, result: Any, *values: Any, **options: Any) -> Any:
        """Call one of LLVM's intrinsics."""
        signature = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, values, **options)

    def integer(self, position: int, value: Any) -> Any:
        """An integer argument as an int64."""
        return self.context.cast(self.builder, value, self.signature.args[position], types.int64)


def operation(
    result_type: Function, name: Any = None, operands: Sequence[Any] = (types.VarArg(types.Any),)
) -> Callable[[Function], Function]:
    """Turn `emit(site, *values)` into a function that kernels call with the values alone.

    `result_type` maps the arguments' Numba types to the result's, or to None if they do not suit.
    `name` is an existing function to extend, for `operands` of these types.
    """

    def register(emit: Function) -> Function:
        class Typing(AbstractTemplate):
            key = staticmethod(name or emit)
            prefer_literal = True

            def generic(self, arguments: Any, keywords: Any) -> Any:
                result = result_type(*arguments)
                return None if result is None else result(*arguments)

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(Site(context, builder, signature), *values)
            return context.get_dummy_value() if signature.return_type == types.none else result

        infer_global(name or emit, types.Function(Typing))
        lower_builtin(name or emit, *operands)(lower)
        return emit

    return register


def no_result(*_: Any) -> Any:
    return types.none


def integer_result(*_: Any) -> Any:
    return types.int64


@operation(lambda pointer, index: pointer)
def at(site: Site, pointer: Any, index: Any) -> Any:
    """The address of `pointer[index]`."""
    return site.builder.gep(pointer, [site.integer(1, index)])


@operation(lambda pointer, dtype: types.CPointer(dtype.instance_type))
def view(site: Site, pointer: Any, dtype: Any) -> Any:
    """A pointer, or an address, as a pointer to this dtype."""
    convert = site.builder.inttoptr if pointer.type == INT64 else site.builder.bitcast
    return convert(pointer, site.result)


@operation(integer_result)
def address(site: Site, pointer: Any) -> Any:
    """The reverse of `view`: a pointer as an int64."""
    return site.builder.ptrtoint(pointer, INT64)


@operation(lambda pointer: types.boolean)
def present(site: Site, pointer: Any) -> Any:
    """Whether a bundle's field is other than None."""
    return cgutils.is_not_null(site.builder, pointer)


@operation(lambda dtype, count: types.CPointer(dtype.instance_type))
def local(site: Site, dtype: Any, count: Any) -> Any:
    """An unset array of a constant size, on the kernel's stack."""
    with site.builder.goto_entry_block():
        array = site.builder.alloca(site.result.pointee, site.signature.args[1].literal_value)
    array.align = LINE
    return array


@operation(no_result)
def call(site: Site, kernel: Any, *arguments: Any) -> None:
    """Run the kernel at this address. The arguments must have exactly its types."""
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    site.builder.call(site.builder.inttoptr(kernel, signature.as_pointer()), arguments)


@operation(integer_result)
def fetch_add(site: Site, counter: Any, amount: Any) -> Any:
    """Add to an int64 that threads share, and return what it held."""
    return site.builder.atomic_rmw("add", counter, site.integer(1, amount), "monotonic")


def emit_prefetch(site: Site, pointer: Any, level: int) -> None:
    address = site.builder.bitcast(pointer, ir.IntType(8).as_pointer())
    read, keep, data = INT32(0), INT32(4 - level), INT32(1)
    site.call("llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)


@operation(no_result)
def prefetch(site: Site, pointer: Any) -> None:
    """Start to load this line. Any address is safe."""
    emit_prefetch(site, pointer, 1)


@operation(integer_result)
def lowest_bit(site: Site, bits: Any) -> Any:
    """The position of the lowest set bit, or 64."""
    return site.builder.cttz(bits, ir.IntType(1)(0))


@operation(integer_result)
def count_bits(site: Site, bits: Any) -> Any:
    return site.builder.ctpop(bits)


@operation(integer_result)
def low_bits(site: Site, count: Any) -> Any:
    """A mask of the lowest `count` bits, for any count from 0 up."""
    builder = site.builder
    partial = builder.sub(builder.shl(INT64(1), count), INT64(1))
    return builder.select(builder.icmp_signed("<", count, INT64(64)), partial, INT64(-1))
