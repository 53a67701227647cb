"""Pieces that several ops' rules share. Their messages follow the op's name."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.errors import DTypeError, ShapeError
from fuseir.ir.core import Op
from fuseir.ir.sizes import ONE, Shape
from fuseir.ir.types import DType, TensorType

# Sets of element types, by NumPy's letters.
BOOLS, INTS, FLOATS, COMPLEX = "b", "iu", "f", "c"
INEXACT, REALS = FLOATS + COMPLEX, INTS + FLOATS
NUMBERS, ORDERED, BITS, ANY = REALS + COMPLEX, BOOLS + REALS, BOOLS + INTS, BOOLS + REALS + COMPLEX
_KIND_NAMES = {"b": "bool", "i": "signed integers", "u": "unsigned integers", "f": "floats", "c": "complex numbers"}


def describe_kinds(kinds: str) -> str:
    return ", ".join(_KIND_NAMES[kind] for kind in kinds)


def check_kind(dtype: DType, kinds: str) -> None:
    if dtype.kind not in kinds:
        raise DTypeError(f"cannot take {dtype}", help=f"it takes {describe_kinds(kinds)}; use `cast`")


def common_dtype(types: Sequence[TensorType]) -> DType:
    for other in types[1:]:
        if other.dtype is not types[0].dtype:
            raise DTypeError(f"cannot mix {types[0]} with {other}", help="`cast` one to the other's element type")
    return types[0].dtype


def check_axes(x: TensorType, axes: Sequence[int]) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < x.rank for axis in axes):
        raise ShapeError(f"cannot use axes {list(axes)} of {x}", help="axes count from 0, and each may appear once")


def check_per_axis(x: TensorType, **lists: Sequence[object]) -> None:
    for key, values in lists.items():
        if len(values) != x.rank:
            raise ShapeError(f"needs '{key}' to have one entry for each axis of {x}")


def check_scalar(x: TensorType, dtype: DType) -> None:
    if x != TensorType(dtype):
        raise (ShapeError if x.dtype is dtype else DTypeError)(f"needs {dtype}[], not {x}")


def broadcast_shapes(a: Shape, b: Shape) -> Shape | None:
    """NumPy's rule. Only a literal 1 stretches; symbols must be the same."""
    if not a or not b or a == b:
        return a or b
    rank = max(len(a), len(b))
    pairs = list(zip((ONE,) * (rank - len(a)) + a, (ONE,) * (rank - len(b)) + b, strict=True))
    if any(x != y and x != 1 and y != 1 for x, y in pairs):
        return None
    return tuple(y if x == 1 else x for x, y in pairs)


def each_element(op: Op) -> list[tuple[int, ...]]:
    """The `subscripts` of an elementwise op."""
    return [tuple(range(op.result.type.rank))] * (len(op.operands) + 1)


def each_line(op: Op) -> list[tuple[int | None, ...]]:
    """The `subscripts` of an op that works along `axis`, as a scan or a sort does."""
    along = op.attrs["axis"]
    return [tuple(None if axis == along else axis - (axis > along) for axis in range(op.result.type.rank))] * 2
