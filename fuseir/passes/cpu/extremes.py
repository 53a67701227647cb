"""Leaves an `argmax` or `argmin` over all of a stored array to a routine, which reads it once.

Loops take two passes, for the extreme and for its position. That pays only if other work fuses with them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.estimates import estimate
from fuseir.ops import library, views
from fuseir.ops.graph import Graph

_FEWEST_ELEMENTS = 128
_STORED = (Family.LIBRARY, Family.REGION, Family.WRITE, Family.SCAN)


def search_in_one_pass(function: Function) -> Function:
    return _Searcher(Graph()).function(function) if any(map(_is_lone_search, function.body.walk())) else function


def _is_lone_search(op: Op) -> bool:
    if not op.definition.position_of or op.result.type.count != 1:
        return False
    (x,) = op.operands
    return x.type.dtype not in (DType.BOOL, DType.F16) and estimate(x.type.count) >= _FEWEST_ELEMENTS and _is_stored(x)


def _is_stored(x: Value) -> bool:
    """Or a view of what is, whose elements are likely to be evenly spaced."""
    if not (op := x.op) or op.family in _STORED:
        return True
    is_even = op.definition is views.reshape or (op.definition is views.slice_ and sum(n != 1 for n in x.shape) == 1)
    return is_even and _is_stored(op.operands[0])


class _Searcher(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if not _is_lone_search(op):
            return super().rewrite(op, operands, attrs)
        graph, (x,) = self.builder, operands
        call = {"name": op.name, "results": [TensorType(DType.I64)]}
        (found,) = graph.emit(library.routine, [graph.reshape(x, [graph.type_of(x).count])], call)
        return [graph.reshape(found, op.result.shape)]
