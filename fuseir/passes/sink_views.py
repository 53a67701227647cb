"""Copies each view into the regions that read it.

A region then reads the array under the view, so bufferization sees that it does. Left outside,
the view would have to be stored before a branch that writes the array in place.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.ir.core import Family, Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code


def sink_views(function: Function) -> Function:
    if not any(op.regions for op in function.body.ops):
        return function
    return remove_dead_code(_Sinker().function(function))


class _Sinker(Rewriter[Graph]):
    def __init__(self) -> None:
        super().__init__(Graph(simplify=False))
        self.overwritten: set[Value] = set()

    def visit(self, op: Op) -> None:
        if op.family in (Family.WRITE, Family.REGION):
            self.overwritten.update(op.operands[: 1 if op.family is Family.WRITE else None])
        super().visit(op)

    def inline(self, region: Region, args: Sequence[Value]) -> list[Value]:
        views: dict[Op, None] = {}
        for value in region.captures:
            chain = []
            while value.op and value.op.family is Family.VIEW and len(value.op.operands) == 1:
                chain.append(value.op)
                value = value.op.operands[0]
            # Storing a slice before a write costs less than keeping its whole array past it.
            if value not in self.overwritten:
                views.update(dict.fromkeys(reversed(chain)))
        outside = {op.result: self[op.result] for op in views}
        for op in views:
            self.visit(op)
        results = super().inline(region, args)
        self.values.update(outside)
        return results
