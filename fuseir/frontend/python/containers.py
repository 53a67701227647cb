"""Subscripts, operators and methods of lists, tuples, dicts, sets and strings."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, DynamicValueError, Helper, Number, Scalar, StandIn
from fuseir.frontend.model.values import (
    Choice,
    Instance,
    Mixed,
    Opaque,
    ProgramError,
    Range,
    is_constant,
    kind_of,
    parts,
    rows_of,
)
from fuseir.frontend.python import iteration, objects, operators
from fuseir.frontend.regions import branches
from fuseir.frontend.regions import dynamic_lists as rows
from fuseir.ir.types import DType

if TYPE_CHECKING:
    from fuseir.frontend.evaluator.evaluator import Evaluator

_READERS = {"copy", "index", "count", "keys", "values", "items", "get"}
_WRITERS = {"append", "extend", "insert", "pop", "reverse", "sort", "clear", "update", "setdefault", "add", "discard"}
_VALUES = (frozenset, str, bytes, range, int, float, complex, np.dtype, np.generic)
_MOST_KEYS = 8
_KEYED = {"get", "pop", "setdefault", "add", "discard"}


def get_item(ev: Evaluator, owner: Any, key: Any) -> Any:
    if isinstance(owner, (StandIn, Helper)):
        return operators.apply(ev, operator.getitem, (owner, _index(key)), {})
    if isinstance(owner, Choice):
        return branches.split(ev, owner, lambda option: get_item(ev, option, key))
    if isinstance(owner, Instance):
        return objects.call_method(ev, owner, "__getitem__", key)
    if implementation := library.lookup_subscript(owner):
        return operators.apply_library(ev, owner, implementation, (key,), {})
    if isinstance(key := _index(key), Choice):
        return branches.split(ev, key, lambda option: get_item(ev, owner, option))
    if listed := rows_of(owner):
        return rows.get_item(ev, listed, key)
    if choice := _among_keys(ev, owner, key):
        options = {each: owner[each] for each in choice[0].options}
        # Arrays are left apart, so that a write goes to the one that was picked.
        are_arrays = all(isinstance(each, Array) for each in options.values())
        return Choice(choice[0].tag, options) if are_arrays else get_item(ev, owner, choice[0])
    if isinstance(owner, dict):
        return owner[operators.constant(ev, key)]
    if isinstance(owner, Opaque):
        raise UnsupportedError(f"a subscript of {owner.describe()} cannot be compiled")
    try:
        return owner[key]
    except DynamicValueError:
        if isinstance(key, slice) or not (table := rows.from_numbers(ev, owner)):
            raise
        return rows.get_item(ev, table, key)


def _among_keys(ev: Evaluator, owner: Any, key: Any) -> list[Choice]:
    """An index into a short list or dict, as a choice between its keys, if unrolling could not make it known."""
    is_short = type(owner) in (list, tuple, dict) and 0 < len(owner) <= _MOST_KEYS and not rows_of(owner)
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
    return tuple(map(iteration.as_index, key)) if type(key) is tuple else iteration.as_index(key)


def set_item(ev: Evaluator, owner: Any, key: Any, value: Any) -> None:
    if isinstance(owner, (StandIn, Helper)):
        if isinstance(value, Mixed) and isinstance(owner, Array) and owner.element.kind in "fc":
            value = value.shared
        operators.apply(ev, operator.setitem, (owner, _index(key), value), {})
    elif isinstance(owner, Choice):
        branches.split(ev, owner, lambda option: set_item(ev, option, key, value), value)
    elif isinstance(owner, Instance):
        objects.call_method(ev, owner, "__setitem__", key, value)
    elif isinstance(key := _index(key), Choice):
        branches.split(ev, key, lambda option: set_item(ev, owner, option, value), owner, value)
    elif isinstance(owner, list) and (choice := _among_keys(ev, owner, key)):
        set_item(ev, owner, choice[0], value)
    elif isinstance(owner, dict):
        key = operators.constant(ev, key)
        if key not in owner or owner[key] is not value:
            ev.state.before_change(owner)
            owner[key] = value
    elif listed := rows_of(owner):
        rows.set_item(ev, owner, listed, key, value)
    elif isinstance(key, slice):
        ev.state.before_change(owner, resized=True)
        owner[key] = iteration.unpack(ev, value)
    elif owner[key] is not value or not isinstance(owner, list):
        ev.state.before_change(owner)
        owner[key] = value


def delete_item(ev: Evaluator, owner: Any, key: Any) -> None:
    if not isinstance(owner, (list, dict)) or rows_of(owner):
        raise UnsupportedError("this `del` cannot be compiled")
    ev.state.before_change(owner, resized=True)
    del owner[key if isinstance(key, slice) else operators.constant(ev, key)]


def mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise UnsupportedError("`**` of anything but a dict cannot be compiled")
    return value


def contains(ev: Evaluator, container: Any, item: Any) -> Any:
    if isinstance(container, Instance):
        return objects.call_method(ev, container, "__contains__", item)
    if isinstance(container, Array) or rows_of(container):
        return ev.call(bool, ev.call(np.any, operators.apply(ev, operator.eq, (container, item), {})))
    if isinstance(container, (list, tuple, set, frozenset, Range)) and not is_constant(item):
        tests = [lambda x=x: x is item or operators.binary(ev, "eq", x, item) for x in iteration.unpack(ev, container)]
        return ev.call(bool, branches.connect(ev, False, tests)) if tests else False
    return operators.constant(ev, item) in container


def operate(ev: Evaluator, name: str, left: Any, right: Any, in_place: bool) -> Any:
    """An operator where no array is involved, and one side at least is not a number."""
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if in_place and name == "add" and isinstance(left, list):
        ev.call(left.extend, right)
        return left
    if name == "add" and type(left) is type(right) is list and (rows_of(left) or rows_of(right)):
        return operate(ev, name, ev.call(list, left), right, in_place=True)
    if any(isinstance(x, Opaque) or rows_of(x) for x in (left, right)):
        raise UnsupportedError("this operation on a value of run-time length cannot be compiled")
    if in_place and isinstance(left, (list, dict, set)):
        ev.state.before_change(left, resized=True)
    if isinstance(left, (str, bytes)):
        right = operators.constant(ev, right, fix_floats=False) if name in ("mod", "mul") else right
    if name == "mul":
        left, right = (operator.index(x) if (k := kind_of(x)) and k.dtype.kind in "biu" else x for x in (left, right))
    for number, other in ((left, right), (right, left)):
        if isinstance(number, (Scalar, np.generic)) and isinstance(other, (list, tuple, range)):
            return operators.apply(ev, function, (ev.trace.lift(left), ev.trace.lift(right)), {})
        if isinstance(number, (Number, Scalar)):
            if name in ("eq", "ne") and (other is None or isinstance(other, (str, list, tuple, dict))):
                return name == "ne"
            raise UnsupportedError(f"arithmetic between a number and a {type(other).__name__} cannot be compiled")
    if name in ("eq", "ne") and type(left) is type(right) is tuple and len(left) == len(right):
        pairs = zip(left, right, strict=True)
        tests = [lambda a=a, b=b: a is b or operators.binary(ev, "eq", a, b) for a, b in pairs]
        same = ev.call(bool, branches.connect(ev, True, tests)) if tests else True
        return same if name == "eq" else branches.negate(ev, same)
    if name in ("eq", "ne", "lt", "le", "gt", "ge") and any(map(_holds_rows, (left, right))):
        raise UnsupportedError("comparing lists of run-time length cannot be compiled")
    return function(left, right)


def _holds_rows(value: Any) -> bool:
    return bool(rows_of(value)) or any(map(_holds_rows, parts(value)))


def owns(method: Any) -> bool:
    """Whether a built-in method belongs to an object of the trace, and so has no effect outside it."""
    owner = method.__self__
    if isinstance(owner, type):
        return owner in (dict, str, int, float)
    return isinstance(owner, (list, tuple, dict, set, slice)) or (is_constant(owner) and isinstance(owner, _VALUES))


def call_method(ev: Evaluator, method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, np.generic):
        return ev.call(getattr(ev.trace.lift(owner), name), *args, **kwargs)
    if owner is dict and name == "fromkeys":
        return method(operators.constant(ev, iteration.unpack(ev, args[0])), *args[1:])
    if not isinstance(owner, (list, tuple, dict, set)):
        args = [iteration.unpack(ev, x) if name == "join" else x for x in args]
        fixed = {key: operators.constant(ev, x, fix_floats=False) for key, x in kwargs.items()}
        return method(*operators.constant(ev, list(args), fix_floats=False), **fixed)
    if name not in _READERS and name not in _WRITERS:
        raise UnsupportedError(f"the method {name} of a {type(owner).__name__} cannot be compiled")
    if name in _WRITERS:
        ev.state.before_change(owner, resized=True)
    if name == "extend":
        return iteration.for_each(ev, list(args[0]) if args[0] is owner else args[0], owner.append)  # type: ignore[union-attr]
    if name == "append" and rows.append(ev, owner, *args):
        return None
    if (listed := rows_of(owner)) and name == "pop" and not args:
        return rows.pop(ev, listed)
    if listed:
        raise UnsupportedError(f"the method {name} of a list of run-time length cannot be compiled")
    if name in _KEYED and args and not isinstance(owner, list):
        args = [operators.constant(ev, args[0]), *args[1:]]
    if name == "update":
        args = [ev.call(dict if isinstance(owner, dict) else set, x) for x in args]
    if kwargs.get("key") is not None and name == "sort":
        kwargs = {**kwargs, "key": ev.native(kwargs["key"])}
    return method(*args, **kwargs)
