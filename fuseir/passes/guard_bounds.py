"""Turns each op's unproved requirement into a `check`, so that later passes may take every op as valid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.interpreter import invalid_op_error
from fuseir.ir.core import Family, Function, Op, Region, Value
from fuseir.ir.facts import Facts
from fuseir.ir.rewriter import Rewriter
from fuseir.ops import control
from fuseir.ops.graph import Graph


def guard_bounds(function: Function) -> Function:
    guarded = function if _is_valid(function.body, function.facts()) else _Guard(Graph()).function(function)
    return Function(guarded.name, _raise_checks(guarded.body))


def _is_valid(region: Region, facts: Facts) -> bool:
    """Whether every requirement is proved. Most functions are, and copying one is slow."""
    for op in region.ops:
        if not all(map(facts.proves, op.requirements())):
            return False
        if not op.regions:
            op.teach(facts)
        for inner in op.regions:
            op.teach(inside := facts.child())
            if not _is_valid(inner, inside):
                return False
    return True


class _Guard(Rewriter[Graph]):
    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        conditions = [condition.substitute(self.sizes) for condition in op.requirements()]
        if not all(map(self.builder.facts.proves, conditions)):
            self.builder.require(conditions, "ValueError", invalid_op_error(op).message)
        return super().rewrite(op, operands, attrs)


def _raise_checks(region: Region) -> Region:
    """A check on sizes ends all kernels before it, so move it as far up as effects and bindings allow."""
    settled: list[Op] = []
    pure: list[Op] = []
    for op in region.ops:
        if op.regions:
            op = Op(
                op.definition, op.operands, op.attrs, tuple(map(_raise_checks, op.regions)), op.results, op.location
            )
        if op.definition in (control.check, control.assume) and not op.operands:
            settled.append(op)
        elif op.must_run or op.family is Family.BIND:
            settled += [*pure, op]
            pure = []
        else:
            pure.append(op)
    return Region(region.params, (*settled, *pure), region.results)
