"""Emits the backward pass: each op's `vjp` in reverse order, and each loop as a loop that runs the other way."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fuseir.autodiff.forward import Recording
from fuseir.autodiff.replay import Replay
from fuseir.autodiff.sums import Sum
from fuseir.autodiff.tapes import Cursor, Tape, is_active, planned_trips
from fuseir.errors import UnsupportedError
from fuseir.ir.core import Op, Region, Trait, Value
from fuseir.ops import control
from fuseir.ops.cotangents import Missing, Sparse, zeros_like
from fuseir.ops.graph import Graph


def cotangents_of(graph: Graph, op: Op, given: Sequence[Value], wanted: Iterable[int]) -> dict[int, Value | Sparse]:
    """Apply the op's `vjp`, for the operands at these positions. Zeros are left out."""
    found = op.definition.vjp(graph, op, *given) if op.definition.vjp else [Missing(op.name)] * len(op.operands)
    chosen: dict[int, Any] = {at: found[at] for at in wanted if found[at] is not None}
    for each in chosen.values():
        if isinstance(each, Missing):
            raise UnsupportedError(f"cannot differentiate {each.what}", op.location, each.help)
    return chosen


class Backward(Replay):
    """Its keys are the original values. `self[value]` is the same value where the backward pass stands."""

    def __init__(self, forward: Replay, recordings: Mapping[Op, Recording]) -> None:
        super().__init__(forward.builder, forward.active)
        self.values = dict(forward.values)
        self.recordings = recordings
        self.sums: dict[Value, Sum] = {}
        self.cursors: dict[Cursor, Value] = {}
        self.recording: Recording  # of the nest that is being reversed

    def add(self, value: Value, cotangent: Value | Sparse) -> None:
        if value in self.active:
            if value not in self.sums:
                self.sums[value] = Sum(self.builder, self.builder.type_of(self[value]), bool(self.counters))
            self.sums[value].add(cotangent)

    def take(self, value: Value) -> Value:
        """The sum of what has reached `value` so far, which then starts again from zero."""
        return self.sums.pop(value).total() if value in self.sums else zeros_like(self.builder, self[value])

    def reverse(self, ops: Sequence[Op]) -> None:
        graph = self.builder
        for op in reversed(ops):
            graph.location = op.location
            if op in self.recordings:
                self.recording = self.recordings[op]
                self.cursors = {cursor: graph.size(end) for cursor, end in self.recording.ends.items()}
            # Within a nest, even a loop that no cotangent reaches must move its cursors back.
            if op.regions and is_active(op, self.active):
                (self.reverse_branch if op.has(Trait.BRANCH) else self.reverse_loop)(op)
            elif any(result in self.sums for result in op.results):
                self.reverse_op(op)

    def reverse_op(self, original: Op) -> None:
        op = self.copy_of(original)
        if len(op.results) == 1:
            pending = self.sums[original.result]
            for term in pending.pass_through(op):
                self.add(original.operands[0], term)
            if not pending.dense and not pending.sparse:
                del self.sums[original.result]
                return
        cotangents = [self.take(result) for result in original.results]
        wanted = [at for at, operand in enumerate(original.operands) if operand in self.active]
        for at, cotangent in cotangents_of(self.builder, op, cotangents, wanted).items():
            self.add(original.operands[at], cotangent)

    def reverse_branch(self, op: Op) -> None:
        graph, cursors = self.builder, self.recording.plan.cursors(op)
        captured = self.captured_by(op.regions)
        arriving = {at: self.take(result) for at, result in enumerate(op.results) if result in self.sums}
        so_far = {value: self.take(value) for value in captured if value in self.sums}
        outer_sums, outer_cursors, regions = self.sums, self.cursors, []
        for branch in op.regions:
            self.sums, self.cursors = {}, dict(outer_cursors)
            with graph.inside(graph.new_scope()) as scope:
                self.reverse_region(branch, arriving, so_far)
                regions.append(scope.close([*map(self.take, captured), *(self.cursors[each] for each in cursors)]))
        self.sums, graph.location = outer_sums, op.location
        self.resume(captured, cursors, graph.emit(control.if_, [self[op.operands[0]]], {}, regions), outer_cursors)

    def reverse_loop(self, op: Op) -> None:
        """The cotangents of captured values are carried too, so each trip adds to them in place."""
        graph, plan, body = self.builder, self.recording.plan, op.regions[-1]
        slots = [at for at, param in enumerate(body.params) if param in self.active]
        captured, cursors = self.captured_by([body]), plan.cursors(op)
        initial = [*(self.take(op.results[at]) for at in slots), *map(self.take, captured)]
        initial += [self.cursors[cursor] for cursor in cursors]
        trips = self.bind(self[plan.trips[op]], "trips") if op in plan.trips else self.here(planned_trips(op))
        counter = graph.fresh_symbol("trip")
        attrs = {"index": counter, "start": trips - 1, "stop": -1, "step": -1}
        outer_sums, outer_cursors = self.sums, self.cursors
        with graph.inside(graph.new_scope(control.for_, **attrs)) as scope, self.on_trip(op, counter):
            params = iter([scope.add_param(graph.type_of(value)) for value in initial])
            arriving = {at: next(params) for at in slots}
            so_far = {value: next(params) for value in captured}
            self.sums, self.cursors = {}, {cursor: next(params) for cursor in cursors}
            self.reverse_region(body, arriving, so_far)
            leaving = [*(self.take(body.params[at]) for at in slots), *map(self.take, captured)]
            region = scope.close([*leaving, *(self.cursors[cursor] for cursor in cursors)])
        self.sums, graph.location = outer_sums, op.location
        targets = [*(op.operands[at] for at in slots), *captured]
        self.resume(targets, cursors, graph.emit(control.for_, initial, attrs, [region]), outer_cursors)

    def captured_by(self, regions: Sequence[Region]) -> list[Value]:
        values = (value for region in regions for value in self.recording.plan.opened_captures(region)[1])
        return [value for value in dict.fromkeys(values) if value in self.active]

    def resume(
        self, targets: Sequence[Value], cursors: Sequence[Cursor], results: Sequence[Value], outer: dict[Cursor, Value]
    ) -> None:
        """Go on after a reversed region, whose results are cotangents for `targets` and then cursors."""
        for target, cotangent in zip(targets, results, strict=False):
            self.add(target, cotangent)
        self.cursors = outer | dict(zip(cursors, results[len(targets) :], strict=True))

    def reverse_region(self, region: Region, arriving: Mapping[int, Value], so_far: Mapping[Value, Value]) -> None:
        """Bring back the values of one visit, from the tapes or by recomputing them, and differentiate it."""
        plan, outside = self.recording.plan, {value: self[value] for value in region.captures}
        tapes = plan.tapes[region]
        self.restore(tapes[value] for value in (*region.params, *region.captures) if value in tapes)
        for op in region.ops:
            if op.regions or any(result in tapes for result in op.results):
                self.builder.location = op.location
                self.restore(tapes[value] for value in plan.results(op))
            else:
                self.visit(op)
        for value, cotangent in (*so_far.items(), *((region.results[at], each) for at, each in arriving.items())):
            self.add(value, cotangent)
        self.reverse([*plan.opened_captures(region)[0], *region.ops])
        self.values.update(outside)

    def restore(self, tapes: Iterable[Tape]) -> None:
        graph = self.builder
        for tape in tapes:
            if (cursor := tape.cursor) and cursor not in self.positions:
                self.cursors[cursor] = graph.apply("sub", self.cursors[cursor], graph.size(self.here(cursor.stride)))
                self.positions[cursor] = self.bind(self.cursors[cursor], "at")
            starts, sizes = self.place(tape)
            part = graph.apply("slice", self.recording.tapes[tape], starts=starts, sizes=sizes)
            self.values[tape.value] = graph.reshape(part, map(self.here, tape.value.shape))
