"""The one table of what may be the same object, or share memory, depending on the path taken.

After `if c: y = x`, or in a loop that swaps `u` and `v`, a region hands back a *copy*: a new array, list, dict or
instance that stands for one of several *candidates*. Each object has a number, and a copy has a `which`, which holds at
run time the number of the object that it really is. So two values are one object exactly when those agree.

Reading a copy is always right. A write makes the buffers that it may overlap *stale*, and a program that then reads
one is not compiled. A caller's array matters even if nothing reads it, so a write that may reach one stays *pending*.
It is committed, under a test of `which`, when no later copy takes it over. If the program raises first, it is replayed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import Flag, auto
from operator import attrgetter
from typing import Any, NamedTuple

from fuseir.frontend.arrays import Array, Buffer, Trace
from fuseir.frontend.model.failures import IrregularError, LostViewError, ZeroTripError
from fuseir.ir.core import Value
from fuseir.ir.types import DType
from fuseir.ops import control


class Caveat(Flag):
    """What a buffer may stand for, other than the whole of a candidate."""

    NONE = 0
    PART = auto()  # a part of an argument, or a read-only array: no write to it could be committed
    LOST = auto()  # a view that is not among its candidates, so it cannot be returned as that view
    STORED = auto()  # something holds its contents and not the array, and would miss a write


@dataclass(eq=False)
class Entry:
    """One object's row in the table."""

    value: Any
    number: int
    which: Value | None = None  # None if it is always itself
    candidates: frozenset[Entry] = frozenset()  # it may also be an object that did not outlast its region
    is_frozen: bool = False  # for a container: it is a copy or a candidate, and the other would miss a change


class Writes(NamedTuple):
    """The part of the table that depends on the path, and so is saved with a snapshot."""

    stale: frozenset[Buffer] = frozenset()
    pending: tuple[Buffer, ...] = ()


class Identities:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.writes = Writes()
        self.first_pending_write: int | None = None  # how many of the function's own ops come before it
        self.depends_on_zero_trips = False  # some buffers may overlap only because a loop may make no trip
        self._entries: dict[int, Entry] = {}  # by the id of the value
        self._copies: dict[Buffer, Entry] = {}
        self._overlaps: dict[Buffer, set[Buffer]] = defaultdict(set)  # symmetric, and not transitive
        self._caveats: dict[Buffer, Caveat] = {}
        self._lists_shared_items = False
        trace.on_read, trace.on_write, trace.on_presumption = self.before_read, self.before_write, self._presume

    # Recording

    @property
    def next_number(self) -> int:
        """An object is numbered when it is first asked about, so any lower number is that of an existing one."""
        return len(self._entries)

    def entry(self, value: Any) -> Entry:
        if id(value) not in self._entries:
            self._entries[id(value)] = Entry(value, self.next_number)
        return self._entries[id(value)]

    def record(self, value: Any, which: Value | None, candidates: frozenset[Entry]) -> None:
        """A region has handed back `value`."""
        entry = self.entry(value)
        entry.which, entry.candidates = which, candidates
        if not isinstance(value, Array):
            for each in (entry, *candidates):
                each.is_frozen = True

    def record_copy(self, array: Array, overlaps: Iterable[Buffer], caveats: Caveat, is_pending: bool) -> None:
        """The array has a buffer of its own, though in NumPy it may share the memory of `overlaps`."""
        buffer = array.buffer
        self._copies[buffer] = self.entry(array)
        if caveats:
            self._caveats[buffer] = caveats
        for other in set(overlaps) - {buffer}:
            self._overlaps[buffer].add(other)
            self._overlaps[other].add(buffer)
        if is_pending:
            self._add_pending(buffer)

    def record_item(self, buffer: Buffer, is_shared: bool = False) -> None:
        """It is put into, or taken from, a list of run-time length. `is_shared` if it may have other names."""
        self._lists_shared_items |= is_shared
        self._caveats[buffer] = self.caveats(buffer) | Caveat.STORED

    def rebase(self, views: Iterable[Array], base: Array) -> None:
        """A region has handed back the buffer of these views as `base`. The same views of that now stand for them."""
        for view in views:
            entry = self._entries.pop(id(view))
            entry.value = base.viewed_as(view)
            self._entries[id(entry.value)] = entry

    def _presume(self, buffer: Buffer) -> None:
        """A view of the buffer stands for what NumPy may have copied."""
        part = Caveat.PART if self.may_be_input(buffer) else Caveat.NONE
        self._caveats[buffer] = self.caveats(buffer) | Caveat.STORED | Caveat.LOST | part

    # Questions

    def overlaps(self, buffer: Buffer) -> Set[Buffer]:
        """The other buffers whose memory it may share."""
        return self._overlaps.get(buffer, frozenset())

    def may_overlap(self, a: Buffer, b: Buffer) -> bool:
        return a is b or b in self.overlaps(a)

    def may_be_input(self, buffer: Buffer) -> bool:
        return any(each.param for each in (buffer, *self.overlaps(buffer)))

    def caveats(self, buffer: Buffer) -> Caveat:
        return self._caveats.get(buffer, Caveat.NONE)

    def is_stored(self, buffer: Buffer) -> bool:
        return any(Caveat.STORED in self._caveats[x] for x in self._caveats.keys() & {buffer, *self.overlaps(buffer)})

    def is_frozen(self, container: Any) -> bool:
        return id(container) in self._entries and self._entries[id(container)].is_frozen

    def copy_under(self, array: Array) -> Entry | None:
        """The copy that the array is, or is a view of."""
        return self._copies.get(array.buffer)

    def which(self, entry: Entry) -> Value:
        return entry.which or self.trace.graph.constant(entry.number, DType.I64)

    def may_be(self, a: Entry, b: Entry) -> bool:
        if a is b or a in b.candidates or b in a.candidates:
            return True
        if not (a.which and b.which) or type(a.value) is not type(b.value):
            return False
        return not isinstance(a.value, Array) or self.may_overlap(a.value.buffer, b.value.buffer)

    def same(self, a: Entry, b: Entry) -> bool | Value:
        """`a is b`, now or as a `bool[]`."""
        if a is b or not self.may_be(a, b):
            return a is b
        return self.trace.graph.apply("eq", self.which(a), self.which(b))

    # Reads and writes

    def before_read(self, buffer: Buffer) -> None:
        if buffer in self.writes.stale:
            raise IrregularError("this array may have been written under another name, depending on the path taken")

    def before_write(self, buffer: Buffer) -> None:
        self.before_read(buffer)
        if buffer not in self._caveats and buffer not in self._overlaps:
            return
        others = self.overlaps(buffer)
        if self.is_stored(buffer):
            raise IrregularError("this write may or may not show in a list of run-time length, or in a reshaped array")
        if others and self.depends_on_zero_trips:
            raise ZeroTripError("this write may reach an array from before a loop")
        if Caveat.PART in self.caveats(buffer):
            raise LostViewError("this array may be a view of an argument, depending on the path taken")
        if not others.isdisjoint(self.writes.pending):
            raise IrregularError("this write may reach one of several arrays, depending on the path taken")
        self.writes = self.writes._replace(stale=self.writes.stale.union(others))
        if not buffer.param and self.may_be_input(buffer):
            self._add_pending(buffer)

    def _add_pending(self, buffer: Buffer) -> None:
        if self.first_pending_write is None:
            self.first_pending_write = len(self.trace.graph.scopes[0].ops)
        if buffer not in self.writes.pending:
            self.writes = self.writes._replace(pending=(*self.writes.pending, buffer))

    def drop_pending(self, buffer: Buffer) -> None:
        self.writes = self.writes._replace(pending=tuple(each for each in self.writes.pending if each is not buffer))

    def commit(self, buffers: Iterable[Buffer]) -> None:
        """Make these pending writes in whichever arguments the buffers stand for."""
        graph = self.trace.graph
        for buffer in buffers:
            copy = self._copies[buffer]
            for candidate in in_order(copy.candidates):
                target = candidate.value
                if not (target.input and target.is_whole) or target.dims != graph.shape(buffer.value):
                    continue
                if not target.input.may_write():
                    raise IrregularError("this may write to an array that is read-only")
                with graph.inside(graph.new_scope()) as then:
                    graph.apply("commit", target.buffer.param, buffer.value)
                is_target = graph.apply("eq", self.which(copy), self.which(candidate))
                graph.emit(control.if_, [is_target], {}, [then.close([]), graph.new_scope().close([])])

    # Leaving compiled code

    def before_escape(self, arrays: Sequence[Array]) -> list[Entry]:
        """The arrays that the caller may get for these results. Refuses if it could tell a copy from the real thing."""
        shown = {*map(self.entry, arrays)}
        results = Counter(entry.value.buffer for entry in shown)
        while more := set(self._needed_beside(shown)) - shown:
            shown |= more
        buffers = {each.value.buffer for each in shown}
        for buffer in buffers:
            caveats = self.caveats(buffer)
            if Caveat.PART in caveats and self.depends_on_zero_trips:
                raise ZeroTripError("a guard on the trips costs less than a view that is made for every call")
            may_be_copied = Caveat.STORED in caveats and results[buffer] > 1  # as by a reshape of one result
            is_seen = Caveat.PART in caveats or may_be_copied or not buffers.isdisjoint(self.overlaps(buffer))
            if Caveat.LOST in caveats and is_seen:
                raise LostViewError("this array may be a view of another, depending on the path taken")
        if any(not each.param for each in (buffers & self.writes.stale) - results.keys()):
            raise LostViewError("two results may share memory, depending on the path taken")
        return in_order(shown)

    def _needed_beside(self, shown: Set[Entry]) -> Iterator[Entry]:
        """The copies under these arrays, and the candidates that a copy cannot stand in for."""
        buffers = {each.value.buffer for each in shown}
        for entry in shown:
            own = entry.value.buffer
            if own in self._copies:
                yield self._copies[own]
            seen = buffers & self.overlaps(own)  # the other results whose memory it may share
            for candidate in entry.candidates:
                array, buffer = candidate.value, candidate.value.buffer
                is_seen_view = array.steps and (self.may_be_input(buffer) or not seen.isdisjoint(self.overlaps(buffer)))
                if buffer.param or buffer in seen or is_seen_view or not array.writeable:
                    yield candidate

    def would_show_copied_items(self, arrays: Sequence[Array]) -> bool:
        """A list of run-time length leaves with these arrays, and its items are copies."""
        return self._lists_shared_items or any(Caveat.STORED in self.caveats(array.buffer) for array in arrays)


def in_order(entries: Iterable[Entry]) -> list[Entry]:
    """Candidates come before their copies."""
    return sorted(entries, key=attrgetter("number"))
