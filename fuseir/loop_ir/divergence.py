"""Finds what differs between lanes, when each lane runs a trip of its own through scalar code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from fuseir.ir.core import Trait
from fuseir.ir.sizes import Size
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Call, Control, Definition, Load, Name, Register, Scalars, Step, Store, walk_steps
from fuseir.loop_ir.steps import is_loop, loaded_by


class Divergence:
    """`var` numbers the lanes' trips, and the `carried` scalars go on from one trip to a later one."""

    def __init__(self, steps: Sequence[Step], var: str, carried: Collection[Buffer] = ()) -> None:
        self._varying: set[Buffer | Register | str] = {var, *carried}
        self.blended: set[Store] = set()  # stores to scalars that must leave the idle lanes as they are
        self._readers = _readers(steps)
        self._read_within = {step: _readers([step]) for step in walk_steps(steps) if is_loop(step)}
        self._read_by_arm = {
            id(arm): _readers(arm) for step in walk_steps(steps) if isinstance(step, Control) for arm in step.regions
        }
        known = None
        while known != (known := len(self._varying)):
            self._visit(steps, None, frozenset(carried), frozenset(carried))

    def __contains__(self, item: Buffer | Register | str) -> bool:
        return item in self._varying

    def vary(self, sizes: Iterable[Size]) -> bool:
        return any(not self._varying.isdisjoint(size.symbols) for size in sizes)

    def has_ragged_range(self, control: Control) -> bool:
        return control.op.has(Trait.COUNTED) and self.vary([control.op.attrs["start"], control.op.attrs["stop"]])

    def diverges(self, control: Control) -> bool:
        """Whether lanes may take different arms, or leave the loop at different times."""
        return control.condition in self._varying or self.has_ragged_range(control)

    def _visit(
        self, steps: Sequence[Step], local: Counter[Buffer] | None, lasting: frozenset[Buffer], slots: frozenset[Buffer]
    ) -> None:
        """`local` counts the readers in the innermost masked region, and the loops around that carry the `lasting`."""
        varying = self._varying
        for step in steps:
            if isinstance(step, Scalars):
                self._statements(step, local, lasting)
            elif isinstance(step, Call) and step.op.bound_symbols and step.inputs[0].buffer in varying:
                varying.update(step.op.bound_symbols)
            elif isinstance(step, Control):
                if step.op.has(Trait.COUNTED) and self.vary([step.op.attrs["start"]]):
                    varying.update(step.op.bound_symbols)
                inner = slots.union(step.slots) if is_loop(step) else slots
                for region in step.regions:
                    if self.diverges(step):
                        self._visit(region, self._read_within.get(step, self._read_by_arm[id(region)]), slots, inner)
                    else:
                        self._visit(region, local, lasting, inner)

    def _statements(self, step: Scalars, local: Counter[Buffer] | None, lasting: frozenset[Buffer]) -> None:
        varying = self._varying
        for item in step.body:
            assert isinstance(item, Definition | Store | Name)
            varies = not varying.isdisjoint(item.operands) or self.vary(item.sizes)
            if isinstance(item, Store) and (buffer := item.buffer).is_scalar:
                if local is not None and (buffer in lasting or local[buffer] < self._readers[buffer]):
                    self.blended.add(item)
                varying.update([buffer] if varies or item in self.blended else [])
            elif isinstance(item, Name):
                varying.update([item.symbol] if varies else [])
            elif isinstance(item, Definition) and (varies or (isinstance(item, Load) and item.buffer in varying)):
                varying.add(item.result)


def _readers(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in walk_steps(steps) for buffer in loaded_by([step]))
