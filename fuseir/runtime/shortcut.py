"""A native way past a variant's Python guards, for the calls in which nothing that they read has changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import BuiltinFunctionType, FunctionType
from typing import Any

from fuseir.runtime import entry
from fuseir.runtime.records import SHORTCUT

Function = Callable[..., Any]


def shortcut(
    call: Function,
    pick: Function | None,
    otherwise: Function,
    watches: Sequence[tuple[Any, ...]],
    variable: ContextVar[Any],
    approved: list[object],
    retakes: Callable[[BaseException], bool] | None,
    function: FunctionType,
    is_lone: bool,
) -> Function:
    """A function that gives `pick(call(*args))`, or None if there is no `pick`. `is_lone` says that it picks the
    only result.

    It hands the call to `otherwise` if `variable` does not hold `approved[0]`, a watch finds another object, or
    `call` gives NotImplemented or raises an error for which `retakes` is true. `native/shortcut.ll` says what a watch
    is. `args` has a value for each parameter of `function`, from the call's positions and keywords or a default.
    """
    given: dict[str, Any] = {"call": call, "pick": pick, "otherwise": otherwise, "watches": tuple(watches)}
    given |= {"variable": variable, "approved": approved, "retakes": retakes}
    code = function.__code__
    named = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
    parameters = (None,) * code.co_posonlyargcount + named
    given |= {"function": function, "parameters": parameters, "positional": parameters[: code.co_argcount]}
    given["lone"] = call.__self__ if is_lone and isinstance(call, BuiltinFunctionType) else None
    return entry.builtin("fuseir_shortcut_method", tuple(given[field] for field in SHORTCUT.fields)) or otherwise
