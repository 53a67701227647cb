"""`pdf`, `cdf` and their kin: SciPy's rules for location, scale, support and parameters that are not valid."""

from __future__ import annotations

import inspect
import math
import operator
import sys
from functools import partial, reduce
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Trace
from fuseir.frontend.library.distributions import Family, Formula
from fuseir.frontend.library.table import with_derivatives

_CONTINUOUS = {"pdf": "x", "logpdf": "x", "cdf": "x", "sf": "x", "logcdf": "x", "logsf": "x", "ppf": "q", "isf": "q"}
_DISCRETE = dict.fromkeys(("pmf", "logpmf", "cdf", "sf"), "k")


def methods_of(family: Family) -> dict[str, str]:
    """Those that compile, each with the name of its first parameter."""
    known = _DISCRETE if family.is_discrete else _CONTINUOUS
    return {name: point for name, point in known.items() if point != "q" or getattr(family, name)}


def bound(trace: Trace, family: Family, first: list[str], args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments named in `first`, the shapes, the location, and the scale if it has one."""
    parameter = partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    optional = [parameter("loc", default=0), parameter("scale", default=1)][: 2 - family.is_discrete]
    try:
        given = inspect.Signature([*map(parameter, first + family.shapes.split()), *optional]).bind(*args, **kwargs)
    except TypeError as mismatch:
        trace.unsupported(f"this use of a distribution: {mismatch}")
    given.apply_defaults()
    return list(given.args)


def call(family: Family, method: str, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
    arrays: list[Any] = [trace.array(x) for x in bound(trace, family, [methods_of(family)[method]], args, kwargs)]
    if any(x.element.kind == "c" for x in arrays):
        trace.unsupported("a distribution of complex numbers")
    point, *shapes = arrays[: 1 + len(family.shapes.split())]
    loc, *scale = arrays[1 + len(shapes) :]
    conditions = [family.valid(*shapes)] if family.valid else [each > 0 for each in shapes]
    is_valid = reduce(operator.and_, conditions + [each > 0 for each in scale])
    if family.is_discrete:
        standard = point - loc
        found = _discrete(family, method, standard, shapes, is_valid)
    elif method in ("ppf", "isf"):
        standard = point
        found = _quantile(family, method, point, shapes) * scale[0] + loc
    else:
        standard = ((point - loc) / scale[0]).astype(float)
        found = _continuous(family, method, standard, shapes, scale[0], is_valid)
    return trace.result(trace.array(np.where(is_valid & (standard == standard), found, math.nan), float).value)


def _density(family: Family, is_logarithm: bool, x: Any, shapes: list[Any], is_needed: Any) -> Any:
    if family.ufunc and not is_logarithm:
        ufunc = getattr(sys.modules.get("scipy.special._ufuncs"), family.ufunc, None)
        if not isinstance(ufunc, np.ufunc) or ufunc.nin != 1 + len(shapes):
            Trace.of(x).unsupported("this density with the installed version of SciPy")
        found = ufunc(np.where(is_needed, x, math.nan), *shapes)  # it may raise for the other points
        return with_derivatives(found, np.exp(_density(family, True, x, shapes, is_needed)).astype(found.dtype))
    if formula := family.logpdf if is_logarithm else family.pdf:
        return formula(x, *shapes)
    return (np.log if is_logarithm else np.exp)(_density(family, not is_logarithm, x, shapes, is_needed))


def _log_of_tail(tail: Formula, other: Formula, *args: Any) -> Any:
    found = tail(*args)
    return np.where(found < 0.5, np.log(found), np.log1p(-other(*args)))


def _continuous(family: Family, method: str, x: Any, shapes: list[Any], scale: Any, is_valid: Any) -> Any:
    (low, high), is_logarithm = family.support, method.startswith("log")
    none, whole = (-math.inf, 0.0) if is_logarithm else (0.0, 1.0)
    if method.endswith("pdf"):
        is_inside = (low < x) & (x < high) if family.is_open else (low <= x) & (x <= high)
        density = _density(family, is_logarithm, x, shapes, is_inside & is_valid)
        density = density - np.log(scale) if is_logarithm else density / scale
        return density if low == -high else np.where(is_inside, density, none)
    is_left = method.endswith("cdf")
    tails = (family.cdf, family.sf) if is_left else (family.sf, family.cdf)
    found = (getattr(family, method) or partial(_log_of_tail, *tails))(x, *shapes)
    return np.where(x <= low, none if is_left else whole, np.where(x >= high, whole if is_left else none, found))


def _quantile(family: Family, method: str, q: Any, shapes: list[Any]) -> Any:
    first, last = family.support[:: 1 if method == "ppf" else -1]
    ends = np.where(q == 0, first, np.where(q == 1, last, math.nan))
    return np.where((q > 0) & (q < 1), getattr(family, method)(q, *shapes), ends)


def _discrete(family: Family, method: str, k: Any, shapes: list[Any], is_valid: Any) -> Any:
    low, high = family.support[0], family.upper_end(*shapes) if family.upper_end else family.support[1]
    if method.endswith("pmf"):
        is_inside, is_logarithm = (k >= low) & (k <= high) & (np.floor(k) == k), method == "logpmf"
        mass = _density(family, is_logarithm, k, shapes, is_inside & is_valid)
        return np.where(is_inside, mass, -math.inf if is_logarithm else 0)
    found = getattr(family, method)(np.floor(k), *shapes)
    return np.where(k < low, float(method == "sf"), np.where(k >= high, float(method == "cdf"), found))
