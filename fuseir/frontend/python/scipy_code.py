"""Calls into SciPy's Python code. It is traced as the program's own is, but never split: a refusal breaks at the call.

Its array-API helpers are traced too, and lead to NumPy as they do in Python. So none of their names is needed here.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import TYPE_CHECKING, Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.adapted import as_data
from fuseir.frontend.model.constants import as_constant, is_constant, same_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.guards import Computed, Known, Test
from fuseir.frontend.model.outside import is_scipys
from fuseir.frontend.model.values import Builtin, Closure, Instance, Opaque, Operations, Partial
from fuseir.frontend.python import library_calls
from fuseir.frontend.syntax.source import definition_of

if TYPE_CHECKING:
    from fuseir.frontend.library.distributions import Family

# A NaN spreads through these by itself. For each: how many samples it takes, and its own options.
_STATISTICS = {
    "gmean": (1, ()),
    "entropy": (2, ("base",)),
    "skew": (1, ("bias",)),
    "kurtosis": (1, ("fisher", "bias")),
    "sem": (1, ("ddof",)),
}
_settings = operator.attrgetter("a", "b", "badvalue")


def call(ev: Evaluation, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """`function` is one that `is_scipys` accepts."""
    if type(function) is not FunctionType:
        return _call_cached(function, args, kwargs)
    name = function.__name__
    if args and (family := _family_of(ev, args[0])) and getattr(args[0].cls, name, None) is function:
        return _call_method(ev, family, name, args[1:], kwargs)
    place, function = ev.graph.location, _without_nan_policy(ev, function, args, kwargs)
    try:
        definition = definition_of(function.__code__, function.__globals__).at(place)
        return ev.call(Closure(ev.call, definition, function, ev.outside.known(function)), *args, **kwargs)
    except UnsupportedError as refusal:
        if type(refusal) is UnsupportedError and not is_scipys(ev.frame.function.real):
            message = f"a call of {name} cannot be compiled ({refusal.message})"
            raise UnsupportedError(message, place) from None
        raise


def _without_nan_policy(ev: Evaluation, function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """SciPy's wrapper for axes and NaNs cannot be traced. This skips it where it would change nothing."""
    known = _STATISTICS.get(function.__name__)
    if not known or getattr(sys.modules.get("scipy.stats"), function.__name__, None) is not function:
        return function
    most, options = known
    samples = [x for x in args if type(x) is Array and x.element.kind == "f" and x.rank in (1, 2)]
    is_plain = 0 < len(samples) == len(args) <= most and kwargs.keys() <= {"axis", *options}
    if is_plain and type(kwargs.get("axis", 0)) is int and ev.trace.same_dims(samples[0].dims, samples[-1].dims):
        is_plain = all(ev.trace.decide(extent - 2) for extent in samples[0].dims)
        return getattr(function, "__wrapped__", function) if is_plain else function
    return function


def _call_cached(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """SciPy itself takes it to depend on its arguments alone."""
    found = in_python(function, *map(as_constant, args), **{name: as_constant(x) for name, x in kwargs.items()})
    if not is_constant(found):
        raise UnsupportedError(f"a call of {function.__name__} cannot be compiled")
    return found


# Distributions. SciPy's code for them packs the valid points, which neither fuses nor has derivatives.


def _family_of(ev: Evaluation, value: Any) -> Family | None:
    stats = sys.modules.get("scipy.stats")
    bases = (stats.rv_continuous, stats.rv_discrete) if stats else ()
    if not (isinstance(value, Instance) and value.origin and issubclass(value.cls, bases)):
        return None
    from fuseir.frontend.library.distributions import FAMILIES

    for name, family in FAMILIES.items():
        if type(usual := getattr(stats, name)) is value.cls and same_constant(_settings(value.real), _settings(usual)):
            settings = Computed(_settings, (value.origin,))
            ev.outside.guard(settings, Test.EQUALS, Known(_settings(usual)), f"the support of {value.origin.label}")
            return family
    return None


def _call_method(ev: Evaluation, family: Family, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    from fuseir.frontend.library import distribution_methods

    if name in ("__call__", "freeze"):
        distribution_methods.bound(ev.trace, family, [], args, kwargs)
        return Frozen(family, tuple(args), kwargs)
    if name not in distribution_methods.methods_of(family):
        raise UnsupportedError(f"the method {name} of this distribution cannot be compiled")
    args, kwargs = as_data(tuple(args)), {key: as_data(value) for key, value in kwargs.items()}
    return library_calls.apply(ev, functools.partial(distribution_methods.call, family, name, ev.trace), args, kwargs)


@dataclass(eq=False)
class Frozen(Opaque):
    """A distribution with its parameters, made during the trace."""

    family: Family
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def describe(self) -> str:
        return "a frozen distribution"

    def attribute(self, ev: Operations, name: str) -> Any:
        if name not in ("pdf", "logpdf", "pmf", "logpmf", "cdf", "sf", "logcdf", "logsf", "ppf", "isf"):
            return super().attribute(ev, name)
        return Partial(Builtin(_call_frozen), (self, name))

    def references(self) -> tuple[Any, ...]:
        return *self.args, *self.kwargs.values()


def _call_frozen(ev: Evaluation, frozen: Frozen, name: str, /, *point: Any) -> Any:
    if len(point) != 1:
        raise UnsupportedError(f"this call of {name} cannot be compiled")
    return _call_method(ev, frozen.family, name, (*point, *frozen.args), frozen.kwargs)
