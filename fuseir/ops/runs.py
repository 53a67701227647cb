"""Repeats each element of a vector its own number of times."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseir.errors import ShapeError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Value
from fuseir.ir.sizes import Size, minimum
from fuseir.ir.types import DType, TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, Scattered
from fuseir.ops.lanes import Batched, Lanes
from fuseir.ops.rules import check_scalar


def run_numbers(graph: OpBuilder, counts: Value, length: Size) -> Value:
    """Whose run each position is in. It marks where each run ends, and counts the marks before the position."""
    ends = graph.term(counts).op("maximum", 0).op("minimum", graph.term(graph.size(length))).op("cumsum")
    zeros, ones = graph.full([length + 1], 0, DType.I64), graph.full(graph.shape(counts), 1, DType.I64)
    marks = graph.apply("scatter", zeros, ones, ends.value, combiner="add")
    return graph.apply("slice", graph.apply("cumsum", marks), starts=[0], sizes=[length])


def _repeat_type(x: TensorType, counts: TensorType, length: Size) -> TensorType:
    check_scalar(TensorType(counts.dtype), DType.I64)
    if x.rank != 1 or counts.shape != x.shape:
        raise ShapeError(f"needs two vectors of one length, not {x} and {counts}")
    return TensorType(x.dtype, (length,))


def _repeated(x: Any, counts: Any, length: int) -> Any:
    return x[np.searchsorted(counts.clip(0, length).cumsum(), np.arange(length), "right").clip(max=len(x) - 1)]


def _repeat_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    return [Scattered(cotangent, (run_numbers(graph, op.operands[1], op.attrs["length"]),)), None]


def _batch_repeat(lanes: Lanes, x: Batched, counts: Batched, length: Size) -> Value | None:
    if counts.varies:
        return None
    graph, columns = lanes.graph, lanes.graph.transpose(x.value, [1, 0])
    return graph.transpose(graph.apply("gather", columns, run_numbers(graph, counts.value, length)), [1, 0])


repeat = OpDef(
    "repeat",
    Family.LIBRARY,
    "Each element of a vector as often as its `i64` count says. The last run is cut or extended to end at `length`.",
    infer=_repeat_type,
    reference=_repeated,
    arity=2,
    attributes={"length": Attribute(Kind.SIZE)},
    requires=lambda op: [op.result.shape[0], -minimum(op.result.shape[0], 1 - op.operands[0].shape[0])],
    decompose=lambda graph, x, counts, length: graph.apply("gather", x, run_numbers(graph, counts, length)),
    vjp=_repeat_vjp,
    batch=_batch_repeat,
)
