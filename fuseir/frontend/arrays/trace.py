"""One run of a function over stand-ins: its inputs, its buffers, and the IR so far."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuseir.frontend.arrays import layout, outputs
from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.layout import Order
from fuseir.frontend.arrays.overlap import Group
from fuseir.frontend.arrays.parameters import Parameters, is_input
from fuseir.frontend.arrays.recorder import Library, Recorder
from fuseir.frontend.arrays.standins import ELEMENT_TYPES, Helper, Number, Scalar, StandIn
from fuseir.ir.convention import is_twin
from fuseir.ir.core import Value
from fuseir.ir.sizes import Size, SizeLike, product, size, symbol
from fuseir.ir.types import DType


class Trace(Recorder):
    def __init__(self, library: Library, literal_short_axes: bool = False, shared: Sequence[Group] = ()) -> None:
        super().__init__(library)
        self.parameters = Parameters(self, literal_short_axes, shared)

    @staticmethod
    def of(x: StandIn) -> Trace:
        assert isinstance(x.trace, Trace)
        return x.trace

    def argument(self, obj: Any, name: str | None = None, is_data: bool = False) -> StandIn:
        """A number that `is_data` is treated as an element of an array is: its value in this call is not used."""
        return self.parameters.add(obj, name, is_data)

    def finish(self, name: str, leaves: Sequence[StandIn], keeps_bases: bool = False) -> outputs.Traced:
        return outputs.finish(self.parameters, name, leaves, keeps_bases)

    # New stand-ins

    def new_array(self, value: Value, order: Order | None = None, dtype: np.dtype[Any] | None = None) -> Array:
        """`dtype` gives only the byte order."""
        return Array(self, self.new_buffer(value, order, dtype))

    def result(self, value: Value, order: Order | None = None) -> Any:
        """As NumPy returns what it computes: a scalar if it has no axes."""
        return self.new_array(value, order) if value.shape else Scalar(self, value)

    def like(self, model: StandIn, value: Value) -> StandIn:
        if isinstance(model, Array):
            return self.new_array(value, model.order if model.rank == value.type.rank else None)
        return Number(self, value) if isinstance(model, Number) else Scalar(self, value)

    # Python objects as stand-ins

    def element_type(self, dtype: Any) -> DType:
        with self.asking_numpy():
            dtype = np.dtype(dtype)
        if dtype.subdtype or not is_input(sample := np.empty(0, dtype)):
            self.unsupported(f"arrays of {dtype}")
        if is_twin(sample):
            self.approximate(f"arrays of {dtype.type.__name__}")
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
