"""Chooses the loops of scalar code that run several trips at once, one in each lane of a vector.

Inner loops and branches stay inside the vector trip, so their values stay in registers, and each float total keeps
its order. A loop that gets no lanes may still get a scalar copy for its interior.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.divergence import Divergence
from fuseir.loop_ir.nodes import (
    Call,
    Compute,
    Control,
    Definition,
    Interior,
    Item,
    Load,
    Program,
    Step,
    Store,
    walk_steps,
)
from fuseir.loop_ir.steps import inside, is_check, is_flat, is_loop, is_scalar_code, items_of, loaded_by, stored_by
from fuseir.ops import elementwise
from fuseir.passes.cpu.interior import interior_of, typical_values
from fuseir.passes.cpu.jam_trips import jammed
from fuseir.passes.cpu.registers import keep_in_registers
from fuseir.passes.cpu.tuning import LONG_CHAIN, TYPICAL_TRIPS
from fuseir.target import Target

# Costs in additions.
_CHAINED_TRIP = 6  # a scalar trip that waits for the one before takes at least this long
_STRIDED, _GATHERED = 1.0, 2.0  # for each lane
_IDLE_LANES = 1.5  # lanes that leave a loop early still pay for the others' trips
_LEAST_GAIN = 1.2
_LIGHT_BODY = 12
_MOST_STATEMENTS = 600  # in a body that is emitted more than once
_ONE_LANE_AT_A_TIME = (elementwise.floordiv, elementwise.mod, elementwise.fmod)


def choose_lanes(program: Program, target: Target) -> Program:
    steps, _ = _Chooser(target).steps(program.steps, {})
    return replace(program, steps=steps)


class _Chooser:
    def __init__(self, target: Target) -> None:
        self.target = target

    def steps(self, steps: Sequence[Step], values: Mapping[str, int]) -> tuple[list[Step], float]:
        """The best way to run them, and its cost."""
        chosen = [self.control(step, values) if isinstance(step, Control) else (step, _cost(step)) for step in steps]
        return [step for step, _ in chosen], sum(cost for _, cost in chosen)

    def control(self, step: Control, values: Mapping[str, int]) -> tuple[Control, float]:
        is_counted = step.op.has_known_trips
        regions = [self.steps(each, typical_values(step.op, values) if is_counted else values) for each in step.regions]
        plain, cost = replace(step, regions=[steps for steps, _ in regions]), sum(cost for _, cost in regions)
        if not is_loop(step):
            return plain, 1 + cost / 2
        is_chained = not step.independence or step.independence.is_ordered
        cost = max(cost + 1, _CHAINED_TRIP * is_chained)
        if is_counted and (step.independence or is_flat(step)) and _can_be_copied(step):
            interior = interior_of(step, values)
            if is_flat(step) and interior.guards:
                plain, cost = replace(plain, interior=interior), max(_CHAINED_TRIP, sum(map(_cost, interior.steps)))
            found = self.in_lanes(step, interior, cost) if step.independence else None
            if isinstance(found, tuple):
                return replace(step, interior=found[0]), TYPICAL_TRIPS * found[1]
            plain = replace(plain, why_scalar=found)
            if step.independence and _reloads(plain) and (rows := jammed(step, interior)):
                steps, _ = self.steps(rows.steps, {**values, rows.var: 0})
                return replace(plain, interior=replace(rows, steps=steps)), TYPICAL_TRIPS * cost
        elif step.independence:
            plain = replace(plain, why_scalar="its body is long" if is_scalar_code([step]) else "it works on arrays")
        return plain, TYPICAL_TRIPS * cost

    def in_lanes(self, loop: Control, interior: Interior, other_cost: float) -> tuple[Interior, float] | str:
        """With the cost of a trip, or else the reason against."""
        assert loop.independence
        steps, totals = keep_in_registers(interior.steps, is_speculative=True), loop.independence.totals
        if any(not each.is_scalar for each in stored_by(walk_steps(steps)) - loop.independence.shared):
            return "it works on arrays"
        if _may_fail_after_a_store(steps, loaded_by(walk_steps(steps)), False) is None:
            return "a trip may raise after it has written"
        lanes = self.lanes(steps)
        vectors = _VectorCost(Divergence(steps, interior.var, totals), interior.var, lanes)
        cost = (1 + vectors.steps(steps)) / lanes + _CHAINED_TRIP * loop.independence.is_ordered
        if cost * _LEAST_GAIN > other_cost:
            if loop.independence.is_ordered:
                return "its terms cost less than adding them in order"
            has_rival = any(isinstance(each, Control) and each.independence for each in inside(loop))
            return "a loop inside it makes better use of them" if has_rival else "its elements lie too far apart"
        interior = replace(interior, steps=steps)
        if is_flat(loop):
            has_chain = any(isinstance(item, Compute) and item.op.cost >= LONG_CHAIN for item in _items(steps))
            return replace(interior, widths=(lanes * 2 if has_chain else lanes,)), cost
        # An inner loop's trips wait for each other, so several vectors run side by side.
        repeated = [item for step in walk_steps(steps) if is_loop(step) for item in _items([step])]
        if not totals and not any(map(vectors.is_contiguous, repeated)):
            return replace(interior, widths=(2 * lanes,), repeats_last=True), cost
        is_light = sum(map(_item_cost, repeated)) <= _LIGHT_BODY
        return replace(interior, widths=((4 if is_light else 2) * lanes, lanes)), cost

    def lanes(self, steps: Sequence[Step]) -> int:
        """As for kernels, the floats set the width where there are any."""
        dtypes = {item.result.dtype.real for item in _items(steps) if isinstance(item, Definition)}
        floats = [dtype.bytes for dtype in dtypes if dtype.kind == "f"]
        return self.target.vector_bytes // max(4, *(floats or [dtype.bytes for dtype in dtypes] or [8]))


def _can_be_copied(loop: Control) -> bool:
    return is_scalar_code([loop]) and sum(1 for _ in _items([loop])) <= _MOST_STATEMENTS


def _reloads(loop: Control) -> bool:
    """Whether each trip loads the same vectors again, in a light loop that only accumulates."""
    for inner in loop.regions[-1]:
        if isinstance(inner, Control) and (interior := inner.interior) and len(interior.widths) > 1:
            repeated = [item for step in interior.steps if is_loop(step) for item in _items([step])]
            loads = [x.offset.symbols for x in repeated if isinstance(x, Load) and interior.var in x.offset.symbols]
            is_light = sum(map(_item_cost, repeated)) <= _LIGHT_BODY // 2
            if is_light and any(loop.op.attrs["index"] not in each for each in loads):
                return True
    return False


def _items(steps: Sequence[Step]) -> Iterator[Item]:
    return (item for step in walk_steps(steps) for item in items_of(step))


def _may_fail_after_a_store(steps: Sequence[Step], loaded: set[Buffer], has_stored: bool) -> bool | None:
    """None if so, and else whether a store has been made that would show if the trips ran again."""
    for step in steps:
        if is_check(step) and has_stored:
            return None
        stored = stored_by(walk_steps([step]))
        shows = any(not each.is_scalar and (each in loaded or each.role is Role.ARGUMENT) for each in stored)
        for region in step.regions if isinstance(step, Control) else ():
            if _may_fail_after_a_store(region, loaded, has_stored or (shows and is_loop(step))) is None:
                return None
        has_stored |= shows
    return has_stored


def _item_cost(item: Item) -> float:
    return item.op.cost if isinstance(item, Compute) else isinstance(item, Load | Store) and not item.buffer.is_scalar


def _cost(step: Step) -> float:
    return is_check(step) + sum(map(_item_cost, items_of(step)))


class _VectorCost:
    def __init__(self, divergence: Divergence, var: str, lanes: int) -> None:
        self.divergence, self.var, self.lanes = divergence, var, lanes

    def steps(self, steps: Sequence[Step]) -> float:
        return sum(map(self.step, steps))

    def step(self, step: Step) -> float:
        if isinstance(step, Call):
            return 2 * is_check(step)
        if not isinstance(step, Control):
            return sum(map(self.item, items_of(step)))
        cost, diverges = 1 + sum(map(self.steps, step.regions)), self.divergence.diverges(step)
        if is_loop(step):
            return TYPICAL_TRIPS * (_IDLE_LANES * (cost + 2) if diverges else cost)
        return cost + 2 if diverges else (cost + 1) / 2

    def item(self, item: Item) -> float:
        if isinstance(item, Load | Store) and self.divergence.vary(item.sizes) and not self.is_contiguous(item):
            return self.lanes * (_STRIDED if self.is_evenly_spaced(item) else _GATHERED)
        is_slow = isinstance(item, Compute) and item.op in _ONE_LANE_AT_A_TIME and item.result in self.divergence
        return _item_cost(item) * (self.lanes / 2 if is_slow else 1)

    def is_evenly_spaced(self, access: Load | Store) -> bool:
        others = (access.offset.substitute({self.var: 0}), *access.when)
        return access.offset.coefficient(self.var) is not None and not self.divergence.vary(others)

    def is_contiguous(self, item: Item) -> bool:
        is_access = isinstance(item, Load | Store) and self.is_evenly_spaced(item)
        return is_access and isinstance(item, Load | Store) and item.offset.coefficient(self.var) in (1, -1)
