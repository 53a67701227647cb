"""Runs ops one lane at a time, in a loop: for those that have no batching rule, and for shapes that vary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fuseir.ir.core import Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size, symbol
from fuseir.ops import control
from fuseir.ops.cotangents import slice_along
from fuseir.ops.lanes import Batched, Lanes


def lane_by_lane(
    lanes: Lanes, region: Region, given: Mapping[Value, Batched], sizes: Mapping[str, Size]
) -> list[Value]:
    """The region's results, each with a leading axis. `given` has its parameters and all that it captures."""
    graph = lanes.graph
    types = [result.type.substitute(sizes) for result in region.results]
    initial = [graph.full((lanes.count, *each.shape), 0, each.dtype) for each in types]
    lane = symbol(index := graph.fresh_symbol("lane"))
    attrs, location = {"index": index, "stop": lanes.count}, graph.location

    def in_lane(stacked: Value) -> Value:
        return graph.reshape(slice_along(graph, stacked, 0, lane, 1), graph.shape(stacked)[1:])

    def run(stacks: Sequence[Value]) -> list[Value]:
        needed = {name: sizes.get(name, symbol(name)) for name in region.symbols}
        bound = {}
        for name in sorted(lanes.symbols.keys() & {name for size in needed.values() for name in size.symbols}):
            bound[name] = symbol(fresh := graph.fresh_symbol(name))
            graph.emit(control.bind, [in_lane(lanes.symbols[name].value)], {"name": fresh})
        copier = Rewriter(graph, {name: size.substitute(bound) for name, size in needed.items()})
        copier.values = {old: in_lane(new.value) if new.varies else new.value for old, new in given.items()}
        results = copier.inline(region, [copier[param] for param in region.params])
        graph.location = location
        rows = [graph.reshape(result, (1, *graph.shape(result))) for result in results]
        return [
            graph.apply("update", stack, row, starts=(lane, *[0] * (row.type.rank - 1)))
            for stack, row in zip(stacks, rows, strict=True)
        ]

    with graph.inside(graph.new_scope(control.for_, **attrs)) as scope:
        stacks: Sequence[Value] = [scope.add_param(graph.type_of(each)) for each in initial]
        if lanes.mask:
            with graph.inside(graph.new_scope()) as arm:
                arms = [arm.close(run(stacks)), Region((), (), tuple(stacks))]
            stacks = graph.emit(control.if_, [in_lane(lanes.mask)], {}, arms)
        else:
            stacks = run(stacks)
        body = scope.close(stacks)
    return list(graph.emit(control.for_, initial, attrs, [body]))
