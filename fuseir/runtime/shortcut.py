"""A native way past a variant's Python guards, for the calls in which nothing that they read has changed."""

from __future__ import annotations

import array
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from fuseir.runtime import entry
from fuseir.runtime.records import SHORTCUT, SIEVE

Function = Callable[..., Any]


@dataclass(frozen=True)
class Route:
    """Where a call goes that a shortcut does not take."""

    function: FunctionType  # whose parameters the arguments are bound to
    watches: Sequence[tuple[Any, ...]]  # `native/shortcut.ll` says what one is
    otherwise: Function  # if a watch finds another object, or the binding is not a plain one
    namespace: dict[str, Any]  # has what takes the arguments that this variant refuses
    name_of_next: str


@dataclass
class Sieve:
    """What an argument has to be. The bounds are those of an array's size, or of an int."""

    type: type
    least: int = -(2**63)
    most: int = 2**63 - 1


def shortcut(
    route: Route,
    call: Function,
    pick: Function | None,
    is_lone: bool,
    variable: ContextVar[Any],
    approved: list[object],
    retakes: Callable[[BaseException], bool] | None,
) -> Function:
    """A function that gives `pick(call(*args))`, or None if there is no `pick`. `call` refuses with NotImplemented.

    `is_lone` says that `pick` takes the only result. The call goes to `route.otherwise` if `variable` does not hold
    `approved[0]`, if cProfile is on, or if `call` raises an error for which `retakes` is true.
    """
    lone = call.__self__ if is_lone and isinstance(call, BuiltinFunctionType) else None
    given = {"call": call, "pick": pick, "lone": lone, "variable": variable, "approved": approved, "retakes": retakes}
    return _builtin("fuseir_shortcut_method", route, given)


def plain_shortcut(route: Route, call: Function, sieves: Sequence[Sieve]) -> Function:
    """A function that hands `call` the arguments as they came, if each parameter passes its sieve.

    The caller keeps the sieves' types alive.
    """
    words = array.array("q")
    for each in sieves:
        words.extend(SIEVE.pack(type=id(each.type), is_array=each.type is np.ndarray, least=each.least, most=each.most))
    return _builtin("fuseir_plain_shortcut_method", route, {"call": call, "sieves": words.tobytes()})


def _builtin(method: str, route: Route, given: dict[str, Any]) -> Function:
    code = route.function.__code__
    named = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    parameters = (None,) * code.co_posonlyargcount + named
    given |= vars(route) | {"watches": tuple(route.watches)}
    given |= {"parameters": parameters, "positional": parameters[: code.co_argcount]}
    return entry.builtin(method, tuple(map(given.get, SHORTCUT.fields))) or route.otherwise
