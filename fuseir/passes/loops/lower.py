"""From the fused plan to a program of host steps."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fuseir.ir.core import Family, Op, Region
from fuseir.ir.sizes import ZERO, Size, product, total
from fuseir.loop_ir.buffers import Buffer, View
from fuseir.loop_ir.nodes import Call, Control, Item, Kernel, Loop, Nest, Program, Scalars, Step, Store, Swap, walk
from fuseir.ops import control
from fuseir.passes.cpu.carry import carry_in_registers
from fuseir.passes.cpu.defer import defer_epilogues
from fuseir.passes.cpu.jam import jam_rows
from fuseir.passes.cpu.prefetch import add_prefetches
from fuseir.passes.cpu.rebase import rebase
from fuseir.passes.cpu.subdivide import subdivide
from fuseir.passes.cpu.tiles import tile_transposes
from fuseir.passes.cpu.vectorize import stream_results, vectorize
from fuseir.passes.fusion.fuse import Handover, Launch, Plan, Unit
from fuseir.passes.fusion.inline import Source
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch
from fuseir.passes.loops.borders import split_at_borders
from fuseir.passes.loops.collapse import collapse
from fuseir.passes.loops.merge import merge_neighbours
from fuseir.passes.loops.nests import build_nest, flatten
from fuseir.passes.loops.straight_line import resolve
from fuseir.target import Target

_SMALL_BATCH = 4


def lower(plan: Plan, target: Target) -> Program:
    placement = plan.stages.placement
    function = placement.function
    steps = _Lowering(plan, target).region(function.body)
    arguments = [placement.homes[param] for param in function.params]
    return Program(function.name, arguments, function.dims, steps, placement.outputs)


class _Lowering:
    def __init__(self, plan: Plan, target: Target) -> None:
        self.plan, self.target, self.buffers = plan, target, plan.stages.buffers
        self.users: dict[Buffer, set[Stage | None]] = defaultdict(set)
        for stage in plan.stages.by_op.values():
            for access in stage.accesses():
                self.users[access.buffer].add(stage)
        pinned = [*plan.stages.placement.homes, *plan.stages.needed_by_host]
        for value in pinned:
            self.users[self.buffers[value]].add(None)

    def region(self, region: Region) -> list[Step]:
        return [self.step(unit) for unit in self.plan.units[region]]

    def step(self, unit: Unit) -> Step:
        if isinstance(unit, Launch):
            batch = list(map(self.nest, unit.trees))
            return Kernel(
                list(map(rebase, batch)) if len(batch) > _SMALL_BATCH else batch, list(map(self.nest, unit.epilogues))
            )
        if isinstance(unit, Handover):
            return Swap(unit.buffers)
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

    def nest(self, tree: Branch) -> Nest:
        stages = tree.stages()
        members = set(stages)
        internal = {stage.store.buffer for stage in stages if self.users[stage.store.buffer] <= members}
        nest = build_nest(tree, total(self.plan.work[stage] for stage in stages), internal)
        facts = stages[0].facts.child()
        for name, width in nest.given.items():
            facts.declare(name, 1, width)
        body = collapse(nest.body)
        extent = next((item.stop for item in body if isinstance(item, Loop) and item.divided), nest.extent)
        refinements: list[Callable[[list[Item]], list[Item]]] = [
            partial(tile_transposes, facts=facts),
            merge_neighbours,
            jam_rows,
            defer_epilogues,
            partial(split_at_borders, facts=facts),
            carry_in_registers,
            partial(vectorize, target=self.target),
            stream_results,
            add_prefetches,
        ]
        for refine in refinements:
            body = refine(body)
        finish = vectorize(merge_neighbours(collapse(nest.finish)), self.target)
        streams = {item.buffer for item in walk(body) if isinstance(item, Store) and item.streams}
        written = (pair for stage in stages for pair in self.plan.footprints[stage] if pair[0].writes)
        streamed = total(product(span) * each.buffer.dtype.bytes for each, span in written if each.buffer in streams)
        return subdivide(replace(nest, body=body, streamed_bytes=streamed, extent=extent, finish=finish))

    def control(self, op: Op) -> Control:
        slots = [self.buffers[result] for result in op.results]
        if op.definition is control.for_:
            condition = None if op.attrs["until"] is None else slots[op.attrs["until"]]
        else:
            condition = self.buffers[op.operands[0] if op.definition is control.if_ else op.regions[0].results[0]]
        return Control(op, slots, condition, [self.region(region) for region in op.regions])

    def view(self, source: Source, shape: tuple[Size, ...]) -> View:
        buffer = self.buffers[source.stored]
        offset = buffer.offset(source.index)
        names = [variable.name for variable in source.variables]
        slopes = [offset.coefficient(name) if name else ZERO for name in names]
        strides = tuple(slope for slope in slopes if slope is not None)
        assert len(strides) == len(shape)
        return View(buffer, offset.substitute({name: 0 for name in names if name}), shape, strides)
