"""Copies a nest of loops and branches so that it fills its tapes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.autodiff.replay import Replay
from fuseir.autodiff.tapes import Cursor, Plan, Tape, plan_tapes, planned_trips
from fuseir.ir.core import Op, Region, Trait, Value
from fuseir.ir.sizes import Size, maximum
from fuseir.ir.types import DType
from fuseir.ops import control

Threaded = Tape | Cursor


@dataclass(frozen=True)
class Recording:
    plan: Plan
    tapes: dict[Tape, Value]
    ends: dict[Cursor, Size]


def record(outer: Replay, nest: Op) -> Recording:
    """Emit the copy, and map the nest's results to the copy's in `outer`."""
    graph, plan = outer.builder, plan_tapes(nest, outer.active)
    graph.location = nest.location
    start: dict[Threaded, Value] = dict.fromkeys(plan.cursors(nest), graph.constant(0, DType.I64))
    ends = {}
    if start:
        dry_run = _Recorder(outer, plan, dict(start))
        dry_run.nested(nest)
        ends = {cursor: outer.bind(dry_run.threaded[cursor], "saved") for cursor in plan.cursors(nest)}
    for tape in plan.within[nest]:
        leading = (ends[tape.cursor],) if tape.cursor else tape.trips
        # A loop may not run, and a branch that is not taken may have any sizes.
        extents = map(graph.normal, leading if tape.flat else leading + tape.value.shape)
        shape = [each if graph.facts.proves(each) else maximum(each, 0) for each in extents]
        start[tape] = graph.apply("empty", shape=shape, dtype=tape.value.type.dtype)
    recorder = _Recorder(outer, plan, start)
    recorder.nested(nest)
    outer.values.update({result: recorder[result] for result in plan.results(nest)})
    return Recording(plan, {tape: recorder.threaded[tape] for tape in plan.within[nest]}, ends)


class _Recorder(Replay):
    """Carries tapes and cursors through the nest. Given only the cursors, it measures the tapes."""

    def __init__(self, outer: Replay, plan: Plan, threaded: dict[Threaded, Value]) -> None:
        super().__init__(outer.builder, outer.active)
        self.values = {value: outer[value] for op in plan.within for value in op.inputs}
        self.plan, self.threaded = plan, threaded

    def nested(self, op: Op) -> None:
        keys: list[Threaded] = [*self.plan.cursors(op), *(t for t in self.plan.within[op] if t in self.threaded)]
        results = self.branch(op, keys) if op.has(Trait.BRANCH) else self.loop(op, keys)
        own = self.plan.results(op)
        self.values.update(zip(own, results, strict=False))
        self.threaded.update(zip(keys, results[len(own) :], strict=True))

    def branch(self, op: Op, keys: Sequence[Threaded]) -> Sequence[Value]:
        graph, before, regions = self.builder, dict(self.threaded), []
        for branch in op.regions:
            self.threaded = dict(before)
            with graph.inside(graph.new_scope()) as scope:
                regions.append(scope.close([*self.body(branch, ()), *(self.threaded[key] for key in keys)]))
        graph.location = op.location
        return graph.emit(control.if_, [self[op.operands[0]]], {}, regions)

    def loop(self, op: Op, keys: Sequence[Threaded]) -> Sequence[Value]:
        graph, carried, regions = self.builder, len(op.operands), []
        counts = [graph.constant(0, DType.I64)] if op in self.plan.trips else []
        initial = [*(self[operand] for operand in op.operands), *counts, *(self.threaded[key] for key in keys)]
        counter, attrs = graph.fresh_symbol("trip"), {}
        if op.has(Trait.COUNTED):
            attrs = {"index": counter, "stop": self.here(planned_trips(op)), "until": op.attrs["until"]}
        else:
            with graph.inside(graph.new_scope()) as scope:
                params = [scope.add_param(graph.type_of(value)) for value in initial]
                regions.append(scope.close(self.inline(op.regions[0], params[:carried])))
        with graph.inside(graph.new_scope(op.definition, **attrs)) as scope, self.on_trip(op, counter):
            params = [scope.add_param(graph.type_of(value)) for value in initial]
            self.threaded.update(zip(keys, params[carried + len(counts) :], strict=True))
            results = self.body(op.regions[-1], params[:carried])
            if counts:
                results.append(graph.apply("add", params[carried], 1))
            regions.append(scope.close([*results, *(self.threaded[key] for key in keys)]))
        graph.location = op.location
        return graph.emit(op.definition, initial, attrs, regions)

    def body(self, region: Region, args: Sequence[Value]) -> list[Value]:
        self.values.update(zip(region.params, args, strict=True))
        self.save(region, [*region.params, *region.captures])
        for op in region.ops:
            if op in self.plan.within:
                self.nested(op)
            else:
                self.visit(op)
            self.save(region, self.plan.results(op))
        return [self[result] for result in region.results]

    def save(self, region: Region, values: Sequence[Value]) -> None:
        graph, tapes = self.builder, self.plan.tapes[region]
        for tape in (tapes[value] for value in values if value in tapes):
            if (cursor := tape.cursor) and cursor not in self.positions:
                self.positions[cursor] = self.bind(self.threaded[cursor], "at")
                self.threaded[cursor] = graph.apply("add", self.threaded[cursor], graph.size(self.here(cursor.stride)))
            if tape in self.threaded:
                starts, sizes = self.place(tape)
                part = graph.reshape(self[tape.value], sizes)
                self.threaded[tape] = graph.apply("update", self.threaded[tape], part, starts=starts)
