"""From the objects that a function is given to its parameters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fuseir.frontend.arrays import layout
from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.overlap import (
    Copy,
    Direct,
    Extent,
    Fetcher,
    Group,
    GroupMemory,
    Placement,
    Retrace,
    Sharing,
    overlapping,
    overlaps_itself,
)
from fuseir.frontend.arrays.recorder import Recorder
from fuseir.frontend.arrays.standins import ELEMENT_TYPES, Number, Scalar, StandIn
from fuseir.frontend.arrays.views import Strided
from fuseir.ir.convention import Holder, Packing, Passing, is_native, is_twin
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, Shape, Size, size
from fuseir.ir.types import DType, TensorType

LONGEST_LITERAL_AXIS = 64
_ELEMENTS = {dtype.numpy for dtype in DType} | {dtype.numpy.newbyteorder() for dtype in DType}

_WARNS_ON_WRITE = 1 << 31  # the flag that `np.broadcast_arrays` sets


@dataclass(frozen=True, eq=False)
class LazyArray:
    """An array that is not in this process's memory. It is traced as a dense one that overlaps no other."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: tuple[int, ...]
    chunked: tuple[bool, ...]
    source: Any
    keeps_views: bool = False  # whether results that share memory have to be rebuilt as views


def is_input(obj: Any) -> bool:
    if type(obj) in (np.ndarray, LazyArray) or isinstance(obj, np.generic):
        return obj.dtype in _ELEMENTS
    return type(obj) in ELEMENT_TYPES and (type(obj) is not int or -(2**63) <= obj < 2**63)


@dataclass(eq=False)
class Input:
    parameters: Parameters
    position: int
    real: Any
    standin: StandIn = field(init=False)
    has_gaps: bool = False
    strides: Shape | None = None
    written: bool = False
    locked: bool = False  # a write to it was refused

    def element_strides(self) -> Shape:
        """Its strides, as further parameters. They decide whether a reshape of it is a view."""
        if self.strides is None:
            real = self.real
            self.strides = tuple(
                self.parameters.integer(stride // real.itemsize, "stride", Placement(self.position, axis))
                if is_native(real) or stride % real.itemsize == 0
                else ONE * 2**40
                for axis, stride in enumerate(real.strides)
            )
        return self.strides

    def may_write(self) -> bool:
        if type(self.real) is LazyArray:
            self.written = True
            return True
        if self.real.flags.num & _WARNS_ON_WRITE:
            self.parameters.trace.unsupported("a write that NumPy warns of")
        if not self.real.flags.writeable:
            self.locked = True
            return False
        if not self.written and overlaps_itself(self.real):
            self.parameters.trace.unsupported("a write to an array whose elements overlap")
        self.written = True
        return True


class Parameters:
    def __init__(self, trace: Recorder, literal_short_axes: bool, shared: Sequence[Group]) -> None:
        self.trace, self.literal_short_axes, self.shared = trace, literal_short_axes, tuple(shared)
        self.inputs: list[Input] = []
        self.fetchers: list[Fetcher] = []
        self.passings: list[Passing] = []

    @property
    def are_lazy(self) -> bool:
        return any(type(entry.real) is LazyArray for entry in self.inputs)

    def add(self, obj: Any, name: str | None, is_data: bool) -> StandIn:
        trace = self.trace
        if not is_input(obj):
            kind = f"an array of {obj.dtype}" if type(obj) is np.ndarray else f"a value of type {type(obj).__name__}"
            trace.unsupported("an integer of more than 64 bits" if type(obj) is int else kind)
        if is_twin(obj):
            trace.approximate(f"values of {obj.dtype.type.__name__}")
        entry = Input(self, len(self.inputs), obj)
        name = re.sub(r"\W+", "_", name or "", flags=re.ASCII).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        if type(obj) is np.ndarray:
            group = next((group for group in self.shared if entry.position in group.positions), None)
            array = self._member(entry, name, group) if group else self._array(entry, name)
            entry.standin, array.input = array, entry
        elif type(obj) is LazyArray:
            entry.standin = self._lazy(entry, name)
        else:
            entry.standin = self._scalar(obj, name, Direct(entry.position), is_data)
        self.inputs.append(entry)
        return entry.standin

    def _parameter(self, type: TensorType, name: str, fetcher: Fetcher, passing: Passing) -> Value:
        self.fetchers.append(fetcher)
        self.passings.append(passing)
        return self.trace.graph.parameter(type, name)

    def _scalar(self, obj: Any, name: str, fetcher: Fetcher, is_data: bool = False) -> StandIn:
        trace, passing = self.trace, Passing.of(obj)
        param = self._parameter(TensorType(passing.dtype), name, fetcher, passing)
        if not is_data:
            trace.scalar_input(param, obj)
        if passing.holder is Holder.SCALAR:
            return Scalar(trace, param)
        return Number(trace, trace.symbol_for(param, f"{name}_") if type(obj) is int else param)

    def integer(self, hint: int, name: str, fetcher: Fetcher) -> Size:
        return self.trace.size(self._scalar(hint, name, fetcher))

    def _array(self, entry: Input, name: str) -> Array:
        trace, real = self.trace, entry.real
        passing = Passing.of(real)
        entry.has_gaps = passing.packing is not Packing.DENSE
        fetcher: Fetcher = Direct(entry.position)
        if not is_native(real):
            fetcher, passing = Copy(entry.position, real.dtype, passing), replace(passing, packing=Packing.DENSE)
        dims = tuple(
            size(extent)
            if self.literal_short_axes and axis != passing.order[0] and 0 < extent <= LONGEST_LITERAL_AXIS
            else trace.new_dim(f"{name[0].upper()}{name[1:]}{axis}", extent)
            for axis, extent in enumerate(real.shape)
        )
        param = self._parameter(TensorType(passing.dtype, dims), name, fetcher, passing)
        array = Array(trace, trace.new_buffer(param, passing.order, real.dtype))
        array.buffer.param = param
        if entry.has_gaps:
            array.weights = tuple(weight * bool(jump) for weight, jump in zip(array.weights, real.strides, strict=True))
        return array

    def _lazy(self, entry: Input, name: str) -> StandIn:
        trace, lazy = self.trace, entry.real
        dims = tuple(
            size(extent)
            if axis and not chunked and 0 < extent <= LONGEST_LITERAL_AXIS
            else trace.new_dim(f"{name[0].upper()}{name[1:]}{axis}", extent)
            for axis, (extent, chunked) in enumerate(zip(lazy.shape, lazy.chunked, strict=True))
        )
        passing = Passing(DType.of(lazy.dtype), lazy.order)
        param = self._parameter(TensorType(passing.dtype, dims), name, Direct(entry.position), passing)
        if not dims:  # it is what a reduction gives, so `+=` must not change it
            return Scalar(trace, param)
        array = Array(trace, trace.new_buffer(param, lazy.order))
        array.buffer.param, array.input = param, entry
        return array

    def _member(self, entry: Input, name: str, group: Group) -> Array:
        trace, real, at = self.trace, entry.real, entry.position
        first = self.inputs[group.positions[0]].standin if at != group.positions[0] else None
        if group.sharing is Sharing.IDENTICAL and first is None:
            return self._array(entry, name)
        passing = Passing.of(real)
        if group.sharing is Sharing.IDENTICAL and isinstance(first, Array):
            entry.has_gaps = passing.packing is not Packing.DENSE
            return first.derive((), first.dims, first.weights)
        if not isinstance(first, Array):
            # The other members have not been seen yet, so the span's length has no hint.
            length = trace.new_dim("Span", 0)
            trace.hints.pop(str(length))
            param = self._parameter(
                TensorType(passing.dtype, (length,)), "span", GroupMemory(group), Passing(passing.dtype, (0,))
            )
            first = Array(trace, trace.new_buffer(param))
            first.buffer.param = param
        offset = self.integer(0, f"{name}_offset", Placement(at, None, group))
        dims = tuple(self.integer(n, f"{name}_size", Extent(at, axis)) for axis, n in enumerate(real.shape))
        trace.ensure(dims, "ValueError", "negative dimensions are not allowed")
        step = Strided(offset, dims, entry.element_strides())
        return first.derive([step], dims, layout.weights_of(passing.order))

    def check_sharing(self) -> None:
        reals = [entry.real for entry in self.inputs]
        written = [entry.position for entry in self.inputs if entry.written]
        groups = tuple(sorted(overlapping(reals, written), key=lambda group: group.positions))
        aliased = tuple(group for group in groups if group.sharing is not Sharing.INTERLEAVED)
        if not set(aliased) <= set(self.shared):
            if not all(group.is_supported(reals) for group in aliased):
                self.trace.unsupported("a write to memory that arguments of different types share")
            raise Retrace(aliased)
        self.shared = groups
        interleaved = {at for group in groups if group not in aliased for at in group.positions if at in written}
        for at, (fetcher, passing) in enumerate(zip(self.fetchers, self.passings, strict=True)):
            if isinstance(fetcher, Direct) and fetcher.position in interleaved:
                self.fetchers[at] = Copy(fetcher.position, passing.dtype.numpy, passing)
                self.passings[at] = replace(passing, packing=Packing.DENSE)
