"""Kernels, and the bundles of arrays that they take.

A kernel has one signature of pointers and numbers, so it compiles once whatever the input's dtype
or layout. Kernels call each other by address, because Numba compiles a callee again into every
caller. Both keep the first fit's compile short, and a launch costs a microsecond.
"""

import ctypes
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAliasType, get_type_hints

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import event
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    models,
    register_jitable,
    register_model,
)
from numpy.typing import DTypeLike, NDArray

# Contiguous arrays in Python, and unchecked pointers in a kernel. None is the null pointer.
type U8 = Annotated[Any, np.uint8]
type I32 = Annotated[Any, np.int32]
type I64 = Annotated[Any, np.int64]
type F32 = Annotated[Any, np.float32]
type F64 = Annotated[Any, np.float64]

LINE = 64
"""Bytes in a cache line."""

# No fastmath flag is granted: the error bounds and the NaN checks rest on IEEE arithmetic.
_OPTIONS = {"error_model": "numpy", "_nrt": False}

compiling = threading.RLock()
"""Held while code is compiled or loaded. A fork waits for it, or the child would inherit locks."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is compiled into the kernels that call it."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


class Kernel:
    """A function compiled at first use, for the types in its annotations. It runs with no GIL."""

    def __init__(self, function: Callable[..., None], variant: str = "") -> None:
        self._function, self._variant = function, variant
        self._compiled: Any = None
        self._address = 0

    @property
    def address(self) -> int:
        return self._address or self._compile()

    def _compile(self) -> int:
        hints = get_type_hints(self._function, include_extras=True)
        signature = types.void(*(_numba_type(hints[name]) for name in hints if name != "return"))
        with compiling:
            self._compiled = self._compiled or compile_cached(
                numba.cfunc, self._function, self._variant, signature, **_OPTIONS
            )
            self._address = self._compiled.address
        return self._address


def compile_cached(
    jit: Any, function: Callable[..., Any], variant: str, signature: Any, **options: Any
) -> Any:
    """Compile a function, or load it from Numba's cache."""
    # Numba names cache files after the function, and notices edits to its own file only.
    function.__qualname__ = f"{function.__name__}{variant}_{_source_digest()}"
    with event.install_listener("numba:run_pass", _NOTICE):
        try:
            return jit(signature, cache=True, **options)(function)
        except (RuntimeError, OSError):  # No folder is writable, or the disk is full.
            return jit(signature, **options)(function)


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


class _CompileNotice(event.Listener):
    """Tells a person at a terminal, once, why the first fit is slow."""

    given = False

    def on_start(self, _: Any) -> None:
        if not self.given and sys.stderr is not None and sys.stderr.isatty():
            print("kmeans-accel: compiling for this chip, once (a few seconds)", file=sys.stderr)
        self.given = True

    def on_end(self, _: Any) -> None:
        pass


_NOTICE = _CompileNotice()


class Bundle:
    """Named arrays, numbers, kernels and bundles, declared as annotations.

    A kernel reads the fields but cannot set them. Fields left out are zero or None.
    """

    address: int
    _struct: ctypes.Structure
    _hints: ClassVar[dict[str, Any]]
    _encoders: ClassVar[dict[str, Any]]
    _pointers: ClassVar[frozenset[str]]
    _layout: ClassVar[type[ctypes.Structure]]

    def __init_subclass__(cls) -> None:
        hints = get_type_hints(cls, include_extras=True)
        cls._hints = {name: hint for name, hint in hints.items() if name not in _BOOKKEEPING}
        cls._encoders = {name: _encoder(hint) for name, hint in cls._hints.items()}
        cls._pointers = frozenset(name for name, encode in cls._encoders.items() if encode)
        fields = [
            (name, ctypes.c_double if hint is float else ctypes.c_int64)
            for name, hint in cls._hints.items()
        ]
        cls._layout = type("Layout", (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
        for name in cls._hints:
            setattr(cls, name, None if name in cls._pointers else 0)

    def __init__(self, **fields: Any) -> None:
        numbers, encoders = fields.copy(), self._encoders
        for name in self._pointers.intersection(fields):
            value = fields[name]
            numbers[name] = 0 if value is None else encoders[name](value)
        fields["_struct"] = struct = self._layout(**numbers)
        fields["address"] = ctypes.addressof(struct)
        self.__dict__.update(fields)

    if TYPE_CHECKING:  # Subclasses keep objects that no kernel reads beside their fields.

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        encode = self._encoders[name]
        setattr(self._struct, name, 0 if value is None else encode(value) if encode else value)
        self.__dict__[name] = value


_BOOKKEEPING = frozenset(Bundle.__annotations__)


def address_of(array: Any) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):  # It is read-only, strided or empty. This way is slower.
        return array.ctypes.data


def _cell_type(hint: Any) -> np.dtype[Any] | None:
    """The dtype that an array's hint names, directly or through an alias."""
    hint = hint.__value__ if isinstance(hint, TypeAliasType) else hint
    return np.dtype(hint.__metadata__[0]) if hasattr(hint, "__metadata__") else None


def _encoder(hint: Any) -> Callable[[Any], int] | None:
    """The function that turns a field's value into the number that a kernel reads."""
    if hint in (int, float):
        return None
    if (dtype := _cell_type(hint)) is None:
        return attrgetter("address")

    def address(array: NDArray[Any]) -> int:
        if array.dtype != dtype or not array.flags.c_contiguous:
            raise TypeError(f"A kernel needs a contiguous {dtype} array, not {array.dtype}.")
        return address_of(array)

    return address


def aligned(count: int, dtype: DTypeLike, fill: float | None = None) -> NDArray[Any]:
    """A new 1-D array that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    raw = (np.zeros if fill == 0 else np.empty)(size + LINE, np.uint8)
    array = np.ndarray(count, dtype, raw, -address_of(raw) % LINE)
    if fill:
        array.fill(fill)
    return array


def pieces(count: int, size: int) -> int:
    """How many pieces of this size cover the count."""
    return -(-count // size)


def padded(count: int, size: int) -> int:
    """The count, rounded up to a multiple of the size."""
    return pieces(count, size) * size


class _BundleType(types.Type):
    def __init__(self, bundle: type[Bundle]) -> None:
        self.bundle = bundle
        super().__init__(f"{bundle.__module__}.{bundle.__qualname__}")


@register_model(_BundleType)
class _BundleModel(models.PrimitiveModel):
    def __init__(self, manager: Any, bundle_type: _BundleType) -> None:
        super().__init__(manager, bundle_type, ir.IntType(64).as_pointer())


def _numba_type(hint: Any) -> Any:
    if (dtype := _cell_type(hint)) is not None:
        return types.CPointer(numba.from_dtype(dtype))
    if isinstance(hint, type) and issubclass(hint, Bundle):
        return _BundleType(hint)
    return types.float64 if hint is float else types.int64


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle_type: _BundleType, name: str) -> Any:
        return _numba_type(bundle_type.bundle._hints[name])


@lower_getattr_generic(_BundleType)
def _read_field(context: Any, builder: Any, bundle_type: _BundleType, base: Any, name: str) -> Any:
    hints = bundle_type.bundle._hints
    slot = builder.gep(base, [ir.IntType(64)(list(hints).index(name))])
    field_type = context.get_value_type(_numba_type(hints[name]))
    value = builder.load(builder.bitcast(slot, field_type.as_pointer()))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value
