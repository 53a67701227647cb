"""Plans what a nest of loops and branches saves for its backward pass.

A tape is an ordinary tensor with a place for one value at each visit of its region. The plan names every value
that the backward pass could not cheaply recompute; dead-code removal then drops the tapes that nothing reads. So
an array that a loop only slices is never saved whole.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fuseir.autodiff.sums import covers_most
from fuseir.ir.core import Family, Op, Region, Trait, Value
from fuseir.ir.sizes import ONE, Shape, Size, range_length
from fuseir.ir.types import DType, TensorType

# A branch may be taken rarely, so only a value this small gets a place for every trip around it.
_LARGEST_IDLE_PLACE = 64


@dataclass(frozen=True)
class Cursor:
    """A position that moves by `stride` at each visit of `region`. A first run of the nest finds where it ends."""

    region: Region
    stride: Size


@dataclass(frozen=True, eq=False)
class Tape:
    """Without a cursor, its leading axes are the `trips` of the loops around the value."""

    value: Value
    trips: Shape = ()
    cursor: Cursor | None = None
    flat: bool = False  # the value's shape changes between visits, so its elements are laid end to end


def planned_trips(op: Op) -> Size:
    """How often a `for` runs unless it stops early. For an empty range it may be negative."""
    step: int = op.attrs["step"]
    return range_length(op.attrs["start"], op.attrs["stop"], step)


def _is_small(value: Value) -> bool:
    count = value.type.count.constant
    return count is not None and count <= _LARGEST_IDLE_PLACE


def is_active(op: Op, active: Collection[Value]) -> bool:
    return any(result in active for result in op.results)


@dataclass
class Plan:
    tapes: dict[Region, dict[Value, Tape]] = field(default_factory=dict)
    # For each op with regions that is differentiated, the tapes within it.
    within: dict[Op, list[Tape]] = field(default_factory=dict)
    # For each loop whose trips are known only afterwards, a value that stands for their number.
    trips: dict[Op, Value] = field(default_factory=dict)
    # The values made from what the nest carries, which are gone by the time it ends.
    transient: set[Value] = field(default_factory=set)

    def cursors(self, op: Op) -> list[Cursor]:
        return list(dict.fromkeys(tape.cursor for tape in self.within[op] if tape.cursor))

    def results(self, op: Op) -> tuple[Value, ...]:
        return (*op.results, self.trips[op]) if op in self.trips else op.results

    def opened_captures(self, region: Region) -> tuple[list[Op], list[Value]]:
        """The outer reshapes and transposes that count as the region's own, and what it captures if they do.

        Otherwise each visit would give a cotangent for the whole view, however little of it was read.
        """
        opened: dict[Op, None] = {}
        captured: dict[Value, None] = {}
        for value in region.captures:
            chain = []
            while value in self.transient and value.op and value.op.has(Trait.REARRANGES):
                chain.append(value.op)
                value = value.op.operands[0]
            opened.update(dict.fromkeys(reversed(chain)))
            captured[value] = None
        return list(opened), list(captured)


def plan_tapes(nest: Op, active: Collection[Value]) -> Plan:
    planner = _Planner(nest, active)
    planner.nested(nest, (), in_branch=False)
    return planner.plan


class _Planner:
    def __init__(self, nest: Op, active: Collection[Value]) -> None:
        self.active, self.plan = active, Plan()
        inner = (op for region in nest.regions for op in region.walk())
        self.inner_symbols = {name for op in (nest, *inner) for name in op.bound_symbols}
        self.transient = self.plan.transient

    def nested(self, op: Op, trips: Shape | None, in_branch: bool) -> list[Tape]:
        """`trips` are those of the loops around `op`, or None if they vary."""
        if op.has(Trait.BRANCH):
            tapes = [tape for branch in op.regions for tape in self.region(branch, trips, trips != (), is_branch=True)]
        else:
            inner = None
            if not op.has_known_trips:
                self.plan.trips[op] = Value(TensorType(DType.I64), "trips")
            elif trips is not None and self.is_fixed([planned_trips(op)]):
                inner = (*trips, planned_trips(op))
            tapes = self.region(op.regions[-1], inner, in_branch)
        self.plan.within[op] = tapes
        return tapes

    def region(self, region: Region, trips: Shape | None, in_branch: bool, is_branch: bool = False) -> list[Tape]:
        # A branch saves for itself the large values that it captures, or they would be saved when it is not taken.
        captured = [each for each in region.captures if each in self.transient and not _is_small(each)]
        saved, tapes = [*region.params, *(captured if is_branch else ())], []
        self.transient.update(region.params)
        for op in region.ops:
            if op.regions and is_active(op, self.active):
                tapes += self.nested(op, trips, in_branch)
            if self.is_worth_saving(op):
                saved += self.plan.results(op)
            if op.regions or not self.transient.isdisjoint(op.operands):
                self.transient.update(op.results)
        own = self.plan.tapes[region] = {value: self.tape(value, region, trips, in_branch) for value in saved}
        return [*tapes, *own.values()]

    def is_worth_saving(self, op: Op) -> bool:
        if op.family is Family.VIEW and op.has(Trait.WINDOWED):
            return op.operands[0] in self.transient and not covers_most(op.result.shape, op.operands[0].shape)
        if op.family is Family.GATHER:
            return op.operands[0] in self.transient
        return op.family in (Family.REGION, Family.REDUCE, Family.LIBRARY) and not op.has(Trait.UNSPECIFIED)

    def tape(self, value: Value, region: Region, trips: Shape | None, in_branch: bool) -> Tape:
        if not self.is_fixed(value.shape):
            return Tape(value, cursor=Cursor(region, value.type.count), flat=True)
        if trips is None or (in_branch and not _is_small(value)):
            return Tape(value, cursor=Cursor(region, ONE))
        return Tape(value, trips)

    def is_fixed(self, sizes: Sequence[Size]) -> bool:
        return all(self.inner_symbols.isdisjoint(each.symbols) for each in sizes)
