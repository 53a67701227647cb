"""Rewrites composite ops, such as a mean or a product with a vector, in the ops that fusion knows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from fuseir.ir.core import Function, Op, OpDef, Region, Value
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.simplify import Simplifier


def decompose(function: Function) -> Function:
    return remove_dead_code(_Decomposer(_DecomposingGraph()).function(function))


class _DecomposingGraph(Graph):
    """Decomposes as it builds, so a decomposition may use composite ops itself."""

    def emit(
        self,
        definition: OpDef,
        operands: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        if definition.decompose:
            simpler = definition.decompose(self, *operands, **self.canonical(definition, attrs or {}))
            if simpler:
                return (simpler,)
        return super().emit(definition, operands, attrs, regions)


class _Decomposer(Simplifier):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.regions and not op.is_control_flow:
            return self.inline(op.regions[0], operands)
        return super().rewrite(op, operands, attrs)
