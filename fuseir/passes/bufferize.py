"""Decides which values share memory, and copies wherever sharing would show.

A value with a *home* is stored in that buffer; fusion is free to place any other. An op that writes
in place (an update, or a loop that carries an array) takes over its operand's home if nothing reads
the operand afterwards, and gets a `copy` of it otherwise. What a region yields is copied to its
slot's home unless it is there already. Fusion absorbs most of these copies into their producers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from fuseir.ir.builder import Scope
from fuseir.ir.convention import Convention, Holder, Passing
from fuseir.ir.core import Family, Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.loop_ir.buffers import Buffer, Output, Role
from fuseir.ops import control, views
from fuseir.ops.graph import Graph
from fuseir.passes import rotation
from fuseir.passes.liveness import Liveness, argument_slot, is_committed_next, origin, written_arguments


@dataclass(frozen=True)
class Placement:
    function: Function
    homes: dict[Value, Buffer]
    outputs: tuple[Output, ...]
    swaps: dict[Region, list[tuple[Buffer, Buffer]]]  # made when the region ends


def bufferize(function: Function, convention: Convention) -> Placement:
    return _Bufferizer().run(function, convention)


@dataclass
class _Walk:
    """Where the pass stands in one region. Its values are those of the function being copied."""

    region: Region
    liveness: Liveness
    owned: set[Value]  # what this region may overwrite, once it is dead
    contents: dict[Value, list[Value]] = field(default_factory=dict)  # by parameter: what its memory now holds
    at: int = 0

    def is_dead(self, value: Value) -> bool:
        return not self.liveness.is_read_after(value, self.at)


class _Bufferizer(Rewriter[Graph]):
    def __init__(self) -> None:
        super().__init__(Graph(simplify=False))
        self.homes: dict[Value, Buffer] = {}
        self.arguments: dict[Value, Value] = {}
        self.swaps: dict[Region, list[tuple[Buffer, Buffer]]] = {}
        self.taken_over: set[Value] = set()
        self.walk: _Walk

    def run(self, function: Function, convention: Convention) -> Placement:
        for position, (old, passing) in enumerate(zip(function.params, convention.params, strict=True)):
            new = self.values[old] = self.arguments[old] = self.builder.parameter(old.type, old.name)
            name = old.name or "argument"
            self.homes[new] = Buffer(old.type, Role.ARGUMENT, name, passing.order, passing.packing, position)
        written = written_arguments(function.body)
        self.copy_ops(function.body, set(), {param: [param] for param in function.params if param in written})
        placed = [
            self.place_result(self[old], each) for old, each in zip(function.results, convention.results, strict=True)
        ]
        results = [value for value, _ in placed]
        return Placement(
            self.builder.finish(function.name, results), self.homes, tuple(each for _, each in placed), self.swaps
        )

    def copy_ops(self, region: Region, owned: set[Value], contents: dict[Value, list[Value]]) -> None:
        outer = getattr(self, "walk", None)
        walk = self.walk = _Walk(region, Liveness(region), owned, contents)
        for walk.at, op in enumerate(region.ops):
            self.visit(op)
            owned.update(op.results)
        self.walk = outer or walk

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.overwrites:
            return self.write(op, attrs)
        if op.definition is control.commit:
            return self.commit(op)
        if op.regions:
            return self.branch(op) if op.definition is control.if_ else self.loop(op, attrs)
        results = super().rewrite(op, operands, attrs)
        if op.family is Family.LIBRARY:
            for result in results:
                self.give_home(result).settle()
        return results

    # Taking over memory

    def give_home(self, value: Value) -> Buffer:
        if value not in self.homes:
            self.homes[value] = Buffer(value.type, name=value.name or "t")
        return self.homes[value]

    def copy(self, value: Value, home: Buffer | None = None) -> Value:
        copied = self.builder.apply("copy", value)
        copied.name = value.name
        if home:
            self.homes[copied] = home
        return copied

    def can_take(self, old: Value) -> bool:
        new = self[old]
        if new in self.homes:
            reusable = self.homes[new].role is not Role.ARGUMENT
        else:
            # Its earlier readers are better off computing a constant or a view than loading it.
            reusable = new.op is not None and new.op.family not in (Family.SOURCE, Family.VIEW)
        return reusable and old in self.walk.owned and self.walk.is_dead(old)

    def take(self, op: Op, old: Value) -> Value:
        """The operand in memory that `op` may overwrite."""
        value = self[old]
        if not (self.can_take(old) and self.walk.liveness.reads(op).count(old) == 1):
            value = self.copy(value)
        self.give_home(value)
        self.taken_over.add(value)
        return value

    def evict(self, param: Value, read_by_op: Sequence[Value] = ()) -> None:
        """The argument is about to be overwritten, so copy whichever of its present values are still needed."""
        for old in self.walk.contents[param]:
            if old in read_by_op or not self.walk.is_dead(old):
                self.values[old] = self.copy(self[old])
        self.walk.contents[param] = []

    # Ops

    def write(self, op: Op, attrs: dict[str, Any]) -> Sequence[Value]:
        targets = [self.target(op, at) for at in range(op.overwrites)]
        results = self.builder.emit(op.definition, [*targets, *(self[x] for x in op.operands[len(targets) :])], attrs)
        self.homes.update(zip(results, [self.homes[target] for target in targets], strict=False))
        for result in results if op.family is Family.LIBRARY else ():
            self.give_home(result).settle()
        return results

    def target(self, op: Op, at: int) -> Value:
        """What the op overwrites in place of this operand: the argument itself, if the result is to go there."""
        walk, base, result = self.walk, op.operands[at], op.results[at]
        others = (*op.operands[:at], *op.operands[at + 1 :])
        for param, contents in walk.contents.items():
            unread = base in contents and all(walk.is_dead(each) and each not in others for each in contents)
            if unread and is_committed_next(result, walk.region.ops[walk.at + 1 :], param):
                walk.contents[param] = [result]
                return self[base]
        return self.take(op, base)

    def commit(self, op: Op) -> Sequence[Value]:
        param, value = op.operands[0], self[op.operands[1]]
        home = self.homes[self.arguments[param]]
        if self.homes.get(value) is not home:
            self.evict(param)
        (result,) = self.builder.emit(op.definition, [self.arguments[param], value])
        self.homes[result] = home
        self.walk.contents[param].append(op.result)
        return [result]

    def argument_slots(self, op: Op) -> dict[Value, int | None]:
        """For each argument that the op's regions write, the result that stays in its memory."""
        written = {param for region in op.regions for param in written_arguments(region)}
        return {param: argument_slot(op, param, held) for param, held in self.walk.contents.items() if param in written}

    def loop(self, op: Op, attrs: dict[str, Any]) -> Sequence[Value]:
        slots = self.argument_slots(op)
        in_place = {slot: self[op.operands[slot]] for slot in slots.values() if slot is not None}
        other_reads = list(self.walk.liveness.reads(op))
        for slot in in_place:
            other_reads.remove(op.operands[slot])
        for param in slots:
            self.evict(param, other_reads)
        carried = [in_place.get(slot) or self.take(op, old) for slot, old in enumerate(op.operands)]
        homes = [self.homes[value] for value in carried]
        regions = []
        for region in op.regions:
            is_body = region is op.regions[-1]
            with self.builder.inside(self.builder.new_scope()) as scope:
                for old, home in zip(region.params, homes, strict=True):
                    self.values[old] = scope.add_param(old.type, old.name)
                    self.homes[self[old]] = home
                contents = {param: [] if slot is None else [region.params[slot]] for param, slot in slots.items()}
                self.copy_ops(region, set(region.params if is_body else ()), contents)
                yielded = [self[result] for result in region.results]
                regions.append(self.close(op, scope, yielded, homes) if is_body else scope.close(yielded))
        return self.finish_region(op, carried, attrs, regions, homes, slots)

    def branch(self, op: Op) -> Sequence[Value]:
        slots = self.argument_slots(op)
        condition = self[op.operands[0]]
        homes: list[Buffer] = []
        reused: set[Value] = set()
        in_argument = {slot: self.homes[self.arguments[param]] for param, slot in slots.items()}
        for slot, result in enumerate(op.results):
            source = origin(op, slot)
            if slot in in_argument:
                homes.append(in_argument[slot])
            elif source and source.shape and source not in reused and self.can_take(source):
                reused.add(source)
                self.taken_over.add(self[source])
                homes.append(self.give_home(self[source]))
            else:
                homes.append(Buffer(result.type, name=result.name or "t"))
        # The branches read the present values in place; only what follows the op needs the copies.
        held = {param: self.walk.contents[param] for param in slots}
        inside = {old: self[old] for contents in held.values() for old in contents}
        for param in slots:
            self.evict(param)
        after = {old: self[old] for old in inside}
        regions = []
        for region in op.regions:
            self.values.update(inside)
            with self.builder.inside(self.builder.new_scope()) as scope:
                self.copy_ops(region, set(reused), {param: list(contents) for param, contents in held.items()})
                regions.append(self.close(op, scope, [self[result] for result in region.results], homes))
        self.values.update(after)
        return self.finish_region(op, [condition], {}, regions, homes, slots)

    def close(self, op: Op, scope: Scope, yielded: Sequence[Value], homes: Sequence[Buffer]) -> Region:
        places = rotation.places_before_swapping([self.homes.get(value) for value in yielded], homes)
        region = scope.close(self.move(op, yielded, places))
        self.swaps[region] = list(rotation.swaps(places, homes))
        return region

    def move(self, op: Op, values: Sequence[Value], homes: Sequence[Buffer]) -> list[Value]:
        """Put each value in its home. All are read before any is written, since one's home may hold another."""
        self.builder.location = op.location
        away = [self.homes.get(value) is not home for value, home in zip(values, homes, strict=True)]
        read = [
            self.copy(value) if far and value in self.homes else value for value, far in zip(values, away, strict=True)
        ]
        return [self.copy(value, home) if far else value for value, home, far in zip(read, homes, away, strict=True)]

    def finish_region(
        self,
        op: Op,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        regions: Sequence[Region],
        homes: Sequence[Buffer],
        slots: dict[Value, int | None],
    ) -> Sequence[Value]:
        self.builder.location = op.location
        results = self.builder.emit(op.definition, operands, attrs, regions)
        self.homes.update(zip(results, homes, strict=True))
        for param, slot in slots.items():
            self.walk.contents[param] = [] if slot is None else [op.results[slot]]
        return results

    # Results

    def place_result(self, value: Value, passing: Passing) -> tuple[Value, Output]:
        if passing.holder is Holder.ARRAY:
            source, order = _without_relabelling(value, passing.order)
            home = self.give_home(source)
            if home.role is Role.TEMPORARY and source not in self.taken_over and home.settle(order) == order:
                home.role = Role.RESULT
                return value, Output(home, value.shape)
        self.builder.location = value.op.location if value.op else None
        home = Buffer(value.type, Role.RESULT, value.name or "result", passing.order)
        return self.copy(value, home), Output(home, value.shape)


def _without_relabelling(value: Value, order: tuple[int, ...]) -> tuple[Value, tuple[int, ...]]:
    """The earliest value that, stored in the order returned, has the same bytes as `value` in `order`."""
    while value.op:
        if value.op.definition is views.transpose:
            order = tuple(value.op.attrs["axes"][axis] for axis in order)
        elif value.op.definition is views.reshape and list(order) == sorted(order):
            order = tuple(range(value.op.operands[0].type.rank))
        else:
            break
        value = value.op.operands[0]
    return value, order
