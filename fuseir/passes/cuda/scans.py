"""Cuts a long scan into blocks that run side by side, where its order does not show in the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ZERO, ceil_div
from fuseir.ops import OPS
from fuseir.ops.graph import Graph
from fuseir.ops.reductions import identity_of

_BLOCK, _LEVELS = 64, 3


def split_scans(function: Function) -> Function:
    return _Splitter(Graph()).function(function) if any(map(_is_long, function.body.walk())) else function


def _is_long(op: Op) -> bool:
    """With other axes, there may be rows enough to keep the GPU busy."""
    if op.family is not Family.SCAN:
        return False
    type = op.result.type
    return type.rank == 1 and type.dtype.kind in "iu" and (type.shape[0].constant or _BLOCK**2) >= _BLOCK**2


class _Splitter(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        return [self.scan(op, operands[0], _LEVELS)] if _is_long(op) else super().rewrite(op, operands, attrs)

    def scan(self, op: Op, x: Value, levels: int) -> Value:
        graph, combiner = self.builder, OPS[op.definition.combiner or ""]
        if not levels:
            return graph.emit(op.definition, [x], {"axis": 0})[0]
        (length,), dtype = graph.shape(x), x.type.dtype
        blocks = ceil_div(length, _BLOCK)

        def identities(count: Any) -> Value:
            return graph.full([count], identity_of(combiner.name, dtype), dtype)

        padded = graph.apply("concatenate", x, identities(blocks * _BLOCK - length), axis=0)
        (within,) = graph.emit(op.definition, [graph.reshape(padded, [blocks, _BLOCK])], {"axis": 1})
        totals = graph.reshape(graph.apply("slice", within, starts=[ZERO, _BLOCK - 1], sizes=[blocks, 1]), [blocks])
        shifted = graph.apply("concatenate", identities(1), self.scan(op, totals, levels - 1), axis=0)
        before = graph.reshape(graph.apply("slice", shifted, starts=[ZERO], sizes=[blocks]), [blocks, 1])
        whole = graph.reshape(graph.apply(combiner.name, before, within), [blocks * _BLOCK])
        return graph.apply("slice", whole, starts=[ZERO], sizes=[length])
