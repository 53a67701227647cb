"""Keeps writes right when a variable may name one of several arrays.

After `if c: y = x`, or in a loop that swaps `u` and `v`, the IR holds the variable's contents in a
buffer of its own, and `may_be` lists the buffers that it may really be. Reading is always right. A
write makes those buffers *stale*, and a program that then reads one is not compiled.

A caller's array is the exception, since its contents matter though nothing reads them. A buffer that
may be one carries an *identity*, the serial number of the buffer that it is. A write to it stays
*pending*: it is committed, under a test of that number, when no later buffer takes it over.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

from fuseir.frontend.arrays import Array, Buffer, Trace
from fuseir.frontend.model.failures import IrregularError, LostViewError, ZeroTripError
from fuseir.ir.core import Value
from fuseir.ir.types import DType
from fuseir.ops import control

_NOBODY = 0  # the serial numbers of inputs are negative


class Saved(NamedTuple):
    stale: frozenset[Buffer]
    pending: tuple[Buffer, ...]


class Fact(NamedTuple):
    """What is known of the array at one position among those that a region yields."""

    position: int
    what: str  # "is" an older buffer, "same" as another position, "pending", "part" of an input, or "listed"
    other: Any = None


class Aliases:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.may_be: dict[Buffer, set[Buffer]] = defaultdict(set)
        self.identities: dict[Buffer, Value] = {}
        self.parts: set[Buffer] = set()  # they may be views of an input, and not the whole of it
        self.listed: set[Buffer] = set()  # a list of run-time length holds a copy, or a view stands for a copy
        self.lists_shared_items = False  # such a list holds a copy of something that has other names, or holds it twice
        self.stale: set[Buffer] = set()
        self.pending: list[Buffer] = []
        self.depends_on_zero_trips = False  # some buffers may be others only because a loop may make no trip
        self.read: list[Buffer] = []
        trace.on_read, trace.on_write, trace.on_presumption = self._read, self._write, self._presume

    def save(self) -> Saved:
        return Saved(frozenset(self.stale), tuple(self.pending))

    def restore(self, saved: Saved) -> None:
        self.stale, self.pending = set(saved.stale), list(saved.pending)

    def may_alias(self, a: Buffer, b: Buffer) -> bool:
        return a is b or b in self.may_be.get(a, ())

    def inputs_among(self, buffer: Buffer) -> list[Buffer]:
        return sorted((each for each in self.may_be.get(buffer, ()) if each.param), key=lambda each: each.serial)

    def _read(self, buffer: Buffer) -> None:
        self.read.append(buffer)
        if buffer in self.stale:
            raise IrregularError("this array may have been written under another name, depending on the path taken")

    def _write(self, buffer: Buffer) -> None:
        self._read(buffer)
        may_be = self.may_be.get(buffer, set())
        if buffer in self.listed or not may_be.isdisjoint(self.listed):
            raise IrregularError("this write may or may not show in a list of run-time length, or in a reshaped array")
        if may_be and self.depends_on_zero_trips:
            raise ZeroTripError("this write may reach an array from before a loop")
        self.require_whole(buffer)
        if not may_be.isdisjoint(self.pending):
            raise IrregularError("this write may reach one of several arrays, depending on the path taken")
        self.stale |= may_be
        if not buffer.param and buffer not in self.pending and self.inputs_among(buffer):
            self.pending.append(buffer)

    def enlist(self, buffer: Buffer, is_old: bool) -> None:
        self.lists_shared_items |= bool(is_old or buffer.param or buffer in self.listed or self.may_be.get(buffer))
        self.listed.add(buffer)

    def _presume(self, buffer: Buffer) -> None:
        self.listed.add(buffer)
        self.parts.update([buffer] if self.inputs_among(buffer) else [])

    def require_apart(self, buffers: Set[Buffer]) -> None:
        """Buffers that may be one would come back as two. What may be an input is safe: it carries an identity."""
        made = {buffer for buffer in buffers if not buffer.param}
        if any(not made.isdisjoint(self.may_be.get(buffer, ())) for buffer in made):
            raise IrregularError("two variables may name one array, depending on the path taken")

    def require_whole(self, buffer: Buffer) -> None:
        if buffer in self.parts:
            raise LostViewError("this array may be a view of an argument, depending on the path taken")

    def identity(self, array: Array | None) -> Value:
        if array is not None and array.is_whole and array.buffer in self.identities:
            return self.identities[array.buffer]
        is_input = array is not None and array.is_whole and array.buffer.param
        return self.trace.graph.constant(array.buffer.serial if array is not None and is_input else _NOBODY, DType.I64)

    def describe(self, arrays: Sequence[Array | None], padded: Set[int], is_old: Callable[[Buffer], bool]) -> set[Fact]:
        """What one path says of the arrays that it yields."""
        facts = set()
        present = [(at, array) for at, array in enumerate(arrays) if array is not None]
        for at, array in present:
            related = {array.buffer, *self.may_be.get(array.buffer, ())}
            facts |= {Fact(at, "is", each) for each in related if is_old(each)}
            facts |= {Fact(at, "same", other) for other, each in present if other != at and each.buffer in related}
            is_whole = array.is_whole and at not in padded
            is_part = array.buffer in self.parts or (not is_whole and any(each.param for each in related))
            if is_part or not array.writeable:
                facts.add(Fact(at, "part"))
            if not related.isdisjoint(self.listed):
                facts.add(Fact(at, "listed"))
        return facts

    def transfer_pending(self, arrays: Sequence[Array | None], uncommitted: Iterable[Buffer]) -> set[Fact]:
        """Move these buffers' pending writes to the positions that hold them whole, and commit the rest now."""
        facts = set()
        for buffer in list(uncommitted):
            holders = [at for at, x in enumerate(arrays) if x is not None and x.buffer is buffer and x.is_whole]
            facts |= {Fact(at, "pending") for at in holders}
            self.pending.remove(buffer) if holders else self.commit(buffer)
        return facts

    def commit(self, buffer: Buffer) -> None:
        graph = self.trace.graph
        self.pending.remove(buffer)
        for target in self.inputs_among(buffer):
            assert target.param
            if graph.type_of(target.param) != graph.type_of(buffer.value):
                continue  # only a view of it could have come this way
            entry = next(
                each for each in self.trace.parameters.inputs if getattr(each.standin, "buffer", None) is target
            )
            if not entry.may_write():
                raise IrregularError("this may write to an array that is read-only")
            with graph.inside(graph.new_scope()) as then:
                graph.apply("commit", target.param, buffer.value)
            is_target = graph.apply("eq", self.identities[buffer], target.serial)
            graph.emit(control.if_, [is_target], {}, [then.close([]), graph.new_scope().close([])])

    def adopt(self, buffers: Sequence[Buffer], facts: Iterable[Fact], identities: dict[int, Value]) -> None:
        """Make the facts hold of the new buffers that stand for their positions."""
        for position, what, other in sorted(facts, key=lambda fact: fact.position):
            buffer = buffers[position]
            if what in ("is", "same"):
                candidate = other if what == "is" else buffers[other]
                self.may_be[buffer].add(candidate)
                self.may_be[candidate].add(buffer)
            elif what == "pending":
                self.pending.append(buffer)
            else:
                (self.parts if what == "part" else self.listed).add(buffer)
        self.identities.update({buffers[position]: value for position, value in identities.items()})


def needing_identity(facts: Iterable[Fact]) -> list[int]:
    return sorted({fact.position for fact in facts if fact.what == "is" and fact.other.param})
