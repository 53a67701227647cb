"""Rewrites each op by its batching rule. Branches become masks, and a loop runs until all its lanes are done.

Under a mask, a lane that is not active computes values that nothing uses. It fails no check, calls no routine and
changes nothing by a write. Masked code that could fail runs only if some lane is active, so a uniform op does just
what it would do in that lane.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.ir.attributes import symbols_in
from fuseir.ir.core import Family, Function, Op, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size, range_length, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control
from fuseir.ops.builder import OpBuilder
from fuseir.ops.graph import Graph
from fuseir.ops.lanes import Batched, Lanes, with_leading_loop
from fuseir.passes.batching.choices import on_both_arms
from fuseir.passes.batching.extents import extents_found_inside, measuring, with_extents
from fuseir.passes.batching.lane_loop import lane_by_lane
from fuseir.passes.batching.variation import Variation
from fuseir.passes.dead_code import remove_dead_code


def batch_function(function: Function, varying: Sequence[bool]) -> Function:
    """The marked parameters, and all results, get a leading axis of one new dim."""
    graph = Graph()
    for name in (*function.dims, *(name for op in function.body.walk() for name in op.bound_symbols)):
        graph.fresh_symbol(name)
    lanes = Lanes(graph, symbol(graph.fresh_symbol("Lanes")))
    args = [
        Batched(lanes, graph.parameter(_with_lanes(lanes, param.type, varies), param.name), varies)
        for param, varies in zip(function.params, varying, strict=True)
    ]
    results = [result.stacked for result in batch_region(lanes, function.body, args)]
    return remove_dead_code(graph.finish(function.name, results))


def batch_region(
    lanes: Lanes, region: Region, args: Sequence[Batched], sizes: Mapping[str, Size] | None = None
) -> list[Batched]:
    """Emit the region's work for all lanes. What it captures is uniform. Its own checks must keep its ops valid."""
    location = lanes.graph.location
    variation = Variation(region, [param for param, arg in zip(region.params, args, strict=True) if arg.varies])
    if variation.is_ragged(region) and (extents := extents_found_inside(region)):
        found = batch_region(lanes, measuring(lanes.graph, region, extents), args, sizes)
        longest = {
            extent: _bind(lanes, _largest(lanes, each.stacked), "extent")
            for extent, each in zip(extents, found, strict=True)
        }
        lanes.graph.location = location
        return batch_region(lanes, with_extents(lanes.graph, region, longest), args, sizes)
    batcher = _Batcher(lanes, variation, sizes)
    batcher.values.update((param, arg.value) for param, arg in zip(region.params, args, strict=True))
    if variation.is_ragged(region):
        results = [Batched(lanes, stack, True) for stack in batcher.lane_by_lane(region)]
    else:
        batcher.inline(region, [arg.value for arg in args])
        results = [batcher.batched(result) for result in region.results]
    lanes.graph.location = location
    return results


def _bind(lanes: Lanes, value: Value, hint: str) -> Size:
    lanes.graph.emit(control.bind, [value], {"name": (name := lanes.graph.fresh_symbol(hint))})
    return symbol(name)


def _largest(lanes: Lanes, counts: Value) -> Value:
    """Among the active lanes, and at least zero."""
    counts = lanes.select(lanes.mask, counts, 0) if lanes.mask else counts
    return lanes.graph.apply("reduce_max", lanes.graph.apply("pad", counts, 0, low=[0], high=[1]))


def _with_lanes(lanes: Lanes, type: TensorType, varies: bool) -> TensorType:
    return TensorType(type.dtype, (lanes.count, *type.shape)) if varies else type


class _Batcher(Rewriter[OpBuilder]):
    def __init__(self, lanes: Lanes, variation: Variation, sizes: Mapping[str, Size] | None) -> None:
        super().__init__(lanes.graph, sizes)
        self.lanes, self.variation = lanes, variation

    def batched(self, value: Value) -> Batched:
        return Batched(self.lanes, self[value], value in self.variation)

    def merged_into(self, targets: Sequence[Value], sources: Sequence[Value]) -> list[Value]:
        """The sources, with a leading axis wherever the target has one."""
        pairs = zip(targets, sources, strict=True)
        return [self.batched(source).stacked if target in self.variation else self[source] for target, source in pairs]

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if not self.variation.touches(op):
            return super().rewrite(op, operands, attrs)
        if op.definition is control.bind:
            self.lanes.symbols[attrs["name"]] = self.builder.term(operands[0])
            return ()
        if op.definition is control.check:
            self.check(op, attrs)
            return ()
        if op.family is Family.EFFECT:
            raise UnsupportedError("cannot batch a write to an array that all lanes share", op.location)
        found = self.with_regions(op, attrs) if op.regions else self.by_rule(op, attrs)
        return self.lane_by_lane(Region((), (op,), op.results)) if found is None else found

    def by_rule(self, op: Op, attrs: Mapping[str, Any]) -> Sequence[Value] | None:
        definition, operands = op.definition, [self.batched(operand) for operand in op.operands]
        if op.family is Family.LIBRARY:
            # A routine or its derivative may raise for what is in a lane that is not active.
            may_raise = self.lanes.mask and not definition.subscripts
            if may_raise or not self.lanes.symbols.keys().isdisjoint(symbols_in(attrs)):
                return None
        if chosen := on_both_arms(self.lanes, op, operands, attrs):
            return [chosen]
        if definition.batch:
            found = definition.batch(self.lanes, *operands, **attrs)
            return [found] if isinstance(found, Value) else found
        return with_leading_loop(definition, operands, attrs) if definition.subscripts else None

    def lane_by_lane(self, region: Region) -> list[Value]:
        given = {value: self.batched(value) for value in (*region.params, *region.captures)}
        return lane_by_lane(self.lanes, region, given, self.sizes)

    def check(self, op: Op, attrs: Mapping[str, Any]) -> None:
        graph, lanes = self.builder, self.lanes
        passes = graph.term(graph.full([lanes.count], True, DType.BOOL))
        conditions = [graph.term(self[each]) for each in op.operands] + [
            lanes.size(n) >= 0 for n in attrs["nonnegative"]
        ]
        for condition in conditions:
            passes &= condition
        fails = ~passes & graph.term(lanes.mask) if lanes.mask else ~passes
        with graph.inside(graph.new_scope()) as scope:
            # The message shows the sizes of the first lane that fails.
            lane = graph.apply("argmax", fails.value)
            shown = [
                _bind(lanes, graph.apply("gather", lanes.size(size).value, lane), "shown") if lanes.vary(size) else size
                for size in attrs["shown"]
            ]
            graph.emit(control.check, (), {**attrs, "nonnegative": [-1], "shown": shown})
            raising = scope.close([])
        graph.emit(control.if_, [fails.op("reduce_any").value], {}, [raising, Region((), (), ())])

    # Control flow

    def with_regions(self, op: Op, attrs: Mapping[str, Any]) -> Sequence[Value] | None:
        if self.variation.has_ragged_region(op):
            return None
        if not op.is_control_flow:
            return self.run(op, op.regions[0], ())
        if self.variation.diverges(op):
            return self.masked_branch(op) if op.has(Trait.BRANCH) else self.masked_loop(op, attrs)
        graph, regions = self.builder, []
        operands = self.merged_into(op.results, op.operands) if op.has(Trait.LOOP) else [self[op.operands[0]]]
        for region in op.regions:
            with graph.inside(graph.new_scope(op.definition, **attrs)) as scope:
                params = [scope.add_param(graph.type_of(each)) for each in operands if op.has(Trait.LOOP)]
                is_test = op.has(Trait.LOOP) and region is not op.regions[-1]
                regions.append(scope.close(self.inline(region, params) if is_test else self.run(op, region, params)))
        graph.location = op.location
        return graph.emit(op.definition, operands, attrs, regions)

    def run(self, op: Op, region: Region, args: Sequence[Value]) -> list[Value]:
        """Copy a region that yields the op's results."""
        self.inline(region, args)
        self.builder.location = op.location
        return self.merged_into(op.results, region.results)

    @contextmanager
    def masked(self, mask: Value | None) -> Iterator[None]:
        outer, self.lanes.mask = self.lanes.mask, mask
        yield
        self.lanes.mask = outer

    def among_active(self, condition: Value) -> Value:
        condition = self.builder.broadcast(condition, [self.lanes.count])
        return self.builder.apply("and", self.lanes.mask, condition) if self.lanes.mask else condition

    def masked_branch(self, op: Op) -> list[Value]:
        """Where both arms only write to one array, the second goes on with the first's, and nothing is merged."""
        graph, condition = self.builder, self[op.operands[0]]
        bases = [self.variation.common_base(op, at) for at in range(len(op.results))]
        written = {base: bases.index(base) for base in bases if base}
        before, arms = {base: self[base] for base in written}, []
        for arm, taken in zip(op.regions, (condition, graph.apply("not", condition)), strict=True):
            arms.append(self.masked_arm(op, arm, self.among_active(taken), bases))
            self.values.update({base: arms[-1][at] for base, at in written.items()})
        self.values.update(before)
        return [
            second if at in written.values() else self.lanes.select(condition, first, second)
            for at, (first, second) in enumerate(zip(*arms, strict=True))
        ]

    def masked_arm(self, op: Op, arm: Region, mask: Value, bases: Sequence[Value | None]) -> Sequence[Value]:
        graph = self.builder
        if all(map(self.is_harmless, arm.ops)):
            with self.masked(mask):
                return self.run(op, arm, ())
        with graph.inside(graph.new_scope()) as scope, self.masked(mask):
            taken = scope.close(self.run(op, arm, ()))
        with graph.inside(graph.new_scope()) as scope:
            pairs = zip(bases, taken.results, strict=True)
            skipped = scope.close([self[base] if base else graph.full(x.shape, 0, x.type.dtype) for base, x in pairs])
        return graph.emit(control.if_, [graph.apply("reduce_any", mask)], {}, [taken, skipped])

    def is_harmless(self, op: Op) -> bool:
        """Whether it can run though no lane is active. Then it fuses with the code around its branch."""
        if op.must_run or op.has(Trait.LOOP) or op.family in (Family.LIBRARY, Family.BIND):
            return False
        is_valid = all(self.builder.facts.proves(each.substitute(self.sizes)) for each in op.requirements())
        return is_valid and all(map(self.is_harmless, op.nested()))

    def masked_loop(self, op: Op, attrs: Mapping[str, Any]) -> Sequence[Value]:
        """It also carries the mask of the lanes that make the next trip, and whether that is empty."""
        graph, lanes, body, count = self.builder, self.lanes, op.regions[-1], len(op.results)
        loop_attrs: dict[str, Any] = {}
        if op.has(Trait.COUNTED):
            loop_attrs = self.common_range(op, attrs)
        goes_on = self.trip_test(op, attrs)

        def with_mask(carried: Sequence[Value], trip: Size | int) -> list[Value]:
            active = self.among_active(goes_on(carried, trip))
            return [*carried, active, graph.apply("not", graph.apply("reduce_any", active))]

        initial, regions = with_mask(self.merged_into(op.results, op.operands), 0), []
        if not op.has(Trait.COUNTED):
            with graph.inside(graph.new_scope()) as scope:
                *_, is_done = [scope.add_param(graph.type_of(each)) for each in initial]
                regions.append(scope.close([graph.apply("not", is_done)]))
        with graph.inside(graph.new_scope(op.definition, **loop_attrs)) as scope:
            *carried, active, _ = [scope.add_param(graph.type_of(each)) for each in initial]
            with self.masked(active):
                results = [
                    new if self.variation.common_base(op, at) else lanes.select(active, new, carried[at])
                    for at, new in enumerate(self.run(op, body, carried))
                ]
                regions.append(scope.close(with_mask(results, symbol(attrs["index"]) + 1 if loop_attrs else 0)))
        graph.location = op.location
        return graph.emit(op.definition, initial, loop_attrs, regions)[:count]

    def common_range(self, op: Op, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes of a `for` that counts the trips of the longest lane. The op's own index follows from it."""
        lanes = self.lanes
        trips = range_length(attrs["start"], attrs["stop"], attrs["step"])
        if lanes.vary(trips):
            trips = _bind(lanes, _largest(lanes, lanes.size(trips).value), "trips")
        self.sizes[op.attrs["index"]] = attrs["start"] + symbol(attrs["index"]) * attrs["step"]
        return {"index": attrs["index"], "stop": trips, "until": len(op.results) + 1}

    def trip_test(self, op: Op, attrs: Mapping[str, Any]) -> Callable[[Sequence[Value], Size | int], Value]:
        """From the carried values and a trip's number, to whether each lane makes that trip."""
        if not op.has(Trait.COUNTED):
            return lambda carried, trip: self.inline(op.regions[0], carried)[0]

        def goes_on(carried: Sequence[Value], trip: Size | int) -> Value:
            is_due = self.lanes.size(range_length(attrs["start"], attrs["stop"], attrs["step"]) - trip) > 0
            if attrs["until"] is not None:
                is_due &= ~self.builder.term(carried[attrs["until"]])
            return self.builder.broadcast(is_due.value, [self.lanes.count])

        return goes_on
