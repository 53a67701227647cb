"""Finds the Dask arrays that a call can reach, so that they are tracked before any of its Python code runs."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Callable, Iterable
from sys import modules
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fuseir.chunked.running import of_this_call

# The search runs on each call, so it is short. Compiled code tracks any other array that it reads.
_MOST_OBJECTS, _MOST_ITEMS = 256, 64
# The search adds each other built-in type that it finds to have no items or attributes.
_HOLD_NO_ARRAY: set[type] = {np.ndarray, *np.ScalarType, type, ModuleType, FunctionType, np.ufunc}
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def with_numpy_rules(function: FunctionType, target: Callable[..., Any]) -> Callable[..., Any]:
    """`target` does what `function` does, partly in Python. There, Dask arrays will act as NumPy arrays."""
    names, cells, read_global = _globals_of(function.__code__), function.__closure__ or (), function.__globals__.get

    def call(*args: Any, **kwargs: Any) -> Any:
        if "dask.array" not in modules:
            return target(*args, **kwargs)
        holders = [*kwargs.values(), *_held_by(cells)] if kwargs or cells else []
        for value in args:
            if type(value) not in _HOLD_NO_ARRAY:
                holders.append(value)
        for name in names:
            if type(value := read_global(name)) not in _HOLD_NO_ARRAY:
                holders.append(value)
        if holders and (arrays := _dask_arrays(holders)):
            from fuseir.chunked.tracked import tracking

            with tracking(arrays):
                return target(*args, **kwargs)
        # Only compiled code can come upon an array now, and none has yet in a program that merely imports Dask.
        if "fuseir.chunked.tracked" not in modules or of_this_call.get() is not None:
            return target(*args, **kwargs)
        tables: list[Any] = []
        token = of_this_call.set(tables)
        try:
            return target(*args, **kwargs)
        finally:
            of_this_call.reset(token)
            if tables:
                modules["fuseir.chunked.tracked"].release(*tables)

    return call


def _globals_of(code: CodeType) -> tuple[str, ...]:
    return tuple({each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"})


def _held_by(cells: Iterable[CellType]) -> list[Any]:
    held = []
    for cell in cells:
        try:  # noqa: SIM105 (`suppress` takes a microsecond)
            held.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            pass
    return held


def _dask_arrays(values: list[Any]) -> list[Any]:
    """Breadth first, and without running any user code."""
    found, dask_array = [], getattr(modules["dask.array"], "Array", ())
    for value in values:
        if (cls := type(value)) in _HOLD_NO_ARRAY:
            continue
        if issubclass(cls, dask_array):
            found.append(value)
        elif len(values) < _MOST_OBJECTS:
            values += itertools.islice(_contents(value, cls), _MOST_ITEMS)
    return found


def _contents(value: Any, cls: type) -> Iterable[Any]:
    if issubclass(cls, (dict, list, tuple)):
        if issubclass(cls, dict):
            return dict.values(value)
        return list.__iter__(value) if issubclass(cls, list) else tuple.__iter__(value)
    try:
        return object.__getattribute__(value, "__dict__").values()  # type: ignore[no-any-return]
    except AttributeError:
        if type(cls) is type and cls.__flags__ & _IMMUTABLE:
            _HOLD_NO_ARRAY.add(cls)
        return ()
