"""Proves that the trips of a counted loop are independent: none touches an element that another writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from fuseir.ir.core import Family, Op, Region, Trait
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Shape, Size, symbol
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Independence
from fuseir.passes.fusion.fuse import Plan
from fuseir.passes.loops.totals import combiner_of, latch_of

_MOST_PROOFS = 64  # for one loop

Range = tuple[str, Size, Size]  # a symbol and its inclusive bounds


class _Touch(NamedTuple):
    buffer: Buffer
    at: Shape
    writes: bool
    ranges: tuple[Range, ...]  # of the loops between the trip and the access
    op: Op


class Dependences:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.stages = plan, plan.stages

    def of(self, loop: Op) -> Independence | str:
        """What the trips share, or the dependence between them."""
        if not loop.has_known_trips:
            return "each trip decides whether there is another"
        buffers, position = self.stages.buffers, self.stages.survey.position
        slots = {buffers[result]: at for at, result in enumerate(loop.results)}
        totals = {each: join for each, at in slots.items() if each.is_scalar and (join := combiner_of(loop, at))}
        latches = {each: join for each, at in slots.items() if each.is_scalar and (join := latch_of(loop, at))}
        totals |= latches
        touches: dict[Buffer, list[_Touch]] = defaultdict(list)
        for touch in self._touches(loop.regions[-1], ()):
            if self._made_at.get(touch.buffer, -1) <= position[loop] or touch.buffer.role is not Role.TEMPORARY:
                touches[touch.buffer].append(touch)
        if any(op.attrs.get("grows") is not None for op in loop.nested()):
            return "a list or an array grows from trip to trip"
        regions = [*loop.regions, *(region for op in loop.nested() for region in op.regions)]
        swapped = (each for region in regions for pair in self.stages.placement.swaps.get(region, ()) for each in pair)
        if any(self._made_at.get(buffer, -1) <= position[loop] for buffer in swapped):
            return "arrays trade places from trip to trip"
        trips = _Trips(loop, self.stages.survey.facts[loop])
        for buffer, group in touches.items():
            if buffer not in totals and (dependence := trips.dependence(group)):
                return dependence
        return Independence(frozenset(touches).union(slots), totals, frozenset(latches))

    @cached_property
    def _made_at(self) -> dict[Buffer, int]:
        """The position of the first op whose result each holds. What a trip makes is its own."""
        buffers, made = self.stages.buffers, reversed(self.stages.survey.position.items())
        return {buffers[value]: at for op, at in made for value in op.results if value in buffers}

    def _touches(self, region: Region, ranges: tuple[Range, ...]) -> Iterator[_Touch]:
        stages = self.stages
        for op in region.ops:
            if stage := stages.by_op.get(op):
                own = tuple((var, 0 * extent, extent - 1) for var, extent in stage.extents.items())
                for (buffer, index, writes), _ in self.plan.footprints[stage]:
                    yield _Touch(buffer, index, writes, ranges + own, op)
            elif op.family is Family.LIBRARY:
                for source, operand in zip(stages.sources[op], op.operands, strict=True):
                    axes = zip(source.variables, operand.shape, strict=True)
                    own = tuple((var.name, 0 * extent, extent - 1) for var, extent in axes if var.name)
                    yield _Touch(stages.buffers[source.stored], source.index, False, ranges + own, op)
                yield from (_Touch(stages.buffers[result], (), True, ranges, op) for result in op.results)
            for inner in op.regions:
                yield from self._touches(inner, (*ranges, _range_of(op)) if op.has(Trait.COUNTED) else ranges)


def _range_of(loop: Op) -> Range:
    index, start, stop = (loop.attrs[key] for key in ("index", "start", "stop"))
    return (index, start, stop - 1) if loop.attrs["step"] > 0 else (index, stop + 1, start)


class _Trips:
    """Two different trips of one loop. The symbols of the second have a prime."""

    def __init__(self, loop: Op, facts: Facts) -> None:
        self.loop, self.facts, self.index = loop, facts, loop.attrs["index"]
        self.bound = {self.index, *(name for op in loop.nested() for name in op.bound_symbols)}
        self.proofs_left = _MOST_PROOFS

    def dependence(self, touches: Sequence[_Touch]) -> str | None:
        """Between any of these accesses to one buffer."""
        distinct = list({each[:4]: each for each in touches}.values())
        for write in (each for each in distinct if each.writes):
            if all(self._varying(write).isdisjoint(at.symbols) for at in write.at):
                what = "a number" if write.buffer.is_scalar else "the same part of an array"
                return f"each trip updates {what} that the next one takes over"
            for other in distinct:
                if not (self._are_apart(write, other) or self._is_promised(write, other)):
                    verb = "write" if other.writes else "read"
                    return f"what a trip writes{_line(write.op)}, another may {verb}{_line(other.op)}"
        return None

    def _varying(self, touch: _Touch) -> set[str]:
        """The symbols that may take other values in another trip."""
        varying = self.bound.difference(name for name, _, _ in touch.ranges)
        varying.update(name for at in touch.at for name in at.symbols if name.startswith("at."))
        for name, low, high in touch.ranges:
            varying.update([] if varying.isdisjoint(low.symbols) and varying.isdisjoint(high.symbols) else [name])
        return varying

    def _own(self, touch: _Touch) -> set[str]:
        return self.bound.union(self._varying(touch), (name for name, _, _ in touch.ranges))

    def _are_apart(self, a: _Touch, b: _Touch) -> bool:
        pairs, own = list(zip(a.at, b.at, strict=False)), self._own(a) | self._own(b)
        if any(x == y and self._follows_index(x, own) for x, y in pairs):
            return True
        self.proofs_left -= 1
        return self.proofs_left >= 0 and self._misses_later(a, b, own) and (a is b or self._misses_later(b, a, own))

    def _follows_index(self, at: Size, own: Set[str]) -> bool:
        slope = at.coefficient(self.index)
        return slope is not None and bool(slope.constant) and at.symbols & own == {self.index}

    def _misses_later(self, a: _Touch, b: _Touch, own: Set[str]) -> bool:
        """Whether `a` at one index touches nothing that `b` does at a higher one."""
        facts, primed = self.facts.child(), {name: symbol(f"{name}'") for name in own}
        index, low, high = _range_of(self.loop)
        facts.declare(index, low, high)
        facts.declare(f"{index}'", symbol(index) + abs(self.loop.attrs["step"]), high)
        for name, low, high in a.ranges:
            facts.declare(name, low, high)
        for name, low, high in b.ranges:
            facts.declare(f"{name}'", low.substitute(primed), high.substitute(primed))
        for _, low, high in a.ranges:
            facts.assume(high - low)
        gaps = (x - y.substitute(primed) for x, y in zip(a.at, b.at, strict=False))
        return any(facts.proves(gap - 1) or facts.proves(-gap - 1) for gap in gaps)

    def _is_promised(self, write: _Touch, other: _Touch) -> bool:
        """A promise counts for what cannot be seen, but not against a plain offset between two trips."""
        offsets = [(x - y).constant for x, y in zip(write.at, other.at, strict=False)]
        return bool(self.loop.attrs["independent"]) and (None in offsets or not any(offsets))


def _line(op: Op) -> str:
    return f" at line {op.location.line}" if op.location else ""
