"""From what a trace ends with to a recipe for the real results, and for the stores to outside objects."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, StandIn
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.guards import Known, Source
from fuseir.frontend.model.values import (
    UNBOUND,
    Choice,
    Instance,
    Kind,
    Missing,
    Mixed,
    Opaque,
    Range,
    dynamic_items,
    is_constant,
    may_be_unbound,
    parts,
)
from fuseir.frontend.recipes import Apply, Display, Leaf, Made, Node, Recipe, Select
from fuseir.frontend.regions import branches, dynamic_lists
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


def _as_instance(cls: type, attributes: dict[str, Any]) -> Any:
    made: Any = cls() if cls is SimpleNamespace else object.__new__(cls)
    for name, value in attributes.items():
        object.__setattr__(made, name, value)
    return made


def plain_results(ev: Evaluation, value: Any) -> list[StandIn]:
    """The arrays and numbers in a function's result, in order, for a module that has no Python around it."""
    if isinstance(value, StandIn | np.number | np.bool | int | float | complex):
        return [ev.trace.lift(value)]
    if isinstance(value, Mixed):
        return [value.shared]
    if isinstance(value, Choice):
        raise UnsupportedError("a module cannot return a value whose type depends on the data")
    if listed := dynamic_items(value):
        return [dynamic_lists.filled(ev, listed, listed.array)]
    inner = value.stored.values() if isinstance(value, Instance) else parts(value)
    return [leaf for each in inner for leaf in plain_results(ev, each)]


class Results:
    """`recipe` names by their numbers the `leaves` that compiled code has to give."""

    def __init__(self, ev: Evaluation, result: Any) -> None:
        self.ev, self.outside = ev, ev.outside
        self.leaves: list[StandIn] = []
        self.stores_to: list[Source] = []
        self._objects: list[Node] = []
        self._made: dict[int, Made | None] = {}  # by the id of a mutable value; None while it is under way
        self._lists_arrays = False  # in a list of run-time length
        returned = self._node(result)
        self.recipe = Recipe(self._objects, list(self._stores()), returned)

    def require_known_identities(self) -> None:
        """For results that Python code goes on with. It could tell a merged value from what it stands for."""
        aliases, arrays = self.ev.aliases, [leaf for leaf in self.leaves if isinstance(leaf, Array)]
        aliases.require_apart({array.buffer for array in arrays})
        for array in arrays:
            array.require_known_order()
        if not all(array.buffer.has_one_layout for array in arrays):
            raise IrregularError("this array has gaps or none, depending on the path taken")
        is_held = aliases.lists_shared_items or any(array.buffer in aliases.listed for array in arrays)
        if self._lists_arrays and is_held:
            raise IrregularError("a list of run-time length holds arrays that have other names")
        claims = Counter(source for key in self._made for source in self.ev.state.sources_of(key))
        if any(count > 1 or source in self.outside.origins for source, count in claims.items()):
            raise IrregularError("two variables may name one container, depending on the path taken")

    def _stores(self) -> Iterator[Apply]:
        outside = self.outside
        for instance in [each for each in outside.instances if each.stored]:
            assert instance.origin
            for name, value in instance.stored.items():
                if value is UNBOUND or may_be_unbound(value):
                    raise UnsupportedError(f"the attribute {name} is assigned on some paths only")
                yield Apply(object.__setattr__, [instance.origin, Known(name), self._node(value)])
            self._guard_apart(instance.origin, [each.origin for each in outside.instances if each.cls is instance.cls])
        for external in outside.containers.values():
            copy, old = external.copy, external.original
            keys = copy if isinstance(copy, dict) else range(len(copy))
            new = [key for key in keys if (isinstance(old, dict) and key not in old) or copy[key] is not old[key]]
            yield from (Apply(operator.setitem, [external.origin, Known(key), self._node(copy[key])]) for key in new)
            if new:
                alike = [each.origin for each in outside.containers.values() if type(each.copy) is type(copy)]
                self._guard_apart(external.origin, alike)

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
            case Array():
                return self._array(value)
            case StandIn():
                return self._leaf(value)
            case Mixed():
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
            self._objects.append(self._mutable(value))
            self._made[id(value)] = Made(len(self._objects) - 1)
        if not (made := self._made[id(value)]):
            raise UnsupportedError("a result that contains itself cannot be compiled")
        return made

    def _array(self, array: Array) -> Node:
        """One that may be an argument is that argument, when it is."""
        aliases, node = self.ev.aliases, self._leaf(array)
        aliases.require_whole(array.buffer)
        if array.buffer in aliases.identities:
            identity = self._tag(aliases.identities[array.buffer])
            for each in self.outside.arrays:
                if each.is_whole and each.buffer in aliases.inputs_among(array.buffer):
                    own = each if array.is_whole else each.derive(array.steps, array.dims, array.weights, array.element)
                    node = Select(identity, [(each.buffer.serial, self._node(own))], node)
        return node

    def _mutable(self, value: Any) -> Node:
        if (listed := dynamic_items(value)) and (listed.fields or not listed.nested):
            array, tags = (
                Known(None) if each is None else self._leaf(dynamic_lists.filled(self.ev, listed, each).copied())
                for each in (listed.array, listed.tags)
            )
            if listed.fields:
                return Apply(_as_tuples, [array, Known([kind.python_type for kind in listed.fields])])
            self._lists_arrays |= not listed.kinds
            return Apply(_as_list, [array, Known(listed.kinds), tags])
        if isinstance(value, (list, set)):
            items = Display(list, self._nodes(value))
            return items if isinstance(value, list) else Apply(set, [items])
        if isinstance(value, dict):
            items = Display(dict, [node for key, item in value.items() for node in (Known(key), self._node(item))])
            return items if type(value) is dict else Apply(type(value), [items])
        if isinstance(value, Instance) and value.cls.__module__ != "numpy":
            return Apply(_as_instance, [Known(value.cls), self._mutable(value.stored)])
        if isinstance(value, Missing):
            raise branches.missing_error("the result", value)
        what = value.describe() if isinstance(value, Opaque) else f"a {type(value).__name__}"
        raise UnsupportedError(f"{what} cannot leave compiled code")
