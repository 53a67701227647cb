"""The loops of an op that is not a view, written as an einsum's subscripts are.

A loop that the result follows can be cut freely. One that it lacks gives partial results when cut.
An axis with no loop is needed whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fuseir.chunked.blocks import Interval, Layout, Part, RigidError, Window, lengths, refusal, whole
from fuseir.chunked.layouts import Layouts
from fuseir.chunked.views import index_names
from fuseir.ir.core import Family, Op, Trait, Value
from fuseir.ir.sizes import ZERO, Shape, Size, symbol
from fuseir.ops.graph import Graph

Subscripts = tuple[int | None, ...]
_DEEPEST_INDEX = 24


@dataclass(frozen=True)
class Signature:
    op: Op
    operands: Sequence[Subscripts]
    result: Subscripts
    # Index operands that only count along a loop, as `arange(n)` does in `x[arange(n), labels]`: their axis.
    counters: dict[int, int] = field(default_factory=dict)

    @property
    def extents(self) -> Shape:
        found = {
            loop: extent
            for value, subscripts in zip(self.op.operands, self.operands, strict=True)
            for loop, extent in zip(subscripts, value.shape, strict=True)
            if loop is not None
        }
        return tuple(found[loop] for loop in range(len(found)))

    def loop_layout(self, layouts: Layouts) -> Layout:
        pairs = [
            pair
            for value, subscripts in zip(self.op.operands, self.operands, strict=True)
            for pair in zip(subscripts, layouts[value], strict=True)
        ]
        if any(split for loop, split in pairs if loop is None):
            is_indexed = self.op.family in (Family.GATHER, Family.WRITE)
            raise refusal(self.op, f"it {'indexes' if is_indexed else 'needs the whole of'} a chunked axis")
        return tuple(layouts.common(split for at, split in pairs if at == loop) for loop in range(len(self.extents)))

    def contracted(self, loops: Layout) -> list[int]:
        """The loops that are cut, and that the result does not follow."""
        return [loop for loop, split in enumerate(loops) if split and loop not in self.result]

    def needs(self, loops: Window) -> list[tuple[Value, Window]]:
        return [
            (
                value,
                tuple(
                    Interval(ZERO, n) if loop is None else loops[loop]
                    for loop, n in zip(each, value.shape, strict=True)
                ),
            )
            for value, each in zip(self.op.operands, self.operands, strict=True)
        ]

    def operands_within(self, graph: Graph, windows: list[Value]) -> list[Value]:
        """Counters start again from the window's first element."""
        return [
            graph.broadcast(graph.iota(x.shape, self.counters[at]), x.shape) if at in self.counters else x
            for at, x in enumerate(windows)
        ]

    def part(self, window: Window) -> Part:
        op, loops = self.op, list(whole(self.extents))
        for loop, asked, full in zip(self.result, window, whole(op.result.shape), strict=True):
            if loop is not None:
                loops[loop] = asked
            elif asked != full:
                raise RigidError(op.result)
        return Part(
            self.needs(tuple(loops)),
            lambda graph, xs: graph.emit(op.definition, self.operands_within(graph, xs), op.attrs),
        )


def source_part(op: Op, window: Window) -> Part:
    if window == whole(op.result.shape):
        return Part((), lambda graph, _: graph.emit(op.definition, (), op.attrs))
    if op.has(Trait.UNSPECIFIED):
        return unspecified(op.result, window)
    if len(window) == 1 and _counts(op):
        start, length = window[0]
        return Part((), lambda graph, _: [graph.apply("add", graph.apply("iota", length=length), graph.size(start))])
    raise RigidError(op.result)


def _counts(source: Op) -> bool:
    """Whether each element of a vector is its own index."""
    index = symbol(*index_names(1))
    return source.definition.as_size is not None and source.definition.as_size(source, (index,)) == index


def unspecified(value: Value, window: Window) -> Part:
    return Part((), lambda graph, _: [graph.full(lengths(window), 0, value.type.dtype)])


def signature_of(op: Op, layouts: Layouts) -> Signature:
    if op.family in (Family.GATHER, Family.WRITE):
        return _indexing(op, layouts)
    if op.definition.subscripts:
        *operands, result = op.definition.subscripts(op)
        return Signature(op, operands, result)
    return Signature(op, [(None,) * x.type.rank for x in op.operands], (None,) * op.results[0].type.rank)


def _indexing(op: Op, layouts: Layouts) -> Signature:
    """A gather or a scatter. An axis that a counter indexes follows the counter's loop."""
    first = 1 if op.family is Family.GATHER else 2
    x, indices = op.operands[0], op.operands[first:]
    shape = indices[0].shape
    names = index_names(len(shape))
    indexed: list[int | None] = []
    for extent, index in zip(x.shape, indices, strict=False):
        found = _formula(index, tuple(map(symbol, names)), layouts, _DEEPEST_INDEX)
        loop = names.index(found.name) if found is not None and found.name in names else None
        is_counter = loop is not None and loop not in indexed and layouts.equal(shape[loop], extent)
        indexed.append(loop if is_counter else None)
    picks, rest = tuple(range(len(shape))), tuple(range(len(shape), len(shape) + x.type.rank - len(indices)))
    table, picked = (*indexed, *rest), (*picks, *rest)
    counters = {first + at: loop for at, loop in enumerate(indexed) if loop is not None}
    operands = [*(table, picked)[:first], *[picks] * len(indices)]
    return Signature(op, operands, picked if op.family is Family.GATHER else table, counters)


def _formula(value: Value, index: Shape, layouts: Layouts, depth: int) -> Size | None:
    """An integer tensor's element as an expression of its index, if it is plainly one."""
    op = value.op
    if not op or not depth or value.type.dtype.kind != "i" or value.type.dtype.bytes < 8:
        return None
    if op.definition.pieces and len(pieces := op.definition.pieces(op, index)) == 1:
        return _formula(op.operands[0], pieces[0].index_, layouts, depth - 1)
    if not op.definition.as_size:
        return None
    operands = [_formula(operand, index, layouts, depth // 2) for operand in op.operands]
    if any(each is None for each in operands) or (found := op.definition.as_size(op, index, *operands)) is None:
        return None
    return found.substitute(layouts.sizes)
