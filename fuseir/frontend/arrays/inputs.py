"""From the objects that a function is given to its parameters."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fuseir.frontend.arrays import layout
from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.standins import ELEMENT_TYPES, Number, Scalar, StandIn
from fuseir.frontend.arrays.views import RealArray, Strided
from fuseir.ir.convention import Holder, Packing, Passing, is_native
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, Shape, Size, size
from fuseir.ir.types import DType, TensorType

if TYPE_CHECKING:
    from fuseir.frontend.arrays.trace import Trace

LONGEST_LITERAL_AXIS = 16
_ELEMENTS = {dtype.numpy for dtype in DType} | {dtype.numpy.newbyteorder() for dtype in DType}


def is_input(obj: Any) -> bool:
    if type(obj) is np.ndarray or isinstance(obj, np.generic):
        return obj.dtype in _ELEMENTS
    return type(obj) in ELEMENT_TYPES and (type(obj) is not int or -(2**63) <= obj < 2**63)


@dataclass(frozen=True)
class Group:
    """Inputs that share memory, one of which is written."""

    positions: tuple[int, ...]
    identical: bool  # they are all the same view, so one parameter serves


class Retrace(Exception):
    """The function has to be traced again, knowing that these inputs share memory."""

    def __init__(self, shared: tuple[Group, ...]) -> None:
        super().__init__("inputs overlap")
        self.shared = shared


# Where each parameter's argument comes from. `fetch` gives None if the inputs are not of the traced kind.


@dataclass(frozen=True)
class Direct:
    position: int

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return inputs[self.position]


@dataclass(frozen=True)
class Copy:
    """A misaligned or byte-swapped array, as one that native code can read."""

    position: int
    dtype: np.dtype[Any]
    passing: Passing

    def fetch(self, inputs: Sequence[Any]) -> Any:
        array = inputs[self.position]
        if type(array) is not np.ndarray or array.dtype != self.dtype or Passing.of(array) != self.passing:
            return None
        order = self.passing.order
        return array.transpose(order).astype(self.passing.dtype.numpy, order="C").transpose(layout.inverse(order))


@dataclass(frozen=True)
class Span:
    """All the memory of a group, as one flat array."""

    group: Group

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return np.asarray(_Memory([inputs[position] for position in self.group.positions]))


@dataclass(frozen=True)
class Placement:
    """An input's offset in its group's span or, given an axis, its stride; both in elements."""

    position: int
    axis: int | None
    group: Group | None = None

    def fetch(self, inputs: Sequence[Any]) -> Any:
        array = inputs[self.position]
        if self.axis is not None:
            return array.strides[self.axis] // array.itemsize if getattr(array, "ndim", 0) > self.axis else None
        assert self.group
        start = min(byte_bounds(inputs[position])[0] for position in self.group.positions)
        return (array.ctypes.data - start) // array.itemsize


@dataclass(frozen=True)
class Extent:
    position: int
    axis: int

    def fetch(self, inputs: Sequence[Any]) -> Any:
        return inputs[self.position].shape[self.axis]


Source = Direct | Copy | Span | Placement | Extent


class _Memory:
    def __init__(self, arrays: Sequence[RealArray]) -> None:
        lows, highs = zip(*map(byte_bounds, arrays), strict=True)
        self.owners = arrays
        self.__array_interface__ = {
            "version": 3,
            "data": (min(lows), False),
            "shape": ((max(highs) - min(lows)) // arrays[0].itemsize,),
            "typestr": arrays[0].dtype.str,
        }


def overlapping(inputs: Sequence[Any], positions: Sequence[int]) -> list[Group]:
    """The runs of two or more arrays whose bounds overlap."""
    arrays = [at for at in positions if isinstance(inputs[at], np.ndarray) and inputs[at].size]
    runs: list[list[int]] = []
    end = 0
    for (low, high), at in sorted((byte_bounds(inputs[at]), at) for at in arrays):
        if low >= end:
            runs.append([])
        runs[-1].append(at)
        end = max(end, high)
    return [
        Group(tuple(sorted(run)), all(_identity(inputs[at]) == _identity(inputs[run[0]]) for at in run))
        for run in runs
        if len(run) > 1
    ]


def _identity(array: RealArray) -> tuple[Any, ...]:
    return array.__array_interface__["data"], array.shape, array.strides, array.dtype


def can_share_a_span(arrays: Sequence[RealArray]) -> bool:
    first = arrays[0]
    return all(
        is_native(array)
        and array.dtype == first.dtype
        and (array.ctypes.data - first.ctypes.data) % first.itemsize == 0
        for array in arrays
    )


def overlaps_itself(array: RealArray) -> bool:
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return bool(array.size)
        reach += stride * (extent - 1)
    return False


@dataclass(eq=False)
class Input:
    position: int
    real: Any
    standin: StandIn = field(init=False)
    has_gaps: bool = False
    strides: Shape | None = None
    written: bool = False
    locked: bool = False  # a write to it was refused


class Inputs:
    def __init__(self, trace: Trace, literal_short_axes: bool, shared: Sequence[Group]) -> None:
        self.trace, self.literal_short_axes, self.shared = trace, literal_short_axes, tuple(shared)
        self.all: list[Input] = []
        self.sources: list[Source] = []
        self.passings: list[Passing] = []

    def add(self, obj: Any, name: str | None) -> StandIn:
        trace = self.trace
        if not is_input(obj):
            kind = f"an array of {obj.dtype}" if type(obj) is np.ndarray else f"a value of type {type(obj).__name__}"
            trace.unsupported("an integer of more than 64 bits" if type(obj) is int else kind)
        entry = Input(len(self.all), obj)
        name = re.sub(r"\W+", "_", name or "", flags=re.ASCII).strip("_")
        name = name if name[:1].isalpha() else f"x{name}"
        if type(obj) is np.ndarray:
            group = next((group for group in self.shared if entry.position in group.positions), None)
            array = self._member(entry, name, group) if group else self._array(entry, name)
            entry.standin, array.input = array, entry
        else:
            entry.standin = self._scalar(obj, name, Direct(entry.position))
        self.all.append(entry)
        return entry.standin

    def _parameter(self, type: TensorType, name: str, source: Source, passing: Passing) -> Value:
        self.sources.append(source)
        self.passings.append(passing)
        return self.trace.graph.parameter(type, name)

    def _scalar(self, obj: Any, name: str, source: Source) -> StandIn:
        trace, passing = self.trace, Passing.of(obj)
        param = self._parameter(TensorType(passing.dtype), name, source, passing)
        trace.scalar_input(param, obj)
        if passing.holder is Holder.SCALAR:
            return Scalar(trace, param)
        return Number(trace, trace.symbol_for(param, f"{name}_") if type(obj) is int else param)

    def _integer(self, hint: int, name: str, source: Source) -> Size:
        return self.trace.size(self._scalar(hint, name, source))

    def _array(self, entry: Input, name: str) -> Array:
        trace, real = self.trace, entry.real
        passing = Passing.of(real)
        entry.has_gaps = passing.packing is not Packing.DENSE
        source: Source = Direct(entry.position)
        if not is_native(real):
            source, passing = Copy(entry.position, real.dtype, passing), replace(passing, packing=Packing.DENSE)
        dims = tuple(
            size(extent)
            if self.literal_short_axes and axis != passing.order[0] and 0 < extent <= LONGEST_LITERAL_AXIS
            else trace.new_dim(f"{name[0].upper()}{name[1:]}{axis}", extent)
            for axis, extent in enumerate(real.shape)
        )
        param = self._parameter(TensorType(passing.dtype, dims), name, source, passing)
        array = trace.new_array(param, passing.order, real.dtype)
        array.buffer.param = param
        if entry.has_gaps:
            array.weights = tuple(weight * bool(jump) for weight, jump in zip(array.weights, real.strides, strict=True))
        return array

    def _member(self, entry: Input, name: str, group: Group) -> Array:
        trace, real, at = self.trace, entry.real, entry.position
        first = self.all[group.positions[0]].standin if at != group.positions[0] else None
        if group.identical and first is None:
            return self._array(entry, name)
        passing = Passing.of(real)
        if group.identical and isinstance(first, Array):
            entry.has_gaps = passing.packing is not Packing.DENSE
            return first.derive((), first.dims, first.weights)
        if not isinstance(first, Array):
            # The other members have not been seen yet, so the span's length has no hint.
            length = trace.new_dim("Span", 0)
            trace.hints.pop(str(length))
            param = self._parameter(
                TensorType(passing.dtype, (length,)), "span", Span(group), Passing(passing.dtype, (0,))
            )
            first = trace.new_array(param)
            first.buffer.param = param
        offset = self._integer(0, f"{name}_offset", Placement(at, None, group))
        dims = tuple(self._integer(n, f"{name}_size", Extent(at, axis)) for axis, n in enumerate(real.shape))
        trace.ensure(dims, "ValueError", "negative dimensions are not allowed")
        step = Strided(offset, dims, self.strides_of(entry))
        return first.derive([step], dims, layout.weights_of(passing.order))

    def strides_of(self, entry: Input) -> Shape:
        """An input's strides, as further parameters. They decide whether a reshape of it is a view."""
        if entry.strides is None:
            real = entry.real
            entry.strides = tuple(
                self._integer(stride // real.itemsize, "stride", Placement(entry.position, axis))
                if is_native(real) or stride % real.itemsize == 0
                else ONE * 2**40
                for axis, stride in enumerate(real.strides)
            )
        return entry.strides

    def may_write(self, entry: Input) -> bool:
        if not entry.real.flags.writeable:
            entry.locked = True
            return False
        if not entry.written and overlaps_itself(entry.real):
            self.trace.unsupported("a write to an array whose elements overlap")
        entry.written = True
        return True

    def check_sharing(self) -> None:
        if not any(entry.written for entry in self.all):
            return
        reals = [entry.real for entry in self.all]
        groups = overlapping(reals, range(len(reals)))
        shared = tuple(group for group in groups if any(self.all[at].written for at in group.positions))
        if not set(shared) <= set(self.shared):
            if not all(g.identical or can_share_a_span([reals[at] for at in g.positions]) for g in shared):
                self.trace.unsupported("a write to memory that arguments of different types share")
            raise Retrace(shared)
