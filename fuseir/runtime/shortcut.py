"""A native way past a variant's Python guards, for the calls in which nothing that they read has changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from types import FunctionType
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
) -> Function:
    """A function that gives `pick(call(*args))`, or None if there is no `pick`.

    It hands the call to `otherwise` if there are keywords, `variable` does not hold `approved[0]`, a watch
    finds another object, or `call` gives NotImplemented or raises an error for which `retakes` is true.
    `native/shortcut.ll` says what a watch is. Arguments that are left out are the defaults of `function`.
    """
    given: dict[str, Any] = {"call": call, "pick": pick, "otherwise": otherwise, "watches": tuple(watches)}
    given |= {"variable": variable, "approved": approved, "retakes": retakes}
    given["function"], given["parameters"] = function, function.__code__.co_varnames[: function.__code__.co_argcount]
    return entry.builtin("fuseir_shortcut_method", tuple(given[field] for field in SHORTCUT.fields)) or otherwise
