"""Lets NumPy itself judge the arguments of a call, by making it on arrays of one element.

That shows what depends on types and options alone: a `TypeError`, a bad axis, a deprecation, a result's dtype.
Any other error may come from the made-up sizes and values, and shows nothing.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseir.frontend.arrays import Array, Number, Scalar, StandIn, Trace

_LARGEST_INT = 8  # a larger one may be a size
_PLAIN_SCALARS = {int, float, Number, Scalar, type, np.ufunc}
_warned: dict[Any, Any] = {}  # Python's record of the warnings that were shown


class Rehearsal(NamedTuple):
    result: Any = None
    error: Exception | None = None
    warned: Sequence[warnings.WarningMessage] = ()

    def report(self, trace: Trace) -> None:
        """Raise and warn as the real call would."""
        if isinstance(self.error, TypeError | np.exceptions.AxisError):
            with trace.asking_numpy():
                raise self.error
        if isinstance(self.error, AttributeError):
            trace.unsupported(f"a call that NumPy refuses ({self.error})")
        place = trace.graph.location
        file, line = (place.file, place.line) if place else ("<unknown>", 0)
        # Python shows deprecations only in the main script.
        module = "__main__" if file == getattr(sys.modules["__main__"], "__file__", None) else file.removesuffix(".py")
        for each in self.warned:
            if not issubclass(each.category, RuntimeWarning):
                warnings.warn_explicit(each.message, each.category, file, line, module, _warned.setdefault(file, {}))

    def has_types_of(self, result: Any) -> bool:
        return self.error is not None or _have_one_dtype(result, self.result)


def _have_one_dtype(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return all(map(_have_one_dtype, ours, theirs))
    if isinstance(ours, Array | Scalar) and isinstance(theirs, np.ndarray):
        return bool(ours.dtype == theirs.dtype) and theirs.dtype.metadata is None
    # `np.longlong` is not `np.int64`, though their dtypes are equal.
    return not (isinstance(ours, Scalar) and isinstance(theirs, np.generic)) or ours.python_type is type(theirs)


def is_ordinary(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call is of the common kind, which is not worth the time of a rehearsal."""
    for name, value in kwargs.items():
        if type(value) is not {"axis": int, "keepdims": bool}.get(name):
            return False
    # A scalar has no axes for another argument to name.
    return all(map(_is_plain, args)) and not (args and type(args[0]) is Scalar and (kwargs or int in map(type, args)))


def _is_plain(x: Any) -> bool:
    if isinstance(x, Array):
        return x.rank > 0 and x.dtype.isnative and x.dtype != np.uint64  # which some refuse as an index or a count
    if type(x) is list:
        return bool(x) and all(isinstance(item, Array) and _is_plain(item) for item in x)
    return bool(x) and all(map(_is_plain, x)) if type(x) is tuple else type(x) in _PLAIN_SCALARS


class _NoSampleError(Exception):
    """Handing this argument to NumPy could run the program's own code."""


def rehearse(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Rehearsal | None:
    try:
        args, kwargs = list(map(_sample, args)), {name: _sample(value) for name, value in kwargs.items()}
    except _NoSampleError:
        return None
    return _attempt(function, args, kwargs)


def warn_like(trace: Trace, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """For a deprecated use that the call's own rehearsal would not show. A later NumPy may refuse it."""
    (rehearsal := _attempt(function, args, kwargs)).report(trace)
    if rehearsal.error:
        with trace.asking_numpy():
            raise rehearsal.error


def _attempt(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Rehearsal:
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            return Rehearsal(function(*args, **kwargs), None, warned)
        except Exception as error:
            return Rehearsal(None, error, warned)


def _sample(x: Any) -> Any:
    if isinstance(x, Array) or (type(x) is np.ndarray and x.dtype.kind in "biufc"):
        # Zero is a valid index, and one is a valid divisor.
        return (np.zeros if x.dtype.kind in "iu" else np.ones)((1,) * x.ndim, x.dtype)
    if isinstance(x, Number) and x.element.kind == "i":
        return _sample(0 if x.symbolic is None else x.trace.hint(x.symbolic) or 0)
    if isinstance(x, StandIn):
        return x.python_type(x.element.kind not in "iu")
    if type(x) in (list, tuple):
        return type(x)(map(_sample, x))
    if type(x) is int or (isinstance(x, np.integer) and not isinstance(x, np.timedelta64)):
        return type(x)(_LARGEST_INT) if _LARGEST_INT < x < 2**63 else type(x)(max(int(x), -_LARGEST_INT))
    if type(x) in (float, complex) or isinstance(x, np.inexact):
        return type(x)(1)
    if type(x) in (bool, np.bool_, str, bytes, type, np.ufunc) or x is None or x is ... or isinstance(x, np.dtype):
        return x
    raise _NoSampleError
