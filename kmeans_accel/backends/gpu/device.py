"""A device as the host code sees it: an array module, and a checked way to launch kernels."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmeans_accel.backends.gpu.source import (
    BLOCK,
    KINDS,
    Field,
    kernels,
    layout,
    members,
    shared_bytes,
)
from kmeans_accel.backends.protocol import Array

_KIND_CODES = {np.dtype(kind): code for code, kind in enumerate(KINDS)}
# Sent at a time: host rows of another order or byte order are rearranged in parts this large.
_SENT_BYTES = 16 << 20

type Packed = tuple[NDArray[np.void], ...]


class Table(NamedTuple):
    """A device matrix of any dtype. Like every such bundle, it mirrors a struct in `kernels/`."""

    cells: Array
    n: int
    d: int
    kind: int
    scales: Array | None
    """For the cosine: kernels multiply each row by its own."""

    @classmethod
    def of(cls, matrix: Array, scales: Array | None = None) -> "Table":
        n, d = matrix.shape
        return cls(matrix, n, d, _KIND_CODES[matrix.dtype], scales)


class Queue(NamedTuple):
    rows: Array
    length: Array


class Device(NamedTuple):
    """One GPU."""

    name: str
    memory: int
    """Its size in bytes."""
    tensor_cores: bool
    max_blocks: int
    """Enough blocks to keep it full. Kernels stride over any further work."""
    xp: Any
    """CuPy."""
    kernel: Callable[[str], Callable[..., None]]
    """The compiled kernel of this name, to be called with (grid, block, arguments, shared_mem)."""

    def put(self, array: Array) -> Array:
        """A host or device array as a C-ordered one on this device, uncopied if it is one."""
        if not isinstance(array, np.ndarray):
            return self.xp.ascontiguousarray(self.xp.asarray(array))
        # `asarray` would pin a whole second copy on the host, and CuPy's pool would keep that.
        copy = self.xp.empty(array.shape, array.dtype.newbyteorder("="))
        step = max(1, _SENT_BYTES // max(1, array[:1].nbytes))
        for start in range(0, len(array), step):
            part = slice(start, start + step)
            copy[part].set(np.ascontiguousarray(array[part], copy.dtype))
        return copy

    def table(self, matrix: Array) -> Table:
        return Table.of(self.put(matrix))

    def bind(self, name: str, threads: int, *arguments: Any, share: float = 1) -> "Launch":
        """A launch with work for this many threads, checked once and ready to be repeated.

        Its last arguments may be left to each call. It takes at most this share of `max_blocks`.
        """
        blocks = max(1, min(-(-threads // BLOCK), int(self.max_blocks * share)))
        parameters, count = kernels()[name], len(arguments)
        return Launch(
            partial(self.kernel(name), (blocks,), (BLOCK,), shared_mem=shared_bytes(name)),
            self._pack(parameters[:count], arguments),
            partial(self._pack, parameters[count:]),
            arguments,
        )

    def run(self, name: str, threads: int, *arguments: Any) -> None:
        self.bind(name, threads)(*arguments)

    def _pack(self, parameters: tuple[Field, ...], arguments: tuple[Any, ...]) -> Packed:
        # CuPy passes host arrays of size one by value. It is slow to look at those with fields.
        packed = []
        for parameter, argument in zip(parameters, arguments, strict=True):
            value = np.array(self._check(parameter, argument), layout(parameter.declared))
            packed.append(np.frombuffer(value.tobytes(), f"V{value.itemsize}"))
        return tuple(packed)

    def _check(self, field: Field, value: Any) -> Any:
        # CuPy checks no argument against the kernel, and ignores strides.
        if field.is_pointer:
            if value is None:
                return 0
            if not (
                isinstance(value, self.xp.ndarray)
                and value.flags.c_contiguous
                and (field.scalar is None or value.dtype == field.scalar)
            ):
                raise TypeError(f"{field.name} must be a C-ordered device array: {field.declared}")
            return value.data.ptr
        if field.scalar is None:
            inner = members(field.declared)
            return tuple([self._check(member, getattr(value, member.name)) for member in inner])
        return float(value) if field.scalar.kind == "f" else operator.index(value)


class Launch(NamedTuple):
    """A kernel with its first arguments."""

    kernel: Callable[[Packed], None]
    packed: Packed
    pack_rest: Callable[[tuple[Any, ...]], Packed]
    arguments: tuple[Any, ...]
    """Keeps alive the arrays whose addresses are packed."""

    def __call__(self, *rest: Any) -> None:
        self.kernel(self.packed + self.pack_rest(rest))
