"""The kernels' source, and the layout of their arguments as that source declares it."""

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from kmeans_accel.backends.cosine import ALIGNED, FAINT, MAGNIFIED

BLOCK = 128
"""Threads per block, and rows per tile."""
WARP = 32
RUN = 8
"""Rows for each thread in a pass that only sifts them."""
CHUNK = 64
"""Columns in one step of the tensor-core screen."""
PANEL = 128
"""Centres in one step of it."""
STAGED_BYTES = 99 << 10
"""Its shared memory: the most that a block can have on every chip that runs it."""
SHORTLIST = 8
"""The most centres that it may leave to float64 for one row."""
PADDING_OFFSET = 2.0**100
"""The score of the centres that fill up the last panel: above any that float16 can reach."""
BOX_COLUMNS, BOX_ROWS = 4, 128
"""The most columns that the screen by boxes takes, and the rows in a box."""
TYPICAL_EXPONENT = 4
"""A typical row's largest framed cell is near 2 to this power, in the middle of float16's range."""
NO_EXPONENT = 9999
"""Beyond the exponent of any float64."""
KINDS = (
    *("bool", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)

FILES = (
    *("ptx", "common", "queues", "survey", "distances", "search", "boxes"),
    *("halves", "products", "tensor", "sums", "seeding", "batches"),
)
OPTIONS = ("--std=c++17",)

_SCALARS = {
    "int": np.int32,
    "unsigned": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "u16": np.uint16,
    "u8": np.uint8,
    "float": np.float32,
    "double": np.float64,
}


class Field(NamedTuple):
    """A kernel's parameter or a struct's member."""

    name: str
    declared: str
    """Its C++ type."""
    is_pointer: bool
    scalar: np.dtype[Any] | None
    """The type of number that it is or points to, if any."""

    @classmethod
    def of(cls, declaration: str) -> "Field":
        *words, name = declaration.split()
        declared = " ".join(words)
        scalar = _SCALARS.get(declared.removeprefix("const ").removesuffix("*"))
        return cls(name, declared, declared.endswith("*"), np.dtype(scalar) if scalar else None)


@cache
def program(names: tuple[str, ...] = FILES) -> str:
    """These files as one translation unit, after the constants that they share with Python."""
    integers = {
        "BLOCK": BLOCK,
        "WARP": WARP,
        "RUN": RUN,
        "CHUNK": CHUNK,
        "PANEL": PANEL,
        "SHORTLIST": SHORTLIST,
        "STAGED_BYTES": STAGED_BYTES,
        "BOX_COLUMNS": BOX_COLUMNS,
        "BOX_ROWS": BOX_ROWS,
        "TYPICAL_EXPONENT": TYPICAL_EXPONENT,
        "NO_EXPONENT": NO_EXPONENT,
    } | {kind.upper(): code for code, kind in enumerate(KINDS) if kind != "bool"}
    lines = [f"constexpr int {name} = {value};" for name, value in integers.items()]
    for name, value in {"FAINT": FAINT, "MAGNIFIED": MAGNIFIED, "ALIGNED": ALIGNED}.items():
        lines.append(f"constexpr double {name} = {value.hex()};")
    lines.append(f"constexpr float PADDING_OFFSET = {PADDING_OFFSET.hex()}f;")
    for name in names:
        path = files(__package__) / "kernels" / f"{name}.cu"
        lines += [f'#line 1 "{name}.cu"', path.read_text("ascii")]
    return "\n".join(lines)


@cache
def kernels() -> dict[str, tuple[Field, ...]]:
    """Each kernel's parameters."""
    declarations = re.findall(r"^\w*KERNEL (\w+)\((.*?)\)", program(), re.M | re.S)
    return {name: _fields(parameters, ",") for name, parameters in declarations}


@cache
def shared_bytes(kernel: str) -> int:
    """The shared memory that its launch must ask for."""
    return STAGED_BYTES if f"STAGED_KERNEL {kernel}(" in program() else 0


@cache
def members(struct: str) -> tuple[Field, ...]:
    """The members of a struct that kernels take by value. Other types have none."""
    body = re.search(rf"^struct {struct} {{(.*?);[^;]*^}};", _without_comments(), re.M | re.S)
    return _fields(body[1], ";") if body else ()


@cache
def layout(declared: str) -> np.dtype[Any]:
    """The dtype whose bytes are those of this C++ type."""
    if declared.endswith("*"):
        return np.dtype(np.uint64)
    if declared in _SCALARS:
        return np.dtype(_SCALARS[declared])
    return np.dtype([(it.name, layout(it.declared)) for it in members(declared)], align=True)


def _without_comments() -> str:
    return re.sub(r"//.*", "", program())


def _fields(text: str, separator: str) -> tuple[Field, ...]:
    return tuple(map(Field.of, text.split(separator)))
