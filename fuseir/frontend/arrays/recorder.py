"""What stand-ins record into: buffers, the journal of writes, and NumPy's rules for shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from fuseir.errors import RUN_TIME_ERRORS, BoundsError, FuseIRError, ShapeError
from fuseir.frontend.arrays import layout
from fuseir.frontend.arrays.layout import Order
from fuseir.frontend.arrays.sizes import SizeGuards
from fuseir.frontend.arrays.views import retype, stretch
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, Shape, Size, SizeLike, maximum, minimum


@dataclass(eq=False)
class Buffer:
    value: Value
    order: Order
    serial: int
    param: Value | None = None
    swapped: bool = False  # NumPy would keep it in the other byte order
    has_one_layout: bool = True  # else NumPy's array has gaps on some paths


class AxisError(ShapeError, BoundsError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class Mark(NamedTuple):
    writes: int
    serial: int


class Library(Protocol):
    """What operators, functions and subscripts do to stand-ins. It is written in terms of them, so it is passed in."""

    def operate(self, trace: Any, function: Any, /, *operands: Any, out: Any = None) -> Any: ...
    def call(self, trace: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any: ...
    def attribute(self, receiver: Any, name: str, /) -> Any: ...
    def read(self, array: Any, key: Any, /) -> Any: ...
    def write(self, array: Any, key: Any, value: Any, /) -> None: ...


class Recorder(SizeGuards, ABC):
    """The part of a `Trace` that needs no stand-in."""

    def __init__(self, library: Library) -> None:
        super().__init__()
        self.library = library
        self._journal: list[tuple[Buffer, Value]] = []  # each assignment, with the value that it replaced
        self._buffers = 0
        self.has_merged_orders = False  # then any array made since may have another memory order than NumPy's
        self.has_derivatives = False
        self.has_huge_ints = False  # a region hands back one such as `sys.maxsize`, which a small step may overflow
        # Called before a buffer's contents are read, before they are written, and from `Array.presumes_view`.
        self.on_read: Callable[[Buffer], None] = lambda buffer: None
        self.on_write: Callable[[Buffer], None] = lambda buffer: None
        self.on_presumption: Callable[[Buffer], None] = lambda buffer: None

    # Conversions to and from stand-ins

    @abstractmethod
    def array(self, obj: Any, dtype: Any = None) -> Any: ...
    @abstractmethod
    def number(self, value: SizeLike) -> Any: ...
    @abstractmethod
    def size(self, obj: Any) -> Size: ...
    @abstractmethod
    def truth(self, x: Any) -> bool | Value: ...

    # Buffers

    def new_buffer(self, value: Value, order: Order | None = None, dtype: np.dtype[Any] | None = None) -> Buffer:
        """`dtype` gives only the byte order."""
        order = layout.c_order(value.type.rank) if order is None else order
        self._buffers += 1
        return Buffer(value, order, self._buffers - 1, swapped=dtype is not None and not dtype.isnative)

    def assign(self, buffer: Buffer, value: Value) -> None:
        self._journal.append((buffer, buffer.value))
        buffer.value = value

    def store(self, buffer: Buffer, value: Value) -> None:
        value = retype(self.graph, value, buffer.value.shape)
        self.assign(buffer, self.graph.apply("commit", buffer.param, value) if buffer.param else value)

    def mark(self) -> Mark:
        return Mark(len(self._journal), self._buffers)

    def written_since(self, mark: Mark) -> list[Buffer]:
        return list(dict.fromkeys(buffer for buffer, _ in self._journal[mark.writes :] if buffer.serial < mark.serial))

    def rollback(self, mark: Mark) -> None:
        """Undo the writes to buffers that are older than the mark."""
        while len(self._journal) > mark.writes:
            buffer, before = self._journal.pop()
            if buffer.serial < mark.serial:
                buffer.value = before

    # Errors

    @contextmanager
    def asking_numpy(self) -> Iterator[None]:
        """Give what NumPy or Python raises its place in the source."""
        try:
            yield
        except FuseIRError:
            raise
        except np.exceptions.AxisError as error:
            raise self.axis_error(str(error)) from None
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError) as error:
            kind = next(kind.__name__ for kind in type(error).__mro__ if kind.__name__ in RUN_TIME_ERRORS)
            raise self.error(kind, str(error)) from None

    def axis_error(self, message: str) -> AxisError:
        return AxisError(message, self.graph.location)

    # Shapes

    def describe_dims(self, dims: Sequence[Size]) -> str:
        return f"({', '.join(map(self.describe, dims))}{',' * (len(dims) == 1)})"

    def same_dims(self, a: Sequence[Size], b: Sequence[Size]) -> bool:
        pairs = list(zip(a, b, strict=False))
        if len(a) != len(b) or any(self.hint(x - y) and self.equal(x, y) is False for x, y in pairs):
            return False
        return all(self.unify(x, y) for x, y in pairs)

    def conform(self, value: Value, dims: Sequence[Size], what: str = "a change of shape") -> Value:
        own = self.graph.shape(value)
        if own == tuple(dims):
            return value
        if len(own) != len(dims):
            raise self.error("ValueError", f"{what}: {self.describe_dims(own)} and {self.describe_dims(dims)}")
        for a, b in zip(own, dims, strict=True):
            self.ensure_equal(a, b, f"{what}: sizes {{}} and {{}} differ")
        return retype(self.graph, value, dims)

    def _joined(self, a: Size, b: Size, error: str, only_b_stretches: bool = False) -> Size | None:
        """The extent that both broadcast to."""
        a, b = self.graph.normal(a), self.graph.normal(b)
        if a == b or b == 1 or (a == 1 and not only_b_stretches):
            return b if a == 1 else a
        candidates = [(b, a)] if only_b_stretches else [(b, a), (a, b)]
        for short, long in candidates:
            if self.hint(short) == 1 != self.hint(long):
                self.equal(short, 1)
                return long
        same = self.unify(a, b)
        if same:
            return min(a, b, key=lambda extent: (self.hint(extent) is None, len(extent.symbols), len(extent.terms)))
        may_stretch = [(short, long) for short, long in candidates if self.equal(short, 1) is not False]
        if same is False and not may_stretch:
            return None
        message = "sizes {} and {} cannot be broadcast together"
        if not may_stretch:
            self.graph.require([a - b, b - a], error, message, (a, b))
            return b if self.hint(a) is None and self.hint(b) is not None else a
        # Only the run can tell whether an axis has length 1. `stretch` copes with both cases.
        misfit = reduce(minimum, (maximum(gap, -gap) for gap in (a - b, *(short - 1 for short, _ in may_stretch))))
        self.graph.require([-misfit], error, message, (a, b))
        return may_stretch[0][1] if len(may_stretch) == 1 else maximum(a, b) * minimum(minimum(a, b), 1)

    def broadcast_dims(self, shapes: Sequence[Shape], what: str, error: str = "ValueError") -> Shape:
        if len(distinct := set(filter(None, shapes))) < 2:
            return tuple(map(self.graph.normal, distinct.pop())) if distinct else ()
        rank = max(map(len, shapes))
        dims = [ONE] * rank
        for shape in shapes:
            for axis, extent in enumerate(shape, rank - len(shape)):
                if (joined := self._joined(dims[axis], extent, error)) is None:
                    listed = " and ".join(map(self.describe_dims, filter(None, shapes)))
                    raise self.error(error, f"{what} cannot broadcast shapes {listed} together")
                dims[axis] = joined
        return tuple(map(self.graph.normal, dims))

    def ensure_broadcasts(self, own: Shape, dims: Sequence[Size], what: str) -> None:
        fits = len(own) <= len(dims) and all(
            self._joined(target, extent, "ValueError", only_b_stretches=True) is not None
            for target, extent in zip(reversed(dims), reversed(own), strict=False)
        )
        if not fits:
            shapes = f"{self.describe_dims(own)} into shape {self.describe_dims(dims)}"
            raise self.error("ValueError", f"{what} cannot broadcast shape {shapes}")

    def broadcast_to(self, value: Value, dims: Sequence[Size], what: str = "assignment") -> Value:
        """As an assignment does it: leading axes of length 1 may be dropped."""
        own = self.graph.shape(value)
        extra = max(0, len(own) - len(dims))
        if extra and all(self.equal(extent, 1) for extent in own[:extra]):
            value = self.graph.reshape(value, own[extra:])
        self.ensure_broadcasts(self.graph.shape(value), dims, what)
        return stretch(self.graph, value, dims)
