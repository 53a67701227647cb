"""Views on blocks. A view's index map says where its result is cut, and what a window of it reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

from fuseir.chunked.blocks import Interval, Layout, Part, RigidError, Split, Window, lengths, positions, refusal, whole
from fuseir.chunked.layouts import Layouts
from fuseir.ir.core import Family, Op, Piece, Trait, Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, product, size, symbol
from fuseir.ops import views
from fuseir.ops.cotangents import replaced, slice_along
from fuseir.ops.graph import Graph

_LARGEST_JOINED_BYTES = 1 << 24


def index_names(rank: int) -> list[str]:
    return [f"_index{axis}" for axis in range(rank)]


def _pieces(op: Op) -> Sequence[Piece]:
    assert op.definition.pieces
    return op.definition.pieces(op, tuple(map(symbol, index_names(len(op.result.shape)))))


# Where the result is cut


def view_layout(op: Op, layouts: Layouts) -> Layout:
    if op.has(Trait.KEEPS_ORDER):
        return _reshape_layout(op, layouts)
    shape, names = op.result.shape, index_names(len(op.result.shape))
    found: list[list[Split | None]] = [[] for _ in shape]
    joins: dict[int, list[int]] = {}
    pieces = [piece for piece in _pieces(op) if piece.index_]
    for piece in pieces:
        for split, position in zip(layouts[op.operands[piece.operand]], piece.index_, strict=True):
            axis = next((axis for axis, name in enumerate(names) if name in position.symbols), None)
            if split is None or axis is None:
                continue
            if position.name and shape[axis] == op.operands[piece.operand].shape[piece.index_.index(position)]:
                found[axis].append(split)
                continue
            cuts = _crossings(op, axis, position, split, layouts)
            # Where a tensor meets padding no cut is needed, but it is where two tensors meet.
            joins.setdefault(axis, []).extend(cuts if len(pieces) > 1 else cuts[1:-1])
    if op.has(Trait.JOINS) and (op.attrs["axis"] in joins or joins_large_chunks(op, layouts)):
        ends = accumulate(layouts.number(part.shape[op.attrs["axis"]]) or 0 for part in op.operands)
        joins.setdefault(op.attrs["axis"], []).extend(ends)
    for axis, cuts in joins.items():
        found[axis] = [Split.at(cuts, shape[axis].evaluate(layouts.sizes))]
    return tuple(map(layouts.common, found))


def joins_large_chunks(op: Op, layouts: Layouts) -> bool:
    """Whether it would bring Dask arrays of one chunk each together in one large block."""
    if not op.has(Trait.JOINS) or any(any(layouts[part]) for part in op.operands):
        return False
    is_large = (layouts.number(op.result.type.bytes) or 0) > _LARGEST_JOINED_BYTES
    return is_large and len(layouts.remote.intersection(op.operands)) > 1


def _crossings(op: Op, axis: int, position: Size, split: Split, layouts: Layouts) -> list[int]:
    """The indices on an axis of the result at which the operand's `position` passes each bound."""
    names = index_names(len(op.result.shape))
    slope = position.coefficient(names[axis])
    first, extent = (
        layouts.number(each) for each in (position.substitute(dict.fromkeys(names, 0)), op.result.shape[axis])
    )
    if first is None or extent is None or slope is None or not (step := slope.constant):
        raise refusal(op, "its place on a chunked axis changes from one trip of a loop to the next")
    if step > 0:
        return [-((first - bound) // step) for bound in split.bounds]
    return [(first - bound) // -step + 1 for bound in split.bounds]


def _reshape_groups(op: Op, layouts: Layouts) -> Iterator[tuple[list[int], list[int]]]:
    """Runs of axes that hold the same elements. Axes of length 1 are left out."""
    shapes = [
        [extent if (number := layouts.number(extent)) is None else size(number) for extent in value.shape]
        for value in (op.operands[0], op.result)
    ]
    for source, result in views.reshape_groups(tuple(shapes[0]), tuple(shapes[1])):
        group = [axis for axis in source if shapes[0][axis] != 1], [axis for axis in result if shapes[1][axis] != 1]
        if all(group):
            yield group


def _inner(shape: Shape, axes: Sequence[int]) -> Size:
    return product(shape[axis] for axis in axes[1:])


def _reshape_layout(op: Op, layouts: Layouts) -> Layout:
    (x,), shape = op.operands, op.result.shape
    layout: list[Split | None] = [None] * len(shape)
    for source, result in _reshape_groups(op, layouts):
        if any(layouts[x][axis] for axis in source[1:]):
            raise refusal(op, "it merges a chunked axis into the axis before it")
        if split := layouts[x][source[0]]:
            old, new = _inner(x.shape, source), _inner(shape, result)
            old_step, new_step = layouts.number(old), layouts.number(new)
            if not old_step or not new_step or new_step > 2 * split.largest * old_step:
                raise refusal(op, "each row of the result would join several chunks")
            unit = split.unit * old // new
            cuts = [bound * old_step // new_step for bound in split.bounds]
            layout[result[0]] = Split.at(
                cuts, cuts[-1], unit if unit * new == split.unit * old and _is_product(unit) else ONE
            )
    return tuple(layout)


def _is_product(expression: Size) -> bool:
    return all(atom in expression.symbols for monomial in expression.terms for atom in monomial)


def update_layout(op: Op, layouts: Layouts) -> Layout:
    x, part = op.operands
    layout = list(layouts[x])
    for axis, (own, split) in enumerate(zip(layouts[x], layouts[part], strict=True)):
        start, extent = (layouts.number(each) for each in (op.attrs["starts"][axis], x.shape[axis]))
        if (own or split) and (start is None or extent is None):
            raise refusal(op, "its place on a chunked axis changes from one trip of a loop to the next")
        if split and not own and start is not None and extent is not None:
            step = views.steps_of(op.attrs["steps"], len(layout))[axis]
            shifted = Split.at((start + bound * step for bound in split.bounds[1:-1]), extent)
            layout[axis] = split if split.bounds[-1] == extent and step == 1 else shifted
    return tuple(layout)


# What a window reads


def view_part(op: Op, window: Window, layouts: Layouts) -> Part:
    if op.has(Trait.WINDOWED):
        return (_slice_part if op.family is Family.VIEW else _update_part)(op, window, layouts)
    if op.has(Trait.KEEPS_ORDER):
        return _reshape_part(op, window, layouts)
    if op.has(Trait.JOINS):
        return _concatenate_part(op, window, layouts)
    if op.has(Trait.PADS):
        return _pad_part(op, window, layouts)
    if op.definition.resized:
        return _resized_part(op, window, op.definition.resized(lengths(window)))
    raise refusal(op, "it has no rule for a part of its result")


def _reach(piece: Piece, window: Window) -> Window:
    """The window of the operand that holds every element which the index map finds."""
    names, reach = index_names(len(window)), []
    for position in piece.index_:
        first, length = position.substitute(dict.fromkeys(names, 0)), ONE
        for name, interval in zip(names, window, strict=True):
            slope = position.coefficient(name)
            assert slope is not None and slope.constant is not None
            first += (interval.start if slope.constant > 0 else interval.end - 1) * slope
            length += (interval.length - 1) * abs(slope.constant)
        reach.append(Interval(first, length))
    return tuple(reach)


def _narrowed(op: Op, window: Window) -> list[bool]:
    return [asked != full for asked, full in zip(window, whole(op.result.shape), strict=True)]


def _resized_part(op: Op, window: Window, changed: Mapping[str, Any]) -> Part:
    needs = [(op.operands[0], _reach(_pieces(op)[0], window))]
    return Part(needs, lambda graph, xs: graph.emit(op.definition, xs, {**op.attrs, **changed}))


def _slice_part(op: Op, window: Window, layouts: Layouts) -> Part:
    """An axis that nobody cuts is read whole, so that its slices share one read and may follow a loop index."""
    (x,), steps = op.operands, views.steps_of(op.attrs["steps"], len(window))
    need, starts = list(whole(x.shape)), list(op.attrs["starts"])
    for axis, (reach, narrowed) in enumerate(zip(_reach(_pieces(op)[0], window), _narrowed(op, window), strict=True)):
        if narrowed or layouts[x][axis]:
            need[axis], starts[axis] = reach, ZERO if steps[axis] > 0 else reach.length - 1
    attrs = {**op.attrs, "starts": starts, "sizes": lengths(window)}
    return Part([(x, tuple(need))], lambda graph, xs: graph.emit(op.definition, xs, attrs))


def _reshape_part(op: Op, window: Window, layouts: Layouts) -> Part:
    (x,), shape, narrowed = op.operands, op.result.shape, _narrowed(op, window)
    need, flat, starts, sizes = list(whole(x.shape)), [], [], []
    for source, result in _reshape_groups(op, layouts):
        if any(narrowed[axis] for axis in result[1:]):
            raise RigidError(op.result)
        old, new, asked = _inner(x.shape, source), _inner(shape, result), window[result[0]]
        if narrowed[result[0]]:
            old, new = (old, new) if old == new or not layouts.equal(old, new) else (old, old)
            first, end = asked.start * new // old, -(-asked.end * new // old)
            need[source[0]] = Interval(first, end - first)
        flat.append(need[source[0]].length * old)
        starts.append(asked.start * new - need[source[0]].start * old)
        sizes.append(asked.length * new if narrowed[result[0]] else flat[-1])

    def build(graph: Graph, xs: list[Value]) -> list[Value]:
        rows = graph.apply("slice", graph.reshape(xs[0], flat), starts=starts, sizes=sizes) if flat != sizes else xs[0]
        return [graph.reshape(rows, lengths(window))]

    return Part([(x, tuple(need))], build)


def _inside(graph: Graph, window: Window, axis: int, start: Size, length: Size) -> Value:
    at = positions(graph, window, axis)
    return graph.apply(
        "and", graph.apply("ge", at, graph.size(start)), graph.apply("lt", at, graph.size(start + length))
    )


def _select(graph: Graph, conditions: Sequence[Value], chosen: Value, otherwise: Value) -> Value:
    if not conditions:
        return chosen
    return graph.apply("where", reduce(lambda a, b: graph.apply("and", a, b), conditions), chosen, otherwise)


def _pad_part(op: Op, window: Window, layouts: Layouts) -> Part:
    """Along an axis that is cut, padding becomes a choice by position."""
    (x, fill), narrowed = op.operands, _narrowed(op, window)
    choices = zip(_reach(_pieces(op)[0], window), whole(x.shape), narrowed, strict=True)
    need = tuple(reach if cut else full for reach, full, cut in choices)
    widths = {
        key: [ZERO if cut else width for width, cut in zip(op.attrs[key], narrowed, strict=True)] for key in op.attrs
    }

    def build(graph: Graph, xs: list[Value]) -> list[Value]:
        conditions = [
            _inside(graph, window, axis, op.attrs["low"][axis], extent)
            for axis, extent in enumerate(x.shape)
            if narrowed[axis] and extent != op.result.shape[axis]
        ]
        return [_select(graph, conditions, graph.apply("pad", *xs, **widths), xs[1])]

    return Part([(x, need), (fill, ())], build)


def _concatenate_part(op: Op, window: Window, layouts: Layouts) -> Part:
    axis, pieces = op.attrs["axis"], _pieces(op)
    if not _narrowed(op, window)[axis]:
        needs = [(x, (*window[:axis], whole(x.shape)[axis], *window[axis + 1 :])) for x in op.operands]
        return Part(needs, lambda graph, xs: graph.emit(op.definition, xs, op.attrs))

    def build(graph: Graph, xs: list[Value]) -> list[Value]:
        result, start = xs[0], ZERO
        for before, x in zip(op.operands, xs[1:], strict=False):
            start += before.shape[axis]
            result = graph.apply(
                "where", graph.apply("ge", positions(graph, window, axis), graph.size(start)), x, result
            )
        return [result]

    return Part([(op.operands[piece.operand], _reach(piece, window)) for piece in pieces], build)


def _update_part(op: Op, window: Window, layouts: Layouts) -> Part:
    """Along an axis that is cut, a write becomes a choice by position."""
    (x, part), starts = op.operands, op.attrs["starts"]
    steps = views.steps_of(op.attrs["steps"], len(window))
    cut = [axis for axis, narrowed in enumerate(_narrowed(op, window)) if narrowed]
    if any(steps[axis] < 0 for axis in cut):
        raise RigidError(op.result)
    need = list(whole(part.shape))
    for axis in cut:
        asked, step = window[axis], steps[axis]
        need[axis] = Interval((asked.start - starts[axis]) // step, (asked.length + 2 * step - 2) // step)
    place = {
        "starts": [ZERO if axis in cut else start for axis, start in enumerate(starts)],
        "steps": [1 if axis in cut else step for axis, step in enumerate(steps)],
    }

    def build(graph: Graph, xs: list[Value]) -> list[Value]:
        old, new = xs
        conditions = []
        for axis in cut:
            start, step = starts[axis], steps[axis]
            if step > 1:
                skipped = window[axis].start - start - need[axis].start * step
                new = slice_along(graph, _repeat(graph, new, axis, step), axis, skipped, window[axis].length)
                offset = graph.apply("sub", positions(graph, window, axis), graph.size(start))
                conditions.append(graph.apply("eq", graph.apply("mod", offset, step), 0))
            if part.shape[axis] != x.shape[axis] or step > 1:
                conditions.append(_inside(graph, window, axis, start, part.shape[axis] * step))
        kept = graph.apply("slice", old, sizes=graph.shape(new), **place)
        return [graph.apply("update", old, _select(graph, conditions, new, kept), **place)]

    return Part([(x, window), (part, tuple(need))], build)


def _repeat(graph: Graph, x: Value, axis: int, count: int) -> Value:
    shape = graph.shape(x)
    before, after = shape[: axis + 1], shape[axis + 1 :]
    copies = graph.broadcast(graph.reshape(x, (*before, 1, *after)), (*before, count, *after))
    return graph.reshape(copies, replaced(shape, axis, shape[axis] * count))
