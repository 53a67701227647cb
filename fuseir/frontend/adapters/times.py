"""`datetime64` and `timedelta64`, as arrays and as scalars. Only the front end knows their unit."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.adapters.arguments import operator_named
from fuseir.frontend.adapters.time_units import LOOPS, NAT, converted, from_floats, where
from fuseir.frontend.arrays import Array, Scalar, StandIn
from fuseir.frontend.library.operators import UFUNCS
from fuseir.frontend.model.adapted import Adapted, Rebuilding, adapted_in, as_data
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import in_python
from fuseir.frontend.model.guards import Computed, Source, Test
from fuseir.frontend.model.values import Choice, Operations, Partial, kind_of
from fuseir.frontend.python import containers, objects

_OF_THE_TICKS = {"shape", "ndim", "size", "itemsize", "nbytes"}
# These only move the elements of their first argument, or leave them unset.
_MOVING = {
    *("asarray", "asanyarray", "array", "ascontiguousarray", "copy", "reshape", "ravel", "flatten", "squeeze"),
    *("transpose", "swapaxes", "moveaxis", "expand_dims", "broadcast_to", "flip", "roll", "repeat", "tile", "take"),
    *("zeros_like", "empty_like", "min", "amin"),
}
_JOINING = {"concatenate", "stack", "hstack", "vstack"}
# NumPy sorts NaT last, and it wins a maximum. One less than each tick has that order, since the lowest wraps around.
_ORDERING = {"max", "amax", "sort"}
_LOCATING = {"argmax", "argsort"}
_THE_PRESENT = ("now", "today", b"now", b"today")


def _ticks_of(real: Any) -> Any:
    return real.view(np.int64)


def _as_times(ticks: Any, dtype: np.dtype[Any]) -> Any:
    return ticks.view(dtype)


def load(ev: Evaluation, real: Any, origin: Source) -> Times | None:
    if type(real) is np.recarray:
        return None
    ev.outside.guard(origin.attribute("dtype"), Test.EQUALS, real.dtype, f"the dtype of {origin.label}")
    return Times(ev, ev.outside.load(_ticks_of(real), Computed(_ticks_of, (origin,), label=origin.label)), real.dtype)


def _is_literal(value: Any) -> bool:
    """Whether NumPy makes the same times of it on every call."""
    if isinstance(value, (list, tuple)):
        return all(map(_is_literal, value))
    return is_constant(value) and not (isinstance(value, (str, bytes)) and value.strip().lower() in _THE_PRESENT)


def _constant(ev: Evaluation, real: Any) -> Times:
    return Times(ev, ev.trace.lift(_ticks_of(real)), real.dtype)


def _as(ev: Evaluation, dtype: np.dtype[Any], value: Any) -> Times:
    """As `np.asarray`, but a scalar stays one. A `dtype` without a unit takes that of the times."""
    if isinstance(value, Times) and value.dtype.kind == dtype.kind:
        is_generic = np.datetime_data(dtype)[0] == "generic"
        return value if is_generic else Times(ev, converted(value.ticks, value.dtype, dtype), dtype)
    if _is_literal(value):
        return _constant(ev, in_python(np.asarray, value, dtype)[()])
    if isinstance(value, StandIn) and value.element.kind in "iu" and str(dtype) != "datetime64":
        return Times(ev, ev.trace.result(value.value_as(ev.trace.element_type(np.int64)), _order_of(value)), dtype)
    raise UnsupportedError(f"a conversion of this value to {dtype} cannot be compiled")


def _order_of(value: StandIn) -> Any:
    return value.order if isinstance(value, Array) else None


def _assigned(ev: Evaluation, dtype: np.dtype[Any], value: Any) -> Any:
    """The ticks that an array of `dtype` gets. NumPy is stricter with a scalar than with an array."""
    if isinstance(value, Times) and not np.can_cast(value.dtype, dtype, "same_kind"):
        raise value.refusal(f"a conversion to {dtype} of")
    if (times := _as(ev, dtype, value)).dtype != dtype:
        raise UnsupportedError("an assignment to times that have no unit cannot be compiled")
    return times.ticks


def scalar(ev: Evaluation, cls: Any, *args: Any) -> Times:
    """A call of `np.datetime64` or `np.timedelta64`."""
    if _is_literal(args):
        return _constant(ev, in_python(cls, *args))
    if len(args) != 2 or not _is_literal(args[1]):
        raise UnsupportedError(f"this call of np.{cls.__name__} cannot be compiled")
    dtype = in_python(cls, 0, args[1]).dtype
    if not isinstance(ticks := _assigned(ev, dtype, args[0]), Scalar) or isinstance(args[0], Array):
        raise UnsupportedError(f"np.{cls.__name__} of an array cannot be compiled")
    return Times(ev, ticks, dtype)


def make(ev: Evaluation, function: Any, dtype: np.dtype[Any], first: Any, *rest: Any) -> Times:
    """A call that is given a dtype of times."""
    first = first.as_data() if isinstance(first, Adapted) and function in (np.array, np.asarray) else first
    if isinstance(first, Adapted) and not isinstance(first, Times):
        raise first.refusal("making times of")
    if function in (np.zeros, np.empty, np.full):
        return Times(ev, ev.call(function, first, *(_assigned(ev, dtype, each) for each in rest), np.int64), dtype)
    if function is np.ndarray.view:
        return Times(ev, ev.call(function, first.ticks if isinstance(first, Times) else first, np.int64), dtype)
    if isinstance(first, Array) and first.element.kind == "f" and function is np.ndarray.astype:
        first = where(np.isnan(first), NAT, from_floats(first))
    times = _as(ev, dtype, first)
    if function is np.asarray and isinstance(first, Times) and first.has_identity and first.dtype == times.dtype:
        return first
    stays_scalar = function is np.ndarray.astype and isinstance(first, Times) and not first.has_identity
    return times if stays_scalar else replace(times, ticks=ev.call(np.array, times.ticks))


@dataclass(eq=False)
class Times(Adapted):
    ticks: Any  # an array or a scalar
    dtype: np.dtype[Any]

    @property
    def has_identity(self) -> bool:
        return isinstance(self.ticks, Array)

    def describe(self) -> str:
        return f"{'an array' if self.has_identity else 'a value'} of {self.dtype}"

    def python_type(self, ev: Operations) -> Any:
        return np.ndarray if self.has_identity else self.dtype.type

    def truth(self, ev: Operations) -> Any:
        return self.ticks if self.dtype.kind == "m" else self._refuse()

    def length(self) -> Any:
        return self.ev.call(len, self.ticks)

    def as_data(self) -> Any:
        return self

    def _holding(self, ticks: Any) -> Any:
        if isinstance(ticks, Choice):
            return self.ev.split(ticks, self._holding)
        return self if ticks is self.ticks else replace(self, ticks=self.ev.trace.lift(ticks))

    def attribute(self, ev: Operations, name: str) -> Any:
        if name == "dtype":
            return self.dtype
        if name in _OF_THE_TICKS or name == "T":
            found = objects.get_attribute(self.ev, self.ticks, name)
            return self._holding(found) if name == "T" else found
        is_method = name == "astype" or (self.has_identity and callable(getattr(np.ndarray, name, None)))
        return Partial(getattr(np.ndarray, name), (self,)) if is_method else super().attribute(ev, name)

    def get_item(self, key: Any) -> Any:
        return self._holding(containers.get_item(self.ev, self.ticks, key))

    def set_item(self, key: Any, value: Any) -> None:
        if isinstance(value, Choice):
            self.ev.split(value, lambda option: self.set_item(key, option), self)
        else:
            containers.set_item(self.ev, self.ticks, key, _assigned(self.ev, self.dtype, value))

    # Ufuncs

    def operate(self, name: str, operands: Sequence[Any], in_place: bool = False) -> Any:
        if choice := next((each for each in operands if isinstance(each, Choice)), None):
            return self.ev.split(
                choice, lambda x: self.operate(name, [x if y is choice else y for y in operands], in_place), *operands
            )
        result, target = self._ufunc(UFUNCS[operator_named(name)], operands), operands[0]
        if not (in_place and (isinstance(target, Array) or (isinstance(target, Times) and target.has_identity))):
            return result
        if not (isinstance(target, Times) and isinstance(result, Times) and result.ticks.rank == target.ticks.rank):
            raise self.refusal("this change in place with")
        target.set_item(..., result)
        return target

    def _ufunc(self, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
        ev = self.ev
        operands = [_constant(ev, x) if isinstance(x, (np.datetime64, np.timedelta64)) else x for x in operands]
        if not all(isinstance(x, (Times, Array)) or kind_of(x) for x in operands) or ufunc.nout > 1:
            raise self.refusal(f"this {ufunc.__name__} of")
        values = [x if isinstance(x, Times) else ev.trace.array(x) for x in operands]
        try:
            *inputs, output = ufunc.resolve_dtypes((*(x.dtype for x in values), None))
        except TypeError:
            raise self.refusal(f"this {ufunc.__name__} of") from None
        kinds = "".join("t" if each.kind in "mM" else each.kind for each in inputs)
        if not (loop := LOOPS.get((ufunc.__name__, kinds))):
            raise self.refusal(f"{ufunc.__name__} of")
        result = loop(*map(_as_operand, values, inputs))
        return Times(ev, result, output) if output.kind in "mM" else result

    # Other functions

    def take_call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, call = function.__name__, self.ev.call
        if type(function) is np.ufunc and len(args) == function.nin and not kwargs:
            return self._ufunc(function, args)
        is_numpys = getattr(np, name, None) is function or getattr(np.ndarray, name, None) is function
        if not (is_numpys and args) or not kwargs.keys() <= {"axis", "keepdims", "kind", "stable", "side"}:
            return super().take_call(function, args, kwargs)
        first, *rest = args
        if name in _JOINING and type(first) in (list, tuple) and len(rest) <= 1:
            return self._combined(first, lambda *ticks: call(function, ticks, *rest, **kwargs))
        if name == "array" and type(first) in (list, tuple) and not rest:
            return self._combined(first, lambda *ticks: call(function, ticks))
        if name == "where" and len(rest) == 2:
            return self._combined(rest, lambda *ticks: call(function, as_data(first), *ticks))
        if name == "full" and len(rest) == 1 and rest[0] is self and not adapted_in(first):
            return self._holding(call(function, first, self.ticks))
        if name == "searchsorted" and len(rest) == 1:
            return self._combined(args, lambda *ticks: call(function, *(x - 1 for x in ticks), **kwargs)).ticks
        if first is self and not adapted_in(rest) and (result := self._of_one(function, rest, kwargs)) is not None:
            return result
        return super().take_call(function, args, kwargs)

    def _combined(self, values: Sequence[Any], combine: Callable[..., Any]) -> Times:
        if not all(isinstance(each, Times) and each.dtype.kind == self.dtype.kind for each in values):
            raise self.refusal("mixing other values with")
        dtype = in_python(np.result_type, *(each.dtype for each in values))
        return Times(self.ev, combine(*(converted(each.ticks, each.dtype, dtype) for each in values)), dtype)

    def _of_one(self, function: Any, rest: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, ev = function.__name__, self.ev

        def on(ticks: Any, function: Any = function) -> Any:
            return ev.call(function, ticks, *rest, **kwargs)

        if name in ("astype", "view") and len(rest) == 1 and is_constant(rest[0]):
            is_number = rest[0] is not None and in_python(np.dtype, rest[0]).kind in "iuf"
            return ev.call(self.ticks.attribute(name), *rest) if is_number else None
        if name in _OF_THE_TICKS or name == "isscalar":
            return on(self.ticks)
        # Further arguments may be a dtype or an `out`.
        if len(rest) > (not name.startswith(("as", "array", "zeros", "empty"))) and name not in ("reshape", "roll"):
            return None
        if name in _MOVING:
            return self._holding(on(self.ticks))
        if name in _ORDERING and function is not np.ndarray.sort:
            return self._holding(on(self.ticks - 1) + 1)
        # Which of equal keys comes first is up to the algorithm, and NumPy has another for times.
        is_stable = kwargs.get("kind") == "stable" or kwargs.get("stable") is True
        if name in ("argmin", "argmax") or (name == "argsort" and is_stable):
            return on(self.ticks - 1 if name in _LOCATING else self.ticks)
        if name == "ptp":
            return self._ufunc(np.subtract, [on(self, np.max), on(self, np.min)])
        if name == "diff" and not rest and self.ticks.rank and type(axis := kwargs.get("axis", -1)) is int:
            before = (slice(None),) * in_python(operator.getitem, range(self.ticks.rank), axis)
            ends = [self.get_item((*before, each)) for each in (slice(1, None), slice(-1))]
            return self._ufunc(np.subtract, ends)
        if name in ("sum", "cumsum", "mean") and self.dtype.kind == "m":
            add = np.cumsum if name == "cumsum" else np.sum
            total = self._holding(where(on(self.ticks == NAT, add) > 0, NAT, on(self.ticks, add)))
            return self._ufunc(np.divide, [total, on(np.ones_like(self.ticks), add)]) if name == "mean" else total
        return None

    # Regions and results

    def references(self) -> Iterable[Any]:
        return (self.ticks,)

    def structure(self) -> Hashable:
        return Times, self.dtype, self.has_identity

    def members(self) -> list[Any]:
        return [self.ticks]

    def with_members(self, structure: Any, members: Sequence[Any]) -> Times:
        return replace(self, ticks=members[0])

    def rebuilding(self) -> Rebuilding:
        return _as_times, [self.ticks, self.dtype]


def _as_operand(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, Times):
        return converted(value.ticks, value.dtype, dtype)
    return value.astype(np.int64 if dtype.kind in "mM" else dtype)
