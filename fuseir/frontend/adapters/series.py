"""pandas' `Series`, where it holds a NumPy array."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fuseir.errors import UnsupportedError
from fuseir.frontend.adapters import labelled
from fuseir.frontend.adapters.arguments import operator_named
from fuseir.frontend.adapters.labelled import Coordinate, Labelled, Labels, common_name, fingerprint
from fuseir.frontend.arrays import Array, Scalar, StandIn
from fuseir.frontend.library.operators import UFUNCS
from fuseir.frontend.model.adapted import Adapted, Rebuilding
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Builtin, Choice, Operations, Partial, Span, as_index, kind_of
from fuseir.frontend.python import containers, operators
from fuseir.frontend.regions import branches

_DTYPES = {np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)} | set(map(np.dtype, "?fd"))
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# pandas gives these ufuncs the rules of its operators.
_OPERATORS = {ufunc: function.__name__.strip("_") for function, ufunc in UFUNCS.items()}


def attrs_of(real: Any) -> Hashable:
    """Their fingerprint. None if it has flags that its results would inherit."""
    return fingerprint(real.attrs) if real.flags.allows_duplicate_labels else None


def _kind(real: Any) -> Hashable:
    return real.dtype.str if isinstance(real.dtype, np.dtype) else None, attrs_of(real)


def load(ev: Evaluation, real: Any, origin: Source) -> Series | None:
    if None in (kind := _kind(real)) or not (real.dtype in _DTYPES or real.dtype.kind in "mM"):  # type: ignore[operator]
        return None
    ev.outside.guard(Computed(_kind, (origin,)), Test.EQUALS, kind, f"the dtype or attrs of {origin.label}")
    values = ev.outside.load(real.to_numpy(), Computed(pd.Series.to_numpy, (origin,), label=origin.label))
    return Series(ev, labels_for(origin, origin.attribute("name"), real.attrs), {"values": values})


def labels_for(owner: Source, name: Source | None, attrs: dict[Any, Any]) -> Labels:
    """With the index of `owner`."""
    index = Coordinate("index", ("index",), True, owner)
    return Labels(index.dims, (index,), frozenset([name] if name else []), copy.deepcopy(attrs))


def construct(ev: Evaluation, data: Any = None, index: Any = None, *rest: Any, name: Any = None, **more: Any) -> Series:
    """A call of `pd.Series`."""
    is_vector = isinstance(data, Array) and data.rank == 1 and data.dtype in _DTYPES
    if rest or more or not (is_vector and isinstance(index, Index) and is_constant(name)):
        raise UnsupportedError("this call of pd.Series cannot be compiled")
    if not ev.trace.same_dims(data.dims, [ev.trace.size(index.length())]):
        raise index.refusal("values of another length than")
    return Series(ev, labels_for(index.owner, ev.outside.known(name), {}), {"values": data.copied()})


def _rebuilt(values: Any, owner: Any, names: Sequence[Hashable], attrs: dict[Any, Any]) -> Any:
    # A read-only array is an argument's, and pandas would not know that it is shared.
    made = pd.Series(values, owner.index, name=common_name(names), copy=not values.flags.writeable)
    made.attrs = copy.deepcopy(attrs) if attrs else attrs
    return made


@dataclass(eq=False)
class Series(Labelled):
    column: tuple[Source, Any] | None = None  # of a frame from outside, with the values that it had there

    def describe(self) -> str:
        return "a Series"

    def python_type(self, ev: Operations) -> Any:
        return pd.Series

    @property
    def owner(self) -> Source:
        return self.labels.coordinates[0].owner

    def sample(self, name: str) -> Any:
        sample = pd.Series(np.ones(1, self.values.dtype), name=name)
        sample.attrs = self.labels.attrs
        return sample

    def labels_of(self, sample: Any) -> tuple[tuple[Hashable, ...], Iterable[Hashable]]:
        return self.labels.dims, self.labels.dims

    @staticmethod
    def have_alike(one: Any, other: Any, coordinate: Hashable) -> bool:
        return bool(one.index.identical(other.index))

    @staticmethod
    def holds(dtype: Any) -> bool:
        return dtype in _DTYPES

    def as_data(self) -> Any:
        view = containers.get_item(self.ev, self.values, ...)
        for array in [view] if isinstance(view, Array) else view.members():
            array.writeable = False
        return view

    def items(self) -> Span | tuple[Any, ...]:
        if not isinstance(self.values, Array):
            raise self.refusal("a loop over")
        values, trace = self.values, self.ev.trace
        return Span(trace.size(0), values.length(), 1, lambda at: values[trace.number(at)].item())

    def attribute(self, ev: Operations, name: str) -> Any:
        if name in ("iloc", "iat") and isinstance(self.values, Array):
            return Positions(self.ev, self)
        if name == "to_numpy" and isinstance(self.values, Array):
            return Partial(Builtin(_to_numpy), (self,))
        return Index(self.ev, self.owner, self) if name == "index" else super().attribute(ev, name)

    def method(self, name: str) -> Callable[..., Any] | None:
        # With other types, the result's may depend on the values.
        found = _METHODS.get(name) if self.values.dtype == np.float64 or name in _OF_ANY_TYPE else None
        return found and (found if name in _TO_A_NUMBER else labelled.elementwise(name, found))

    def operate(self, name: str, operands: Sequence[Any], in_place: bool = False) -> Any:
        if name in ("matmul", "divmod") or not isinstance(self.values, Array):
            return super().operate(name, operands)
        result = self.follow(operator_named(name), lambda *values: self._computed(name, *values), operands, {})
        if not in_place or not isinstance(target := operands[0], (Series, Array)):
            return result
        if isinstance(target, Array) or isinstance(result, Choice) or id(target) in self.ev.outside.origins:
            raise self.refusal("this change in place with")
        self.ev.state.before_change(target)
        target.state["values"] = result.values
        return target

    def _computed(self, name: str, *values: Any) -> Any:
        ev = self.ev
        if len(values) == 1:
            return operators.unary(ev, "invert" if name == "neg" and values[0].dtype == bool else name, values[0])
        if name in ("and", "or", "xor"):
            if not all(isinstance(each, Array) and each.dtype == bool for each in values):
                raise self.refusal("a bitwise operator on")
        elif name not in _COMPARISONS:  # a NumPy scalar is as weak as Python's
            values = tuple(ev.trace.lift(x).item() if isinstance(x, (Scalar, np.generic)) else x for x in values)
        result = operators.binary(ev, name, *values)
        # A zero among the divisors makes doubles of the whole result.
        may_change = name in ("floordiv", "mod") and result.dtype != np.float64
        if may_change and not (kind_of(values[1]) and branches.truth(ev, values[1], specialise=True) is True):
            raise self.refusal("a division that may change the type of")
        return result

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function in labelled.OF_THE_VALUES:
            return self.call_on_values(function, args, kwargs)
        if type(function) is np.ufunc and len(args) == function.nin and not kwargs and not function.signature:
            if function in _OPERATORS:
                return self.operate(_OPERATORS[function], args)
            return self.follow(function, self.ev.native(function), args, {})
        if (name := labelled.REDUCTIONS.get(function)) and len(args) == 1 and args[0] is self and not kwargs:
            return self.ev.call(self.attribute(self.ev, name), **({"ddof": 0} if name in ("std", "var") else {}))
        if function in (np.clip, np.round) and args[0] is self and not kwargs:
            return self.ev.call(self.attribute(self.ev, function.__name__), *args[1:])
        return super().take_call(function, args, kwargs)

    def rebuilding(self) -> Rebuilding:
        if self.column and self.column[1] is self.values:
            return pd.Series.copy, [self.column[0], False]
        attrs = self.ev.outside.known(self.labels.attrs)
        return _rebuilt, [self.values, self.owner, tuple(self.labels.name_sources), attrs]


@dataclass(eq=False)
class Index(Adapted):
    """It can only label another Series."""

    owner: Source
    holder: Adapted

    def describe(self) -> str:
        return "an index of pandas"

    def length(self) -> Any:
        return self.holder.length()

    def items(self) -> Span | tuple[Any, ...]:
        raise self.refusal("a loop over")

    def rebuilding(self) -> Rebuilding:
        return operator.attrgetter("index"), [self.owner]


@dataclass(eq=False)
class Positions(Adapted):
    """`iloc` or `iat`."""

    series: Series

    def describe(self) -> str:
        return "the positions of a Series"

    def get_item(self, key: Any) -> Any:
        if not ((kind := kind_of(as_index(key))) and kind.dtype.kind in "iu"):
            return super().get_item(key)
        return containers.get_item(self.ev, self.series.values, key)

    def references(self) -> Iterable[Any]:
        return (self.series,)


def _to_numpy(ev: Operations, series: Series, /, dtype: Any = None, copy: Any = False, **options: Any) -> Any:
    if options or type(copy) is not bool:
        raise series.refusal("to_numpy with these options, of")
    return ev.call(np.array if copy else np.asarray, series.as_data(), dtype)


# Methods, on the values


def _real(value: Any) -> Any:
    """Any other value would make a Series of objects, or mean something else."""
    kind = kind_of(value)
    if (value.dtype.kind if isinstance(value, Array) else kind.dtype.kind if kind else "O") not in "iuf":
        raise UnsupportedError("this argument of a method of a Series cannot be compiled")
    return value


def _where(x: Array, cond: Any, other: Any = np.nan) -> Any:
    if not (isinstance(cond, Array) and cond.dtype == bool):
        raise UnsupportedError("a condition that is not an array of bools cannot be compiled")
    return np.where(cond, x, _real(other))


def _clip(x: Any, lower: Any = None, upper: Any = None) -> Any:
    """A bound that is NaN is no bound, and bounds in the wrong order are swapped."""
    if any(isinstance(each, Array) for each in (lower, upper)):
        raise UnsupportedError("clipping a Series to an array cannot be compiled")
    low, high = (x.trace.lift(np.nan if each is None else _real(each)) for each in (lower, upper))
    low, high = np.where(high < low, high, low), np.where(high < low, low, high)
    return np.where(x < low, low, np.where(x > high, high, x))


def _shift(x: Any, periods: Any = 1) -> Any:
    if not (count := operator.index(periods)):
        return x.copy()
    shifted = np.full_like(x, np.nan)
    later, earlier = slice(abs(count), None), slice(-abs(count))
    shifted[later if count > 0 else earlier] = x[earlier if count > 0 else later]
    return shifted


def _reduction(compute: Callable[..., Any], gives_pythons_nan: bool = False) -> Callable[..., Any]:
    """It skips NaN. `compute` takes the values and how many of them count."""

    def method(series: Series) -> Any:
        ev, x = series.ev, series.values
        if (x.dtype.kind == "f" and x.dtype != np.float64) or not ev.trace.decide(x.length() - 1):
            raise series.refusal("this reduction of")
        ev.labelled_operations += 1
        if x.dtype.kind != "f":
            return compute(x, x.size)
        count = np.sum(x == x)
        result = compute(x, count)
        return branches.branch(ev, count > 0, lambda: result, lambda: np.nan) if gives_pythons_nan else result

    return method


def _total(x: Any) -> Any:
    return np.sum(np.where(x == x, x, 0.0) if x.dtype.kind == "f" else x)


def _variance(series: Series, *, ddof: Any = 1) -> Any:
    def compute(x: Any, count: StandIn) -> Any:
        squares = np.where(x == x, (_total(x) / count - x) ** 2, 0.0)
        return np.where(count > _real(ddof), np.sum(squares) / (count - ddof), np.nan)[()]

    return _reduction(compute)(series)


_METHODS: dict[str, Callable[..., Any]] = {
    **labelled.METHODS,
    "isna": labelled.METHODS["isnull"],
    "notna": labelled.METHODS["notnull"],
    "abs": lambda x: abs(x),
    "copy": lambda x: x.copy(),
    "astype": lambda x, dtype: x.astype(dtype if np.dtype(dtype).kind == "f" or x.dtype.kind != "f" else object),
    "fillna": lambda x, value: _where(x, x == x, value) if kind_of(value) else _real(None),
    "where": _where,
    "mask": lambda x, cond, other=np.nan: _where(x, ~cond if isinstance(cond, Array) else None, other),
    "clip": _clip,
    "between": lambda x, left, right: (x >= _real(left)) & (x <= _real(right)),
    "shift": _shift,
    "diff": lambda x, periods=1: x - _shift(x, periods),
    "cumsum": lambda x: np.where(x == x, np.cumsum(np.where(x == x, x, 0.0)), np.nan),
    "sum": _reduction(lambda x, count: _total(x)),
    "mean": _reduction(lambda x, count: _total(x.astype(np.float64)) / count, gives_pythons_nan=True),
    "min": _reduction(lambda x, count: np.fmin.reduce(x)),
    "max": _reduction(lambda x, count: np.fmax.reduce(x)),
    "any": lambda series: np.any(series.values != 0 if series.values.dtype.kind != "f" else abs(series.values) > 0),
    "all": lambda series: np.all(series.values != 0),
    "var": _variance,
    "std": lambda series, *, ddof=1: np.sqrt(_variance(series, ddof=ddof)),
}
_OF_ANY_TYPE = {"isna", "isnull", "notna", "notnull", "abs", "copy", "astype", "between"}
_OF_ANY_TYPE |= {"sum", "mean", "min", "max", "any", "all"}
_TO_A_NUMBER = {*labelled.REDUCTIONS.values(), "any", "all"}
