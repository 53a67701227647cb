"""From the fused plan to a program of host steps. The back end lowers each launch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fuseir.ir.core import Family, Op, Region, Trait
from fuseir.ir.sizes import ZERO, Size
from fuseir.loop_ir.buffers import View
from fuseir.loop_ir.nodes import Call, Control, Kernel, Program, Scalars, Step, Swap
from fuseir.ops import control
from fuseir.passes.fusion.fuse import Launch, Plan, Unit
from fuseir.passes.fusion.inline import Source
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.loops.independence import Dependences
from fuseir.passes.loops.nests import flatten
from fuseir.passes.loops.stencils import reach_of
from fuseir.passes.loops.straight_line import resolve

LowerLaunch = Callable[[Launch, Plan], Kernel]


def lower(plan: Plan, lower_launch: LowerLaunch) -> Program:
    placement = plan.stages.placement
    function = placement.function
    steps = _Lowering(plan, lower_launch).region(function.body)
    arguments = [placement.homes[param] for param in function.params]
    return Program(function.name, arguments, function.dims, steps, placement.outputs)


class _Lowering:
    def __init__(self, plan: Plan, lower_launch: LowerLaunch) -> None:
        self.plan, self.lower_launch, self.buffers = plan, lower_launch, plan.stages.buffers
        self.dependences = Dependences(plan)

    def region(self, region: Region) -> list[Step]:
        return [self.step(unit) for unit in self.plan.units[region]]

    def step(self, unit: Unit) -> Step:
        if isinstance(unit, Launch):
            return self.lower_launch(unit, self.plan)
        if isinstance(unit, Swap):
            return unit
        if isinstance(unit, Stage):
            return Scalars(resolve(map(flatten, unit.body), unit.facts))
        if unit.regions:
            return self.control(unit)
        if unit.family is Family.LIBRARY:
            pairs = zip(self.plan.stages.sources[unit], unit.operands, strict=True)
            inputs = [self.view(source, operand.shape) for source, operand in pairs]
        else:
            inputs = [View.of(self.buffers[operand]) for operand in unit.operands]
        return Call(unit, inputs, [View.of(self.buffers[result]) for result in unit.results])

    def control(self, op: Op) -> Control:
        slots = [self.buffers[result] for result in op.results]
        if op.definition is control.for_:
            condition = None if op.attrs["until"] is None else slots[op.attrs["until"]]
        else:
            condition = self.buffers[op.operands[0] if op.definition is control.if_ else op.regions[0].results[0]]
        step = Control(op, slots, condition, [self.region(region) for region in op.regions])
        if not op.has(Trait.LOOP):
            return step
        found = self.dependences.of(op)
        if isinstance(found, str):
            return replace(step, dependence=found, reach=reach_of(op, self.plan))
        return replace(step, independence=found)

    def view(self, source: Source, shape: tuple[Size, ...]) -> View:
        buffer = self.buffers[source.stored]
        offset = buffer.offset(source.index)
        names = [variable.name for variable in source.variables]
        slopes = [offset.coefficient(name) if name else ZERO for name in names]
        strides = tuple(slope for slope in slopes if slope is not None)
        assert len(strides) == len(shape)
        return View(buffer, offset.substitute({name: 0 for name in names if name}), shape, strides)
