"""Folding, common subexpressions and dead code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.ir.core import Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops import control
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code


def simplify(function: Function) -> Function:
    """The graph folds and merges as it builds, so copying the function does most of the work."""
    return remove_dead_code(Simplifier(Graph()).function(function))


class Simplifier(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        graph = self.builder
        if op.definition is control.kernel:
            return self.inline(op.regions[0], ())
        if op.definition is control.if_ and (known := graph.scalar_constant(operands[0])) is not None:
            return self.inline(op.regions[0 if known else 1], ())
        if op.definition is control.check:
            operands = [condition for condition in operands if not graph.scalar_constant(condition)]
            attrs["nonnegative"] = [each for each in attrs["nonnegative"] if not graph.facts.proves(each)]
            if not operands and not attrs["nonnegative"]:
                return ()
        return super().rewrite(op, operands, attrs)
