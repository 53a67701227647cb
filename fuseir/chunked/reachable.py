"""Finds the Dask arrays that a call can reach, so that they are tracked before any of its Python code runs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from fuseir.chunked.calls import is_dask_array

_MOST_OBJECTS, _MOST_ITEMS = 256, 64
_HOLD_NONE = (np.ndarray, np.generic, int, float, complex, str, bytes, type, ModuleType, FunctionType)


def with_numpy_rules(function: FunctionType, target: Callable[..., Any]) -> Callable[..., Any]:
    """`target` does what `function` does, partly in Python. There, Dask arrays will act as NumPy arrays."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if "dask.array" not in sys.modules:
            return target(*args, **kwargs)
        from fuseir.chunked.tracked import tracking

        with tracking(_dask_arrays([*args, *kwargs.values(), *_outer_variables(function)])):
            return target(*args, **kwargs)

    return call


def _outer_variables(function: FunctionType) -> Iterator[Any]:
    yield from map(function.__globals__.get, function.__code__.co_names)
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def _dask_arrays(values: list[Any]) -> Iterator[Any]:
    """The nearest first. It runs on each call, so it looks at few objects; compiled code finds those that it reads."""
    for value in values:
        if value is None or issubclass(type(value), _HOLD_NONE):
            continue
        if is_dask_array(value):
            yield value
        elif len(values) < _MOST_OBJECTS:
            values += itertools.islice(_contents(value), _MOST_ITEMS)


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
