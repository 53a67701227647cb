"""One run of a function over stand-ins: its inputs, its buffers, and the IR so far."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fuseir.errors import RUN_TIME_ERRORS, BoundsError, FuseIRError, ShapeError
from fuseir.frontend.arrays import layout, outputs
from fuseir.frontend.arrays.array import Array, Buffer
from fuseir.frontend.arrays.layout import Order
from fuseir.frontend.arrays.overlap import Group
from fuseir.frontend.arrays.parameters import Inputs, is_input
from fuseir.frontend.arrays.sizes import Guards
from fuseir.frontend.arrays.standins import ELEMENT_TYPES, Helper, Number, Scalar, StandIn
from fuseir.frontend.arrays.views import retype, stretch
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, Shape, Size, SizeLike, maximum, minimum, product, size, symbol
from fuseir.ir.types import DType


class AxisError(ShapeError, BoundsError, np.exceptions.AxisError):
    """An axis that the array does not have."""


class Mark(NamedTuple):
    writes: int
    serial: int


class Trace(Guards):
    def __init__(self, literal_short_axes: bool = False, shared: Sequence[Group] = ()) -> None:
        super().__init__()
        self.inputs = Inputs(self, literal_short_axes, shared)
        self._journal: list[tuple[Buffer, Value]] = []  # each assignment, with the value that it replaced
        self._buffers = 0
        self.has_merged_orders = False  # then any array made since may have another memory order than NumPy's
        # Called before a buffer's contents are read, before they are written, and from `Array.presumes_view`.
        self.on_read: Callable[[Buffer], None] = lambda buffer: None
        self.on_write: Callable[[Buffer], None] = lambda buffer: None
        self.on_presumption: Callable[[Buffer], None] = lambda buffer: None

    def argument(self, obj: Any, name: str | None = None) -> StandIn:
        return self.inputs.add(obj, name)

    def finish(self, name: str, leaves: Sequence[StandIn]) -> outputs.Traced:
        return outputs.finish(self, name, leaves)

    # Buffers

    def new_buffer(self, value: Value, order: Order | None = None) -> Buffer:
        self._buffers += 1
        return Buffer(value, layout.c_order(value.type.rank) if order is None else order, self._buffers - 1)

    def new_array(self, value: Value, order: Order | None = None, dtype: np.dtype[Any] | None = None) -> Array:
        """`dtype` gives only the byte order."""
        buffer = self.new_buffer(value, order)
        buffer.swapped = dtype is not None and not dtype.isnative
        return Array(self, buffer)

    def result(self, value: Value, order: Order | None = None) -> Any:
        """As NumPy returns what it computes: a scalar if it has no axes."""
        return self.new_array(value, order) if value.shape else Scalar(self, value)

    def like(self, model: StandIn, value: Value) -> StandIn:
        if isinstance(model, Array):
            return self.new_array(value, model.order if model.rank == value.type.rank else None)
        return Number(self, value) if isinstance(model, Number) else Scalar(self, value)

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

    # Python objects as stand-ins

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

    def element_type(self, dtype: Any) -> DType:
        with self.asking_numpy():
            dtype = np.dtype(dtype)
        if not is_input(np.empty(0, dtype)):
            self.unsupported(f"arrays of {dtype}")
        return DType.of(dtype)

    def lift(self, obj: Any) -> StandIn:
        if isinstance(obj, StandIn):
            return obj
        if type(obj) in ELEMENT_TYPES:
            return Number(self, obj)
        if isinstance(obj, np.generic):
            return Scalar(self, self.graph.constant(obj, self.element_type(obj.dtype)))
        return self.array(obj)

    def array(self, obj: Any, dtype: Any = None) -> Array:
        """As `np.asarray`."""
        if isinstance(obj, Helper) and hasattr(obj, "as_array"):
            obj = obj.as_array()
        if isinstance(obj, Array):
            if dtype is None or (self.element_type(dtype) is obj.element and obj.dtype == dtype):
                return obj
            return self.new_array(obj.value_as(self.element_type(dtype)), obj.order_for("K"), np.dtype(dtype))
        if isinstance(obj, Number) and obj.literal is not None:
            obj = obj.literal
        if isinstance(obj, StandIn):
            return self.new_array(obj.value if dtype is None else obj.value_as(self.element_type(dtype)))
        leaves = list(self._leaves(obj))
        if any(isinstance(leaf, StandIn) for leaf in leaves):
            found = (leaf.element.numpy if isinstance(leaf, StandIn) else np.asarray(leaf).dtype for leaf in leaves)
            element = self.element_type(np.result_type(*set(found)) if dtype is None else dtype)
            return self.new_array(self._nested(obj, element))
        with self.asking_numpy():
            table = np.asarray(obj, dtype)
        element = self.element_type(table.dtype)
        value = self.graph.constant(table, element) if table.size else self.graph.full(table.shape, 0, element)
        return self.new_array(
            value, None if table.flags.c_contiguous else layout.sorted_order(table.strides), table.dtype
        )

    def _leaves(self, obj: Any) -> Iterator[Any]:
        if isinstance(obj, list | tuple):
            for item in obj:
                yield from self._leaves(item)
        elif isinstance(obj, StandIn | np.generic | range) or type(obj) in ELEMENT_TYPES or type(obj) is np.ndarray:
            yield obj
        else:
            self.unsupported(f"an array made from a value of type {type(obj).__name__}")

    def _nested(self, obj: Any, element: DType) -> Value:
        if not isinstance(obj, list | tuple) or not obj:
            return self.lift(obj).value_as(element)
        graph, rows = self.graph, [self._nested(item, element) for item in obj]
        dims = graph.shape(rows[0])
        rows = [self.conform(row, dims, "an array with an inhomogeneous shape") for row in rows]
        return graph.apply("concatenate", *(graph.reshape(row, (1, *dims)) for row in rows))

    def concrete(self, obj: Any) -> Any:
        """The same with real objects for stand-ins, fixed by guards."""
        if isinstance(obj, list | tuple):
            return (list if isinstance(obj, list) else tuple)(map(self.concrete, obj))
        return obj.concrete() if isinstance(obj, StandIn) else obj

    # Integers

    def size(self, obj: Any) -> Size:
        if isinstance(obj, Size):
            return obj
        if not isinstance(obj, StandIn):
            with self.asking_numpy():
                return size(operator.index(obj))
        if isinstance(obj, Number) and (symbolic := obj.symbolic) is not None:
            return symbolic
        if obj.rank or obj.element.kind not in ("bi" if isinstance(obj, Number) else "iu"):
            raise self.error("TypeError", f"'{obj.python_type.__name__}' object cannot be interpreted as an integer")
        return self.symbol_for(obj.value_as(DType.I64))

    def number(self, value: SizeLike) -> Any:
        value = self.graph.normal(size(value))
        return Number(self, value) if value.constant is None else value.constant

    def loop_index(self, name: str, start: SizeLike, stop: SizeLike, step: int) -> Number:
        first, end = size(start), size(stop)
        last = first + (end - first - (1 if step > 0 else -1)) * (1 if step > 0 else -1) // abs(step) * step
        self.loops[name] = (first, last) if step > 0 else (last, first)
        return Number(self, symbol(name))

    # Truth

    def truth(self, x: StandIn) -> bool | Value:
        if isinstance(x, Number):
            if x.literal is not None:
                return bool(x.literal)
            outcomes = [self.graph.facts.decide(self.graph.normal(condition)) for condition in x.conditions]
            if outcomes and (False in outcomes or all(outcomes)):
                return all(outcomes)
        if x.rank:
            message = "the truth value of an array with {} elements is ambiguous; use a.any() or a.all()"
            self.ensure_equal(product(x.dims), 1, message)
        value = self.graph.reshape(x.value_as(DType.BOOL), ())
        known = self.graph.scalar_constant(value)
        return value if known is None else bool(known)

    def is_static(self, x: StandIn) -> bool:
        return self.static(x.value) is not None

    def learn(self, x: StandIn, outcome: bool) -> None:
        conditions = x.conditions if isinstance(x, Number) else ()
        for condition in conditions if outcome or len(conditions) == 1 else ():
            self.graph.facts.assume(self.graph.normal(condition if outcome else -1 - condition))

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
                    listed = " and ".join(map(self.describe_dims, shapes))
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
