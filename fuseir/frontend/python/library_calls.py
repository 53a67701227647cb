"""Calls into the library, which knows only stand-ins and constants: other values are reduced to those first."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Helper, Number, Scalar, StandIn
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.namespaces import is_object
from fuseir.frontend.model.values import Choice, Instance, Mixed, Opaque, Range, Stream, as_index, parts, rebuilt
from fuseir.frontend.regions import branches, dynamic_lists

NUMBER_TYPES = {bool, int, float, complex}
PLAIN_TYPES = {Array, Scalar, Number, *NUMBER_TYPES}
# What NumPy, `math` and the number types may ask of a named tuple or a member of an enum.
_NUMPYS_HOOKS = (
    *("__array__", "__array_ufunc__", "__array_function__", "__array_priority__", "__array_wrap__"),
    *("__iter__", "__index__", "__int__", "__float__", "__complex__", "__round__"),
)
# What these give depends on their argument's value, and not on the type that holds it.
_BY_VALUE = {int, float, bool, complex, *(each for each in vars(math).values() if callable(each))}


def apply_library(
    ev: Evaluation, function: Any, implementation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if (
        args
        and (listed := dynamic_items(args[0]))
        and (joined := dynamic_lists.join(ev, function, listed, args[1:], kwargs))
    ):
        return joined[0]
    if ev.outside.packed_ranks and (function is np.select or function in _BY_VALUE) and any(map(dynamic_items, args)):
        raise UnsupportedError("this function tells a list from an array")
    if len(args) == 1 and isinstance(args[0], Mixed) and function in _BY_VALUE:
        args = [args[0].shared]
    return apply(ev, lambda *args, **kwargs: implementation(ev.trace, *args, **kwargs), args, kwargs)


def apply(ev: Evaluation, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function that knows only stand-ins, constants, and containers of them."""
    if not kwargs and all(type(x) in PLAIN_TYPES for x in args):
        return in_python(function, *args)
    if ev.outside.packed_ranks and function is not operator.getitem:
        _refuse_checked_casts([*args, *kwargs.values()])
    choices: list[Choice] = []
    args, values = plain(ev, (tuple(args), tuple(kwargs.values())), choices)
    if not choices:
        return in_python(function, *args, **dict(zip(kwargs, values, strict=True)))

    def with_option(option: Any) -> Any:
        chosen, keywords = _replaced((args, values), choices[0], option)
        return apply(ev, function, chosen, dict(zip(kwargs, keywords, strict=True)))

    return branches.split(ev, choices[0], with_option)


def _refuse_checked_casts(args: Sequence[Any]) -> None:
    """NumPy raises if a Python number does not fit an integer type, where it would wrap an array's."""
    for listed in filter(None, map(dynamic_items, args)):
        for dtype in (x.dtype if isinstance(x, Array) else _named_dtype(x) for x in args):
            if dtype is not None and dtype.kind in "iu" and dtype != listed.array.dtype:
                raise UnsupportedError("a list of run-time length cannot be converted to this type")


def _named_dtype(value: Any) -> np.dtype[Any] | None:
    try:
        return np.dtype(value) if isinstance(value, (type, str, np.dtype)) else None
    except TypeError:
        return None


def plain(ev: Evaluation, value: Any, choices: list[Choice]) -> Any:
    """Lists and ranges of run-time length become arrays. Choices stay, and are noted."""
    if type(value) in PLAIN_TYPES or isinstance(value, (StandIn, Helper)):
        return value
    if not isinstance(value, Opaque) and is_object(value) and any(ev.defines(value, name) for name in _NUMPYS_HOOKS):
        raise UnsupportedError("passing an object with special methods of its own to NumPy cannot be compiled")
    if listed := dynamic_items(value):
        return plain(ev, dynamic_lists.stacked(ev, listed), choices)
    if isinstance(value, (tuple, list)):
        items = [plain(ev, item, choices) for item in value]
        return value if all(map(operator.is_, items, value)) else rebuilt(value, items)
    if isinstance(value, slice):
        return slice(*(plain(ev, as_index(part), choices) for part in parts(value)))
    if isinstance(value, Range):
        return ev.call(np.arange, *parts(value))
    if isinstance(value, Choice):
        choices.append(value)
    elif isinstance(value, (Instance, Stream)):
        raise UnsupportedError(f"passing {value.describe()} to NumPy cannot be compiled")
    elif isinstance(value, Opaque):
        return ev.native(value)
    return value


def _replaced(value: Any, old: Choice, new: Any) -> Any:
    if isinstance(value, (tuple, list, slice)):
        items = [_replaced(item, old, new) for item in parts(value)]
        return slice(*items) if isinstance(value, slice) else rebuilt(value, items)
    return new if value is old else value
