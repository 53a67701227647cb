"""Rewrites composite ops, such as a mean or a product with a vector, in the ops that fusion knows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, OpDef, Region, Value
from fuseir.ir.sizes import ONE, ZERO
from fuseir.ir.types import TensorType
from fuseir.ops import views
from fuseir.ops.graph import Graph
from fuseir.ops.reductions import axes_of, reduced_shape
from fuseir.ops.viewed_writes import THROUGH_VIEW
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.simplify import Simplifier

# Inlining a concatenation copies its reader for each piece.
_MOST_INLINED_PIECES = 12


def decompose(function: Function, kept: Collection[OpDef] = ()) -> Function:
    """The back end has code of its own for the ops in `kept`."""
    return remove_dead_code(_Decomposer(_DecomposingGraph(kept)).function(function))


class _DecomposingGraph(Graph):
    """Decomposes as it builds, so a decomposition may use composite ops itself."""

    def __init__(self, kept: Collection[OpDef]) -> None:
        super().__init__()
        self.kept = kept

    def emit(
        self,
        definition: OpDef,
        operands: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        if definition.decompose and definition not in self.kept:
            simpler = definition.decompose(self, *operands, **self.canonical(definition, attrs or {}))
            if simpler:
                return (simpler,)
        if definition.family is Family.REDUCE:
            return (self.reduce_once(definition, operands[0], self.canonical(definition, attrs or {})),)
        return super().emit(definition, operands, attrs, regions)

    def reduce_once(self, definition: OpDef, x: Value, attrs: dict[str, Any]) -> Value:
        """`x.mean(axis)` and `x.var(axis)` take the same sum, one with `keepdims` and one without."""
        gone = axes_of(attrs["axes"], x.type.rank)
        if (narrow := self.without_kept_copies(x, gone)).shape != x.shape:
            return self.broadcast(self.reduce_once(definition, narrow, attrs), reduced_shape(x.shape, **attrs))
        key = (definition, x, gone)
        for scope in self.scopes:
            if key in scope.known:
                return self.reshape(scope.known[key][0], reduced_shape(x.shape, **attrs))
        self.scopes[-1].known[key] = super().emit(definition, [x], attrs)
        return self.scopes[-1].known[key][0]

    def without_kept_copies(self, x: Value, reduced: Sequence[int]) -> Value:
        """A broadcast along an axis that a reduction keeps can wait until after it."""
        if not (stretched := views.made_by(x, views.broadcast)):
            return x
        (source,) = stretched.operands
        own = (*[ONE] * (x.type.rank - source.type.rank), *source.shape)
        return self.broadcast(source, [x.shape[axis] if axis in reduced else own[axis] for axis in range(len(own))])


class _Decomposer(Simplifier):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.regions and not op.is_control_flow:
            return self.inline(op.regions[0], operands)
        if op.definition is views.concatenate and len(operands) > _MOST_INLINED_PIECES:
            return [self.piece_by_piece(op.result.type.substitute(self.sizes), operands, attrs["axis"])]
        if op.definition in THROUGH_VIEW and (written := self.write_through_view(op.definition, operands, attrs)):
            return [written]
        return super().rewrite(op, operands, attrs)

    def piece_by_piece(self, type: TensorType, pieces: Sequence[Value], axis: int) -> Value:
        whole, starts = self.builder.apply("empty", shape=type.shape, dtype=type.dtype), [ZERO] * type.rank
        for piece in pieces:
            whole = self.builder.apply("update", whole, piece, starts=starts)
            starts[axis] += piece.shape[axis]
        return whole

    def write_through_view(self, write: OpDef, operands: list[Value], attrs: dict[str, Any]) -> Value | None:
        """Write to the array under the view, and view the result. The view back, if one follows, then folds away."""
        graph, (base, *others) = self.builder, operands
        axes = tuple(range(base.type.rank))
        if transposed := views.made_by(base, views.transpose):
            base, axes = transposed.operands[0], transposed.attrs["axes"]
        shape = base.shape
        if reshaped := views.made_by(base, views.reshape):
            base = reshaped.operands[0]
        if base is operands[0] or (base.op and base.op.family not in (Family.WRITE, Family.REGION, Family.EFFECT)):
            return None
        written = graph.apply(THROUGH_VIEW[write].name, base, *others, shape=shape, axes=axes, **attrs)
        return graph.transpose(graph.reshape(written, shape), axes)
