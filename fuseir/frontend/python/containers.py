"""Subscripts and methods of lists, tuples, dicts, sets and strings."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, DynamicValueError, Helper, Number, Scalar, StandIn
from fuseir.frontend.model.adapted import as_data
from fuseir.frontend.model.constants import as_constant, is_constant
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.values import Choice, Mixed, Opaque, as_index, kind_of
from fuseir.frontend.python import iteration, library_calls, objects
from fuseir.frontend.regions import branches, dynamic_lists
from fuseir.ir.types import DType

_SET_READERS = {"union", "intersection", "difference", "symmetric_difference", "issubset", "issuperset", "isdisjoint"}
_SET_WRITERS = {"update", "intersection_update", "difference_update", "symmetric_difference_update"}
READERS = {"copy", "index", "count", "keys", "values", "items", "get", *_SET_READERS}
WRITERS = {
    *("append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear", "popitem", "setdefault"),
    *("add", "discard", *_SET_WRITERS),
}
_VALUES = (frozenset, str, bytes, range, int, float, complex, np.dtype, np.generic)
_MOST_KEYS = 8
_KEYED = {"get", "pop", "setdefault", "add", "discard", "remove"}


def get_item(ev: Evaluation, owner: Any, key: Any) -> Any:
    if isinstance(owner, (StandIn, Helper)):
        return library_calls.apply(ev, operator.getitem, (owner, _index(as_data(key))), {})
    if isinstance(owner, Opaque):
        return owner.special(ev, "__getitem__", get_item, key)
    if ev.defines(owner, "__getitem__"):
        return ev.call_method(owner, "__getitem__", key)
    if issubclass(type(owner), type) and objects.class_defines(ev, owner, "__class_getitem__"):
        return ev.call(objects.get_attribute(ev, owner, "__class_getitem__"), key)
    if isinstance(owner, (list, tuple, str, range)):
        key = objects.converted(ev, key, "__index__")
    if implementation := library.lookup_subscript(owner):
        return library_calls.apply_library(ev, owner, implementation, (key,), {})
    if isinstance(key := _index(key), Choice):
        return branches.split(ev, key, lambda option: get_item(ev, owner, option))
    if listed := dynamic_items(owner):
        return dynamic_lists.get_item(ev, listed, key)
    if choice := _among_keys(ev, owner, key):
        options = {each: owner[each] for each in choice[0].options}
        # Arrays are left apart, so that a write goes to the one that was picked.
        are_arrays = all(isinstance(each, Array) for each in options.values())
        return Choice(choice[0].tag, options) if are_arrays else get_item(ev, owner, choice[0])
    if isinstance(owner, dict):
        return in_python(operator.getitem, owner, as_constant(key))
    try:
        return in_python(operator.getitem, owner, key)
    except DynamicValueError:
        if isinstance(key, slice) or not (table := dynamic_lists.from_numbers(ev, owner)):
            raise
        return dynamic_lists.get_item(ev, table, key)


def _among_keys(ev: Evaluation, owner: Any, key: Any) -> list[Choice]:
    """An index into a short list or dict, as a choice between its keys, if unrolling could not make it known."""
    is_short = type(owner) in (list, tuple, dict) and 0 < len(owner) <= _MOST_KEYS and not dynamic_items(owner)
    is_integer = isinstance(key, (Number, Scalar)) and key.element.kind in "iu"
    if not (ev.precautions.prefers_regions and is_short and is_integer) or ev.trace.is_static(key):
        return []
    graph, tag = ev.graph, key.value_as(DType.I64)
    keys = [each for each in owner if type(each) is int] if isinstance(owner, dict) else list(range(len(owner)))
    if len(keys) < len(owner):
        return []
    if not isinstance(owner, dict):
        tag = graph.apply("where", graph.apply("lt", tag, 0), graph.apply("add", tag, len(owner)), tag)
    found = functools.reduce(functools.partial(graph.apply, "or"), (graph.apply("eq", tag, each) for each in keys))
    branches.require(
        ev, ProgramError(KeyError() if isinstance(owner, dict) else IndexError("index out of range")), found
    )
    return [Choice(tag, {each: each for each in keys})]


def _index(key: Any) -> Any:
    return tuple(map(as_index, key)) if type(key) is tuple else as_index(key)


def set_item(ev: Evaluation, owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, (StandIn, Helper)):
        if isinstance(value, Mixed) and isinstance(owner, Array) and owner.element.kind in "fc":
            value = value.shared
        library_calls.apply(ev, operator.setitem, (owner, _index(as_data(key)), as_data(value)), {})
    elif isinstance(owner, Opaque):
        owner.special(ev, "__setitem__", set_item, key, value)
    elif isinstance(key := _index(key), Choice):
        branches.split(ev, key, lambda option: set_item(ev, owner, option, value), owner, value)
    elif isinstance(owner, list) and (choice := _among_keys(ev, owner, key)):
        set_item(ev, owner, choice[0], value)
    elif isinstance(owner, dict):
        key = as_constant(key)
        if not in_python(operator.contains, owner, key) or owner[key] is not value:
            ev.state.before_change(owner)
            owner[key] = value
    elif listed := dynamic_items(owner):
        dynamic_lists.set_item(ev, owner, listed, key, value)
    elif isinstance(key, slice):
        ev.state.before_change(owner, resized=True)
        in_python(operator.setitem, owner, key, iteration.unpack(ev, value))
    elif in_python(operator.getitem, owner, key) is not value or not isinstance(owner, list):
        ev.state.before_change(owner)
        in_python(operator.setitem, owner, key, value)


def delete_item(ev: Evaluation, owner: Any, key: Any) -> None:
    if not isinstance(owner, (list, dict)) or dynamic_items(owner):
        raise UnsupportedError("this `del` cannot be compiled")
    ev.state.before_change(owner, resized=True)
    in_python(operator.delitem, owner, key if isinstance(key, slice) else as_constant(key))


def mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise UnsupportedError("`**` of anything but a dict cannot be compiled")
    return value


def extend(ev: Evaluation, items: Any, iterable: Any) -> None:
    iteration.for_each(ev, iterable, iteration.Consumer(functools.partial(ev.call, items.append), items))


def owns(method: Any) -> bool:
    """Whether a built-in method belongs to an object of the trace, and so has no effect outside it."""
    owner = method.__self__
    if isinstance(owner, type):
        return owner in (dict, str, int, float)
    return isinstance(owner, (list, tuple, dict, set, slice)) or (is_constant(owner) and isinstance(owner, _VALUES))


def call_method(ev: Evaluation, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, np.generic):
        return ev.call(getattr(ev.trace.lift(owner), name), *args, **kwargs)
    if owner is dict and name == "fromkeys":
        return in_python(method, as_constant(iteration.unpack(ev, args[0])), *args[1:])
    if not isinstance(owner, (list, tuple, dict, set)):
        args = [iteration.unpack(ev, x) if name == "join" else x for x in args]
        fixed = {key: as_constant(x, fix_floats=False) for key, x in kwargs.items()}
        return in_python(method, *as_constant(list(args), fix_floats=False), **fixed)
    if name not in READERS and name not in WRITERS:
        raise UnsupportedError(f"the method {name} of a {type(owner).__name__} cannot be compiled")
    if name in WRITERS:
        ev.state.before_change(owner, resized=True)
    if name in ("append", "extend") and (len(args) != 1 or kwargs):
        raise ProgramError(TypeError(f"list.{name}() takes exactly one argument"))
    if name == "extend":
        return extend(ev, owner, ev.call(list, owner) if args[0] is owner else args[0])
    if name == "append" and dynamic_lists.append(ev, owner, *args):
        return None
    if (listed := dynamic_items(owner)) and name == "pop" and not args:
        return dynamic_lists.pop(ev, listed)
    if listed:
        raise UnsupportedError(f"the method {name} of a list of run-time length cannot be compiled")
    if name in _KEYED and args and not isinstance(owner, list):
        args = [as_constant(args[0]), *args[1:]]
    if name == "remove" and isinstance(owner, list) and not all(is_constant(x) or kind_of(x) for x in (*owner, *args)):
        raise UnsupportedError("removing an item by its value compiles only in a list of numbers and constants")
    if name in _SET_READERS or name in _SET_WRITERS:
        args = [ev.call(dict if isinstance(owner, dict) else set, x) for x in args]
    if kwargs.get("key") is not None and name == "sort":
        kwargs = {**kwargs, "key": ev.native(kwargs["key"])}
    return in_python(method, *args, **kwargs)
