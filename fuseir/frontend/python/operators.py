"""Operators and library calls on any values of a trace: it reduces them to stand-ins and constants first."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, Helper, Number, Scalar, StandIn
from fuseir.frontend.model.values import (
    Choice,
    Instance,
    Mixed,
    Opaque,
    ProgramError,
    Range,
    Stream,
    is_constant,
    kind_of,
    parts,
    rebuilt,
    rows_of,
)
from fuseir.frontend.python import containers, iteration, objects
from fuseir.frontend.regions import branches
from fuseir.frontend.regions import dynamic_lists as rows

if TYPE_CHECKING:
    from fuseir.frontend.evaluator.evaluator import Evaluator

_NUMBERS = {bool, int, float, complex}
_PLAIN = {Array, Scalar, Number, *_NUMBERS}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
# What these give depends on their argument's value, and not on the type that holds it.
_BY_VALUE = {int, float, bool, complex, *(each for each in vars(math).values() if callable(each))}


def binary(ev: Evaluator, name: str, left: Any, right: Any, in_place: bool = False) -> Any:
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if type(left) in _PLAIN and type(right) in _PLAIN:
        try:
            return function(left, right)
        except ArithmeticError as error:
            if type(left) in _NUMBERS and type(right) in _NUMBERS:
                raise ProgramError(error) from None
            raise
    left, right = _beside(left, right), _beside(right, left)
    if isinstance(left, Choice):
        return branches.split(ev, left, lambda x: binary(ev, name, x, x if right is left else right, in_place), right)
    if isinstance(right, Choice):
        return branches.split(ev, right, lambda x: binary(ev, name, left, x, in_place), left)
    if isinstance(left, Instance) or isinstance(right, Instance):
        return _overloaded(ev, name, left, right, in_place)
    is_numeric = [isinstance(x, (StandIn, np.generic)) or type(x) in _NUMBERS for x in (left, right)]
    if not any(isinstance(x, Array) for x in (left, right)) and not all(is_numeric):
        return containers.operate(ev, name, left, right, in_place)
    return apply(ev, function, (left, right), {})


def _beside(x: Any, other: Any) -> Any:
    """A mixed number as one type, if each of its types would be promoted alike beside `other`."""
    if isinstance(x, Mixed) and isinstance(other, (Array, Scalar, np.generic)) and other.dtype.kind in "fc":
        common = np.result_type(x.shared.element.numpy, other.dtype)
        samples = (kind.python_type(0) for kind in x.kinds)
        if all(np.result_type(sample, other.dtype) == common for sample in samples):
            return x.shared
    return x


def _overloaded(ev: Evaluator, name: str, left: Any, right: Any, in_place: bool) -> Any:
    attempts = [(left, f"__i{name}__", right)] * in_place
    attempts += [(left, f"__{name}__", right), (right, f"__{_MIRRORED.get(name, 'r' + name)}__", left)]
    if isinstance(left, StandIn):
        raise UnsupportedError(f"arithmetic with {right.describe()} cannot be compiled")
    for receiver, method, other in attempts:
        if isinstance(receiver, Instance) and objects.overrides(receiver.cls, method):
            result = objects.call_method(ev, receiver, method, other)
            if result is not NotImplemented:
                return result
    instance = left if isinstance(left, Instance) else right
    raise UnsupportedError(f"this operation on {instance.describe()} cannot be compiled")


def unary(ev: Evaluator, name: str, operand: Any) -> Any:
    if isinstance(operand, Instance):
        return objects.call_method(ev, operand, f"__{name}__")
    if isinstance(operand, Choice):
        return branches.split(ev, operand, lambda option: unary(ev, name, option))
    return getattr(operator, name)(operand)


def identical(ev: Evaluator, left: Any, right: Any) -> Any:
    if isinstance(left, Choice) or isinstance(right, Choice):
        choice, other = (left, right) if isinstance(left, Choice) else (right, left)
        return branches.split(ev, choice, lambda option: identical(ev, option, other))
    for x, other in ((left, right), (right, left)):
        if type(other) is bool and isinstance(x, Number) and x.python_type is bool:
            return x == other
    if left is right or is_constant(left) or is_constant(right):
        if kind_of(left) and kind_of(right) and bool not in (type(left), type(right)):
            raise UnsupportedError("`is` between numbers cannot be compiled")
        return left is right
    origins = [ev.inputs.origins.get(id(x)) for x in (left, right)]
    if origins[0] and origins[1]:
        reals = dict(ev.inputs.leaves)
        same = origins[0] in reals and origins[1] in reals and reals[origins[0]] is reals[origins[1]]
        label = f"whether {origins[0].label} is {origins[1].label}"
        ev.inputs.guard(f"{origins[0].code} is {'' if same else 'not '}{origins[1].code}", label)
        return same
    if isinstance(left, Array) and isinstance(right, Array) and not ev.aliases.may_alias(left.buffer, right.buffer):
        return False
    if all(isinstance(x, (list, dict, Instance)) and not ev.state.is_frozen(x) for x in (left, right)):
        return False
    raise UnsupportedError("`is` between these values cannot be compiled")


def constant(ev: Evaluator, value: Any, fix_floats: bool = True) -> Any:
    """The real object, for Python to hash or to print. A guard fixes what could vary."""
    if is_constant(value):
        return value
    if isinstance(value, (Number, Scalar)) and (fix_floats or value.element.kind in "biu"):
        return value.concrete()
    if isinstance(value, (tuple, list)) and not rows_of(value):
        return rebuilt(value, [constant(ev, item, fix_floats) for item in value])
    raise UnsupportedError("Python needs a value here that is known only at run time")


def apply_library(
    ev: Evaluator, function: Any, implementation: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if args and (listed := rows_of(args[0])) and (joined := rows.join(ev, function, listed, args[1:], kwargs)):
        return joined[0]
    if len(args) == 1 and isinstance(args[0], Mixed) and function in _BY_VALUE:
        args = [args[0].shared]
    return apply(ev, lambda *args, **kwargs: implementation(ev.trace, *args, **kwargs), args, kwargs)


def apply(ev: Evaluator, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function that knows only stand-ins, constants, and containers of them."""
    if not kwargs and all(type(x) in _PLAIN for x in args):
        return function(*args)
    choices: list[Choice] = []
    args, values = plain(ev, (tuple(args), tuple(kwargs.values())), choices)
    if not choices:
        return function(*args, **dict(zip(kwargs, values, strict=True)))

    def with_option(option: Any) -> Any:
        chosen, keywords = _replaced((args, values), choices[0], option)
        return apply(ev, function, chosen, dict(zip(kwargs, keywords, strict=True)))

    return branches.split(ev, choices[0], with_option)


def plain(ev: Evaluator, value: Any, choices: list[Choice]) -> Any:
    """Lists and ranges of run-time length become arrays. Choices stay, and are noted."""
    if type(value) in _PLAIN or isinstance(value, (StandIn, Helper)):
        return value
    if listed := rows_of(value):
        return rows.stacked(ev, listed)
    if isinstance(value, (tuple, list)):
        items = [plain(ev, item, choices) for item in value]
        return value if all(map(operator.is_, items, value)) else rebuilt(value, items)
    if isinstance(value, slice):
        return slice(*(plain(ev, iteration.as_index(part), choices) for part in parts(value)))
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
