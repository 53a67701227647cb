"""What the passes of both modes share: copying the original ops, and finding a value's place on its tape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuseir.autodiff.tapes import Cursor, Tape
from fuseir.ir import attributes
from fuseir.ir.core import Family, Function, Op, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, symbol
from fuseir.ops import control
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import backward_slice


def needed_by(ops: Sequence[Op], results: Sequence[Value]) -> tuple[Op, ...]:
    return backward_slice(Function("", Region((), tuple(ops), tuple(results)))).body.ops


class Replay(Rewriter[Graph]):
    """Copies ops without their effects: the originals have had them, and have passed every check."""

    def __init__(self, graph: Graph, active: Collection[Value]) -> None:
        super().__init__(graph)
        self.active = active
        self.counters: Shape = ()  # the trip that each loop around is on, counted from 0
        self.positions: dict[Cursor, Size] = {}  # of the cursors that have been moved, at this visit

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.family is Family.EFFECT:
            return operands[1:] if op.results else ()
        # A user's rule serves one derivative. The next one looks inside the rule.
        if op.has(Trait.DIFFERENTIATED_ONCE) and op.result in self.active:
            return operands[:1]
        return super().rewrite(op, operands, attrs)

    def needs_copy(self, op: Op) -> bool:
        """For an op outside all loops and branches, which stands in the graph already."""
        has_new_input = any(self[value] is not value for value in op.inputs)
        return op.family is not Family.BIND and (has_new_input or op.has(Trait.DIFFERENTIATED_ONCE))

    def copy_of(self, original: Op) -> Op:
        """An op without regions as it is here, for its rules to read."""
        attrs = {key: attributes.substitute(value, self.sizes) for key, value in original.attrs.items()}
        attrs = {key: attributes.substitute(value, self.builder.equalities) for key, value in attrs.items()}
        operands, results = (tuple(self[value] for value in side) for side in (original.operands, original.results))
        return Op(original.definition, operands, attrs, (), results, original.location)

    def here(self, original: Size) -> Size:
        return self.builder.normal(original.substitute(self.sizes))

    def bind(self, value: Value, hint: str) -> Size:
        name = self.builder.fresh_symbol(hint)
        self.builder.emit(control.bind, [value], {"name": name})
        return symbol(name)

    @contextmanager
    def on_trip(self, loop: Op, counter: str) -> Iterator[None]:
        """Let the loop's own index follow from `counter`."""
        before, self.counters = self.counters, (*self.counters, symbol(counter))
        if loop.has(Trait.COUNTED):
            self.sizes[loop.attrs["index"]] = self.here(loop.attrs["start"]) + symbol(counter) * loop.attrs["step"]
        yield
        self.counters = before

    def place(self, tape: Tape) -> tuple[Shape, Shape]:
        """The starts and sizes of this visit's slice of the tape."""
        if tape.cursor and tape.flat:
            return (self.positions[tape.cursor],), (self.here(tape.cursor.stride),)
        shape = tuple(map(self.here, tape.value.shape))
        leading = (self.positions[tape.cursor],) if tape.cursor else self.counters
        return leading + (ZERO,) * len(shape), (ONE,) * len(leading) + shape
