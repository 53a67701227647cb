"""Finds the functions that cannot be split, because they or what they call would see that variables have moved."""

from __future__ import annotations

import ast
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from fuseir.frontend.model.outside import hook_of, is_foreign, is_open
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.names import Names
from fuseir.frontend.syntax.source import Definition

_SEE_THEIR_FRAME = {"locals", "vars", "dir", "eval", "exec", "super", "NameError", "UnboundLocalError", "breakpoint"}
_FINDS_A_FRAME = {"_getframe", "currentframe", "f_back", "inspect"}
_READS_A_FRAME = {"f_locals", "getargvalues"}
# The search below cannot reach a method of an object that the call has yet to make, nor one that is written in C.
_EVALUATE_TEXT = {"query", "eval", "sql", "bmat"}
_CALLED_UNNAMED = frozenset({"__new__", "__init__", "__call__", "__getitem__", "__enter__", "__wrapped__"})
_DEEPEST_CALL, _MOST_OBJECTS, _MOST_ITEMS = 5, 3000, 16


def needs_its_frame(function: FunctionType, definition: Definition, arguments: Iterable[Any]) -> bool:
    """Whether its variables may be read by name, as `locals`, numexpr and `DataFrame.query` do."""
    read = names.reads(*definition.body)
    aliases = (function.__globals__.get(name) for name in read)
    if _SEE_THEIR_FRAME & read or any(each is locals or each is eval for each in aliases):
        return True
    calls = (node for node in names.walk(definition.body) if isinstance(node, ast.Call))
    if any(getattr(call.func, "attr", None) in _EVALUATE_TEXT and (call.args or call.keywords) for call in calls):
        return True
    reached = _names_reached(function, arguments)
    return bool(_FINDS_A_FRAME & reached and _READS_A_FRAME & reached)


def looks_at_its_caller(function: FunctionType) -> bool:
    """If so, nothing may stand between it and its caller."""
    return bool(_FINDS_A_FRAME & _names_reached(function, ()))


def _names_in(code: CodeType) -> Names:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(code.co_names).union(*inner)


def _names_reached(function: FunctionType, arguments: Iterable[Any]) -> set[str]:
    """The globals and attributes that are named by the function, and by those that it may call. No code is run."""
    reached: set[str] = set()
    seen: set[tuple[int, Names]] = set()
    pending = [(each, _names_in(function.__code__), 0) for each in (function, *arguments)]
    for value, wanted, depth in itertools.islice(pending, _MOST_OBJECTS):
        is_function = type(value) is FunctionType
        if depth > _DEEPEST_CALL or (key := (id(value), frozenset() if is_function else wanted)) in seen:
            continue
        seen.add(key)
        if not is_function:
            pending += [(each, asked, depth + (asked is not wanted)) for each, asked in _members(value, wanted)]
        elif not (is_foreign(value) or hook_of(value)):
            reached |= (own := _names_in(value.__code__))
            pending += [(each, own, depth + 1) for each in _surroundings(value, own)]
    return reached


def _surroundings(function: FunctionType, own: Names) -> Iterator[Any]:
    for namespace in (function.__globals__, sys.modules):
        yield from (namespace[name] for name in sorted(own) if name in namespace)
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _members(value: Any, wanted: Names) -> list[tuple[Any, Names]]:
    """What code that names `wanted` may get from an object, each with the names that may be asked of it in turn."""
    cls, found = type(value), []
    if cls in (list, tuple, dict):
        found = list(itertools.islice(value.values() if cls is dict else value, _MOST_ITEMS))
    elif cls in (staticmethod, classmethod, property, functools.partial):
        found = [getattr(value, name) for name in ("__func__", "fget", "func") if hasattr(cls, name)]
    elif cls is MethodType:
        return [(value.__func__, wanted), (value.__self__, _wanted_by(value.__func__))]
    elif hook_of(value):
        found = [getattr(value, "__wrapped__", None)]
    elif issubclass(cls, ModuleType):
        found = [] if is_foreign(value) else _named(vars(value), wanted)
    elif issubclass(cls, type):
        found = [each for base in value.__mro__ if is_open(base) for each in _named(vars(base), wanted)]
        return [pair for method in found for pair in ((method, wanted), (value, _wanted_by(method)))]
    elif cls.__dictoffset__ and "__dict__" in dir(cls):
        found = [cls, *_named(object.__getattribute__(value, "__dict__"), wanted)]
    elif is_open(cls):
        found = [cls]
    return [(each, wanted) for each in found]


def _named(namespace: Any, wanted: Names) -> list[Any]:
    return [namespace[name] for name in sorted(wanted | _CALLED_UNNAMED) if name in namespace]


def _wanted_by(method: Any) -> Names:
    return _names_in(method.__code__) if type(method) is FunctionType else frozenset()
