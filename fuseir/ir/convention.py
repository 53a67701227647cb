"""How Python objects stand for a function's parameters and results. Native code is specialised on this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from fuseir.ir.core import Family, Function
from fuseir.ir.types import DType


class Holder(Enum):
    ARRAY = "array"  # exactly np.ndarray, aligned and in native byte order
    SCALAR = "scalar"  # a NumPy scalar
    PYTHON = "python"  # exactly bool, int, float or complex, as bool, i64, f64 or c128


PYTHON_TYPES: dict[DType, type] = {DType.BOOL: bool, DType.I64: int, DType.F64: float, DType.C128: complex}


class Packing(Enum):
    DENSE = "dense"  # no gaps: the strides follow from the shape and the order
    ROWS = "rows"  # the last axis in the order has unit stride
    STRIDED = "strided"  # any whole number of elements, zero and negative too


@dataclass(frozen=True)
class Passing:
    """One parameter or result. Results are always dense."""

    dtype: DType
    order: tuple[int, ...] = ()  # the axes, from the largest stride to the smallest
    packing: Packing = Packing.DENSE
    holder: Holder = Holder.ARRAY
    written: bool = False  # it must be writeable, and overlap neither itself nor another argument
    refuses_twins: bool = False  # see `is_twin`

    @property
    def rank(self) -> int:
        return len(self.order)

    @cached_property
    def is_c_ordered(self) -> bool:
        return self.order == tuple(range(self.rank))

    @staticmethod
    def of(argument: Any, written: bool = False) -> Passing:
        """The most specific passing that takes this array or scalar."""
        if isinstance(argument, np.generic):
            return Passing(DType.of(argument.dtype), holder=Holder.SCALAR)
        if not isinstance(argument, np.ndarray):
            return Passing(DType.of(type(argument)), holder=Holder.PYTHON)
        # Axes whose stride says nothing keep their place.
        telling = [axis for axis in range(argument.ndim) if argument.shape[axis] > 1 and argument.strides[axis]]
        ranked = iter(sorted(telling, key=lambda axis: -abs(argument.strides[axis])))
        order = tuple(next(ranked) if axis in telling else axis for axis in range(argument.ndim))
        order = order if argument.size else tuple(range(argument.ndim))
        packing = next(packing for packing in Packing if _is_packed(argument, order, packing))
        return Passing(DType.of(argument.dtype), order, packing, Holder.ARRAY, written)

    def takes(self, argument: Any) -> bool:
        if self.refuses_twins and is_twin(argument):
            return False
        if self.holder is Holder.PYTHON:
            in_range = self.dtype is not DType.I64 or (type(argument) is int and -(2**63) <= argument < 2**63)
            return type(argument) is PYTHON_TYPES[self.dtype] and in_range
        if self.holder is Holder.SCALAR:
            return isinstance(argument, np.generic) and argument.dtype == self.dtype.numpy
        return (
            type(argument) is np.ndarray
            and (argument.dtype, argument.ndim) == (self.dtype.numpy, self.rank)
            and is_native(argument)
            and _is_packed(argument, self.order, self.packing)
            and (not self.written or is_writeable(argument))
        )


@dataclass(frozen=True)
class Convention:
    params: tuple[Passing, ...]
    results: tuple[Passing, ...]

    @staticmethod
    def of(function: Function, arguments: Sequence[Any] | None = None) -> Convention:
        """For these arguments, or for C-ordered arrays. Results are C-ordered, or NumPy scalars."""
        written = written_params(function)
        if arguments is None:
            params = [
                Passing(param.type.dtype, tuple(range(param.type.rank)), written=at in written)
                for at, param in enumerate(function.params)
            ]
        else:
            params = [Passing.of(argument, at in written) for at, argument in enumerate(arguments)]
        results = [
            Passing(
                value.type.dtype, tuple(range(value.type.rank)), holder=Holder.ARRAY if value.shape else Holder.SCALAR
            )
            for value in function.results
        ]
        return Convention(tuple(params), tuple(results))


def written_params(function: Function) -> set[int]:
    targets = {op.operands[0] for op in function.body.walk() if op.family is Family.EFFECT and op.results}
    return {at for at, param in enumerate(function.params) if param in targets}


def is_twin(obj: Any) -> bool:
    """Whether it has a type such as `np.longlong`, which is not `np.int64` though their dtypes are equal."""
    dtype = obj.dtype if issubclass(type(obj), (np.ndarray, np.generic)) else None
    return dtype is not None and dtype.kind in "iufc" and dtype.type is not np.dtype(dtype.str).type


def is_native(array: np.ndarray[Any, Any]) -> bool:
    """Whether native code can read it in place. Any other array has to be copied first."""
    strides = (stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1)
    return array.dtype.isnative and array.flags.aligned and all(stride % array.itemsize == 0 for stride in strides)


def _is_packed(array: np.ndarray[Any, Any], order: Sequence[int], packing: Packing) -> bool:
    """The stride of an axis of length 1, and any stride of an empty array, is never looked at."""
    if array.size == 0 or not order:
        return True
    telling = [abs(array.strides[axis]) for axis in order if array.shape[axis] > 1 and array.strides[axis]]
    if telling != sorted(telling, reverse=True):
        return False
    if packing is Packing.STRIDED:
        return True
    if packing is Packing.ROWS:
        return bool(array.shape[order[-1]] == 1 or array.strides[order[-1]] == array.itemsize)
    return bool(array.transpose(order).flags.c_contiguous)


def is_writeable(array: np.ndarray[Any, Any]) -> bool:
    """`flags.writeable` would warn for a result of `np.broadcast_arrays`."""
    return bool(array.flags.num & 0x400)
