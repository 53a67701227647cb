"""Makes a reduction over the rows that a mask chooses read only those rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size, maximum, product, symbol
from fuseir.ir.types import DType
from fuseir.loop_ir.estimates import estimate
from fuseir.ops import control, elementwise, library, sources, views
from fuseir.ops.graph import Graph
from fuseir.ops.reductions import axes_of, identity_of
from fuseir.passes.dead_code import remove_dead_code

# Fewer rows, or shorter ones, are read sooner than their positions are found.
_FEWEST_ROWS, _SHORTEST_ROW = 64, 16
_DEEPEST = 32


def skip_rows(function: Function) -> Function:
    if not any(map(_is_over_chosen_rows, function.body.walk())):
        return function
    return remove_dead_code(_RowSkipper(Graph()).function(function))


def _is_over_chosen_rows(op: Op) -> bool:
    return op.family is Family.REDUCE and _row_mask(op, op.operands[0]) is not None


def _row_mask(reduction: Op, x: Value) -> Value | None:
    """The column of flags, if `x` is the reduction's identity in each row where that is false."""
    choice, shape = views.made_by(x, elementwise.where), x.shape
    if not choice or 0 not in axes_of(reduction.attrs["axes"], len(shape)) or not reduction.definition.combiner:
        return None
    if estimate(shape[0]) < _FEWEST_ROWS or estimate(product(shape[1:])) < _SHORTEST_ROW:
        return None
    spread, filled = (views.made_by(each, views.broadcast) for each in choice.operands[::2])
    filler = views.made_by(filled.operands[0], sources.constant) if filled else None
    if not (spread and filler) or spread.operands[0].shape != (shape[0], *[1] * (len(shape) - 1)):
        return None
    is_identity = (filler.attrs["value"] == identity_of(reduction.definition.combiner, x.type.dtype)).all()
    return spread.operands[0] if is_identity else None


class _RowSkipper(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.family is Family.REDUCE and (column := _row_mask(op, x := operands[0])):
            assert x.op
            mask = self.builder.reshape(column, x.shape[:1])
            # A maximum needs a row. If the mask chooses none, it gets row 0, as the identity.
            least = int(op.definition.requires is not None)
            (chosen,) = self.builder.emit(library.positions, [mask], {"length": maximum(self.count(mask), least)})
            local = set(self.builder.scopes[-1].ops)
            operands = [self.rows(x if least else x.op.operands[1], chosen, local, {}, _DEEPEST)]
        return super().rewrite(op, operands, attrs)

    def count(self, mask: Value) -> Size:
        graph = self.builder
        total = graph.apply("reduce_sum", graph.cast(mask, DType.I64))
        for op in graph.scopes[-1].ops:
            if op.definition is control.bind and op.operands[0] is total:
                return symbol(op.attrs["name"])
        graph.emit(control.bind, [total], {"name": (name := graph.fresh_symbol("count"))})
        return symbol(name)

    def rows(self, x: Value, chosen: Value, local: set[Op], known: dict[Value, Value], depth: int) -> Value:
        """`x[chosen]`, with the elementwise work of this region done on those rows alone."""
        if x in known:
            return known[x]
        graph, op = self.builder, x.op

        def of(operand: Value) -> Value:
            return self.rows(operand, chosen, local, known, depth - 1)

        if op and op.definition is views.broadcast:
            (source,) = op.operands
            has_rows = source.type.rank == x.type.rank and source.shape[0] != 1
            known[x] = graph.broadcast(of(source) if has_rows else source, (*chosen.shape, *x.shape[1:]))
        elif op and op in local and op.family is Family.ELEMENTWISE and depth > 0:
            (known[x],) = graph.emit(op.definition, list(map(of, op.operands)), op.attrs)
        else:
            known[x] = graph.apply("gather", x, chosen)
        return known[x]
