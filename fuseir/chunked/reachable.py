"""Finds the Dask arrays that a call can reach, so that they are tracked before any of its Python code runs."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from fuseir.chunked.calls import is_dask_array

# The search runs on each call, so it is short. Compiled code tracks any other array that it reads.
_MOST_OBJECTS, _MOST_ITEMS = 256, 64
_HOLD_NO_ARRAY = frozenset(
    [np.ndarray, *np.ScalarType, NoneType, type, ModuleType, FunctionType, BuiltinFunctionType, np.ufunc]
)


def with_numpy_rules(function: FunctionType, target: Callable[..., Any]) -> Callable[..., Any]:
    """`target` does what `function` does, partly in Python. There, Dask arrays will act as NumPy arrays."""
    names, cells, read_global = function.__code__.co_names, function.__closure__ or (), function.__globals__.get

    def call(*args: Any, **kwargs: Any) -> Any:
        if "dask.array" not in sys.modules:
            return target(*args, **kwargs)
        values = [*args, *kwargs.values(), *map(read_global, names)]
        for cell in cells:
            with contextlib.suppress(ValueError):  # not assigned yet
                values.append(cell.cell_contents)
        arrays = () if _HOLD_NO_ARRAY.issuperset(map(type, values)) else _dask_arrays(values)
        # A program that has only imported Dask does not pay for tracking.
        if not arrays and "fuseir.chunked.tracked" not in sys.modules:
            return target(*args, **kwargs)
        from fuseir.chunked.tracked import tracking

        with tracking(arrays):
            return target(*args, **kwargs)

    return call


def _dask_arrays(values: list[Any]) -> list[Any]:
    """Breadth first, and without running any user code."""
    found = []
    for value in values:
        if type(value) in _HOLD_NO_ARRAY:
            continue
        if is_dask_array(value):
            found.append(value)
        elif len(values) < _MOST_OBJECTS:
            values += itertools.islice(_contents(value), _MOST_ITEMS)
    return found


def _contents(value: Any) -> Iterable[Any]:
    cls = type(value)
    if issubclass(cls, dict):
        return dict.values(value)
    if issubclass(cls, list | tuple):
        return list.__iter__(value) if issubclass(cls, list) else tuple.__iter__(value)
    try:
        return object.__getattribute__(value, "__dict__").values()  # type: ignore[no-any-return]
    except AttributeError:
        return ()
