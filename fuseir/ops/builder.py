"""The builder that an op's own rules are written against. `Graph` completes it with the op table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fuseir.ir.builder import Builder
from fuseir.ir.core import OpDef, Value
from fuseir.ir.sizes import Shape, SizeLike
from fuseir.ir.types import DType
from fuseir.ops.term import Operand, Term


class OpBuilder(Builder, ABC):
    @abstractmethod
    def apply(self, name: str, /, *operands: Value | complex, **attrs: Any) -> Value:
        """Emit an op with one result."""

    @abstractmethod
    def splat_source(self, value: Value) -> Value | None:
        """The scalar that every element of `value` is, if it is plainly one."""

    @abstractmethod
    def scalar_constant(self, value: Value) -> Any:
        """The NumPy scalar that every element of `value` is, or None."""

    @abstractmethod
    def fold_elementwise(self, definition: OpDef, operands: Sequence[Value], attrs: Mapping[str, Any]) -> Value | None:
        """Compute before broadcasting, not after; and compute now, if the result is exact."""

    def shape(self, value: Value) -> Shape:
        return self.type_of(value).shape

    # Sources

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        with np.errstate(all="ignore"):
            return self.apply("constant", value=np.asarray(value, dtype.numpy if dtype else None))

    def full(self, shape: Iterable[SizeLike], value: complex, dtype: DType) -> Value:
        return self.broadcast(self.constant(value, dtype), shape)

    def size(self, value: SizeLike) -> Value:
        return self.apply("size", value=value)

    def iota(self, shape: Sequence[SizeLike], axis: int) -> Value:
        """Each element's position along `axis`, in a shape that broadcasts to `shape`."""
        line = self.apply("iota", length=shape[axis])
        return self.reshape(line, [extent if at == axis else 1 for at, extent in enumerate(shape)])

    # Views and conversions

    def broadcast(self, x: Value, shape: Iterable[SizeLike]) -> Value:
        shape = tuple(shape)
        return x if self.shape(x) == shape else self.apply("broadcast", x, shape=shape)

    def reshape(self, x: Value, shape: Iterable[SizeLike]) -> Value:
        return self.apply("reshape", x, shape=shape)

    def transpose(self, x: Value, axes: Iterable[int]) -> Value:
        return self.apply("transpose", x, axes=axes)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.type.dtype is dtype else self.apply("cast", x, dtype=dtype)

    # The `Emitter` protocol

    def term(self, value: Value) -> Term:
        return Term(self, value, value.type.dtype)

    def call(self, name: str, operands: Sequence[Operand], **attrs: Any) -> Term:
        return self.term(self.apply(name, *(x.value if isinstance(x, Term) else x for x in operands), **attrs))

    def number(self, value: complex, dtype: DType) -> Term:
        return self.term(self.constant(value, dtype))
