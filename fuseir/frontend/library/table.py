"""A family's functions by name, and the handling of arguments that they share."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, TypeVar

import numpy as np

from fuseir.errors import FuseIRError
from fuseir.frontend.arrays import Array, Number, StandIn, Trace
from fuseir.ir.sizes import Shape

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)


@dataclass(frozen=True)
class Entry:
    name: str
    function: Implementation
    is_property: bool = False

    def __call__(self, trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            kwargs = {key: value for key, value in kwargs.items() if value is not np._NoValue}
        try:
            return self.function(trace, *args, **kwargs)
        except TypeError as error:
            if not isinstance(error, FuseIRError):
                try:
                    inspect.signature(self.function).bind(trace, *args, **kwargs)
                except TypeError as mismatch:
                    trace.unsupported(f"this call to {self.name}: {mismatch}")
            raise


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
    return dims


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
    out.write(trace.conform(result.value_as(out.element), out.dims, "`out` has the wrong shape"))
    return out
