"""The stand-in for an array: a view on a buffer. A write gives the buffer a new SSA value."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fuseir.frontend.arrays import layout
from fuseir.frontend.arrays.layout import Order, Weights
from fuseir.frontend.arrays.recorder import Buffer, Recorder
from fuseir.frontend.arrays.standins import NumPyStandIn
from fuseir.frontend.arrays.views import Reshape, Step, Window, merged, retype
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, product
from fuseir.ir.types import DType


class CallersArray(Protocol):
    """What an array needs of the input that it is, or is a view of."""

    position: int
    real: Any
    has_gaps: bool

    def may_write(self) -> bool: ...
    def element_strides(self) -> Shape: ...


class ViewFamily(NamedTuple):
    """What views share if they differ only in the bounds of their last window."""

    buffer: Buffer
    prefix: tuple[Step, ...]
    steps: tuple[int, ...]
    axes: tuple[int | None, ...]
    writeable: bool


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self.trace.library.operate(self.trace, function, self, other, out=self)


class Array(NumPyStandIn):
    unmerged_steps: tuple[Step, ...] = ()  # with a window for each one that the program took
    _viewed: Array | None = None

    def __init__(self, trace: Recorder, buffer: Buffer) -> None:
        self.trace, self._buffer = trace, buffer
        self.steps: tuple[Step, ...] = ()
        self.weights = layout.weights_of(buffer.order)
        self.writeable = True
        self.input: CallersArray | None = None  # the input that it is, or is a view of
        self._dims, self._element = buffer.value.shape, buffer.value.type.dtype

    @property
    def buffer(self) -> Buffer:
        return self._buffer

    @property
    def dims(self) -> Shape:
        return tuple(map(self.trace.graph.normal, self._dims))

    @property
    def rank(self) -> int:
        return len(self._dims)

    @property
    def element(self) -> DType:
        return self._element

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy.newbyteorder() if self._buffer.swapped else self.element.numpy

    @property
    def python_type(self) -> type:
        return np.ndarray

    @property
    def is_whole(self) -> bool:
        return not self.steps

    @property
    def whole(self) -> Array:
        """The array that it is a view of, or else itself."""
        return self._viewed if self._viewed is not None and self.steps else self

    def concrete(self) -> Any:
        for extent in self.dims:
            self.trace.fix(extent)
        return self.trace.fix_value(self.value)

    # Reading and writing

    @property
    def value(self) -> Value:
        self.trace.on_read(self.buffer)
        value = self.buffer.value
        for step in merged(self.steps):
            value = step.read(self.trace.graph, value)
        return value

    def ensure_writeable(self) -> None:
        if not (self.writeable and (not self.input or self.input.may_write())):
            raise self.trace.error("ValueError", "assignment destination is read-only")

    def write(self, value: Value) -> None:
        """Replace every element. `value` has this array's dtype, and extents known to equal its own."""
        self.ensure_writeable()
        self.trace.on_write(self.buffer)
        graph, steps = self.trace.graph, merged(self.steps)
        value, parents = retype(graph, value, self._dims), [self.buffer.value]
        for step in steps[:-1]:
            parents.append(step.read(graph, parents[-1]))
        for step, parent in zip(reversed(steps), reversed(parents), strict=False):
            value = step.write(graph, parent, value)
        self.trace.store(self.buffer, value)

    def is_same_view(self, other: object) -> bool:
        return isinstance(other, Array) and other._buffer is self._buffer and other.steps == self.steps

    # Views

    def derive(self, steps: Sequence[Step], dims: Shape, weights: Weights, element: DType | None = None) -> Array:
        view = Array(self.trace, self.buffer)
        view.steps, view.weights, view.writeable, view.input = tuple(steps), weights, self.writeable, self.input
        view._dims, view._element = dims, element or self.element
        view._viewed, view.unmerged_steps = self.whole, view.steps
        return view

    def viewed_as(self, model: Array) -> Array:
        """The view of this array that `model` is of its own buffer."""
        view = self.derive((*self.steps, *model.steps), model.dims, model.weights, model.element)
        view.writeable &= model.writeable
        return view

    def through(self, step: Step, dims: Shape, weights: Weights, element: DType | None = None) -> Array:
        view = self.derive((*self.steps, step), dims, weights, element)
        view.unmerged_steps = (*self.unmerged_steps, step)
        return view

    def window(self, window: Window) -> Array:
        view = self.through(window, window.dims, window.weights(self.weights))
        if self.steps and isinstance(last := self.steps[-1], Window) and (both := last.then(window)):
            view.steps = (*self.steps[:-1], both)
        return view

    def _last_window(self) -> tuple[tuple[Step, ...], Window]:
        if self.steps and isinstance(last := self.steps[-1], Window):
            return self.steps[:-1], last
        return self.steps, Window.whole(self.dims)

    @property
    def family(self) -> ViewFamily:
        prefix, window = self._last_window()
        return ViewFamily(self.buffer, prefix, window.steps, window.axes, self.writeable)

    @property
    def bounds(self) -> Shape:
        """The starts of its last window, and then the sizes."""
        _, window = self._last_window()
        return (*window.starts, *window.sizes)

    def with_bounds(self, bounds: Sequence[Size]) -> Array:
        (prefix, last), rank = self._last_window(), len(bounds) // 2
        window = Window(tuple(bounds[:rank]), tuple(bounds[rank:]), last.steps, last.axes)
        return self.derive((*prefix, window), window.dims, self.weights)

    def rebuilt_on(self, whole: Array, change: Callable[[Size], Size]) -> Array:
        """The same kind of view of another array, with `change` applied to each of its sizes. It ends in a window."""
        prefix, window = self._last_window()
        steps = [step.map_sizes(change) for step in prefix]
        window = window.map_sizes(change)
        view = whole.derive((*steps, window), window.dims, self.weights, self.element)
        view.writeable = self.writeable
        return view

    def permuted(self, axes: Sequence[int | None]) -> Array:
        """These axes, in this order. None adds one of length 1, and one left out must have length 1."""
        whole = Window.whole(self.dims)
        return self.window(Window(whole.starts, whole.sizes, whole.steps, tuple(axes)))

    def moved(self, source: int, destination: int) -> Array:
        axes = [axis for axis in range(self.rank) if axis != source % self.rank]
        axes.insert(destination % self.rank, source % self.rank)
        return self.permuted(axes)

    def narrowed(self, axis: int, start: Size, length: Size, step: int = 1) -> Array:
        """A slice that is known to lie inside the axis."""
        starts, sizes, steps = [ZERO] * self.rank, list(self.dims), [1] * self.rank
        starts[axis], sizes[axis], steps[axis] = start, length, step
        return self.window(Window(tuple(starts), tuple(sizes), tuple(steps), layout.c_order(self.rank)))

    def reshaped(self, dims: Shape) -> Array:
        """A view if NumPy gives one, else a copy. The number of elements is known to be the same."""
        own, dims = self.dims, tuple(map(self.trace.graph.normal, dims))
        long_axes = [axis for axis, extent in enumerate(own) if extent != 1]
        if [own[axis] for axis in long_axes] == [extent for extent in dims if extent != 1]:
            return self.permuted([None if extent == 1 else long_axes.pop(0) for extent in dims])
        strides: Shape | None = layout.dense_strides(dims, layout.c_order(len(dims)))
        if not self.presumes_view():
            strides = layout.reshaped_strides(self.trace, own, self.element_strides(), dims)
        if strides is None:
            return self._holding(self.trace.graph.reshape(self.value, dims))
        weights = layout.weights_of(layout.c_order(len(dims)))
        if self.order != layout.c_order(self.rank):
            hints = [self.trace.hint(stride) for stride in strides]
            weights = weights if None in hints else tuple(abs(hint or 0) for hint in hints)
        return self.through(Reshape(dims, strides), dims, weights)

    def flattened(self) -> Array:
        """The elements in C order, for reading only: it asks nothing about the layout."""
        return self._holding(self.trace.graph.reshape(self.value, [product(self.dims)]))

    def copied(self, order: Order | None = None) -> Array:
        return self._holding(self.value, order)

    def _holding(self, value: Value, order: Order | None = None) -> Array:
        return Array(self.trace, self.trace.new_buffer(value, order, self.dtype))

    # Layout

    @property
    def telling_weights(self) -> Weights:
        return tuple(
            0 if self._is_one(extent) else weight for extent, weight in zip(self.dims, self.weights, strict=True)
        )

    @property
    def joining_weights(self) -> Weights:
        """Unlike a ufunc, a concatenation takes the zero stride of a stretched axis for the smallest."""
        pairs = zip(self.dims, self.telling_weights, strict=True)
        return tuple(weight or (0 if self._is_one(extent) else layout.LEAST_WEIGHT) for extent, weight in pairs)

    def _is_one(self, extent: Size) -> bool:
        """A guard may have shown it of an extent such as `n // 2`, which then stays as it is."""
        is_plain = extent.constant is not None or extent.name is not None
        return extent == 1 if is_plain else self.trace.graph.facts.proves_equal(extent, ONE)

    @property
    def order(self) -> Order:
        """The memory order of what a ufunc makes from it."""
        return layout.common_order([self.telling_weights], self.rank) if self.rank > 1 else layout.c_order(self.rank)

    def presumes_view(self) -> bool:
        """If only the run can tell whether NumPy gives a view or a copy, a view will do until somebody writes."""
        if not self.buffer.has_one_layout:
            self.trace.on_presumption(self.buffer)
        return not self.buffer.has_one_layout

    def require_known_order(self) -> None:
        """For when values, and not only speed, depend on the memory order."""
        if self.trace.has_merged_orders and self.buffer.value.type.rank > 1 and not self.input:
            self.trace.unsupported("asking for the memory order of an array, where that may depend on the path taken")

    def element_strides(self) -> Shape:
        self.require_known_order()
        if not self.buffer.has_one_layout:
            self.trace.unsupported("asking for the layout of an array whose layout depends on the path taken")
        return self._strides()

    def _strides(self) -> Shape:
        if self.input and self.input.has_gaps:
            strides = self.input.element_strides()
        else:
            strides = layout.dense_strides(self.trace.graph.shape(self.buffer.value), self.buffer.order)
        for step in self.steps:
            strides = step.strides(strides)
        return strides

    def is_dense(self, order: Order) -> bool:
        return layout.is_dense(self.trace, self.dims, self.element_strides(), order)

    @property
    def is_plainly_dense(self) -> bool:
        """Whether it has the strides of a new array in its order, whatever its extents turn out to be."""
        if not self.steps:
            return True
        normal, dense = self.trace.graph.normal, layout.dense_strides(self.dims, self.order)
        strides = zip(self.dims, self._strides(), dense, strict=True)
        return all(extent == 1 or normal(own) == normal(wanted) for extent, own, wanted in strides)

    def order_for(self, letter: str | None) -> Order:
        """What NumPy's `order` argument means for a copy of this array."""
        forward = layout.c_order(self.rank)
        letter = (letter or "K").upper()
        if letter not in ("C", "F", "A", "K"):
            raise self.trace.error("ValueError", "order must be one of 'C', 'F', 'A', or 'K'")
        if letter == "K":
            weights = self.telling_weights
            stretched = any(not weight and extent != 1 for weight, extent in zip(weights, self.dims, strict=True))
            return layout.sorted_order(weights) if stretched else self.order
        is_fortran = letter == "F" or (letter == "A" and not self.is_dense(forward) and self.is_dense(forward[::-1]))
        return forward[::-1] if is_fortran else forward

    # Python's protocols

    def __getitem__(self, key: Any) -> Any:
        return self.trace.library.read(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.trace.library.write(self, key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        elif name == "flat":
            self.flat[:] = value
        elif name in ("shape", "dtype", "strides"):
            self.trace.unsupported(f"setting an array's {name}")
        else:
            object.__setattr__(self, name, value)

    def length(self) -> Size:
        if not self.rank:
            raise self.trace.error("TypeError", "len() of unsized object")
        return self.dims[0]

    def __len__(self) -> int:
        return self.trace.fix(self.length())

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __hash__(self) -> int:
        raise self.trace.error("TypeError", "unhashable type: 'numpy.ndarray'")

    __iadd__ = _in_place(operator.add)
    __isub__ = _in_place(operator.sub)
    __imul__ = _in_place(operator.mul)
    __itruediv__ = _in_place(operator.truediv)
    __ifloordiv__ = _in_place(operator.floordiv)
    __imod__ = _in_place(operator.mod)
    __ipow__ = _in_place(operator.pow)
    __imatmul__ = _in_place(operator.matmul)
    __iand__ = _in_place(operator.and_)
    __ior__ = _in_place(operator.or_)
    __ixor__ = _in_place(operator.xor)
    __ilshift__ = _in_place(operator.lshift)
    __irshift__ = _in_place(operator.rshift)
