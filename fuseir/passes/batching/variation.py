"""Finds the values and symbols that may differ between lanes."""

from __future__ import annotations

from collections.abc import Iterable

from fuseir.ir.core import Family, Op, Region, Trait, Value


class Variation:
    def __init__(self, region: Region, varying: Iterable[Value]) -> None:
        self._varying: set[Value | str] = set(varying)
        known = None
        while known != (known := len(self._varying)):
            self._spread(region)

    def __contains__(self, item: Value | str) -> bool:
        return item in self._varying

    def touches(self, op: Op) -> bool:
        return not (self._varying.isdisjoint(op.inputs) and self._varying.isdisjoint(op.symbols))

    def is_ragged(self, region: Region) -> bool:
        """Whether a value of its own has a shape that varies, so that no tensor can hold it for all lanes."""
        values = (*region.params, *(result for op in region.ops for result in op.results))
        return any(not self._varying.isdisjoint(value.type.symbols) for value in values)

    def has_ragged_region(self, op: Op) -> bool:
        return any(map(self.is_ragged, op.regions))

    def diverges(self, op: Op) -> bool:
        """Whether lanes may take different arms of a branch, or leave a loop at different times."""
        if op.has(Trait.BRANCH):
            return op.operands[0] in self
        if not op.has(Trait.COUNTED):
            return op.regions[0].results[0] in self
        until, bounds = op.attrs["until"], op.attrs["start"].symbols | op.attrs["stop"].symbols
        return not self._varying.isdisjoint(bounds) or (until is not None and op.results[until] in self)

    def _spread(self, region: Region) -> None:
        for op in filter(self.touches, region.ops):
            if not op.regions:
                self._varying.update(op.results, op.bound_symbols)
                continue
            if op.has(Trait.COUNTED) and not self._varying.isdisjoint(op.attrs["start"].symbols):
                self._varying.update(op.bound_symbols)
            self._join(op)
            for inner in op.regions:
                self._spread(inner)
            self._join(op)

    def _join(self, op: Op) -> None:
        """A result varies if anything that it is merged from does."""
        all_vary = self.has_ragged_region(op) or (op.is_control_flow and self.diverges(op))
        for at, result in enumerate(op.results):
            if op.has(Trait.LOOP):
                sources = [op.operands[at], op.regions[-1].results[at]]
                targets = [result, *(region.params[at] for region in op.regions)]
            else:
                sources, targets = [region.results[at] for region in op.regions], [result]
            if all_vary or not self._varying.isdisjoint(sources):
                self._varying.update(targets)

    def written_base(self, region: Region, value: Value) -> Value:
        """What `value` is made from by the region's writes alone. In a lane that is not active, the two are equal."""
        for op in reversed(region.ops):
            if value not in op.results:
                continue
            at = op.results.index(value)
            if op.family is Family.WRITE and op.definition.batch:
                value = op.operands[0]
            elif op.is_control_flow and not self.has_ragged_region(op) and (base := self.common_base(op, at)):
                value = op.operands[at] if op.has(Trait.LOOP) else base
        return value

    def common_base(self, op: Op, at: int) -> Value | None:
        """The varying value that each arm of a branch, or each trip of a loop, only writes to for its result `at`."""
        arms = op.regions[-1:] if op.has(Trait.LOOP) else op.regions
        bases = {self.written_base(arm, arm.results[at]) for arm in arms}
        bases.update(arm.params[at] for arm in arms if arm.params)
        base = bases.pop()
        return base if not bases and base in self else None
