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
BOUNDS_PER_THREAD = 8
CHUNK = 32
"""Columns in one step of the tensor-core screen."""
PANEL = 64
"""Centres in one step of it."""
SHORTLIST = 8
"""The most centres that it may leave to float64 for one row."""
PADDING_OFFSET = 2.0**100
"""The score of the centres that fill up the last panel: above any that float16 can reach."""
LIMB_BITS = 30
NO_EXPONENT = 9999
"""Beyond the exponent of any float64."""
KINDS = (
    *("bool", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)

FILES = ("ptx", "common", "survey", "distances", "search", "tensor", "sums", "seeding", "batches")
OPTIONS = ("--std=c++17",)

_SCALARS = {
    "int": np.int32,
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

    @property
    def is_pointer(self) -> bool:
        return self.declared.endswith("*")

    @property
    def pointee(self) -> type | None:
        """The scalar type that it points to, unless that is void."""
        return _SCALARS.get(self.declared.removeprefix("const ").removesuffix("*"))


@cache
def program(names: tuple[str, ...] = FILES) -> str:
    """These files as one translation unit, after the constants that they share with Python."""
    integers = {
        "BLOCK": BLOCK,
        "WARP": WARP,
        "BOUNDS_PER_THREAD": BOUNDS_PER_THREAD,
        "CHUNK": CHUNK,
        "PANEL": PANEL,
        "SHORTLIST": SHORTLIST,
        "LIMB_BITS": LIMB_BITS,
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
    declarations = re.findall(r"^KERNEL (\w+)\((.*?)\)", program(), re.M | re.S)
    return {name: _fields(parameters, ",") for name, parameters in declarations}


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
    return np.dtype([(name, layout(inner)) for name, inner in members(declared)], align=True)


def _without_comments() -> str:
    return re.sub(r"//.*", "", program())


def _fields(text: str, separator: str) -> tuple[Field, ...]:
    words = [declaration.split() for declaration in text.split(separator)]
    return tuple(Field(name, " ".join(declared)) for *declared, name in words)
