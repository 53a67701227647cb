"""Removes what is written to a tensor, and then overwritten before anything reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.facts import Facts
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ZERO, Shape
from fuseir.ops import ordered, sources
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code

_FARTHEST = 16  # how many later writes are looked at

Box = tuple[Shape, Shape]  # the starts and the stops


class _Write(NamedTuple):
    """An `update`, or a loop that does nothing with one of its tensors but update it."""

    op: Op
    result: Value
    box: Box | None  # of elements that it is sure to replace


def remove_dead_writes(function: Function) -> Function:
    ops = list(function.body.walk())
    if not any(op.definition is ordered.update for op in ops):
        return function
    uses = Counter([*function.results, *(value for op in ops for value in op.operands)])
    uses.update(value for op in ops for region in op.regions for value in region.results)
    writes: dict[tuple[Op, int], _Write] = {}  # by the op, and the position of the operand
    following: dict[Value, _Write] = {}

    def later(value: Value) -> Iterator[_Write]:
        for _ in range(_FARTHEST):
            if value not in following:
                return
            yield following[value]
            value = following[value].result

    def writes_of(op: Op) -> Iterator[tuple[int, _Write]]:
        if op.definition is ordered.update:
            yield 0, _Write(op, op.result, _box(op))
        elif op.has_known_trips:
            for at, (param, last) in enumerate(zip(op.regions[-1].params, op.regions[-1].results, strict=True)):
                if (chain := list(later(param))) and chain[-1].result is last and uses[last] == 1:
                    boxes = (_swept(each.box, op) for each in chain if each.box)
                    yield at, _Write(op, op.results[at], next(filter(None, boxes), None))

    for op in reversed(ops):  # a loop comes after what it holds
        for at, write in writes_of(op):
            writes[op, at] = write
            if uses[op.operands[at]] == 1:
                following[op.operands[at]] = write

    facts = function.facts()
    updates = (write for write in writes.values() if write.op.definition is ordered.update)
    dead = {write.op for write in updates if any(_covers(each, write, facts) for each in later(write.result))}
    # The first write of a chain may start from nothing, if the chain leaves nothing of its operand.
    blank = {
        (op, at)
        for (op, at), write in writes.items()
        if _is_made_anew(op.operands[at]) and _fill(write.result.shape, [write, *later(write.result)], facts)
    }
    return remove_dead_code(_Remover(dead, blank).function(function)) if dead or blank else function


def _is_made_anew(value: Value) -> bool:
    """Any other is in memory already, which the writes take over."""
    families = (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW)
    return value.op is not None and value.op.family in families and value.op.definition is not sources.empty


def _box(update: Op) -> Box | None:
    starts, sizes = update.attrs["starts"], update.operands[1].shape
    is_dense = set(update.attrs["steps"] or ()) <= {1}
    return (starts, tuple(start + size for start, size in zip(starts, sizes, strict=True))) if is_dense else None


def _swept(box: Box, loop: Op) -> Box | None:
    """What all trips write, if each writes the next slice along one axis."""
    (starts, stops), index, step = map(list, box), loop.attrs["index"], loop.attrs["step"]
    moving = [axis for axis, bounds in enumerate(zip(*box, strict=True)) if any(index in x.symbols for x in bounds)]
    if len(moving) != 1 or abs(step) != 1:
        return None
    (axis,) = moving
    if starts[axis].coefficient(index) != 1 or stops[axis] - starts[axis] != 1:
        return None
    ends = (loop.attrs["start"], loop.attrs["stop"]) if step > 0 else (loop.attrs["stop"] + 1, loop.attrs["start"] + 1)
    starts[axis], stops[axis] = (box[0][axis].substitute({index: end}) for end in ends)
    return tuple(starts), tuple(stops)


def _covers(later: _Write, earlier: _Write, facts: Facts) -> bool:
    if later.op.attrs == earlier.op.attrs and later.op.operands[1].shape == earlier.op.operands[1].shape:
        return True
    outer, inner = later.box, earlier.box
    if not (outer and inner):
        return False
    return all(facts.proves(b - a) for a, b in zip((*outer[0], *inner[1]), (*inner[0], *outer[1]), strict=True))


def _fill(shape: Shape, writes: Sequence[_Write], facts: Facts) -> bool:
    """Whether some of them are slabs that lie end to end along one axis, over the whole of it."""
    boxes = [write.box for write in writes if write.box]
    for axis, extent in enumerate(shape):
        others = [each for each in range(len(shape)) if each != axis]
        slabs = {
            starts[axis]: stops[axis]
            for starts, stops in boxes
            if all(starts[each] == 0 and stops[each] == shape[each] for each in others)
        }
        reached = ZERO
        while reached in slabs:
            reached = slabs.pop(reached)
            if facts.proves_equal(reached, extent):
                return True
    return False


class _Remover(Rewriter[Graph]):
    def __init__(self, dead: set[Op], blank: set[tuple[Op, int]]) -> None:
        super().__init__(Graph())
        self.dead, self.blank = dead, blank

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        for at, operand in enumerate(operands):
            if (op, at) in self.blank:
                operands[at] = self.builder.apply("empty", shape=operand.shape, dtype=operand.type.dtype)
        return operands[:1] if op in self.dead else super().rewrite(op, operands, attrs)
