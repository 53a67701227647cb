"""Ops that make a tensor from nothing but their attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseir.ir import sizes
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, OpDef, Trait, Value
from fuseir.ir.sizes import Shape, Size
from fuseir.ir.types import DType, TensorType, tensor
from fuseir.ops.builder import OpBuilder

constant = OpDef(
    "constant",
    Family.SOURCE,
    "A scalar or a table of numbers. Its element type is the written result type.",
    infer=lambda value: tensor(DType.of(value.dtype), value.shape),
    reference=lambda value: value,
    arity=0,
    attributes={"value": Attribute(Kind.ARRAY)},
    as_size=lambda op, index: None if index else sizes.size(op.attrs["value"]),
    cost=0,
)


def _fold_size(graph: OpBuilder, value: Size) -> Value | None:
    return None if value.constant is None else graph.constant(value.constant, DType.I64)


size = OpDef(
    "size",
    Family.SOURCE,
    "The value of a symbolic size, as `i64[]`.",
    infer=lambda value: TensorType(DType.I64),
    reference=lambda value: np.int64(value),
    arity=0,
    attributes={"value": Attribute(Kind.SIZE)},
    fold=_fold_size,
    batch=lambda lanes, value: lanes.size(value).value,
    as_size=lambda op, index: op.attrs["value"],
    cost=0,
)

iota = OpDef(
    "iota",
    Family.SOURCE,
    "The `i64` vector 0, 1, ... of the given length.",
    infer=lambda length: TensorType(DType.I64, (length,)),
    reference=lambda length: np.arange(length, dtype=np.int64),
    arity=0,
    attributes={"length": Attribute(Kind.SIZE)},
    requires=lambda op: op.result.shape,
    as_size=lambda op, index: index[0],
)


def _unspecified(shape: Shape, dtype: DType) -> Any:
    return np.zeros(shape, dtype.numpy)


empty = OpDef(
    "empty",
    Family.SOURCE,
    "A tensor whose elements are unspecified until they are written.",
    infer=lambda shape, dtype: TensorType(dtype, shape),
    reference=_unspecified,
    arity=0,
    attributes={"shape": Attribute(Kind.SIZES), "dtype": Attribute(Kind.DTYPE)},
    traits=Trait.UNSPECIFIED,
    requires=lambda op: op.result.shape,
    cost=0,
)
