"""Calls into the library, which knows only stand-ins and constants: other values are reduced to those first."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Helper, Number, Scalar, StandIn
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.namespaces import is_object
from fuseir.frontend.model.values import Choice, Instance, Mixed, Opaque, Range, Stream, as_index, parts, rebuilt
from fuseir.frontend.python.array_hooks import OPERAND, has_hooks, parameters_of, without_hooks
from fuseir.frontend.regions import branches, dynamic_lists

NUMBER_TYPES = {bool, int, float, complex}
PLAIN_TYPES = {Array, Scalar, Number, *NUMBER_TYPES}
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
    if len(args) == 1 and isinstance(args[0], Mixed) and not args[0].integer and function in _BY_VALUE:
        args = [args[0].shared]
    if function is np.isscalar and len(args) == 1 and is_object(args[0]):
        return ev.call(type, args[0]) in np.ScalarType or ev.call(isinstance, args[0], (np.generic, numbers.Number))
    original = function if isinstance(function, np.ufunc) else implementation
    return apply(ev, lambda *args, **kwargs: implementation(ev.trace, *args, **kwargs), args, kwargs, original)


def apply(
    ev: Evaluation, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], original: Any = None
) -> Any:
    """Call a function that knows only stand-ins, constants, and containers of them.

    `original` is what it wraps, if anything.
    """
    if not kwargs and all(type(x) in PLAIN_TYPES for x in args):
        return in_python(function, *args)
    if ev.outside.packed_ranks and function is not operator.getitem:
        _refuse_checked_casts([*args, *kwargs.values()])
    choices: list[Choice] = []
    if any(has_hooks(ev, each) for each in (*args, *kwargs.values())):
        named = zip(chain(parameters_of(original or function), repeat(None)), args, strict=False)
        args = [without_hooks(ev, x, name) if has_hooks(ev, x) else x for name, x in named]
        kwargs = {name: without_hooks(ev, x, name) if has_hooks(ev, x) else x for name, x in kwargs.items()}
    args, values = plain(ev, (tuple(args), tuple(kwargs.values())), choices)
    if not choices:
        return in_python(function, *args, **dict(zip(kwargs, values, strict=True)))

    def with_option(option: Any) -> Any:
        chosen, keywords = _replaced((args, values), choices[0], option)
        return apply(ev, function, chosen, dict(zip(kwargs, keywords, strict=True)), original)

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
    if has_hooks(ev, value):
        return plain(ev, without_hooks(ev, value, OPERAND), choices)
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
    elif isinstance(value, (Instance, Stream, Adapted)):
        raise UnsupportedError(f"passing {value.describe()} to NumPy cannot be compiled")
    elif isinstance(value, Opaque):
        return ev.native(value)
    return value


def _replaced(value: Any, old: Choice, new: Any) -> Any:
    if isinstance(value, (tuple, list, slice)):
        items = [_replaced(item, old, new) for item in parts(value)]
        return slice(*items) if isinstance(value, slice) else rebuilt(value, items)
    return new if value is old else value
