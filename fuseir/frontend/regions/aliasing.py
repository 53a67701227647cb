"""Takes identity through a region: finds what each object that it hands back may be, and records that in the table."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from fuseir.frontend.arrays import Array, Buffer
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.identity import Caveat, Entry, Identities, in_order
from fuseir.frontend.model.state import Snapshot
from fuseir.frontend.model.values import Choice, Instance, Mixed, parts
from fuseir.frontend.regions.merging import Merger
from fuseir.frontend.regions.packing import Held, Slot
from fuseir.ir.core import Value
from fuseir.ir.types import DType

_NOBODY = -1
_MOST_GROUPS = 16


class MayBe(NamedTuple):
    """What the object in one slot may be. `|` joins the paths."""

    candidates: frozenset[Entry] = frozenset()
    twins: frozenset[int] = frozenset()  # other slots, whose object or memory it may share
    overlaps: frozenset[Buffer] = frozenset()  # of those from before the region
    caveats: Caveat = Caveat.NONE
    is_pending: bool = False

    @property
    def memory(self) -> MayBe:
        """The part that decides which writes are safe."""
        return self._replace(candidates=frozenset())

    def __or__(self, other: MayBe) -> MayBe:
        return MayBe(*map(operator.or_, self, other))


def joined(one: Sequence[MayBe], other: Sequence[MayBe]) -> list[MayBe]:
    """An empty sequence says nothing of any slot."""
    return list(map(operator.or_, one, other)) if one and other else [*one, *other]


def describe(start: Snapshot, slots: Sequence[Slot], can_name: Callable[[Array], bool] | None = None) -> list[MayBe]:
    """What one path says of its slots. `can_name` picks the views that it made and that mean the same outside."""
    table = start.state.identities
    entries = {at: table.entry(slot.value) for at, slot in enumerate(slots) if slot.value is not None}
    lost = set(_shared_views(start, _with_candidates(entries.values())))

    def outlasts(entry: Entry) -> bool:
        if entry.number < start.next_number or start.is_old(entry.value):
            return True
        return bool(can_name and isinstance(entry.value, Array) and not entry.which and can_name(entry.value))

    def are_twins(a: Entry, b: Entry) -> bool:
        if isinstance(a.value, Array) and isinstance(b.value, Array):
            return table.may_overlap(a.value.buffer, b.value.buffer)
        return table.may_be(a, b)

    found = [MayBe()] * len(slots)
    for at, entry in entries.items():
        twins = frozenset(other for other, each in entries.items() if other != at and are_twins(entry, each))
        options = {entry, *entry.candidates}
        found[at] = MayBe(frozenset(filter(outlasts, options)), twins)
        if slots[at].held is not Held.ITSELF and isinstance(array := entry.value, Array):
            overlaps = frozenset(filter(start.is_old_buffer, (array.buffer, *table.overlaps(array.buffer))))
            caveats = _caveats(table, array, slots[at].held, not all(map(outlasts, options & lost)))
            found[at] = found[at]._replace(overlaps=overlaps, caveats=caveats)
    return found


def _with_candidates(entries: Collection[Entry]) -> set[Entry]:
    return set(entries).union(*(entry.candidates for entry in entries))


def _shared_views(start: Snapshot, entries: Collection[Entry]) -> list[Entry]:
    """The views that a copy could be told from, by another of these objects or by one from before the region."""
    arrays = [entry for entry in entries if isinstance(entry.value, Array)]

    def is_shared(view: Entry) -> bool:
        buffer = view.value.buffer
        is_held = any(other.value.buffer is buffer for other in arrays if other is not view)
        return is_held or start.is_old_buffer(buffer) or bool(start.state.identities.overlaps(buffer))

    return in_order(x for x in arrays if not x.value.writeable or (x.value.steps and is_shared(x)))


class Stranded(NamedTuple):
    """Shared views that would mean the same outside their arm, if the array that it made for them came out too."""

    arm: int
    base: Array
    views: list[Array]


def stranded_views(merger: Merger, columns: Sequence[Sequence[Any]]) -> list[Stranded]:
    """Each column has one value for each arm."""
    start, table, found = merger.snapshot, merger.ev.identities, []
    for arm, values in enumerate(zip(*columns, strict=True)):
        arrays = [x for group in arrays_in(values, skips=start.is_old) for x in group if type(x) is Array]
        options = _with_candidates([*map(table.entry, arrays)])
        views: dict[Buffer, list[Array]] = defaultdict(list)
        for entry in _shared_views(start, options):
            view, buffer = entry.value, entry.value.buffer
            is_nameable = all(merger.hidden.isdisjoint(part.symbols) for part in (*view.steps, *buffer.value.shape))
            is_stranded = not (entry.which or start.is_old_buffer(buffer) or buffer.swapped)
            if is_nameable and is_stranded and merger.fits_outside(view):
                views[buffer].append(view)
        for buffer, each in views.items():
            wholes = [x for x in options if x.value.buffer is buffer and x.value.is_whole and x.value.writeable]
            base = table.copy_under(each[0]) or next(iter(in_order(wholes)), None)
            found.append(Stranded(arm, base.value if base else Array(table.trace, buffer), each))
    return found


def arrays_in(value: Any, skips: Callable[[Any], bool], around: Sequence[Any] = ()) -> list[list[Array]]:
    """The arrays that a value leads to, in groups. Those that share no group are never there on the same path."""
    if isinstance(value, Mixed) or dynamic_items(value) or skips(value) or any(value is each for each in around):
        return [[]]
    if isinstance(value, Array):
        return [[value]]
    if isinstance(value, Choice):
        return [group for option in value.options.values() for group in arrays_in(option, skips, around)]
    groups: list[list[Array]] = [[]]
    held = value.stored if isinstance(value, Instance) else value
    for item in value.references() if isinstance(value, Adapted) else parts(held):
        if not isinstance(item, (Array, Choice, Instance, Adapted, list, tuple, dict)):
            continue
        groups = [[*group, *more] for more in arrays_in(item, skips, (*around, value)) for group in groups]
        if len(groups) > _MOST_GROUPS:
            groups = [list({id(array): array for group in groups for array in group}.values())]
    return groups


def _caveats(table: Identities, array: Array, held: Held, is_lost: bool) -> Caveat:
    caveats = table.caveats(array.buffer)
    is_whole = array.is_whole and held is Held.COPY and not is_lost
    if not array.writeable or (not is_whole and table.may_be_input(array.buffer)):
        caveats |= Caveat.PART
    if table.is_stored(array.buffer):
        caveats |= Caveat.STORED
    return caveats | Caveat.LOST if is_lost else caveats


def holders(slots: Sequence[Slot], buffer: Buffer) -> list[int]:
    """The slots that copy all of the buffer."""
    arrays = ((at, slot.value) for at, slot in enumerate(slots) if isinstance(slot.value, Array))
    return [at for at, x in arrays if x.buffer is buffer and x.is_whole and slots[at].held is not Held.ITSELF]


def transfer_pending(table: Identities, slots: Sequence[Slot], buffers: Iterable[Buffer]) -> list[MayBe]:
    """Move these buffers' pending writes to the slots that hold them whole, and commit the rest now."""
    taking_over: list[int] = []
    for buffer in buffers:
        taking_over += (found := holders(slots, buffer))
        table.commit([] if found else [buffer])
        table.drop_pending(buffer)
    return [MayBe(is_pending=at in taking_over) for at in range(len(slots))] if taking_over else []


def needing_which(may_be: Sequence[MayBe]) -> list[int]:
    return [at for at, each in enumerate(may_be) if each.candidates or each.twins]


def which(table: Identities, slot: Slot) -> Value:
    if slot.value is None:
        return table.trace.graph.constant(_NOBODY, DType.I64)
    return table.which(table.entry(slot.value))


def which_for_next_trip(
    table: Identities, entered: Sequence[Slot], yielded: Sequence[Slot], twins: Mapping[int, Set[int]], first_new: int
) -> list[Value]:
    """For the slots that are the keys of `twins`. The objects that the loop makes have numbers from `first_new` on.

    Each trip makes its objects under the same numbers. So one that is kept takes that of the first slot that holds it.
    """
    graph, names = table.trace.graph, {at: table.entry(entered[at].value) for at in twins}
    whiches = {at: which(table, yielded[at]) for at in twins}
    if set(whiches.values()) <= {name.which for name in names.values()}:  # the loop only moves objects around
        return list(whiches.values())
    renamed = []
    for at, own in whiches.items():
        if (known := graph.scalar_constant(own)) is not None and known < first_new:
            renamed.append(own)
            continue
        name = graph.constant(names[at].number, DType.I64)
        for twin in sorted((twin for twin in twins[at] if twin < at and twin in twins), reverse=True):
            name = graph.apply("where", graph.apply("eq", own, whiches[twin]), names[twin].number, name)
        is_new = known is not None
        renamed.append(name if is_new else graph.apply("where", graph.apply("lt", own, first_new), own, name))
    return renamed


def record(table: Identities, slots: Sequence[Slot], may_be: Sequence[MayBe], whiches: Mapping[int, Value]) -> None:
    """Enter the objects that a region has handed back."""
    for at, (slot, each) in enumerate(zip(slots, may_be, strict=True)):
        table.record(slot.value, whiches.get(at), each.candidates)
        if slot.held is not Held.ITSELF and isinstance(slot.value, Array):
            overlaps = [*each.overlaps, *(slots[twin].value.buffer for twin in each.twins)]
            table.record_copy(slot.value, overlaps, each.caveats, each.is_pending)
