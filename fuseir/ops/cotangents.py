"""What a `vjp` may give for an operand, and pieces that several of them share.

A cotangent that is zero but for a few elements stays in that form until its sum is needed, so that the
derivative of reading one element costs one element.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import ZERO, Shape, SizeLike, shape_of
from fuseir.ops.builder import OpBuilder


@dataclass(frozen=True)
class Window:
    """Zero, but for a slice."""

    part: Value
    starts: Shape
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Scattered:
    """Zero, with `values` added at `indices`."""

    values: Value
    indices: tuple[Value, ...]


@dataclass(frozen=True)
class Rearranged:
    """A sparse cotangent of `view`, a reshape or transpose, seen as a cotangent of the view's operand."""

    view: Op
    inner: Sparse


Sparse = Window | Scattered | Rearranged


@dataclass(frozen=True)
class Missing:
    """A derivative that is not available. It is an error only if the operand needs one."""

    what: str
    help: str = "wrap the operand in fuseir.stop_gradient, or give a derivative with fuseir.custom_vjp"


Cotangent = Value | Window | Scattered | Missing | None


def zeros_like(graph: OpBuilder, x: Value) -> Value:
    return graph.full(graph.shape(x), 0, x.type.dtype)


def replaced(shape: Shape, axis: int, extent: SizeLike) -> Shape:
    return shape_of((*shape[:axis], extent, *shape[axis + 1 :]))


def slice_along(graph: OpBuilder, x: Value, axis: int, start: SizeLike, length: SizeLike) -> Value:
    shape = graph.shape(x)
    starts = replaced((ZERO,) * len(shape), axis, start)
    return graph.apply("slice", x, starts=starts, sizes=replaced(shape, axis, length))


def pad_along(graph: OpBuilder, x: Value, axis: int, low: SizeLike, high: SizeLike, fill: int = 0) -> Value:
    none = (ZERO,) * x.type.rank
    return graph.apply("pad", x, fill, low=replaced(none, axis, low), high=replaced(none, axis, high))


def flip(graph: OpBuilder, x: Value, axis: int) -> Value:
    shape = graph.shape(x)
    starts = replaced((ZERO,) * len(shape), axis, shape[axis] - 1)
    return graph.apply("slice", x, starts=starts, sizes=shape, steps=[1 - 2 * (at == axis) for at in range(len(shape))])


def inverse_permutation(axes: Sequence[int]) -> list[int]:
    return [list(axes).index(axis) for axis in range(len(axes))]


def swap_last_axes(graph: OpBuilder, x: Value) -> Value:
    rank = x.type.rank
    return graph.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def sum_to(graph: OpBuilder, x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape`."""
    wide = graph.shape(x)
    added = len(wide) - len(shape)
    axes = [axis for axis, extent in enumerate(wide) if extent != 1 and (axis < added or shape[axis - added] == 1)]
    if axes:
        x = graph.apply("reduce_sum", x, axes=axes, keepdims=len(wide) - len(axes) != len(shape))
    return graph.reshape(x, shape)


def indices_along(graph: OpBuilder, positions: Value, axis: int) -> tuple[Value, ...]:
    """The indices of a gather that does what `np.take_along_axis` does."""
    shape = graph.shape(positions)
    return tuple(positions if at == axis else graph.broadcast(graph.iota(shape, at), shape) for at in range(len(shape)))


def products_before(graph: OpBuilder, x: Value, axis: int) -> Value:
    """For each element, the product of those before it on the axis. It never divides, so zeros are right."""
    shifted = slice_along(graph, pad_along(graph, x, axis, 1, 0, fill=1), axis, 0, graph.shape(x)[axis])
    return graph.apply("cumprod", shifted, axis=axis)
