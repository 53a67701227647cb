"""A family's functions by name, and the handling of arguments that they share."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from fuseir.errors import FuseIRError
from fuseir.frontend.arrays import Array, Number, StandIn, Trace
from fuseir.frontend.library.rehearsal import Rehearsal, is_ordinary, rehearse
from fuseir.ir.sizes import Shape, Size, product

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)
_TOO_MANY_ELEMENTS = 1 << 47  # the bytes that a process can address


def _is_one_of(*known: str | None) -> Callable[[Any], bool]:
    return lambda value: (value is None or type(value) is str) and value in known


def _is_scalar(value: Any) -> bool:
    return not is_sequence(value)


# The values that the library follows, for options that mean the same wherever NumPy has them. Others are breaks.
_FOLLOWS: dict[str, Callable[[Any], bool]] = {
    "order": _is_one_of(None, *"CFAKcfak"),
    "casting": _is_one_of("no", "equiv", "safe", "same_kind", "unsafe"),
    "mode": lambda value: type(value) is str,
    "copy": lambda value: not isinstance(value, str | Enum),
    "initial": _is_scalar,
    "ddof": _is_scalar,
    "correction": _is_scalar,
}


_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}  # as the array API's wrappers spell them


@dataclass(frozen=True)
class Entry:
    """An implementation, behind the checks of its arguments that all functions share."""

    name: str
    function: Implementation
    is_property: bool = False

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def _positional(self) -> list[str]:
        return [name for name, each in self._signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]

    @cached_property
    def _original(self) -> Callable[..., Any] | None:
        """What this stands for, if that is NumPy's or SciPy's and can be called."""
        owner, _, name = self.name.rpartition(".")
        if owner in ("ndarray", "ufunc") and not self.is_property:
            return lambda receiver, /, *args, **kwargs: getattr(receiver, name)(*args, **kwargs)
        return getattr(sys.modules.get(owner), name, None) if owner.startswith(("numpy", "scipy")) else None

    def __call__(self, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {key: value for key, value in kwargs.items() if value is not np._NoValue}
            if self.name == "numpy.array" and isinstance(mode := kwargs.get("copy"), np._CopyMode):
                kwargs["copy"] = _COPY_MODES[mode.name]
        rehearsal = None
        if self._original and not is_ordinary(args, kwargs):
            self._require_known_options(trace, args, kwargs)
            if rehearsal := rehearse(self._original, args, kwargs):
                rehearsal.report(trace)
        try:
            result = self.function(trace, *args, **kwargs)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            self._break_if_mistaken(trace, error, args, kwargs)
            raise
        if rehearsal and not rehearsal.has_types_of(result):
            trace.unsupported(f"{self.name} with these types")
        return result

    def _require_known_options(self, trace: Trace, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        for name, value in (*zip(self._positional, (trace, *args), strict=False), *kwargs.items()):
            if name in _FOLLOWS and not _FOLLOWS[name](value):
                trace.unsupported(f"{self.name} with {name}={value!r}")

    def _break_if_mistaken(self, trace: Trace, error: Exception, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """What the implementation raised may be the program's error, or come from arguments that it does not expect."""
        if isinstance(error, FuseIRError):
            rehearsal = self._rehearse(args, kwargs) if isinstance(error, TypeError) else None
            if rehearsal and not rehearsal.error:
                trace.unsupported(f"{self.name} with these types")
            return
        if rehearsal := self._rehearse(args, kwargs):
            rehearsal.report(trace)
        try:
            self._signature.bind(trace, *args, **kwargs)
        except TypeError as mismatch:
            trace.unsupported(f"this call to {self.name}: {mismatch}")
        if rehearsal and (rehearsal.error or not is_ordinary(args, kwargs)):
            trace.unsupported(f"{self.name} with these arguments ({error})")

    def _rehearse(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Rehearsal | None:
        return rehearse(self._original, args, kwargs) if self._original else None


@dataclass
class Table:
    title: str
    entries: dict[str, Entry] = field(default_factory=dict)

    def __call__(self, *names: str, is_property: bool = False) -> Callable[[F], F]:
        """A name without a dot is one of NumPy's; one that starts with a dot is an attribute of arrays."""

        def register(function: F) -> F:
            for name in names:
                name = f"ndarray{name}" if name.startswith(".") else name if "." in name else f"numpy.{name}"
                self.entries[name] = Entry(name, function, is_property)
            return function

        return register


def is_concrete(*objects: Any) -> bool:
    """Whether they hold no stand-in and no array, so that Python can do the work now."""
    return all(
        is_concrete(*obj) if isinstance(obj, list | tuple) else not isinstance(obj, StandIn | np.ndarray)
        for obj in objects
    )


def is_sequence(obj: Any) -> bool:
    return isinstance(obj, list | tuple | range) or (isinstance(obj, Array | np.ndarray) and obj.ndim > 0)


def is_python_number(obj: Any) -> bool:
    return type(obj) in (Number, bool, int, float, complex)


def items_of(obj: Any) -> list[Any]:
    return list(obj) if is_sequence(obj) else [obj]


def integer(trace: Trace, obj: Any) -> int:
    with trace.asking_numpy():
        return operator.index(obj)


def axis_of(trace: Trace, axis: Any, rank: int) -> int:
    axis = integer(trace, axis)
    if not -rank <= axis < rank:
        raise trace.axis_error(f"axis {axis} is out of bounds for array of dimension {rank}")
    return int(axis % rank)


def axes_of(trace: Trace, axis: Any, rank: int) -> tuple[int, ...]:
    """None means all."""
    axes = tuple(range(rank)) if axis is None else tuple(axis_of(trace, each, rank) for each in items_of(axis))
    if len(set(axes)) < len(axes):
        raise trace.error("ValueError", "repeated axis")
    return axes


def along(trace: Trace, a: Any, axis: Any) -> tuple[Array, int]:
    """The array and one axis of it. None means the flattened array."""
    array = trace.array(a)
    if axis is None or not array.rank:
        array = array if array.rank == 1 else array.flattened()
    return array, axis_of(trace, 0 if axis is None else axis, array.rank)


def dims_of(trace: Trace, shape: Any) -> Shape:
    dims = tuple(map(trace.size, items_of(shape)))
    trace.ensure(dims, "ValueError", "negative dimensions are not allowed")
    require_room(trace, product(dims))
    return dims


def require_room(trace: Trace, elements: Size) -> None:
    """NumPy raises for an array that no memory could hold, where fusion might never make it."""
    if (trace.hint(elements) or 0) >= _TOO_MANY_ELEMENTS:
        trace.approximate("an array that is too large to exist")


def numpy_operand(trace: Trace, x: Any) -> Any:
    """An array or a NumPy scalar: a Python scalar loses its weak type."""
    operand = trace.lift(x)
    return trace.array(operand)[()] if isinstance(operand, Number) else operand


def promoted(operands: Sequence[StandIn]) -> np.dtype[Any]:
    """As `np.result_type`: Python scalars are weak."""
    return np.result_type(*(x.python_type() if isinstance(x, Number) else x.element.numpy for x in operands))


def traceable(trace: Trace, function: Any) -> Any:
    """A callback. The evaluator passes callables of its own; a plain function would run unguarded."""
    if isinstance(function, FunctionType | MethodType | BuiltinFunctionType):
        trace.unsupported(f"a call back to {function.__name__}")
    return function


def deliver(trace: Trace, result: Any, out: Any, casting: Any = "unsafe") -> Any:
    """The result, or `out` with the result written to it."""
    out = out[0] if isinstance(out, tuple) and len(out) == 1 else out
    if out is None:
        return result
    if not isinstance(out, Array):
        if isinstance(out, StandIn | np.generic | int | float | list):
            raise trace.error("TypeError", "return arrays must be of ArrayType")
        trace.unsupported(f"a value of type {type(out).__name__} as `out`")
    if not np.can_cast(result.element.numpy, out.element.numpy, casting):
        raise trace.error("TypeError", f"cannot cast the result from {result.dtype} to {out.dtype}")
    if out.rank != result.rank:
        is_in_a_region = len(trace.graph.scopes) > 1  # it then raises only if this point is reached
        (trace.approximate if is_in_a_region else trace.unsupported)("an `out` with other axes than the result")
    out.write(trace.conform(result.value_as(out.element), out.dims, "`out` has the wrong shape"))
    return out


def with_derivatives(result: Any, smooth: Any) -> Any:
    """`result`, differentiated as `smooth` is: a formula for the same function that does not branch."""
    trace = Trace.of(result)
    return trace.like(result, trace.graph.apply("with_derivatives", result.value, smooth.value))
