"""A result whose shape is found from a lane's data can be stacked only if every lane finds the same shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fuseir.ir.core import Function, Region
from fuseir.ir.sizes import Size
from fuseir.ops import control
from fuseir.ops.builder import OpBuilder
from fuseir.passes.dead_code import backward_slice


def extents_found_inside(region: Region) -> list[Size]:
    own = {name for op in region.ops if not op.regions for name in op.bound_symbols}
    extents = dict.fromkeys(extent for result in region.results for extent in result.shape)
    return [extent for extent in extents if not own.isdisjoint(extent.symbols)]


def measuring(graph: OpBuilder, region: Region, extents: Sequence[Size]) -> Region:
    """The part of the region that finds these extents, which it gives."""
    with graph.inside(graph.new_scope()) as scope:
        results = tuple(map(graph.size, extents))
    return backward_slice(Function("", Region(region.params, (*region.ops, *scope.ops), results))).body


def with_extents(graph: OpBuilder, region: Region, longest: Mapping[Size, Size]) -> Region:
    """The region, which now raises unless each extent is the longest, and has that in its results' shapes."""
    with graph.inside(graph.new_scope()) as scope:
        for own, common in longest.items():
            message = "cannot stack results of different shapes: one has {} elements along an axis, and another {}"
            graph.emit(control.check, (), {"nonnegative": [own - common], "message": message, "shown": [own, common]})
        results = tuple(
            graph.apply("slice", each, starts=[0] * each.type.rank, sizes=[longest.get(n, n) for n in each.shape])
            for each in region.results
        )
    return Region(region.params, (*region.ops, *scope.ops), results)
