"""Arrays that are more than numbers: mapped files, records, times, and the objects of pandas and xarray.

An adapter's file is loaded when a trace first meets its kind.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from fuseir.frontend import library
from fuseir.frontend.arrays import Array, Method
from fuseir.frontend.model.adapted import answering
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Source
from fuseir.frontend.model.values import UNBOUND, Choice
from fuseir.frontend.python import builtin, operators

_NUMPYS = (np.ndarray, np.recarray, np.void, np.record, np.datetime64, np.timedelta64)
# By the name of a class: its package, the first version whose rules the adapter follows, and the adapter.
_LABELLED = {
    "Series": ("pandas", (3, 0), "series"),
    "DataFrame": ("pandas", (3, 0), "frames"),
    "DataArray": ("xarray", (2025, 11), "data_arrays"),
    "Dataset": ("xarray", (2025, 11), "data_arrays"),
}
# The functions that make an array of a given dtype, each with the position of that argument.
_MAKERS = {id(each): 1 for each in (np.zeros, np.empty, np.array, np.asarray, np.ndarray.astype, np.ndarray.view)}
_MAKERS[id(np.full)] = 2
_name_of = vars(type)["__name__"].__get__


def _adapter(name: str) -> Any:
    return import_module(f"{__name__}.{name}")


def _for_dtype(dtype: np.dtype[Any]) -> str | None:
    return "records" if dtype.names else "times" if dtype.kind in "mM" and dtype.isnative else None


def _for_labelled(cls: type) -> str | None:
    package, oldest, adapter = _LABELLED.get(_name_of(cls), ("", (), ""))
    if not (module := sys.modules.get(package)) or vars(module).get(_name_of(cls)) is not cls:
        return None
    return adapter if tuple(map(int, module.__version__.split(".")[:2])) >= oldest else None


def is_labelled_array(value: Any) -> bool:
    return _name_of(type(value)) in ("Series", "DataArray") and bool(_for_labelled(type(value)))


def load(ev: Evaluation, real: Any, origin: Source) -> Any:
    """The value for an object from outside, or None if no adapter takes it."""
    cls = type(real)
    is_numpys = type(cls) is type and cls in _NUMPYS
    if not (name := "mapped" if cls is np.memmap else _for_dtype(real.dtype) if is_numpys else _for_labelled(cls)):
        return None
    ev.outside.guard_type(origin, cls)
    return _adapter(name).load(ev, real, origin)


def call(ev: Evaluation, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call that takes or makes an adapted value. UNBOUND for any other."""
    if type(function) is Method and type(function.receiver) is Array:
        name = getattr(function.implementation, "name", "").partition(".")[2]
        function, args = getattr(np.ndarray, name, None), (function.receiver, *args)
    if function is np.datetime64 or function is np.timedelta64:
        return _adapter("times").scalar(ev, function, *args, **kwargs)
    if (at := _MAKERS.get(id(function))) and (dtype := _dtype([*args[at:], kwargs.get("dtype")][0])) is not None:
        options = {key: value for key, value in kwargs.items() if key != "dtype"}
        if (adapter := _for_dtype(dtype)) and not options and len(args) <= at + 1:
            return _adapter(adapter).make(ev, function, dtype, *args[:at])
    if not ev.has_adapted or (value := answering((args, kwargs))) is None:
        return UNBOUND
    if issubclass(type(function), type) and (adapter := _for_labelled(function)):
        return _adapter(adapter).construct(ev, *args, **kwargs)
    is_xarrays = (xarray := sys.modules.get("xarray")) and function is xarray.where
    if builtin.lookup(function) or not (type(function) is np.ufunc or library.lookup(function) or is_xarrays):
        return UNBOUND
    if getattr(function, "__module__", None) == "_operator" and (name := function.__name__.strip("_"))[0] != "i":
        return (operators.binary if len(args) == 2 else operators.unary)(ev, name, *args)
    if choice := next(((at, each) for at, each in enumerate(args) if type(each) is Choice), None):
        before, after = args[: choice[0]], args[choice[0] + 1 :]
        return ev.split(choice[1], lambda option: ev.call(function, *before, option, *after, **kwargs), *args)
    return value.take_call(function, args, kwargs)


def _dtype(given: Any) -> np.dtype[Any] | None:
    """If it may be one for an adapter. NumPy's own call reports a bad one."""
    try:
        return np.dtype(given) if isinstance(given, (str, list, np.dtype)) else None
    except (TypeError, ValueError):
        return None
