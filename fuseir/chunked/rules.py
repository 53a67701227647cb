"""For an op of any family: how its results are cut, and the work behind a window of one."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.chunked import signatures, views
from fuseir.chunked.blocks import Grid, Layout, Part, RigidError, Window, block_window, lengths, refusal, whole
from fuseir.chunked.cones import Cone
from fuseir.chunked.layouts import Layouts
from fuseir.ir.core import Family, Op, Region, Trait, Value
from fuseir.ir.types import TensorType
from fuseir.ops.graph import Graph

Given = Sequence[tuple[Value, Window]]
_MOST_ROUNDS = 16


def _is_view(op: Op) -> bool:
    return op.family is Family.VIEW or op.has(Trait.WINDOWED)


def infer(op: Op, layouts: Layouts) -> None:
    """Record the layouts of the op's results. Raises `UnsupportedError` if it cannot run on blocks."""
    if not layouts.remote.isdisjoint(op.inputs):
        layouts.remote.update(op.results)
    is_cut = any(any(layouts[value]) for value in op.inputs) or views.joins_large_chunks(op, layouts)
    if not is_cut or all(map(layouts.is_empty, op.results)):
        return
    if op.regions:
        found = _infer_regions(op, layouts)
    elif _is_view(op):
        found = [(views.view_layout if op.family is Family.VIEW else views.update_layout)(op, layouts)]
    else:
        signature = signatures.signature_of(op, layouts)
        loops = signature.loop_layout(layouts)
        if signature.contracted(loops) and op.family is Family.WRITE and not op.attrs["combiner"]:
            raise refusal(op, "several chunks may write to one element, and the last has to win")
        found = [tuple(None if loop is None else loops[loop] for loop in signature.result)]
    layouts.known.update(zip(op.results, found, strict=True))


def contracts(op: Op, layouts: Layouts) -> bool:
    """Whether each block gives only a partial result."""
    if op.regions or _is_view(op) or not any(any(layouts[value]) for value in op.operands):
        return False
    signature = signatures.signature_of(op, layouts)
    return not layouts.is_empty(op.result) and bool(signature.contracted(signature.loop_layout(layouts)))


def part_of(op: Op, value: Value, window: Window, layouts: Layouts, grid: Grid = ()) -> tuple[Part, Given]:
    if op.regions:
        return region_part(op, layouts, grid)
    if layouts.is_empty(value):
        return signatures.unspecified(value, window), [(value, window)]
    if len(op.results) > 1:
        return whole_part(op), [(result, whole(result.shape)) for result in op.results]
    if op.family is Family.SOURCE:
        part = signatures.source_part(op, window)
    elif _is_view(op):
        part = views.view_part(op, window, layouts)
    else:
        part = signatures.signature_of(op, layouts).part(window)
    return part, [(value, window)]


def whole_part(op: Op) -> Part:
    needs = [(value, whole(value.shape)) for value in op.operands]
    return Part(needs, lambda graph, xs: graph.emit(op.definition, xs, op.attrs))


# A loop or a branch stays whole in each task if no block of it needs another's work.


def _infer_regions(op: Op, layouts: Layouts) -> list[Layout]:
    is_loop = op.has(Trait.LOOP)
    yielding = op.regions[-1:] if is_loop else op.regions
    found = [layouts[value] for value in (op.operands if is_loop else op.results)]
    for _ in range(_MOST_ROUNDS):
        for region in op.regions:
            layouts.known.update(zip(region.params, found, strict=False))
            for inner in region.ops:
                infer(inner, layouts)
                if contracts(inner, layouts):
                    raise refusal(op, f"its body combines chunks ({inner.name})")
        before, found = (
            found,
            [
                tuple(
                    own or layouts.common(layouts[each.results[at]][axis] for each in yielding)
                    for axis, own in enumerate(layout)
                )
                for at, layout in enumerate(found)
            ],
        )
        if found == before or not is_loop:
            return found
    raise refusal(op, "its values are cut differently on each trip")


def region_grid(op: Op, layouts: Layouts) -> Grid:
    return tuple(dict.fromkeys(split for result in op.results for split in layouts[result] if split))


def region_part(op: Op, layouts: Layouts, grid: Grid) -> tuple[Part, Given]:
    for result in op.results:
        splits = [split for split in layouts[result] if split]
        if len(set(splits)) < len(splits) or not set(splits) <= set(grid):
            raise refusal(op, "its values are cut in different ways")
    windows = [block_window(result.shape, layouts[result], grid) for result in op.results]
    is_loop = op.has(Trait.LOOP)
    cones = [
        _region_cone(region, [()] if is_loop and region is not op.regions[-1] else windows, layouts, grid)
        for region in op.regions
    ]
    carried = {param: window for region in op.regions for param, window in zip(region.params, windows, strict=False)}
    inner_symbols = {*op.bound_symbols, *(name for each in op.regions for x in each.walk() for name in x.bound_symbols)}
    captures: dict[tuple[Value, Window], None] = {}
    for value, window in (read for cone in cones for read in cone.reads):
        if value in carried and window != carried[value]:
            raise refusal(op, "each trip reads what other chunks wrote on the last")
        if any(not inner_symbols.isdisjoint(each.symbols) for interval in window for each in interval):
            raise refusal(op, "it moves along a chunked axis")
        if value not in carried:
            captures[value, window] = None

    def build(graph: Graph, xs: list[Value]) -> Sequence[Value]:
        outer, regions = dict(zip(captures, xs[len(op.operands) :], strict=True)), []
        for region, cone in zip(op.regions, cones, strict=True):
            with graph.inside(graph.new_scope(op.definition, **op.attrs)) as scope:
                params = {
                    (param, carried[param]): scope.add_param(TensorType(param.type.dtype, lengths(carried[param])))
                    for param in region.params
                }
                regions.append(scope.close(cone.build(graph, outer | params)[0]))
        graph.location = op.location
        return graph.emit(op.definition, xs[: len(op.operands)], op.attrs, regions)

    needs = [*zip(op.operands, windows if is_loop else [()], strict=True), *captures]
    return Part(needs, build), list(zip(op.results, windows, strict=True))


def _region_cone(region: Region, windows: Sequence[Window], layouts: Layouts, grid: Grid) -> Cone:
    def rule(op: Op, value: Value, window: Window) -> tuple[Part, Given]:
        part, given = part_of(op, value, window, layouts, grid)
        if (value, window) not in given:
            raise RigidError(value)
        return part, given

    def effect(op: Op) -> Part:
        part = region_part(op, layouts, grid)[0] if op.regions else whole_part(op)
        return Part(part.needs, lambda graph, xs: part.build(graph, xs)[:0])

    places = {result: (at, op) for at, op in enumerate(region.ops) for result in op.results}
    effects = [(at, op, effect(op)) for at, op in enumerate(region.ops) if op.has_effect or op.family is Family.BIND]
    tip = Part(list(zip(region.results, windows, strict=True)), lambda graph, xs: xs)
    return Cone([tip], places, lambda value: False, rule, layouts, effects)
