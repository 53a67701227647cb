"""Keeps writes right when a variable may name one of several arrays.

After `if c: y = x`, or in a loop that swaps `u` and `v`, the IR holds the variable's contents in a
buffer of its own. That buffer is a *partner* of each buffer that it may really be. Reading is always
right. A write makes the partners *stale*, and a program that then reads one is not compiled.

A caller's array is the exception, since its contents matter though nothing reads them. A buffer that
may be one carries an *identity*, the serial number of the buffer that it is. Once written, it *owes*
a commit, which is made, under a test of that number, when no later buffer takes over the debt.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence, Set
from typing import Any, NamedTuple

from fuseir.frontend.arrays import Array, Buffer, Trace
from fuseir.frontend.model.values import DoubtError, IrregularError, LostViewError
from fuseir.frontend.regions.packing import Packed
from fuseir.ir.core import Value
from fuseir.ir.types import DType
from fuseir.ops import control

_NOBODY = 0  # the serial numbers of inputs are negative


class Saved(NamedTuple):
    stale: frozenset[Buffer]
    owing: tuple[Buffer, ...]


class Fact(NamedTuple):
    """What is known of the array at one position among those that a region yields."""

    position: int
    what: str  # "is" an older buffer; is the "same" as another position; "owes"; is a "part" of an input; is "listed"
    other: Any = None


class Aliases:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.partners: dict[Buffer, set[Buffer]] = defaultdict(set)
        self.identities: dict[Buffer, Value] = {}
        self.parts: set[Buffer] = set()  # they may be views of an input, and not the whole of it
        self.listed: set[Buffer] = set()  # a list of run-time length holds a copy, or a view stands for a copy
        self.lists_shared_items = False  # such a list holds a copy of something that has other names, or holds it twice
        self.stale: set[Buffer] = set()
        self.owing: list[Buffer] = []
        self.has_doubt = False  # some partners are there only because a loop may make no trip
        self.read: list[Buffer] = []
        trace.on_read, trace.on_write, trace.on_presumption = self._read, self._write, self._presume

    def save(self) -> Saved:
        return Saved(frozenset(self.stale), tuple(self.owing))

    def restore(self, saved: Saved) -> None:
        self.stale, self.owing = set(saved.stale), list(saved.owing)

    def may_alias(self, a: Buffer, b: Buffer) -> bool:
        return a is b or b in self.partners.get(a, ())

    def inputs_among(self, buffer: Buffer) -> list[Buffer]:
        return sorted((each for each in self.partners.get(buffer, ()) if each.param), key=lambda each: each.serial)

    def _read(self, buffer: Buffer) -> None:
        self.read.append(buffer)
        if buffer in self.stale:
            raise IrregularError("this array may have been written under another name, depending on the path taken")

    def _write(self, buffer: Buffer) -> None:
        self._read(buffer)
        partners = self.partners.get(buffer, set())
        if buffer in self.listed or not partners.isdisjoint(self.listed):
            raise IrregularError("this write may or may not show in a list of run-time length, or in a reshaped array")
        if partners and self.has_doubt:
            raise DoubtError("this write may reach an array from before a loop")
        self.insist_on_whole(buffer)
        if not partners.isdisjoint(self.owing):
            raise IrregularError("this write may reach one of several arrays, depending on the path taken")
        self.stale |= partners
        if not buffer.param and buffer not in self.owing and self.inputs_among(buffer):
            self.owing.append(buffer)

    def enlist(self, buffer: Buffer, is_old: bool) -> None:
        self.lists_shared_items |= bool(is_old or buffer.param or buffer in self.listed or self.partners.get(buffer))
        self.listed.add(buffer)

    def _presume(self, buffer: Buffer) -> None:
        self.listed.add(buffer)
        self.parts.update([buffer] if self.inputs_among(buffer) else [])

    def insist_on_apart(self, buffers: Set[Buffer]) -> None:
        """Partners would come back as two arrays. An input is no trouble, since its partners carry an identity."""
        made = {buffer for buffer in buffers if not buffer.param}
        if any(not made.isdisjoint(self.partners.get(buffer, ())) for buffer in made):
            raise IrregularError("two variables may name one array, depending on the path taken")

    def insist_on_whole(self, buffer: Buffer) -> None:
        if buffer in self.parts:
            raise LostViewError("this array may be a view of an argument, depending on the path taken")

    def identity(self, array: Array | None) -> Value:
        if array is not None and array.is_whole and array.buffer in self.identities:
            return self.identities[array.buffer]
        is_input = array is not None and array.is_whole and array.buffer.param
        return self.trace.graph.constant(array.buffer.serial if array is not None and is_input else _NOBODY, DType.I64)

    def describe(self, packed: Packed, is_old: Callable[[Buffer], bool]) -> set[Fact]:
        """What one path says of the arrays that it yields."""
        facts = set()
        present = [(at, array) for at, array in enumerate(packed.arrays) if array is not None]
        for at, array in present:
            related = {array.buffer, *self.partners.get(array.buffer, ())}
            facts |= {Fact(at, "is", each) for each in related if is_old(each)}
            facts |= {Fact(at, "same", other) for other, each in present if other != at and each.buffer in related}
            is_whole = array.is_whole and at not in packed.padded
            is_part = array.buffer in self.parts or (not is_whole and any(each.param for each in related))
            if is_part or not array.writeable:
                facts.add(Fact(at, "part"))
            if not related.isdisjoint(self.listed):
                facts.add(Fact(at, "listed"))
        return facts

    def hand_over(self, arrays: Sequence[Array | None], debtors: Iterable[Buffer]) -> set[Fact]:
        """Pass these buffers' debts to the positions that hold them whole, and pay the rest now."""
        facts = set()
        for debtor in list(debtors):
            heirs = [at for at, x in enumerate(arrays) if x is not None and x.buffer is debtor and x.is_whole]
            facts |= {Fact(at, "owes") for at in heirs}
            self.owing.remove(debtor) if heirs else self.pay(debtor)
        return facts

    def pay(self, debtor: Buffer) -> None:
        graph = self.trace.graph
        self.owing.remove(debtor)
        for target in self.inputs_among(debtor):
            assert target.param
            if graph.type_of(target.param) != graph.type_of(debtor.value):
                continue  # only a view of it could have come this way
            entry = next(each for each in self.trace.inputs.all if getattr(each.standin, "buffer", None) is target)
            if not self.trace.inputs.may_write(entry):
                raise IrregularError("this may write to an array that is read-only")
            with graph.inside(graph.new_scope()) as then:
                graph.apply("commit", target.param, debtor.value)
            is_target = graph.apply("eq", self.identities[debtor], target.serial)
            graph.emit(control.if_, [is_target], {}, [then.close([]), graph.new_scope().close([])])

    def adopt(self, buffers: Sequence[Buffer], facts: Iterable[Fact], identities: dict[int, Value]) -> None:
        """Make the facts hold of the new buffers that stand for their positions."""
        for position, what, other in sorted(facts, key=lambda fact: fact.position):
            buffer = buffers[position]
            if what in ("is", "same"):
                partner = other if what == "is" else buffers[other]
                self.partners[buffer].add(partner)
                self.partners[partner].add(buffer)
            elif what == "owes":
                self.owing.append(buffer)
            else:
                (self.parts if what == "part" else self.listed).add(buffer)
        self.identities.update({buffers[position]: value for position, value in identities.items()})


def needing_identity(facts: Iterable[Fact]) -> list[int]:
    return sorted({fact.position for fact in facts if fact.what == "is" and fact.other.param})
