"""Element types and tensor types."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from fuseir.errors import DTypeError
from fuseir.ir.sizes import Shape, Size, SizeLike, product, shape_of


class DType(Enum):
    BOOL = "bool"
    I8, I16, I32, I64 = "i8", "i16", "i32", "i64"
    U8, U16, U32, U64 = "u8", "u16", "u32", "u64"
    F16, F32, F64 = "f16", "f32", "f64"
    C64, C128 = "c64", "c128"

    def __init__(self, text: str) -> None:
        self.kind: str = text[0]  # NumPy's letter: b, i, u, f or c
        self.bytes: int = 1 if self.kind == "b" else int(text[1:]) // 8
        self.numpy: np.dtype[Any] = np.dtype(f"{self.kind}{self.bytes}")

    __hash__ = object.__hash__

    def __str__(self) -> str:
        return self._value_

    __repr__ = __str__

    @staticmethod
    def of(dtype: Any) -> DType:
        """The element type for anything that `np.dtype` takes, whatever its byte order."""
        dtype = np.dtype(dtype)
        if (dtype.kind, dtype.itemsize) not in _BY_KIND:
            raise DTypeError(f"fuseir has no element type for {dtype}")
        return _BY_KIND[dtype.kind, dtype.itemsize]

    @property
    def real(self) -> DType:
        """The type of a complex number's parts; any other type is its own."""
        return _BY_KIND["f", self.bytes // 2] if self.kind == "c" else self


_BY_KIND = {(dtype.kind, dtype.bytes): dtype for dtype in DType}


@dataclass(frozen=True, slots=True)
class TensorType:
    """A scalar is a tensor of rank 0."""

    dtype: DType
    shape: Shape = ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def bytes(self) -> Size:
        return self.count * self.dtype.bytes

    @property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(extent.symbols for extent in self.shape))

    def substitute(self, values: Mapping[str, SizeLike]) -> TensorType:
        if not values or not self.shape:
            return self
        shape = tuple([extent.substitute(values) for extent in self.shape])
        return self if all(map(operator.is_, shape, self.shape)) else TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    __repr__ = __str__


def tensor(dtype: DType, shape: Iterable[SizeLike] = ()) -> TensorType:
    return TensorType(dtype, shape_of(shape))
