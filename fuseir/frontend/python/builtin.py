"""Python's own functions that call, iterate or inspect, and so need the evaluator."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Number, StandIn
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.constants import as_constant, is_constant
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.values import Instance, Mixed, Opaque, Partial, Range
from fuseir.frontend.python import (
    containers,
    folds,
    iteration,
    iterators,
    library_calls,
    objects,
    operators,
    reflection,
    sequences,
    substitutes,
)
from fuseir.frontend.python.prange import is_numbas_prange, traced_prange
from fuseir.frontend.regions import branches

FUNCTIONS: list[Any] = []  # those that are implemented here
_TABLE: dict[int, Callable[..., Any]] = {}


def lookup(function: Any) -> Callable[..., Any] | None:
    if is_numbas_prange(function):
        return lambda ev, *bounds: traced_prange(ev.call, *bounds)
    return _TABLE.get(id(function))


def _for(*functions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        FUNCTIONS.extend(functions)
        _TABLE.update(dict.fromkeys(map(id, functions), implementation))
        return implementation

    return register


def _in_library(ev: Evaluation, function: Any, *args: Any, **kwargs: Any) -> Any:
    return library_calls.apply_library(ev, function, functools.partial(_call_library, function), args, kwargs)


def _call_library(function: Any, trace: Any, /, *args: Any, **kwargs: Any) -> Any:
    return library.call(trace, function, *args, **kwargs)


# Types and attributes


for _function, _implementation in reflection.FUNCTIONS.items():
    _for(_function)(_implementation)

_for(np.ndarray)(lambda ev, shape, dtype=float: ev.call(np.empty, shape, dtype))
_for(functools.partial)(lambda ev, function, /, *args, **keywords: Partial(function, args, keywords))
_for(operator.getitem)(lambda ev, owner, key: containers.get_item(ev, owner, key))
_for(operator.setitem)(lambda ev, owner, key, value: containers.set_item(ev, owner, key, value))

# Containers


@_for(len)
def _len(ev: Evaluation, value: Any) -> Any:
    if listed := dynamic_items(value):
        return listed.state["count"]
    if isinstance(value, (Array, Range)):
        return ev.trace.number(sequences.items_of(ev, value).length(ev.trace))
    if ev.defines(value, "__len__"):
        return objects.length_of(ev, value)
    return value.special(ev, "__len__", _len) if isinstance(value, Opaque) else in_python(len, value)


@_for(bool)
def _bool(ev: Evaluation, value: Any = False) -> Any:
    if isinstance(value, Number) and value.python_type is bool:
        return value
    known = branches.truth(ev, value)
    return known if isinstance(known, bool) else Number(ev.trace, known)


@_for(list)
def _list(ev: Evaluation, iterable: Any = ()) -> list[Any]:
    made: list[Any] = []
    containers.extend(ev, made, iterable)
    return made


@_for(dict)
def _dict(ev: Evaluation, source: Any = (), /, **more: Any) -> dict[Any, Any]:
    if isinstance(source, Instance) and ev.defines(source, "keys"):
        raise UnsupportedError(f"a dict made from {source.describe()} cannot be compiled")
    pairs = (
        source.items() if isinstance(source, dict) else [iteration.unpack(ev, x) for x in iteration.unpack(ev, source)]
    )
    made: dict[Any, Any] = in_python(dict, [[*map(as_constant, pair[:1]), *pair[1:]] for pair in pairs])
    return made | more


@_for(set)
def _set(ev: Evaluation, iterable: Any = (), /) -> Any:
    return set(iterable) if type(iterable) is set else in_python(set, as_constant(iteration.unpack(ev, iterable)))


@_for(sorted)
def _sorted(ev: Evaluation, iterable: Any, /, key: Any = None, reverse: Any = False) -> Any:
    items = list(iterable) if isinstance(iterable, set) else iteration.unpack(ev, iterable)
    return in_python(sorted, items, key=None if key is None else ev.native(key), reverse=as_constant(reverse))


@_for(copy.copy)
def _copy(ev: Evaluation, value: Any) -> Any:
    if type(value) in (list, dict):
        return ev.call(type(value), value)
    return value if type(value) is tuple or is_constant(value) else _in_library(ev, copy.copy, value)


@_for(copy.deepcopy)
def _deepcopy(ev: Evaluation, root: Any) -> Any:
    copies: dict[int, Any] = {}

    def of(value: Any) -> Any:
        if id(value) not in copies:
            if type(value) is dict:
                copies[id(value)] = {key: of(item) for key, item in value.items()}
            elif type(value) in (list, tuple) and not dynamic_items(value):
                copies[id(value)] = type(value)(map(of, value))
            elif isinstance(value, StandIn) or is_constant(value):
                copies[id(value)] = _copy(ev, value)
            else:
                raise UnsupportedError("a deep copy of this value cannot be compiled")
        return copies[id(value)]

    made = of(root)
    ev.outside.guard_distinct([array for array in ev.outside.arrays if id(array) in copies])
    return made


_for(tuple)(lambda ev, iterable=(): tuple(iteration.unpack(ev, iterable)))
_for(slice)(lambda ev, *bounds: in_python(slice, *bounds))
_for(range)(lambda ev, *bounds: sequences.make_range(ev, *bounds))

_for(np.apply_along_axis)(
    lambda ev, /, *args, **kwargs: substitutes.call(ev, substitutes.apply_along_axis, *args, **kwargs)
)
for _function, _implementation in (iterators.IMPLEMENTATIONS | folds.IMPLEMENTATIONS).items():
    _for(_function)(_implementation)


@_for(abs)
def _abs(ev: Evaluation, value: Any) -> Any:
    is_object = isinstance(value, (Instance, Mixed, Adapted)) or ev.defines(value, "__abs__")
    return operators.unary(ev, "abs", value) if is_object else _in_library(ev, abs, value)
