"""Removes what is written to a tensor, and then overwritten before anything reads it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.facts import Facts
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ZERO, Shape
from fuseir.ops import ordered, sources, views
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code

_FARTHEST = 16  # how many later writes are looked at

Box = tuple[Shape, Shape]  # the starts and the stops


def remove_dead_writes(function: Function) -> Function:
    ops = list(function.body.walk())
    updates = [op for op in ops if op.definition is ordered.update]
    if not updates:
        return function
    uses = Counter([*function.results, *(value for op in ops for value in op.operands)])
    uses.update(value for op in ops for region in op.regions for value in region.results)
    following = {op.operands[0]: op for op in updates if uses[op.operands[0]] == 1}

    def later(value: Value) -> Iterator[Op]:
        for _ in range(_FARTHEST):
            if value not in following:
                return
            yield following[value]
            value = following[value].result

    facts = function.facts()
    dead = {op for op in updates if any(_covers(each, op, facts) for each in later(op.result))}
    # The first write of a chain may start from nothing, if the chain leaves nothing of its operand.
    firsts = (
        op for op in updates if not views.made_by(op.operands[0], sources.empty) and _is_made_anew(op.operands[0])
    )
    blank = {op for op in firsts if _fill(op.result.shape, [op, *later(op.result)], facts)}
    return remove_dead_code(_Remover(dead, blank).function(function)) if dead or blank else function


def _is_made_anew(value: Value) -> bool:
    """Any other is in memory already, which the writes take over."""
    return value.op is not None and value.op.family in (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW)


def _box(update: Op) -> Box | None:
    starts, sizes = update.attrs["starts"], update.operands[1].shape
    is_dense = set(update.attrs["steps"] or ()) <= {1}
    return (starts, tuple(start + size for start, size in zip(starts, sizes, strict=True))) if is_dense else None


def _covers(later: Op, earlier: Op, facts: Facts) -> bool:
    if later.attrs == earlier.attrs and later.operands[1].shape == earlier.operands[1].shape:
        return True
    outer, inner = _box(later), _box(earlier)
    if not (outer and inner):
        return False
    return all(facts.proves(b - a) for a, b in zip((*outer[0], *inner[1]), (*inner[0], *outer[1]), strict=True))


def _fill(shape: Shape, updates: Sequence[Op], facts: Facts) -> bool:
    """Whether some of them are slabs that lie end to end along one axis, over the whole of it."""
    boxes = [box for update in updates if (box := _box(update))]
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
    def __init__(self, dead: set[Op], blank: set[Op]) -> None:
        super().__init__(Graph())
        self.dead, self.blank = dead, blank

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op in self.blank:
            operands[0] = self.builder.apply("empty", shape=operands[0].shape, dtype=operands[0].type.dtype)
        return operands[:1] if op in self.dead else super().rewrite(op, operands, attrs)
