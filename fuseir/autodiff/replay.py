"""What the forward and backward passes share: copying the original ops, and finding a value's place on its tape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuseir.autodiff.tapes import Cursor, Tape
from fuseir.ir.core import Family, Op, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, symbol
from fuseir.ops import control
from fuseir.ops.graph import Graph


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
