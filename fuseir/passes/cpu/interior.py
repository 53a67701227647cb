"""Copies a loop's body for its *interior*: the trips on which no index wraps, is clamped or is out of bounds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from fuseir.ir.core import Op, Trait
from fuseir.ir.sizes import ZERO, Compound, Size, combine, symbol
from fuseir.loop_ir.estimates import TYPICAL_SIZE
from fuseir.loop_ir.nodes import Call, Control, Interior, Scalars, Step, Store, symbols_named_in, walk_steps
from fuseir.loop_ir.steps import items_of, loaded_by, map_regions, with_sizes
from fuseir.ops import control, elementwise, sources, views


def typical_values(loop: Op, outer: Mapping[str, int]) -> dict[str, int]:
    """With the loop's index in the middle of its range."""
    middle = typical(loop.attrs["start"] + loop.attrs["stop"], outer) // 2
    return {**outer, loop.attrs["index"]: middle}


def typical(size: Size, values: Mapping[str, int]) -> int:
    return size.evaluate({name: values.get(name, TYPICAL_SIZE) for name in size.symbols})


def interior_of(loop: Control, outer: Mapping[str, int]) -> Interior:
    """`outer` has typical values for the indices around the loop, which is counted and holds scalar code."""
    attrs, var = loop.op.attrs, f"{loop.op.attrs['index']}.trip"
    values = typical_values(loop.op, outer)
    values[var] = (values[attrs["index"]] - typical(attrs["start"], outer)) // attrs["step"]
    copier = _Copier(var, {attrs["index"]: attrs["start"] + symbol(var) * attrs["step"]}, values)
    steps = _without_dead_scalars(copier.steps(loop.regions[-1]), loop)
    return Interior(var, tuple(copier.guards), steps)


class _Copier:
    def __init__(self, var: str, known: dict[str, Size], values: dict[str, int]) -> None:
        self.var, self.known, self.values = var, known, values
        self.guards: dict[Size, None] = {}
        self.ranges: list[tuple[str, Size, Size]] = []  # of the inner loops around this step
        self.data: set[str] = set()  # the symbols that a trip binds to data

    def steps(self, steps: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            self.data |= symbols_named_in(items_of(step))
            if isinstance(step, Call) and step.op.definition is control.bind:
                result += [] if self.unwraps(step.op) else [step]
                continue
            step = with_sizes(step, self.size)
            if isinstance(step, Control):
                step = self.control(step)
            elif isinstance(step, Call):
                left = tuple(each for each in step.op.attrs["nonnegative"] if not self.assumes(each))
                if not (left or step.inputs):
                    continue
                step = replace(step, op=replace(step.op, attrs={**step.op.attrs, "nonnegative": left}))
            result.append(step)
        return result

    def control(self, step: Control) -> Control:
        if not step.op.has(Trait.COUNTED):
            return map_regions(step, self.steps)
        index, start, stop = (step.op.attrs[key] for key in ("index", "start", "stop"))
        self.values = typical_values(step.op, self.values)
        self.ranges.append((index, start, stop - 1) if step.op.attrs["step"] > 0 else (index, stop + 1, start))
        step = map_regions(step, self.steps)
        self.ranges.pop()
        return step

    def unwraps(self, bind: Op) -> bool:
        """Whether it binds `where(index < 0, wrapped, index)`, and the index is now taken to be nonnegative."""
        choice = views.made_by(bind.operands[0], elementwise.where)
        if choice and (test := views.made_by(choice.operands[0], elementwise.lt)):
            index, zero = views.made_by(test.operands[0], sources.size), test.operands[1].op
            is_zero = zero is not None and zero.definition is sources.constant and zero.attrs["value"] == 0
            is_wrap = index and is_zero and choice.operands[2] is test.operands[0]
            if index and is_wrap and self.is_usual(value := self.size(index.attrs["value"])) and self.assumes(value):
                self.known[bind.attrs["name"]] = value
                return True
        self.data.add(bind.attrs["name"])
        return False

    def size(self, size: Size) -> Size:
        size = size.substitute(self.known)
        return size.rebuild(self.atom) if size.weight else size

    def atom(self, atom: str) -> Size:
        """A remainder, a minimum or a maximum that usually leaves the index as it is, is taken to do so."""
        if not isinstance(atom, Compound):
            return symbol(atom)
        left, right = self.size(atom.left), self.size(atom.right)
        if (self.var in left.symbols) != (self.var in right.symbols):
            moving, fixed = (left, right) if self.var in left.symbols else (right, left)
            conditions, value = [fixed - moving if atom.kind == "min" else moving - fixed], moving
            if atom.kind == "div":
                conditions, value = [left, right - left - 1], ZERO
            guards = [self.for_all_inner_trips(each) for each in conditions]
            if all(map(self.is_usual, conditions)) and None not in guards:
                self.guards.update((guard, None) for guard in guards if guard is not None)
                return value
        return combine(atom.kind, left, right)

    def is_usual(self, nonnegative: Size) -> bool:
        return typical(nonnegative, self.values) >= 0

    def assumes(self, nonnegative: Size) -> bool:
        guard = self.for_all_inner_trips(nonnegative)
        if guard is not None and guard.constant is None:
            self.guards[guard] = None
        return guard is not None

    def for_all_inner_trips(self, nonnegative: Size) -> Size | None:
        """A condition that implies it, and can be tested for a whole run of trips before they start."""
        for index, low, high in reversed(self.ranges):
            slope = nonnegative.coefficient(index)
            if slope is None or slope.constant is None:
                return None
            nonnegative = nonnegative.substitute({index: low if slope.constant > 0 else high})
        slope = nonnegative.coefficient(self.var)
        is_linear = slope is not None and slope.constant is not None and nonnegative.symbols.isdisjoint(self.data)
        return nonnegative if is_linear and (nonnegative.constant or 0) >= 0 else None


def _without_dead_scalars(steps: list[Step], loop: Control) -> list[Step]:
    """Those that only a dropped `bind` read."""
    dead = loaded_by(walk_steps(loop.regions[-1])) - loaded_by(walk_steps(steps)) - set(loop.slots)

    def is_dead(step: Step) -> bool:
        stored = [item.buffer for item in items_of(step) if isinstance(item, Store)]
        return isinstance(step, Scalars) and all(buffer.is_scalar and buffer in dead for buffer in stored)

    def alive(steps: list[Step]) -> list[Step]:
        return [map_regions(step, alive) if isinstance(step, Control) else step for step in steps if not is_dead(step)]

    return alive(steps)
