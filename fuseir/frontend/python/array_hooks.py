"""What NumPy makes of a named tuple, or a member of an enum, whose class has special methods of its own."""

from __future__ import annotations

import inspect
import operator
from functools import partialmethod
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.arrays.standins import Method
from fuseir.frontend.library.table import Entry
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.namespaces import is_object
from fuseir.frontend.model.values import Opaque
from fuseir.frontend.regions.packing import is_same

_TAKE_OVER = ("__array_ufunc__", "__array_function__", "__array_wrap__")
_GIVE_ITEMS = ("__array__", "__iter__")
# What `math` and the number types may ask of it.
_GIVE_A_NUMBER = ("__index__", "__int__", "__float__", "__complex__", "__round__")
_HOOKS = (*_TAKE_OVER, *_GIVE_ITEMS, *_GIVE_A_NUMBER, "__array_priority__")

# The parameters that NumPy makes an array of, and those that it iterates over.
OPERAND = "x"
_CONVERTED = {OPERAND, "a", "b", "y", "x1", "x2", "m", "v", "A", "arr", "object", "values"}
_CONVERTED |= {"condition", "choices", "fill_value", "a_min", "a_max", "shift"}
_ITERATED = {"shape", "reps", "key", "tup"}


def has_hooks(ev: Evaluation, value: Any) -> bool:
    return not isinstance(value, Opaque) and is_object(value) and any(ev.defines(value, name) for name in _HOOKS)


def parameters_of(function: Any) -> list[str]:
    """The names of the positional parameters of an operator, a ufunc, or a function or method of the library's."""
    if isinstance(function, Method):
        return parameters_of(function.implementation)[1:]
    if isinstance(function, Entry):
        return list(inspect.signature(function.function).parameters)[1:]
    if isinstance(function, np.ufunc):
        return [OPERAND] * function.nin
    if function in (operator.getitem, operator.setitem):
        return [OPERAND, "key", OPERAND]
    return [OPERAND] * 2 if getattr(function, "__module__", None) == "_operator" else []


def without_hooks(ev: Evaluation, value: Any, parameter: str | None) -> Any:
    """What the library can take in its place.

    How often NumPy calls a hook, and with which arguments, differs from function to function, so only Python is exact.
    """
    what = "passing an object with special methods of its own to NumPy"
    ev.trace.approximate(what)
    if any(ev.defines(value, name) for name in _TAKE_OVER):
        ev.trace.unsupported(what)
    if not isinstance(value, tuple):
        return _member(ev, value, parameter)
    has_array = ev.defines(value, "__array__")
    if has_array and parameter in _CONVERTED:
        return ev.call_method(value, "__array__")
    own = tuple(tuple.__iter__(value))
    items = ev.call(tuple, value) if ev.defines(value, "__iter__") else own
    if parameter in _CONVERTED | _ITERATED:
        return items
    # NumPy may call a hook or go past it, so both have to give the same.
    is_unchanged = len(items) == len(own) and all(map(is_same, items, own))
    if not is_unchanged or (has_array and not _holds(ev, ev.call_method(value, "__array__"), own)):
        raise UnsupportedError(f"{what} cannot be compiled here, since they change its items")
    return own


def _member(ev: Evaluation, member: Any, parameter: str | None) -> Any:
    if parameter == "reps" and ev.defines(member, "__iter__"):
        return ev.call(tuple, member)
    # An object of the same built-in type, whose conversions evaluate the member's own.
    hooks = {name: partialmethod(_convert, ev, member, name) for name in _GIVE_A_NUMBER if ev.defines(member, name)}
    if base := next((each for each in (int, float, complex, str) if isinstance(member, each)), None):
        return type(type(member).__name__, (base,), hooks)(*vars(base)["__getnewargs__"](member))
    return type(type(member).__name__, (), hooks)()


def _convert(_: Any, ev: Evaluation, member: Any, name: str, /, *args: Any) -> Any:
    return as_constant(ev.call_method(member, name, *args))


def _holds(ev: Evaluation, array: Any, items: tuple[Any, ...]) -> bool:
    return isinstance(array, Array) and array.value is ev.trace.array(items).value
