"""The steps that lead from a buffer to a view of it. Each can be read, written through, and done to a real array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays.layout import Weights
from fuseir.ir import attributes
from fuseir.ir.core import Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size
from fuseir.ir.types import DType
from fuseir.ops.graph import Graph
from fuseir.ops.views import window_index

RealArray = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Step(ABC):
    @abstractmethod
    def read(self, graph: Graph, parent: Value) -> Value: ...

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        """The parent, with `part` in the place of what `read` gives."""
        raise UnsupportedError("cannot compile a write to a view whose elements may overlap", graph.location)

    def strides(self, parent: Shape) -> Shape:
        return parent

    @abstractmethod
    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray: ...

    @property
    def symbols(self) -> set[str]:
        return set(attributes.symbols_in(vars(self)))

    def substitute(self, sizes: Mapping[str, Size]) -> Step:
        return replace(self, **{key: attributes.substitute(value, sizes) for key, value in vars(self).items()})

    def map_sizes(self, change: Callable[[Size], Size]) -> Self:
        def mapped(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(mapped, value))
            return change(value) if isinstance(value, Size) else value

        return replace(self, **{key: mapped(value) for key, value in vars(self).items()})


def _evaluate(shape: Shape, sizes: Mapping[str, int]) -> list[int]:
    return [extent.evaluate(sizes) for extent in shape]


@dataclass(frozen=True)
class Window(Step):
    """Slices, transposes and unit axes, in any number, as one step."""

    starts: Shape
    sizes: Shape
    steps: tuple[int, ...]
    axes: tuple[int | None, ...]  # the parent's axis for each of the view's; None for a new one of length 1

    @staticmethod
    def whole(dims: Shape) -> Window:
        return Window((ZERO,) * len(dims), dims, (1,) * len(dims), tuple(range(len(dims))))

    @property
    def dims(self) -> Shape:
        return tuple(ONE if axis is None else self.sizes[axis] for axis in self.axes)

    @property
    def kept(self) -> list[int]:
        return [axis for axis in self.axes if axis is not None]

    def then(self, inner: Window) -> Window | None:
        """Both as one window. None if `inner` may empty an axis that this one added."""
        starts, sizes, steps = list(self.starts), list(self.sizes), list(self.steps)
        for axis, start, length, step in zip(self.axes, inner.starts, inner.sizes, inner.steps, strict=True):
            if axis is not None:
                starts[axis], sizes[axis], steps[axis] = starts[axis] + start * steps[axis], length, steps[axis] * step
            elif length != 1:
                return None
        axes = tuple(None if axis is None else self.axes[axis] for axis in inner.axes)
        return Window(tuple(starts), tuple(sizes), tuple(steps), axes)

    def _placement(self) -> dict[str, Any]:
        return {"starts": self.starts, "steps": None if set(self.steps) <= {1} else self.steps}

    def read(self, graph: Graph, parent: Value) -> Value:
        part = graph.apply("slice", parent, sizes=self.sizes, **self._placement())
        kept = self.kept
        if kept != (ascending := sorted(kept)):
            part = graph.reshape(part, [self.sizes[axis] for axis in ascending])
            part = graph.transpose(part, [ascending.index(axis) for axis in kept])
        return graph.reshape(part, self.dims)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        kept = self.kept
        if kept != (ascending := sorted(kept)):
            part = graph.reshape(part, [self.sizes[axis] for axis in kept])
            part = graph.transpose(part, [kept.index(axis) for axis in ascending])
        return graph.apply("update", parent, graph.reshape(part, self.sizes), **self._placement())

    def strides(self, parent: Shape) -> Shape:
        return tuple(ZERO if axis is None else parent[axis] * self.steps[axis] for axis in self.axes)

    def weights(self, parent: Weights) -> Weights:
        return tuple(0 if axis is None else parent[axis] for axis in self.axes)

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        part = parent[window_index(_evaluate(self.starts, sizes), _evaluate(self.sizes, sizes), self.steps)]
        dropped = [axis for axis in range(parent.ndim) if axis not in self.axes]
        return part.transpose([*self.kept, *dropped]).reshape(_evaluate(self.dims, sizes))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Skipping(Step):
    """A slice of the first axis whose step is known only at run time."""

    start: Size
    length: Size
    step: Size

    def _positions(self, graph: Graph) -> Value:
        offsets = graph.apply("mul", graph.apply("iota", length=self.length), graph.size(self.step))
        return graph.apply("add", offsets, graph.size(self.start))

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.apply("gather", parent, self._positions(graph))

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        return graph.apply("scatter", parent, part, self._positions(graph))

    def strides(self, parent: Shape) -> Shape:
        return (parent[0] * self.step, *parent[1:])

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        start, length, step = _evaluate((self.start, self.length, self.step), sizes)
        return parent[window_index([start], [length], [step])]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Reshape(Step):
    dims: Shape
    new_strides: Shape

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.reshape(parent, self.dims)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        return graph.reshape(part, graph.shape(parent))

    def strides(self, parent: Shape) -> Shape:
        return self.new_strides

    @property
    def symbols(self) -> set[str]:
        return {name for extent in self.dims for name in extent.symbols}

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        return parent.reshape(_evaluate(self.dims, sizes))


@dataclass(frozen=True)
class Broadcast(Step):
    dims: Shape
    stretched: tuple[bool, ...]

    def read(self, graph: Graph, parent: Value) -> Value:
        return stretch(graph, parent, self.dims)

    def strides(self, parent: Shape) -> Shape:
        aligned = (ZERO,) * (len(self.dims) - len(parent)) + parent
        return tuple(ZERO if stretched else stride for stride, stretched in zip(aligned, self.stretched, strict=True))

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        # Unlike `broadcast_to`, this leaves the view writeable, with NumPy's warning on a write.
        return np.broadcast_arrays(parent, np.broadcast_to(False, _evaluate(self.dims, sizes)))[0].view()


@dataclass(frozen=True)
class Sliding(Step):
    axis: int
    length: Size

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.apply("windows", parent, axis=self.axis, length=self.length)

    def strides(self, parent: Shape) -> Shape:
        return (*parent, parent[self.axis])

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        return np.lib.stride_tricks.sliding_window_view(parent, self.length.evaluate(sizes), self.axis)


@dataclass(frozen=True)
class Diagonal(Step):
    """The diagonal of the first two axes, which are equally long, as the first axis."""

    def read(self, graph: Graph, parent: Value) -> Value:
        line = graph.apply("iota", length=graph.shape(parent)[0])
        return graph.apply("gather", parent, line, line)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        line = graph.apply("iota", length=graph.shape(parent)[0])
        return graph.apply("scatter", parent, part, line, line)

    def strides(self, parent: Shape) -> Shape:
        return (parent[0] + parent[1], *parent[2:])

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        return np.einsum("ii...->i...", parent)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Part(Step):
    """The real or the imaginary part."""

    name: str

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.apply(self.name, parent)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        parts = (part if name == self.name else graph.apply(name, parent) for name in ("real", "imag"))
        return graph.apply("complex", *parts)

    def strides(self, parent: Shape) -> Shape:
        return tuple(stride * 2 for stride in parent)

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        return parent.real if self.name == "real" else parent.imag


@dataclass(frozen=True)
class Reinterpret(Step):
    dtype: DType

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.apply("cast" if parent.type.dtype is DType.BOOL else "bitcast", parent, dtype=self.dtype)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        if parent.type.dtype is DType.BOOL:
            raise UnsupportedError("cannot compile a write to the bytes of booleans", graph.location)
        return graph.apply("bitcast", part, dtype=parent.type.dtype)

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        return parent.view(self.dtype.numpy)


@dataclass(frozen=True)
class Strided(Step):
    """An input that overlaps another, within the flat buffer that holds them both."""

    offset: Size
    dims: Shape
    jumps: Shape

    def then(self, window: Window) -> Strided:
        offset = sum((start * jump for start, jump in zip(window.starts, self.jumps, strict=True)), self.offset)
        return Strided(offset, window.dims, window.strides(self.jumps))

    def _positions(self, graph: Graph) -> Value:
        positions = graph.size(self.offset)
        for axis, jump in enumerate(self.jumps):
            positions = graph.apply("add", positions, graph.apply("mul", graph.iota(self.dims, axis), graph.size(jump)))
        return positions

    def read(self, graph: Graph, parent: Value) -> Value:
        return graph.apply("gather", parent, self._positions(graph))

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        return graph.apply("scatter", parent, part, self._positions(graph))

    def strides(self, parent: Shape) -> Shape:
        return self.jumps

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        """A replay starts from the input itself."""
        return parent


@dataclass(frozen=True)
class Restrided(Strided):
    """As `as_strided`, on a dense vector."""

    def replay(self, parent: RealArray, sizes: Mapping[str, int]) -> RealArray:
        strides = [jump * parent.itemsize for jump in _evaluate(self.jumps, sizes)]
        return np.lib.stride_tricks.as_strided(parent, _evaluate(self.dims, sizes), strides)

    def write(self, graph: Graph, parent: Value, part: Value) -> Value:
        return Step.write(self, graph, parent, part)


def merged(steps: Sequence[Step]) -> Sequence[Step]:
    """The same view in as few steps as possible, so that a write touches only what it has to."""
    if len(steps) > 1 and isinstance(steps[0], Strided) and isinstance(steps[1], Window):
        return (steps[0].then(steps[1]), *steps[2:])
    return steps


def stretch(graph: Graph, value: Value, dims: Sequence[Size]) -> Value:
    """Broadcast, given that each extent is 1 or equals its target when the program runs."""
    shape, dims = graph.shape(value), tuple(map(graph.normal, dims))
    if shape == dims:
        return value
    wanted = tuple(ONE if own == 1 else to for own, to in zip(shape, dims[len(dims) - len(shape) :], strict=True))
    for axis, (own, to) in enumerate(zip(shape, wanted, strict=True)):
        if not graph.facts.proves_equal(own, to):
            # Indices are clamped, so an axis that turns out to have length 1 repeats its element.
            swap = [{0: axis, axis: 0}.get(each, each) for each in range(len(shape))]
            picked = graph.apply("gather", graph.transpose(value, swap), graph.apply("iota", length=to))
            value = graph.transpose(picked, swap)
    return graph.broadcast(retype(graph, value, wanted), dims)


def retype(graph: Graph, value: Value, dims: Sequence[Size]) -> Value:
    """The same tensor, with extents that are known to be equal written as in `dims`."""
    if graph.shape(value) == tuple(map(graph.normal, dims)):
        return value
    return graph.apply("slice", value, starts=(0,) * len(dims), sizes=dims)
