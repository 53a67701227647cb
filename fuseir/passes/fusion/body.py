"""Writes a stage's scalar statements, from the elements that inlining has gathered for it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fuseir.ir.core import Family, Op, Value
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import ZERO, Shape, Size, product, symbol, total
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    Choose,
    Compute,
    Constant,
    Definition,
    IndexedLoad,
    IndexedStore,
    Name,
    Position,
    Register,
)
from fuseir.ops import OPS, elementwise, sources, views
from fuseir.ops.reductions import axes_of, identity_of
from fuseir.ops.viewed_writes import underlying_index, viewed_shape
from fuseir.passes.fusion.stage import Stage


@dataclass(slots=True)
class Element:
    """One op at one index."""

    op: Op
    index: Shape
    reads: list[tuple[Value, Shape]]
    conditions: list[tuple[Size, ...]] = field(default_factory=list)  # of a view: when each read is the one
    names: list[str] = field(default_factory=list)  # of a gather or scatter: a symbol for each index operand


def build_body(
    stage: Stage,
    elements: Sequence[Element],
    buffers: Mapping[Value, Buffer],
    is_guarded: Callable[[Stage, Value, Shape], bool],
) -> list[tuple[IndexedLoad, Value, Shape]]:
    """`elements` are in program order, so the stage's own op is last. Returns each load and what it stands for."""
    body = _Body(stage, buffers, is_guarded)
    for element in elements[:-1]:
        body.registers[element.op.result, element.index] = body.element(element)
    body.finish(elements[-1])
    stage.inlined = list(dict.fromkeys(element.op for element in elements[:-1]))
    return body.loads


class _Body:
    def __init__(
        self, stage: Stage, buffers: Mapping[Value, Buffer], is_guarded: Callable[[Stage, Value, Shape], bool]
    ) -> None:
        self.stage, self.buffers, self.is_guarded = stage, buffers, is_guarded
        self.registers: dict[tuple[Value, Shape], Register] = {}
        self.loads: list[tuple[IndexedLoad, Value, Shape]] = []

    def add(self, statement: Definition) -> Register:
        self.stage.body.append(statement)
        return statement.result

    def read(self, value: Value, index: Shape) -> Register:
        if (value, index) not in self.registers:
            buffer = self.buffers[value]
            when = self.guard(index, buffer) if self.is_guarded(self.stage, value, index) else ()
            load = IndexedLoad(Register(buffer.dtype), buffer, index, when=when)
            self.registers[value, index] = self.add(load)
            self.loads.append((load, value, index))
        return self.registers[value, index]

    def guard(self, index: Shape, buffer: Buffer) -> tuple[Size, ...]:
        """A guarded load keeps to the bounds of its own buffer, whichever pad or concatenation it stands under."""
        return tuple(bound for bound in _bounds(index, buffer.type.shape) if not self.facts.proves(bound))

    @cached_property
    def facts(self) -> Facts:
        return self.stage.domain_facts()

    def name_indices(self, element: Element, reads: Sequence[tuple[Value, Shape]], shape: Shape) -> None:
        for name, read, extent in zip(element.names, reads, shape, strict=False):
            self.stage.body.append(Name(name, extent, operands=(self.read(*read),)))

    def element(self, element: Element) -> Register:
        op = element.op
        result = Register(op.result.type.dtype)
        if op.family is Family.GATHER:
            self.name_indices(element, element.reads, op.operands[0].shape)
            return self.read(*element.reads[-1])
        operands = [self.read(*read) for read in element.reads]
        if op.family is Family.ELEMENTWISE:
            if op.definition is elementwise.copy:
                return operands[0]
            return self.add(Compute(result, op.definition, op.attrs, operands=tuple(operands)))
        if op.family is Family.VIEW:
            chosen = operands[-1]
            for operand, when in reversed(list(zip(operands[:-1], element.conditions, strict=False))):
                chosen = self.add(Choose(Register(result.dtype), operands=(operand, chosen), when=when))
            return chosen
        if op.definition in (sources.iota, sources.size):
            return self.add(Position(result, element.index[0] if element.index else op.attrs["value"]))
        if op.definition is sources.constant and element.index:
            return self.add(IndexedLoad(result, Buffer.holding(op.attrs["value"]), element.index))
        return self.add(Constant(result, op.attrs["value"][()] if op.definition is sources.constant else 0))

    def finish(self, element: Element) -> None:
        op, index, combiner = element.op, element.index, None
        target = self.buffers[op.result]
        if op.family in (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW, Family.GATHER):
            value = self.element(element)
        else:
            value = self.read(*element.reads[0])
        if op.family is Family.REDUCE:
            gone = axes_of(op.attrs["axes"], len(index))
            index = tuple(
                ZERO if axis in gone else at
                for axis, at in enumerate(index)
                if op.attrs["keepdims"] or axis not in gone
            )
            combiner = OPS[op.definition.combiner or ""]
            if not self.stage.reduced:
                # Even a lone term is joined to the identity: the sum of -0.0 is 0.0.
                identity = self.add(Constant(Register(value.dtype), identity_of(combiner.name, value.dtype)))
                value, combiner = self.add(Compute(Register(value.dtype), combiner, operands=(identity, value))), None
        elif op.family is Family.SCAN and self.stage.ordered:
            value = self.scan(op, target, index, value)
        elif element.names and op.family is Family.WRITE:
            self.name_indices(element, element.reads[1:], viewed_shape(op))
            index = underlying_index(op, (*map(symbol, element.names), *index[len(element.reads[1][1]) :]))
            combiner = OPS.get(op.attrs["combiner"])
        elif op.family is Family.WRITE:
            index = underlying_index(op, views.window_position(op, index))
        self.stage.body.append(IndexedStore(target, index, combiner, operands=(value,)))

    def scan(self, op: Op, target: Buffer, index: Shape, value: Register) -> Register:
        axis = op.attrs["axis"]
        before = (*index[:axis], index[axis] - 1, *index[axis + 1 :])
        so_far = self.add(IndexedLoad(Register(value.dtype), target, before, when=(before[axis],)))
        joined = self.add(Compute(Register(value.dtype), OPS[op.definition.combiner or ""], operands=(so_far, value)))
        return self.add(Choose(Register(value.dtype), operands=(joined, value), when=(before[axis],)))


def _bounds(index: Shape, shape: Shape) -> Iterator[Size]:
    """That the index lies inside. Axes that a reshape has merged share one pair, which needs no division."""
    first = 0
    while first < len(shape):
        for last in range(len(shape) if index[first].weight else first + 1, first, -1):
            extents, own = shape[first:last], index[first:last]
            flat, count = total(at * product(extents[axis + 1 :]) for axis, at in enumerate(own)), product(extents)
            if last == first + 1 or views.reshaped_index(extents, (count,), (flat,)) == own:
                break
        yield from (flat, count - 1 - flat)
        first = last
