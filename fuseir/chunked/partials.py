"""What one block adds to a reduction, a contraction or a scatter across blocks, and how those are merged.

Partial results are small, so NumPy merges them. A variance and a position take two passes over a whole
array; here each has a state that merges in one, so that no chunk has to be kept for a second.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fuseir.chunked.blocks import Part, Window, positions
from fuseir.chunked.signatures import Signature
from fuseir.ir.core import Family, Op, OpDef, Trait, Value
from fuseir.ir.types import DType
from fuseir.ops import OPS, reductions
from fuseir.ops.graph import Graph

State = Sequence[Any]
_NOWHERE = 2**63 - 1


def is_streamed(definition: OpDef) -> bool:
    """Whether it has a state that merges here, and so should not be decomposed."""
    return definition.position_of is not None or Trait.VARIANCE in definition.traits


def _joined(combiner: str, arrays: Sequence[Any]) -> Any:
    join, total = OPS[combiner].reference, arrays[0]
    assert join
    for array in arrays[1:]:
        total = join(total, array)
    return total


@dataclass(frozen=True)
class Combining:
    combiner: str
    width: ClassVar[int] = 1

    def merge(self, states: Sequence[State]) -> State:
        arrays = [state[0] for state in states]
        dtype = arrays[0].dtype
        if dtype.kind in "fc":
            arrays = [array.astype(np.promote_types(dtype, np.float64), copy=False) for array in arrays]
        return (_joined(self.combiner, arrays).astype(dtype, copy=False),)

    def finish(self, state: State) -> Any:
        return state[0]


@dataclass(frozen=True)
class Variance:
    """The count, the mean, and the sum of squares about that mean."""

    ddof: int
    dtype: DType
    width: ClassVar[int] = 3

    def merge(self, states: Sequence[State]) -> State:
        count = sum(n for n, _, _ in states)
        mean = sum(own * (n / count) for n, own, _ in states)
        return count, mean, sum(squares + n * np.square(own - mean) for n, own, squares in states)

    def finish(self, state: State) -> Any:
        return (state[2] / np.float64(max(state[0] - self.ddof, 0))).astype(self.dtype.numpy)


@dataclass(frozen=True)
class Position:
    """The extreme, and where it first stands."""

    combiner: str
    width: ClassVar[int] = 2

    def merge(self, states: Sequence[State]) -> State:
        best = _joined(self.combiner, [own for own, _ in states])
        return best, _joined("minimum", [np.where((own == best) | (own != own), at, _NOWHERE) for own, at in states])

    def finish(self, state: State) -> Any:
        return state[1]


Merger = Combining | Variance | Position


def partial_of(signature: Signature, loops: Window) -> tuple[Part, Merger]:
    op, needs = signature.op, signature.needs(loops)
    if op.has(Trait.VARIANCE):
        return Part(needs, lambda graph, xs: _moments(graph, op, xs[0])), Variance(
            op.attrs["ddof"], op.result.type.dtype
        )
    if extreme := op.definition.position_of:
        merger = Position(extreme.combiner or "")
        return Part(needs, lambda graph, xs: _extreme(graph, op, extreme, xs[0], loops)), merger
    part = Part(needs, lambda graph, xs: graph.emit(op.definition, signature.operands_within(graph, xs), op.attrs))
    return part, Combining(op.attrs["combiner"] if op.family is Family.WRITE else op.definition.combiner or "add")


def _moments(graph: Graph, op: Op, x: Value) -> list[Value]:
    x, axes = graph.cast(x, DType.F64), op.attrs["axes"]
    mean = graph.apply("reduce_mean", x, axes=axes, keepdims=True)
    squares = graph.apply("square", graph.apply("sub", x, mean))
    total = graph.apply("reduce_sum", squares, axes=axes, keepdims=op.attrs["keepdims"])
    count = graph.size(1)
    for axis in reductions.axes_of(axes, x.type.rank):
        count = graph.apply("mul", count, graph.size(x.shape[axis]))
    return [count, graph.reshape(mean, total.shape), total]


def _extreme(graph: Graph, op: Op, extreme: OpDef, x: Value, window: Window) -> list[Value]:
    shape, flat = op.operands[0].shape, graph.constant(0, DType.I64)
    for axis in reductions.axes_of(op.attrs["axes"], len(shape)):
        flat = graph.apply("add", graph.apply("mul", flat, graph.size(shape[axis])), positions(graph, window, axis))
    best = graph.apply(extreme.name, x, axes=op.attrs["axes"], keepdims=True)
    found = graph.apply("or", graph.apply("eq", x, best), graph.apply("ne", x, x))
    first = graph.apply("reduce_min", graph.apply("where", found, flat, _NOWHERE), **op.attrs)
    return [graph.reshape(best, first.shape), first]
