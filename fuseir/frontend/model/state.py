"""All that a region can change: variables, containers, attributes and buffers. It can be saved and put back."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from fuseir.errors import Location, UnsupportedError
from fuseir.frontend.arrays import Buffer, StandIn, Trace
from fuseir.frontend.model import namespaces
from fuseir.frontend.model.budget import OBJECT, SNAPSHOT
from fuseir.frontend.model.dynamic_items import ListedViews, dynamic_items, is_row
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.identity import Identities
from fuseir.frontend.model.outside import Outside
from fuseir.frontend.model.values import UNBOUND, Frame, Instance, Kind, Opaque, WasStored, parts
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape, Size
from fuseir.ir.types import DType

Store = list[Any] | dict[Any, Any] | set[Any]


class Place(NamedTuple):
    """A variable, an item or an attribute."""

    store: int  # the id of the list or dict that holds it
    key: Any


@dataclass(frozen=True)
class ItemType:
    dtype: DType
    dims: Shape
    kinds: tuple[Kind, ...]
    nested: bool
    fields: tuple[Kind, ...] = ()
    views: ListedViews | None = None


@dataclass
class Demand:
    """How many more items a list has to hold."""

    items: list[Any] = field(compare=False)
    type: ItemType
    count: Size | None  # None if that is not known before the loop
    site: Hashable = field(default=None, compare=False)


@dataclass
class Growth:
    """What one loop region appends to the lists that it finds."""

    start: Snapshot
    depth: int  # of its body, in regions
    trips: Size | None
    reserved: dict[int, Demand]
    appended: list[Demand] = field(default_factory=list)


class State:
    def __init__(self, trace: Trace, outside: Outside, identities: Identities, frames: Sequence[Frame]) -> None:
        self.trace, self.outside, self.identities, self.frames = trace, outside, identities, frames
        outside.on_mutable = self.admit
        self.open: list[Snapshot] = []
        self.regions_opened = 0
        self.growth: list[Growth] = []  # for each loop region under way
        self.unrolled_trips = 1  # the product over the unrolled loops under way
        self.needs_an_item: Location | None = None  # where a list that turns out empty calls for a replay
        self.has_dynamic_lists = False  # a loop has made a list of run-time length
        self.has_reordered_items = False  # such a list holds in C order an array that had another
        self.has_unrolled = False
        self.has_carried_views = False  # by their bounds, where no precaution asked for that
        self.has_changed_outside_list = False
        self.first_outside_store: int | None = None  # how many of the function's own ops come before it
        self.held: list[Any] = []  # what the evaluator itself holds, and no variable may lead to
        self._implied: dict[tuple[int, bool], tuple[Any, Sequence[tuple[Any, bool]]]] = {}

    def admit(self, external: Any) -> None:
        """An object from outside was there before every region, though it is found only now."""
        for snapshot in self.open:
            snapshot.take([external])

    def before_change(self, container: Any, resized: bool = False) -> None:
        if self.identities.is_frozen(container):
            raise IrregularError("a container that was chosen at run time cannot be changed afterwards")
        if id(container) in self.outside.sets:
            raise UnsupportedError(f"a change to {self.outside.origins[id(container)].label} cannot be compiled")
        if is_row(container):
            raise UnsupportedError("a change to a row of a nested list cannot be compiled")
        is_outside = id(container) in self.outside.containers or getattr(container, "origin", None)
        is_outside = is_outside or any(container is each for each in self.outside.adapted)
        self.has_changed_outside_list |= bool(is_outside) and isinstance(container, list)
        if is_outside and self.first_outside_store is None:
            self.first_outside_store = len(self.trace.graph.scopes[0].ops)
        if resized and (external := self.outside.containers.get(id(container))):
            raise UnsupportedError(f"adding to or removing from {external.origin.label} cannot be compiled")

    @contextmanager
    def holding(self, value: Any) -> Iterator[None]:
        """Let the regions that open meanwhile see what changes in it, such as the running total of `sum`."""
        self.held.append(value)
        try:
            yield
        finally:
            self.held.pop()

    def implies(self, condition: Any, outcome: bool, consequences: Sequence[tuple[Any, bool]]) -> None:
        if isinstance(condition, StandIn) and not any(condition is each for each, _ in consequences):
            self._implied[id(condition), outcome] = condition, consequences

    def learn(self, condition: Any, outcome: bool) -> None:
        if isinstance(condition, StandIn):
            self.trace.learn(condition, outcome)
            for consequence in self._implied.get((id(condition), outcome), (None, ()))[1]:
                self.learn(*consequence)


class Snapshot:
    """The state as a region finds it. Use it as a context manager."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.mark = state.trace.mark()
        self.writes, self.next_number = state.identities.writes, state.identities.next_number
        self.known: dict[int, Any] = {}  # every object that could be reached
        self.stores: dict[int, tuple[Store, Any]] = {}  # each with a copy
        self._variables: set[int] = set()
        self._attributes: dict[int, Instance] = {}
        outside = state.outside
        containers = (each.copy for each in outside.containers.values())
        self.take([*state.frames, *state.held, *outside.instances, *containers])
        outside.meter.spend(SNAPSHOT + OBJECT * len(self.known))

    def __enter__(self) -> Snapshot:
        self.state.open.append(self)
        self.state.regions_opened += 1
        return self

    def __exit__(self, *_: object) -> None:
        self.state.open.pop()

    def take(self, roots: Iterable[Any]) -> None:
        pending, known = list(roots), self.known
        while pending:
            value = pending.pop()
            if id(value) in known:
                continue
            known[id(value)] = value
            if isinstance(value, (StandIn, int, float, str)) or value is None:
                continue
            if isinstance(value, (list, dict, set)):
                self.stores[id(value)] = value, value.copy()
            elif isinstance(value, Frame):
                self._variables.add(id(value.variables))
            elif isinstance(value, Instance):
                self._attributes[id(value.stored)] = value
            pending += _inside(value)

    def is_old(self, value: Any) -> bool:
        return id(value) in self.known or id(value) in self.state.outside.origins

    def is_old_buffer(self, buffer: Buffer) -> bool:
        return buffer.serial < self.mark.serial

    def changes(self) -> dict[Place, Any]:
        found = {}
        for key, (store, old) in self.stores.items():
            if isinstance(store, dict) and (key in self._variables or key in self._attributes or [*store] == [*old]):
                found.update({Place(key, k): v for k, v in store.items() if old.get(k, UNBOUND) is not v})
            elif isinstance(store, list) and len(store) == len(old) and dynamic_items(store) is dynamic_items(old):
                found.update({Place(key, k): v for k, v in enumerate(store) if old[k] is not v})
            elif not isinstance(store, set) or store != old:
                raise IrregularError(f"a {type(store).__name__} cannot change its size under a run-time condition")
        return found

    def before(self, place: Place) -> Any:
        old = self.stores[place.store][1]
        if isinstance(old, list) or place.key in old:
            return old[place.key]
        instance = self._attributes.get(place.store)
        if isinstance(place.key, WasStored):
            return False
        if instance is not None and instance.origin:
            return namespaces.current(self.state.outside, instance, place.key)
        return UNBOUND

    def set(self, place: Place, value: Any) -> None:
        self.stores[place.store][0][place.key] = value  # type: ignore[index]

    def written(self) -> dict[Buffer, Value]:
        """The buffers from before the region that have been assigned, with their values now."""
        return {buffer: buffer.value for buffer in self.state.trace.written_since(self.mark)}

    def restore(self) -> None:
        for store, old in self.stores.values():
            store.clear()
            store.extend(old) if isinstance(store, list) else store.update(old)
        self.state.trace.rollback(self.mark)
        self.state.identities.writes = self.writes


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, Opaque):
        return value.references()
    if isinstance(value, Frame):
        return value.variables, value.function
    if isinstance(value, BuiltinFunctionType):
        return (value.__self__,) if isinstance(value.__self__, (list, dict, set)) else ()
    return parts(value)
