"""Runs a few trips of an independent loop side by side in scalar code, so that they share what its inner loops load."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller

from fuseir.ir.sizes import minimum, symbol
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.divergence import Divergence
from fuseir.loop_ir.nodes import Control, Definition, Interior, Item, Load, Name, Register, Scalars, Step, Store
from fuseir.loop_ir.steps import inside, items_of, map_regions, trips_of

_ROWS = 4


def jammed(loop: Control, interior: Interior) -> Interior | None:
    """None unless all trips take one path, and cannot raise. Those past the last trip repeat it."""
    assert loop.independence
    divergence, steps = Divergence(interior.steps, interior.var), list(inside(loop))
    is_straight = all(isinstance(step, Scalars | Control) for step in steps) and not loop.independence.totals
    items = (item for step in steps for item in items_of(step))
    if not is_straight or interior.guards or any(isinstance(x, Name) or getattr(x, "combiner", None) for x in items):
        return None
    copy = _Jam(loop, interior.var, divergence)
    steps = copy.steps(interior.steps)
    return None if copy.diverges else replace(interior, steps=steps, rows=_ROWS, repeats_last=True)


class _Jam:
    def __init__(self, loop: Control, var: str, divergence: Divergence) -> None:
        self.divergence, self.diverges = divergence, False
        trips = [minimum(symbol(var) + row, trips_of(loop.op) - 1) for row in range(1, _ROWS)]
        self.moves = [methodcaller("substitute", {var: trip}) for trip in trips]
        self.registers: list[dict[Register, Register]] = [{} for _ in trips]
        self.scalars: dict[Buffer, list[Buffer]] = {}

    def steps(self, steps: Sequence[Step]) -> list[Step]:
        return [self.control(step) if isinstance(step, Control) else self.statements(step) for step in steps]

    def control(self, step: Control) -> Control:
        self.diverges |= self.divergence.diverges(step)
        step = map_regions(step, self.steps)
        return replace(step, slots=[each for slot in step.slots for each in (slot, *self.copies(slot))])

    def copies(self, buffer: Buffer) -> Sequence[Buffer]:
        if buffer in self.divergence and buffer not in self.scalars:
            self.scalars[buffer] = [Buffer(buffer.type, name=buffer.name) for _ in self.moves]
        return self.scalars.get(buffer, ())

    def statements(self, step: Step) -> Scalars:
        """Each is done for all trips before the next, so a trip that is repeated reads nothing that it has written."""
        body: list[Item] = []
        for item in items_of(step):
            assert isinstance(item, Definition | Store)
            body.append(item)
            if isinstance(item, Store):
                varies = item.buffer in self.divergence or not item.buffer.is_scalar
            else:
                varies = item.result in self.divergence
            body += [self.moved(item, row) for row in range(len(self.moves)) if varies]
        return Scalars(body)

    def moved(self, item: Definition | Store, row: int) -> Item:
        registers = self.registers[row]
        item = replace(item.map_sizes(self.moves[row]), operands=tuple(registers.get(x, x) for x in item.operands))
        if isinstance(item, Load | Store) and (copies := self.copies(item.buffer)):
            item.buffer = copies[row]
        if isinstance(item, Definition):
            item.result = registers.setdefault(item.result, Register(item.result.dtype))
        return item
