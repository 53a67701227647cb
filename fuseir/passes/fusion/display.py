"""Shows a plan as tensor IR, with each launch as a `kernel` op. It prints, parses and interprets like any other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fuseir.ir.core import Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.loop_ir.nodes import Swap
from fuseir.ops import control, elementwise
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.fusion.stage import Stage


def with_kernels(plan: Plan) -> Function:
    return remove_dead_code(_Display(plan).function(plan.stages.placement.function))


def ops_of(plan: Plan, stages: Iterable[Stage]) -> list[Op]:
    ops = {op for stage in stages for op in (*stage.inlined, stage.op)}
    return sorted(ops, key=plan.stages.survey.position.__getitem__)


class _Display(Rewriter[Graph]):
    def __init__(self, plan: Plan) -> None:
        super().__init__(Graph(simplify=False))
        self.plan, self.position = plan, plan.stages.survey.position
        self.makers = {result: op for op in self.position for result in op.results}
        # A commit of what was made in place is no work of its own, so it follows its value.
        idle = [op for op in self.position if op.definition is control.commit and op not in plan.stages.by_op]
        self.commits = {op.operands[1]: op for op in idle}

    def __getitem__(self, value: Value) -> Value:
        return super().__getitem__(self.source(value))

    def source(self, value: Value) -> Value:
        """Work that reads a commit's result may run before the commit does, and then reads what it is given."""
        while value not in self.values and (op := self.makers.get(value)) and op.definition is control.commit:
            value = op.operands[1]
        return value

    def inline(self, region: Region, args: Sequence[Value]) -> list[Value]:
        outside = set(self.values)
        self.values.update(zip(region.params, args, strict=True))
        for unit in self.plan.units[region]:
            if isinstance(unit, Launch):
                self.kernel(unit)
            elif not isinstance(unit, Swap):
                self.show([unit if isinstance(unit, Op) else unit.op])
        self.show([self.makers[result] for result in map(self.source, region.results) if result not in self.values])
        results = [self[result] for result in region.results]
        self.values = {old: new for old, new in self.values.items() if old in outside}
        return results

    def show(self, ops: Iterable[Op]) -> list[Op]:
        """Copy these ops, after whichever inlined ones they need that have no copy in scope."""
        found, stack = set(), list(ops)
        while stack:
            if (op := stack.pop()) not in found:
                found.add(op)
                stack += [self.makers[value] for value in map(self.source, op.operands) if value not in self.values]
                stack += [self.commits[result] for result in op.results if result in self.commits]
        shown = sorted(found, key=self.position.__getitem__)
        for op in shown:
            self.visit(op)
        return shown

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, object]) -> Sequence[Value]:
        return operands if op.definition is elementwise.copy else super().rewrite(op, operands, attrs)

    def kernel(self, launch: Launch) -> None:
        builder, stages = self.builder, launch.stages()
        before = dict(self.values)
        for op in ops_of(self.plan, stages):
            self.values.pop(op.result, None)
        with builder.inside(builder.new_scope()) as scope:
            shown = self.show(stage.op for stage in stages)
            stored = [op.result for op in shown if op.result in self.plan.stages.buffers]
            region = scope.close([self[value] for value in stored])
        builder.location = stages[-1].op.location
        results = builder.emit(control.kernel, (), {}, [region])
        for old, inner, new in zip(stored, region.results, results, strict=True):
            new.name, before[old] = inner.name, new
            inner.name = None if inner.op else inner.name
        self.values = before
