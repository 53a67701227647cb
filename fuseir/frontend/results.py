"""From what a trace ends with to a recipe for the real results, and for the stores to outside objects."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, StandIn
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.dynamic_items import dynamic_items, is_row
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.guards import Known, Source
from fuseir.frontend.model.identity import Entry, in_order
from fuseir.frontend.model.outside import hook_of
from fuseir.frontend.model.real import real_instance
from fuseir.frontend.model.values import (
    UNBOUND,
    Choice,
    Instance,
    Kind,
    Missing,
    Mixed,
    Opaque,
    Range,
    WasStored,
    may_be_unbound,
    parts,
)
from fuseir.frontend.recipes import Apply, Display, Leaf, Made, Node, Recipe, Select
from fuseir.frontend.regions import branches, dynamic_lists
from fuseir.frontend.regions.aliasing import arrays_in
from fuseir.ir.core import Value


def _as_list(array: Any, kinds: Sequence[Kind], tags: Any) -> list[Any]:
    if len(kinds) > 1:
        types = {kind.code: kind.python_type for kind in kinds}
        return [_as_number(types, tag, item) for tag, item in zip(tags.tolist(), array, strict=True)]
    if kinds:
        return array.tolist() if kinds[0].weak else list(array)
    return [array[at, ...] for at in range(len(array))]


def _as_tuples(array: Any, types: Sequence[type]) -> list[Any]:
    return [tuple(_as_number(types, at, number) for at, number in enumerate(row)) for row in array]


def _as_number(types: Any, tag: int, number: Any) -> Any:
    return types[tag](number if issubclass(types[tag], (complex, np.complexfloating)) else number.real)


def _store_if(condition: bool, owner: Any, name: str, value: Any) -> None:
    if condition:
        object.__setattr__(owner, name, value)


def plain_results(ev: Evaluation, value: Any) -> list[StandIn]:
    """The arrays and numbers in a function's result, in order, for a module that has no Python around it."""
    if isinstance(value, StandIn | np.number | np.bool | int | float | complex):
        return [ev.trace.lift(value)]
    if isinstance(value, Mixed):
        return [value.shared]
    if isinstance(value, Choice):
        raise UnsupportedError("a module cannot return a value whose type depends on the data")
    if isinstance(value, Adapted):
        raise UnsupportedError(f"a module cannot return {value.describe()}")
    if listed := dynamic_items(value):
        return [dynamic_lists.filled(ev, listed, listed.array)]
    inner = value.stored.values() if isinstance(value, Instance) else parts(value)
    return [leaf for each in inner for leaf in plain_results(ev, each)]


class Results:
    """`recipe` names by their numbers the `leaves` that compiled code has to give."""

    def __init__(self, ev: Evaluation, result: Any) -> None:
        self.ev, self.outside, self.identities = ev, ev.outside, ev.identities
        self.leaves: list[StandIn] = []
        self.stores_to: list[Source] = []
        self._objects: list[Node] = []
        self._made: dict[int, Made | None] = {}  # by the id of a mutable value; None while it is under way
        self._lists_arrays = False  # in a list of run-time length
        self._merged: list[tuple[Entry, Made]] = []  # the containers so far that may be one another
        self._views: dict[int, Node] = {}  # by the id of an array
        self._absorbed: list[Array] = []  # their contents are copied into a result
        self._kept: list[Any] = []  # so that the ids in `_made` are not used again
        groups = self._groups(result) if self.identities.next_number else []
        self._returned = {id(array) for group in groups for array in group}
        self._shown = in_order({entry for group in groups for entry in self.identities.before_escape(group)})
        returned = self._node(result)
        self.recipe = Recipe(self._objects, list(self._stores()), returned)
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        if any(self.identities.may_overlap(x.buffer, y.buffer) for x in self._absorbed for y in arrays):
            raise UnsupportedError("a new structured array cannot leave compiled code beside one of its fields")

    def _groups(self, result: Any) -> list[list[Array]]:
        outside = self.outside
        stored = [*(each.stored for each in outside.instances), *(each.copy for each in outside.containers.values())]
        stored += [each.stores() for each in outside.adapted]
        roots = [result, *(item for each in stored for item in parts(each))]
        return arrays_in(roots, skips=lambda value: id(value) in outside.origins)

    def require_exact(self) -> None:
        """For results that Python code goes on with. It could tell a copy by its layout, or by a write to an item."""
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        for array in arrays:
            array.require_known_order()
        if not all(array.buffer.has_one_layout for array in arrays):
            raise IrregularError("this array has gaps or none, depending on the path taken")
        if objection := self.copied_items():
            raise objection

    def copied_items(self) -> IrregularError | None:
        """If the caller could tell that the arrays in a list of run-time length are copies."""
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        shows = self._lists_arrays and self.identities.would_show_copied_items(arrays)
        return IrregularError("a list of run-time length holds arrays that have other names") if shows else None

    def _stores(self) -> Iterator[Apply]:
        outside = self.outside
        for instance in [each for each in outside.instances if each.stored]:
            assert instance.origin
            for name, value in instance.stored.items():
                if value is UNBOUND or may_be_unbound(value):
                    raise UnsupportedError(f"the attribute {name} is assigned on some paths only")
                if not isinstance(name, WasStored):
                    yield self._attribute_store(instance, name, value)
            self._guard_apart(instance.origin, [each.origin for each in outside.instances if each.cls is instance.cls])
        for adapted in [each for each in outside.adapted if each.stores()]:
            origin, items = outside.origins[id(adapted)], adapted.stores().items()
            yield from (Apply(operator.setitem, [origin, Known(key), self._node(item)]) for key, item in items)
            self._guard_apart(origin, [outside.origins[id(x)] for x in outside.adapted if type(x) is type(adapted)])
        for external in outside.containers.values():
            copy, old = external.copy, external.original
            keys = copy if isinstance(copy, dict) else range(len(copy))
            new = [key for key in keys if (isinstance(old, dict) and key not in old) or copy[key] is not old[key]]
            yield from (Apply(operator.setitem, [external.origin, Known(key), self._node(copy[key])]) for key in new)
            if new:
                alike = [each.origin for each in outside.containers.values() if type(each.copy) is type(copy)]
                self._guard_apart(external.origin, alike)

    def _attribute_store(self, instance: Instance, name: str, value: Any) -> Apply:
        assert instance.origin
        store = [instance.origin, Known(name), self._node(value)]
        if (was_stored := instance.stored.get(WasStored(name), True)) is True:
            return Apply(object.__setattr__, store)
        return Apply(_store_if, [self._node(was_stored), *store])

    def _guard_apart(self, origin: Source, others: Sequence[Any]) -> None:
        """A store to one object would have been seen through another name for it."""
        self.stores_to.append(origin)
        for other in others:
            if other is not origin:
                self.outside.guard_identity(origin, other, same=False)

    def _leaf(self, value: StandIn) -> Node:
        self.leaves.append(value)
        return Leaf(len(self.leaves) - 1)

    def _tag(self, value: Value) -> Node:
        return self._leaf(Number(self.ev.trace, value))

    def _nodes(self, values: Iterable[Any]) -> list[Node]:
        return [self._node(each) for each in values]

    def _node(self, value: Any) -> Node:
        if origin := self.outside.origins.get(id(value)):
            return origin
        if value is UNBOUND or is_constant(value) or self.outside.is_known(value):
            return Known(value)
        match value:
            case Source():
                return value
            case Array() if self._shown:
                return self._array(value)
            case StandIn():
                return self._leaf(value)
            case Mixed(integer=None):
                types = Known({kind.code: kind.python_type for kind in value.kinds})
                return Apply(_as_number, [types, self._tag(value.tag), self._leaf(value.shared)])
            case Choice():
                tag = self._tag(value.tag)
                *cases, (_, last) = zip(value.options, self._nodes(value.options.values()), strict=True)
                return Select(tag, cases, last)
            case slice() | Range():
                return Apply(slice if isinstance(value, slice) else range, self._nodes(parts(value)))
            case tuple():
                items = Display(tuple, self._nodes(value))
                return items if type(value) is tuple else Apply(tuple.__new__, [Known(type(value)), items])
        if id(value) not in self._made:
            self._made[id(value)] = None
            self._made[id(value)] = self._container(value)
        if not (made := self._made[id(value)]):
            raise UnsupportedError("a result that contains itself cannot be compiled")
        return made

    def _add(self, node: Node) -> Made:
        self._objects.append(node)
        return Made(len(self._objects) - 1)

    def _one_of(self, entry: Entry, others: Iterable[Entry], node_of: Callable[[Entry], Node], own: Node) -> Node:
        """The first of `others` that the object turns out to be, or else `own`."""
        table = self.identities
        others = [other for other in others if other is not entry and table.may_be(entry, other)]
        for other in reversed([other for other in others if other.which]):
            is_same = self.ev.graph.apply("eq", table.which(entry), table.which(other))
            own = Select(self._tag(is_same), [(True, node_of(other))], own)
        cases = [(other.number, node_of(other)) for other in others if not other.which]
        return Select(self._tag(table.which(entry)), cases, own) if cases else own

    def _container(self, value: Any) -> Made:
        """A copy and its candidates are frozen, and so stay alike. Whichever is met first serves for them all."""
        own = self._mutable(value)
        if not self.identities.is_frozen(value):
            return self._add(own)
        entry, origins = self.identities.entry(value), self.outside.origins
        from_outside = (each for each in in_order(entry.candidates) if id(each.value) in origins)
        nodes: dict[Entry, Node] = {each: origins[id(each.value)] for each in from_outside}
        nodes.update(self._merged)
        self._merged.append((entry, made := self._add(self._one_of(entry, nodes, nodes.__getitem__, own))))
        return made

    def _array(self, array: Array) -> Node:
        """The oldest array among the results, and what they may be, that is the same object."""
        entry = self.identities.entry(array)
        older = [other for other in self._shown if other.number < entry.number]
        return self._one_of(entry, older, lambda other: self._view(other.value), self._view(array))

    def _view(self, array: Array) -> Node:
        """A view of a copy is that view of whatever the copy turns out to be."""
        if id(array) not in self._views:
            node = self.outside.origins.get(id(array)) or self._leaf(array)
            if array.steps and not array.input and id(array) not in self._returned:
                # With its base beside it, it is not computed, which would fail where its path was not taken.
                self._leaf(Array(self.ev.trace, array.buffer))
            if (copy := self.identities.copy_under(array)) and copy.value is not array:
                older = [other for other in self._shown if other.number < copy.number]
                node = self._one_of(copy, older, lambda other: self._view(other.value.viewed_as(array)), node)
            self._views[id(array)] = node
        return self._views[id(array)]

    def _mutable(self, value: Any) -> Node:
        if is_row(value):
            raise UnsupportedError("a row of a nested list cannot leave compiled code")
        if (listed := dynamic_items(value)) and (listed.fields or not listed.nested):
            array, tags = (
                Known(None) if each is None else self._leaf(dynamic_lists.filled(self.ev, listed, each).copied())
                for each in (listed.array, listed.tags)
            )
            if listed.fields:
                return Apply(_as_tuples, [array, Known([kind.python_type for kind in listed.fields])])
            self._lists_arrays |= not listed.kinds
            dynamic_lists.show_order(self.ev, listed)
            return Apply(_as_list, [array, Known(listed.kinds), tags])
        if isinstance(value, (list, set)):
            items = Display(list, self._nodes(value))
            return items if isinstance(value, list) else Apply(set, [items])
        if isinstance(value, dict):
            items = Display(dict, [node for key, item in value.items() for node in (Known(key), self._node(item))])
            return items if type(value) is dict else Apply(type(value), [items])
        if isinstance(value, Instance) and value.cls.__module__ != "numpy":
            return Apply(real_instance, [Known(value.cls), self._mutable(value.stored)])
        if isinstance(value, Adapted):
            function, arguments = value.rebuilding()
            self._absorbed += value.absorbed()
            self._kept.append(arguments)
            return Apply(function, self._nodes(arguments))
        if isinstance(value, Missing):
            raise branches.missing_error("the result", value)
        what = value.describe() if isinstance(value, Opaque) else f"a {type(value).__name__}"
        what = "a function" if hook_of(value) else what
        raise UnsupportedError(f"{what} cannot leave compiled code")
