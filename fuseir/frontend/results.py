"""From what a trace ends with to Python code that builds the real results, and stores to outside objects."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Number, Output, StandIn
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError
from fuseir.frontend.model.guards import PREFIX, Origin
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
    parts,
)
from fuseir.frontend.regions import branches, dynamic_lists

RESULTS = f"{PREFIX}results"  # the tuple that the compiled code gives
_LEAF = re.compile(r"<(\d+)>")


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
    made: Any = cls.__new__(cls)  # type: ignore[call-overload]
    for name, value in attributes.items():
        _store(made, name, value)
    return made


def _store(owner: Any, name: str, value: Any) -> None:
    (setattr if type(owner).__module__ == "types" else object.__setattr__)(owner, name, value)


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
    """`lines` end with a `return`. Until `resolve`, they name leaf number n as `<n>`."""

    def __init__(self, ev: Evaluation, result: Any) -> None:
        self.ev, self.outside = ev, ev.outside
        self.leaves: list[StandIn] = []
        self.lines: list[str] = []
        self.stores_to: list[Origin] = []
        self._made: dict[int, str] = {}
        self._lists_arrays = False  # in a list of run-time length
        returned = self._code(result)
        stores = self._stores()
        self.lines += [*stores, f"return {returned}"]

    def resolve(self, outputs: Sequence[Output]) -> list[str]:
        def code(match: re.Match[str]) -> str:
            output = outputs[int(match[1])]
            return self.outside.leaves[output.index][0].code if output.from_input else f"{RESULTS}[{output.index}]"

        return [_LEAF.sub(code, line) for line in self.lines]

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

    def _stores(self) -> list[str]:
        outside, lines = self.outside, []
        changed = [each for each in outside.instances if each.stored]
        for instance in changed:
            assert instance.origin
            for name, value in instance.stored.items():
                if value is UNBOUND or (
                    isinstance(value, Choice) and any(x is UNBOUND for x in value.options.values())
                ):
                    raise UnsupportedError(f"the attribute {name} is assigned on some paths only")
                arguments = f"{instance.origin.code}, {outside.name_of(name)}, {self._code(value)}"
                lines.append(f"{outside.name_of(_store)}({arguments})")
            self._guard_apart(instance.origin, [each.origin for each in outside.instances if each.cls is instance.cls])
        for external in outside.containers.values():
            copy, old = external.copy, external.original
            keys = copy if isinstance(copy, dict) else range(len(copy))
            new = [key for key in keys if (isinstance(old, dict) and key not in old) or copy[key] is not old[key]]
            lines += [f"{external.origin.code}[{outside.name_of(key)}] = {self._code(copy[key])}" for key in new]
            if new:
                alike = [each.origin for each in outside.containers.values() if type(each.copy) is type(copy)]
                self._guard_apart(external.origin, alike)
        return lines

    def _guard_apart(self, origin: Origin, others: Sequence[Any]) -> None:
        """A store to one object would have been seen through another name for it."""
        self.stores_to.append(origin)
        for other in others:
            if other is not origin:
                self.outside.guard(f"{origin.code} is not {other.code}", f"whether {origin.label} is {other.label}")

    def _leaf(self, value: StandIn) -> str:
        self.leaves.append(value)
        return f"<{len(self.leaves) - 1}>"

    def _call(self, function: Any, *arguments: str) -> str:
        return f"{self.outside.name_of(function)}({', '.join(arguments)})"

    def _code(self, value: Any) -> str:
        ev, outside = self.ev, self.outside
        if origin := outside.origins.get(id(value)):
            return origin.code
        if isinstance(value, Array):
            return self._array(value)
        if isinstance(value, StandIn):
            return self._leaf(value)
        if value is UNBOUND or is_constant(value) or outside.is_known(value):
            return outside.name_of(value)
        if isinstance(value, Mixed):
            types = outside.name_of({kind.code: kind.python_type for kind in value.kinds})
            return self._call(_as_number, types, self._leaf(Number(ev.trace, value.tag)), self._leaf(value.shared))
        if isinstance(value, Choice):
            tag, (*options, (_, last)) = self._leaf(Number(ev.trace, value.tag)), value.options.items()
            return f"({''.join(f'{self._code(x)} if {tag} == {key} else ' for key, x in options)}{self._code(last)})"
        if isinstance(value, (slice, Range)):
            return self._call(slice if isinstance(value, slice) else range, *map(self._code, parts(value)))
        if isinstance(value, tuple):
            items = f"({''.join(f'{self._code(item)}, ' for item in value)})"
            return items if type(value) is tuple else self._call(tuple.__new__, outside.name_of(type(value)), items)
        if id(value) not in self._made:
            self._made[id(value)] = ""
            code = self._mutable(value)
            self._made[id(value)] = name = f"{PREFIX}m{len(self.lines)}"
            self.lines.append(f"{name} = {code}")
        if not self._made[id(value)]:
            raise UnsupportedError("a result that contains itself cannot be compiled")
        return self._made[id(value)]

    def _array(self, array: Array) -> str:
        """One that may be an argument is that argument, when it is."""
        aliases, code = self.ev.aliases, self._leaf(array)
        aliases.require_whole(array.buffer)
        if array.buffer in aliases.identities:
            identity = self._leaf(Number(self.ev.trace, aliases.identities[array.buffer]))
            for each in self.outside.arrays:
                if each.is_whole and each.buffer in aliases.inputs_among(array.buffer):
                    own = each if array.is_whole else each.derive(array.steps, array.dims, array.weights, array.element)
                    code = f"({self._code(own)} if {identity} == {each.buffer.serial} else {code})"
        return code

    def _mutable(self, value: Any) -> str:
        outside = self.outside
        if (listed := dynamic_items(value)) and (listed.fields or not listed.nested):
            array, tags = (
                "None" if each is None else self._leaf(dynamic_lists.filled(self.ev, listed, each).copied())
                for each in (listed.array, listed.tags)
            )
            if listed.fields:
                return self._call(_as_tuples, array, outside.name_of([kind.python_type for kind in listed.fields]))
            self._lists_arrays |= not listed.kinds
            return self._call(_as_list, array, outside.name_of(listed.kinds), tags)
        if isinstance(value, (list, set)):
            return (
                f"[{', '.join(map(self._code, value))}]"
                if isinstance(value, list)
                else self._call(set, self._code([*value]))
            )
        if isinstance(value, dict):
            items = f"{{{', '.join(f'{outside.name_of(key)}: {self._code(item)}' for key, item in value.items())}}}"
            return items if type(value) is dict else self._call(type(value), items)
        if isinstance(value, Instance) and value.cls.__module__ != "numpy":
            return self._call(_as_instance, outside.name_of(value.cls), self._mutable(value.stored))
        if isinstance(value, Missing):
            raise branches.missing_error("the result", value)
        what = value.describe() if isinstance(value, Opaque) else f"a {type(value).__name__}"
        raise UnsupportedError(f"{what} cannot leave compiled code")
