"""Arguments for a program: read from files, or made up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuseir.errors import AllocationError, FuseIRError, ShapeError
from fuseir.ir.types import TensorType
from fuseir.report.segments import with_default_dims


def load_array(path: str) -> Any:
    with open(path, "rb") as stream:
        try:
            return np.lib.format.read_array(stream, allow_pickle=False)
        except (ValueError, EOFError) as error:
            help = "save each argument on its own with np.save; arrays of Python objects are not loaded"
            raise FuseIRError(f"cannot read {path} as a .npy file: {error}", help=help) from None


def resolve_dims(types: Sequence[TensorType], given: Mapping[str, int]) -> dict[str, int]:
    dims = with_default_dims(types, given)
    for name in given:
        if name not in dims:
            raise ShapeError(f"there is no dim {name}", help=f"the program's dims are: {', '.join(dims) or 'none'}")
    return dims


def random_array(type: TensorType, dims: Mapping[str, int], random: np.random.Generator) -> Any:
    """Small positive numbers, which `sqrt`, `log` and division all take."""
    shape, dtype = [extent.evaluate(dims) for extent in type.shape], type.dtype
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"{type} would have the shape {shape}", help="choose other sizes with --dim")
    try:
        if dtype.kind in "biu":
            return random.integers(0 if dtype.kind == "b" else 1, 2 if dtype.kind == "b" else 8, shape, dtype.numpy)[()]
        array = np.empty(shape, dtype.numpy)
        for part in (array.real, array.imag) if dtype.kind == "c" else (array,):
            part[...] = random.random(shape, np.float64 if dtype.real.bytes == 8 else np.float32)
            part += 0.5
    except (MemoryError, ValueError):
        raise AllocationError(f"cannot allocate {dtype}{shape}", help="choose smaller sizes with --dim") from None
    return array[()] if not shape else array


def copies(arguments: Sequence[Any]) -> list[Any]:
    return [each.copy(order="K") if isinstance(each, np.ndarray) else each for each in arguments]
