"""The base of all stand-ins, and those for scalars. What their operators do is in the library."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from fuseir.frontend.arrays.layout import Weights
from fuseir.frontend.arrays.recorder import Recorder
from fuseir.ir.convention import PYTHON_TYPES
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape, Size, product
from fuseir.ir.types import DType

ELEMENT_TYPES: dict[type, DType] = {python_type: dtype for dtype, python_type in PYTHON_TYPES.items()}
_BASIC_ATTRIBUTES = ("dtype", "ndim", "shape", "size")


class Helper:
    """An object that an array gives out, such as its `flags`. Using it has no effect outside the trace."""


class Method(Helper):
    def __init__(self, implementation: Callable[..., Any], receiver: StandIn) -> None:
        self.implementation, self.receiver = implementation, receiver

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.implementation(self.receiver.trace, self.receiver, *args, **kwargs)


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *others: self.trace.library.operate(self.trace, function, self, *others)


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(function), lambda self, other: self.trace.library.operate(self.trace, function, other, self)


class StandIn:
    __slots__ = ()
    trace: Recorder
    weights: Weights

    @property
    def value(self) -> Value:
        raise NotImplementedError

    @property
    def element(self) -> DType:
        raise NotImplementedError

    @property
    def python_type(self) -> type:
        raise NotImplementedError

    @property
    def dims(self) -> Shape:
        return ()

    @property
    def rank(self) -> int:
        return len(self.dims)

    def value_as(self, dtype: DType) -> Value:
        return self.trace.graph.cast(self.value, dtype)

    def concrete(self) -> Any:
        """The real object, fixed by a guard."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.element}, rank {self.rank}>"

    def attribute(self, name: str) -> Any:
        """The attribute as the real object has it. Unlike `getattr`, this never finds one of the stand-in's own."""
        if not hasattr(self.python_type, name):
            raise AttributeError(f"'{self.python_type.__name__}' object has no attribute '{name}'")
        return getattr(self, name) if name in _BASIC_ATTRIBUTES else self.trace.library.attribute(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _BASIC_ATTRIBUTES:
            raise AttributeError(f"'{self.python_type.__name__}' object has no attribute '{name}'")
        return self.attribute(name)

    # What makes Python ask for the value

    def __bool__(self) -> bool:
        truth = self.trace.truth(self)
        return truth if isinstance(truth, bool) else bool(self.trace.fix_value(truth))

    def _converted(self, convert: Callable[[Any], Any]) -> Any:
        real = self.concrete()
        with self.trace.asking_numpy():
            return convert(real)

    def __index__(self) -> int:
        return self.trace.fix(self.trace.size(self))

    def __int__(self) -> int:
        return int(self._converted(int))

    def __float__(self) -> float:
        return float(self._converted(float))

    def __complex__(self) -> complex:
        return complex(self._converted(complex))

    def __hash__(self) -> int:
        return int(self._converted(hash))

    def __str__(self) -> str:
        return str(self.concrete())

    def __format__(self, spec: str) -> str:
        return format(self.concrete(), spec)

    # NumPy's protocols

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self.trace.unsupported("a call that needs the array's memory")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.trace.library.call(
            self.trace, ufunc if method == "__call__" else getattr(ufunc, method), *args, **kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.trace.library.call(self.trace, function, *args, **kwargs)

    # Operators

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __divmod__, __rdivmod__ = _both_ways(divmod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __matmul__, __rmatmul__ = _both_ways(operator.matmul)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __eq__ = _forward(operator.eq)
    __ne__ = _forward(operator.ne)
    __lt__ = _forward(operator.lt)
    __le__ = _forward(operator.le)
    __gt__ = _forward(operator.gt)
    __ge__ = _forward(operator.ge)
    __neg__ = _forward(operator.neg)
    __pos__ = _forward(operator.pos)
    __abs__ = _forward(operator.abs)
    __invert__ = _forward(operator.invert)

    def __round__(self, digits: Any = None) -> Any:
        return self.trace.library.call(self.trace, round, self, digits)


class NumPyStandIn(StandIn):
    """What arrays and NumPy scalars have in common."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def ndim(self) -> int:
        return self.rank

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self.trace.number, self.dims))

    @property
    def size(self) -> Any:
        return self.trace.number(product(self.dims))


class Scalar(NumPyStandIn):
    weights = ()

    def __init__(self, trace: Recorder, value: Value) -> None:
        self.trace, self._value = trace, value

    @property
    def value(self) -> Value:
        return self._value

    @property
    def element(self) -> DType:
        return self._value.type.dtype

    @property
    def python_type(self) -> type:
        return self.element.numpy.type

    def concrete(self) -> Any:
        return self.trace.fix_value(self.value)[()]

    def as_int(self) -> Any:
        return self.trace.library.call(self.trace, int, self)

    def __getitem__(self, key: Any) -> Any:
        return self.trace.array(self)[key]

    def __iter__(self) -> Iterator[Any]:
        raise self.trace.error("TypeError", f"'numpy.{self.dtype}' object is not iterable")


class Number(StandIn):
    """A Python bool, int, float or complex. Its type is weak: beside an array it takes the array's precision."""

    weights = ()

    def __init__(self, trace: Recorder, source: Value | Size | complex, conditions: Sequence[Size] = ()) -> None:
        self.trace, self._source = trace, source
        self.conditions = conditions  # if there are any, this is true exactly when all are nonnegative

    @property
    def literal(self) -> Any:
        """The number itself, if it is the same in every call; else None."""
        if isinstance(self._source, Size):
            return self.trace.graph.normal(self._source).constant
        return None if isinstance(self._source, Value) else self._source

    @property
    def symbolic(self) -> Size | None:
        """An int as a size, if that takes no new symbol."""
        source = self._source
        if isinstance(source, Size):
            return self.trace.graph.normal(source)
        return Size({(): source}) if type(source) is int else None

    @property
    def element(self) -> DType:
        if isinstance(self._source, Value):
            return self._source.type.dtype
        return DType.I64 if isinstance(self._source, Size) else ELEMENT_TYPES[type(self._source)]

    @property
    def python_type(self) -> type:
        return PYTHON_TYPES[self.element]

    @property
    def value(self) -> Value:
        if isinstance(self._source, Value):
            return self._source
        if isinstance(self._source, Size):
            return self.trace.graph.size(self._source)
        return self.value_as(self.element)

    def value_as(self, dtype: DType) -> Value:
        trace, graph = self.trace, self.trace.graph
        if (literal := self.literal) is not None:
            with trace.asking_numpy():
                return graph.constant(literal, dtype)
        if self.element.kind == "c" and dtype.kind not in "bc":
            raise trace.error("TypeError", f"cannot convert a Python complex to {dtype.numpy}")
        if self.element.kind == "i" and dtype.kind in "fc":
            return graph.cast(graph.cast(self.value, DType.F64), dtype)
        if self.element.kind == "f" and dtype.kind in "iu":
            whole: Number = trace.library.call(trace, int, self)
            return whole.value_as(dtype)
        if self.element.kind == "i" and dtype.kind in "iu" and dtype is not DType.I64:
            self._ensure_fits(dtype)
        return graph.cast(self.value, dtype)

    def _ensure_fits(self, dtype: DType) -> None:
        trace, graph, limits = self.trace, self.trace.graph, np.iinfo(dtype.numpy)
        low, high = limits.min, min(limits.max, 2**63 - 1)
        message = f"a Python integer is out of bounds for {dtype.numpy}"
        if (symbolic := self.symbolic) is not None:
            trace.ensure([symbolic - low, high - symbolic], "OverflowError", message)
        else:
            fits = graph.apply("and", graph.apply("ge", self.value, low), graph.apply("le", self.value, high))
            trace.check(fits, "OverflowError", message)

    def concrete(self) -> Any:
        if (literal := self.literal) is not None:
            return literal
        return (
            self.trace.fix(self._source) if isinstance(self._source, Size) else self.trace.fix_value(self.value).item()
        )

    def __bool__(self) -> bool:
        outcomes = [self.trace.decide(condition) for condition in self.conditions]
        if outcomes and (False in outcomes or all(outcomes)):
            if len(outcomes) == 2 and all(outcomes) and self.conditions[0] == -self.conditions[1]:
                self.trace.equal(self.conditions[0], 0)
            return all(outcomes)
        return super().__bool__()

    def __repr__(self) -> str:
        return f"<Number {self._source}>"
