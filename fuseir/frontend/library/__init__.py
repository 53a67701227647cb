"""What NumPy's and Python's functions do to stand-ins. Each file holds one family, and is loaded when needed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Method, Number, StandIn, Trace
from fuseir.frontend.library import foreign_ufuncs
from fuseir.frontend.library.indexing import read, write
from fuseir.frontend.library.operators import operate
from fuseir.frontend.library.table import Implementation, Table

__all__ = ["FAMILIES", "attribute", "call", "lookup", "lookup_subscript", "operate", "read", "tables", "write"]

# The most used come first, since a search loads each family that it passes.
FAMILIES = (
    "operators",
    "ufuncs",
    "numbers",
    "reductions",
    "creation",
    "shapes",
    "elementwise",
    "joining",
    "padding",
    "math_module",
    "products",
    "picking",
    "attributes",
    "ufunc_methods",
    "grids",
    "sequences",
    "statistics",
    "routines",
    "scipy_linalg",
    "scipy_fft",
)
# None of these is imported here: a function can only come from a module that is loaded already.
_MODULES = (
    "numpy",
    "builtins",
    "math",
    "operator",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "cmath",
    "copy",
    "scipy.special",
    "scipy.linalg",
    "scipy.fft",
)
_SUBSCRIPTED = ("mgrid", "ogrid", "r_", "c_", "s_")


def tables() -> Iterator[Table]:
    return (import_module(f"{__name__}.{family}").table for family in FAMILIES)


@cache
def _find(name: str) -> Implementation | None:
    return next((table.entries[name] for table in tables() if name in table.entries), None)


def _qualified_name(function: Any) -> str | None:
    name = getattr(function, "__name__", None)
    if isinstance(name, str):
        for module in _MODULES:
            if module in sys.modules and vars(sys.modules[module]).get(name) is function:
                return f"{module}.{name}"
    return None


def lookup(function: Any) -> Implementation | None:
    """What to call in place of `function`, with the trace before its arguments."""
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        method = _find(f"ufunc.{function.__name__}")
        return partial(_on_ufunc, method, owner) if method and lookup(owner) else None
    if getattr(function, "__objclass__", None) is np.ndarray:
        return _find(f"ndarray.{function.__name__}")
    name = _qualified_name(function)
    if name and name.startswith("builtins.") and name[9:] not in _BUILTINS:
        return None
    found = _find(name) if name else None
    if not found and type(function) is np.ufunc and foreign_ufuncs.name_of(function):
        return partial(_on_ufunc, _find("ufunc.__call__"), function)  # type: ignore[arg-type]
    return found


_BUILTINS = {"abs", "bool", "complex", "divmod", "float", "int", "len", "pow", "round"}


def _on_ufunc(method: Implementation, ufunc: np.ufunc, trace: Trace, *args: Any, **kwargs: Any) -> Any:
    return method(trace, ufunc, *args, **kwargs)


def lookup_subscript(obj: Any) -> Implementation | None:
    """What to call, with the trace and the key, in place of `obj[key]`."""
    return next((_find(f"numpy.{name}[]") for name in _SUBSCRIPTED if obj is getattr(np, name)), None)


def call(trace: Trace, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not (implementation := lookup(function)):
        trace.unsupported(f"a call to {_qualified_name(function) or getattr(function, '__name__', function)}")
    return implementation(trace, *args, **kwargs)


def attribute(receiver: StandIn, name: str) -> Any:
    owner = "number" if isinstance(receiver, Number) else "ndarray"
    if method := _find(f"{owner}.{name}"):
        return method(Trace.of(receiver), receiver) if method.is_property else Method(method, receiver)  # type: ignore[attr-defined]
    return receiver.trace.unsupported(f"the attribute {name} of {receiver.python_type.__name__}")
