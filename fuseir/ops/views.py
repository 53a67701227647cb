"""Ops that only move elements. Each is a short function on indices, so fusion makes it vanish."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from fuseir.errors import ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Piece, Trait, Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, minimum, product
from fuseir.ir.types import DType, TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import (
    Cotangent,
    Rearranged,
    Scattered,
    Sparse,
    Window,
    inverse_permutation,
    pad_along,
    slice_along,
    sum_to,
    zeros_like,
)
from fuseir.ops.lanes import Batched, Lanes, with_leading_loop
from fuseir.ops.rules import broadcast_shapes, check_axes, check_per_axis, check_scalar, common_dtype

_LONGEST_UNROLLED_WINDOW = 9


def made_by(value: Value, definition: OpDef) -> Op | None:
    return value.op if value.op and value.op.definition is definition else None


# broadcast


def _broadcast_type(x: TensorType, shape: Shape) -> TensorType:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(f"cannot stretch {x} to {list(shape)}", help="the last axes must be equal, or be 1")
    return TensorType(x.dtype, shape)


def _broadcast_pieces(op: Op, index: Shape) -> list[Piece]:
    shape = op.operands[0].shape
    kept = index[len(index) - len(shape) :]
    return [Piece(0, tuple(ZERO if extent == 1 else at for extent, at in zip(shape, kept, strict=True)))]


def _fold_broadcast(graph: OpBuilder, x: Value, shape: Shape) -> Value | None:
    if graph.shape(x) == shape:
        return x
    return graph.broadcast(inner.operands[0], shape) if (inner := made_by(x, broadcast)) else None


broadcast = OpDef(
    "broadcast",
    Family.VIEW,
    "Stretches axes of length 1 and adds leading axes, as `np.broadcast_to` does.",
    infer=_broadcast_type,
    reference=np.broadcast_to,
    arity=1,
    attributes={"shape": Attribute(Kind.SIZES)},
    requires=lambda op: op.result.shape,
    traits=Trait.STRETCHES,
    fold=_fold_broadcast,
    vjp=lambda graph, op, cotangent: [sum_to(graph, cotangent, graph.shape(op.operands[0]))],
    batch=lambda lanes, x, shape: lanes.graph.broadcast(x.with_rank(len(shape)), (lanes.count, *shape)),
    pieces=_broadcast_pieces,
    resized=lambda shape: {"shape": shape},
    cost=0,
)


# reshape


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    if (x.count - product(shape)).constant not in (0, None):
        raise ShapeError(f"cannot make {list(shape)} of {x}", help="the number of elements must stay the same")
    return TensorType(x.dtype, shape)


def reshape_groups(source: Shape, result: Shape) -> Iterator[tuple[range, range]]:
    """The shortest runs of axes that provably hold the same elements on both sides."""
    i = j = 0
    while i < len(source) or j < len(result):
        ends = [(a, b) for a in range(i, len(source) + 1) for b in range(j, len(result) + 1) if (a, b) != (i, j)]
        equal = (end for end in sorted(ends, key=sum) if product(source[i : end[0]]) == product(result[j : end[1]]))
        a, b = next(equal, (len(source), len(result)))
        yield range(i, a), range(j, b)
        i, j = a, b


def reshaped_index(source: Shape, result: Shape, index: Shape) -> Shape:
    """From an index in the shape `result` to the same element's in `source`."""
    mapped = [ZERO] * len(source)
    for source_axes, result_axes in reshape_groups(source, result):
        flat, outer = ZERO, ZERO
        for axis in result_axes:
            flat = flat * result[axis] + index[axis]
        for axis in source_axes:
            if source[axis] != 1:
                quotient = flat // product(source[axis + 1 : source_axes.stop])
                mapped[axis], outer = quotient - outer * source[axis], quotient
    return tuple(mapped)


def _reshape_requires(op: Op) -> list[Size]:
    gap = op.operands[0].type.count - op.result.type.count
    return [*op.result.shape, gap, -gap]


def _fold_reshape(graph: OpBuilder, x: Value, shape: Shape) -> Value | None:
    if graph.shape(x) == shape:
        return x
    if graph.type_of(x).count == product(shape) and (scalar := graph.splat_source(x)) and scalar is not x:
        return graph.broadcast(scalar, shape)
    return graph.reshape(inner.operands[0], shape) if (inner := made_by(x, reshape)) else None


def _reshape_sparse_vjp(graph: OpBuilder, op: Op, cotangent: Sparse) -> Sparse:
    window = _without_unit_axes(graph, op, cotangent) if isinstance(cotangent, Window) else None
    return window or Rearranged(op, cotangent)


def _without_unit_axes(graph: OpBuilder, view: Op, window: Window) -> Window | None:
    """The window in the operand of a reshape that only adds and drops axes of length 1."""
    source, result, lengths = graph.shape(view.operands[0]), graph.shape(view.result), graph.shape(window.part)
    kept = [axis for axis, extent in enumerate(result) if extent != 1]
    if [result[axis] for axis in kept] != [extent for extent in source if extent != 1]:
        return None
    if any(extent == 1 and length != 1 for extent, length in zip(result, lengths, strict=True)):
        return None
    axes = iter((window.starts[axis], lengths[axis], window.steps[axis]) for axis in kept)
    spans = [(ZERO, ONE, 1) if extent == 1 else next(axes) for extent in source]
    part = graph.reshape(window.part, [length for _, length, _ in spans])
    return Window(part, tuple(start for start, _, _ in spans), tuple(step for _, _, step in spans))


reshape = OpDef(
    "reshape",
    Family.VIEW,
    "The same elements in C order, in another shape.",
    infer=_reshape_type,
    reference=lambda x, shape: x.reshape(shape),
    arity=1,
    attributes={"shape": Attribute(Kind.SIZES)},
    requires=_reshape_requires,
    traits=Trait.REARRANGES | Trait.KEEPS_ORDER,
    fold=_fold_reshape,
    vjp=lambda graph, op, cotangent: [graph.reshape(cotangent, graph.shape(op.operands[0]))],
    sparse_vjp=_reshape_sparse_vjp,
    batch=lambda lanes, x, shape: lanes.graph.reshape(x.value, (lanes.count, *shape)),
    pieces=lambda op, index: [Piece(0, reshaped_index(op.operands[0].shape, op.result.shape, index))],
    cost=0,
)


# transpose


def _transpose_type(x: TensorType, axes: Sequence[int]) -> TensorType:
    check_per_axis(x, axes=axes)
    check_axes(x, axes)
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


def _fold_transpose(graph: OpBuilder, x: Value, axes: Sequence[int]) -> Value | None:
    if list(axes) == sorted(axes):
        return x
    inner = made_by(x, transpose)
    return graph.transpose(inner.operands[0], [inner.attrs["axes"][axis] for axis in axes]) if inner else None


def _transpose_sparse_vjp(graph: OpBuilder, op: Op, cotangent: Sparse) -> Sparse:
    if not isinstance(cotangent, Window):
        return Rearranged(op, cotangent)
    back = inverse_permutation(op.attrs["axes"])
    starts, steps = tuple(cotangent.starts[at] for at in back), tuple(cotangent.steps[at] for at in back)
    return Window(graph.transpose(cotangent.part, back), starts, steps)


transpose = OpDef(
    "transpose",
    Family.VIEW,
    "Axis `k` of the result is axis `axes[k]` of the operand.",
    infer=_transpose_type,
    reference=np.transpose,
    arity=1,
    attributes={"axes": Attribute(Kind.INTS)},
    traits=Trait.REARRANGES,
    fold=_fold_transpose,
    vjp=lambda graph, op, cotangent: [graph.transpose(cotangent, inverse_permutation(op.attrs["axes"]))],
    sparse_vjp=_transpose_sparse_vjp,
    batch=lambda lanes, x, axes: lanes.graph.transpose(x.value, [0, *(axis + 1 for axis in axes)]),
    pieces=lambda op, index: [Piece(0, tuple(index[op.attrs["axes"].index(axis)] for axis in range(len(index))))],
    resized=lambda shape: {},
    cost=0,
)


# slice


def steps_of(steps: Sequence[int] | None, rank: int) -> Sequence[int]:
    return (1,) * rank if steps is None else steps


def check_window(x: TensorType, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> None:
    check_per_axis(x, starts=starts, sizes=sizes, steps=steps_of(steps, x.rank))
    if 0 in steps_of(steps, x.rank):
        raise ShapeError("cannot take a step of 0")


def window_requires(shape: Shape, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> list[Size]:
    """Both ends lie inside the axis. An empty window may start anywhere."""
    conditions = []
    for extent, start, length, step in zip(shape, starts, sizes, steps_of(steps, len(shape)), strict=True):
        first, last = (start, start + (length - 1) * step)[:: 1 if step > 0 else -1]
        # max(a, b) >= 0 says that either is.
        conditions += [length, -minimum(length, -first), -minimum(length, last + 1 - extent)]
    return conditions


def window_index(starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int] | None) -> tuple[Any, ...]:
    def along(start: int, length: int, step: int) -> slice:
        stop = start + length * step
        return slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)

    return (*map(along, starts, sizes, steps_of(steps, len(starts))), ...)


def window_position(op: Op, index: Shape) -> Shape:
    """The element of the whole tensor that stands at `index` in the op's window."""
    steps = steps_of(op.attrs["steps"], len(index))
    return tuple(start + at * step for start, at, step in zip(op.attrs["starts"], index, steps, strict=True))


def is_whole(shape: Shape, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> bool:
    return sizes == shape and all(start == 0 for start in starts) and set(steps or ()) <= {1}


def _slice_type(x: TensorType, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> TensorType:
    check_window(x, starts, sizes, steps)
    return TensorType(x.dtype, sizes)


def _slice_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    return [Window(cotangent, op.attrs["starts"], tuple(steps_of(op.attrs["steps"], cotangent.type.rank)))]


def _slice_sparse_vjp(graph: OpBuilder, op: Op, cotangent: Sparse) -> Sparse | None:
    if isinstance(cotangent, Window):
        steps = steps_of(op.attrs["steps"], len(cotangent.steps))
        combined = tuple(outer * inner for outer, inner in zip(steps, cotangent.steps, strict=True))
        return Window(cotangent.part, window_position(op, cotangent.starts), combined)
    return _scattered_in_source(graph, op, cotangent) if isinstance(cotangent, Scattered) else None


def _scattered_in_source(graph: OpBuilder, view: Op, term: Scattered) -> Scattered | None:
    """The same elements in the operand of a slice, if it cuts only the indexed axes."""
    source, starts, sizes = graph.shape(view.operands[0]), view.attrs["starts"], view.attrs["sizes"]
    steps, count = steps_of(view.attrs["steps"], len(source)), len(term.indices)
    if not is_whole(source[count:], starts[count:], sizes[count:], steps[count:]):
        return None
    indices = []
    for index, start, length, step in zip(term.indices, starts, sizes, steps, strict=False):
        clamped = graph.term(index).op("minimum", graph.term(graph.size(length - 1))).op("maximum", 0)
        indices.append((clamped * step + graph.term(graph.size(start))).value)
    return Scattered(term.values, tuple(indices))


def window_indices(lanes: Lanes, x: Batched, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> list[Batched]:
    """A window whose place varies, as the indices of a gather or scatter. Its last axes need none if they are whole."""
    steps = steps_of(steps, len(sizes))
    cut = next(at for at in range(1, len(sizes) + 1) if is_whole(x.shape[at:], starts[at:], sizes[at:], steps[at:]))
    return [Batched(lanes, lanes.positions(starts[axis], steps[axis], sizes[:cut], axis), True) for axis in range(cut)]


def batch_slice(lanes: Lanes, x: Batched, starts: Shape, sizes: Shape, steps: Sequence[int] | None) -> Value:
    if lanes.vary(*starts):
        return batch_gather(lanes, x, *window_indices(lanes, x, starts, sizes, steps))
    return lanes.graph.apply(
        "slice", x.value, starts=(0, *starts), sizes=(lanes.count, *sizes), steps=steps and (1, *steps)
    )


slice_ = OpDef(
    "slice",
    Family.VIEW,
    "On each axis, `sizes` elements from `starts`, `steps` apart. Starts and sizes may depend on a loop index.",
    infer=_slice_type,
    reference=lambda x, **window: x[window_index(**window)],
    arity=1,
    attributes={"starts": Attribute(Kind.SIZES), "sizes": Attribute(Kind.SIZES), "steps": Attribute(Kind.INTS, None)},
    requires=lambda op: window_requires(op.operands[0].shape, **op.attrs),
    fold=lambda graph, x, **window: x if is_whole(graph.shape(x), **window) else None,
    traits=Trait.WINDOWED,
    vjp=_slice_vjp,
    sparse_vjp=_slice_sparse_vjp,
    batch=batch_slice,
    pieces=lambda op, index: [Piece(0, window_position(op, index))],
    cost=0,
)


# windows


def _windows_type(x: TensorType, axis: int, length: Size) -> TensorType:
    check_axes(x, [axis])
    return TensorType(x.dtype, (*x.shape[:axis], x.shape[axis] - length + 1, *x.shape[axis + 1 :], length))


def _windows_pieces(op: Op, index: Shape) -> list[Piece]:
    return [Piece(0, tuple(at + index[-1] if axis == op.attrs["axis"] else at for axis, at in enumerate(index[:-1])))]


def _windows_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    """Short windows add up as shifted copies, which fuse. Long ones are scattered."""
    axis, length, shape = op.attrs["axis"], op.attrs["length"], graph.shape(cotangent)
    last = len(shape) - 1
    if length.constant is not None and 0 < length.constant <= _LONGEST_UNROLLED_WINDOW:
        shifted = [
            pad_along(
                graph, graph.reshape(slice_along(graph, cotangent, last, at, 1), shape[:-1]), axis, at, length - 1 - at
            )
            for at in range(length.constant)
        ]
        return [reduce(lambda x, y: graph.apply("add", x, y), shifted)]
    order = [axis, *(each for each in range(last) if each != axis)]
    runs = (shape[axis], length)
    positions = graph.apply("add", graph.iota(runs, 0), graph.iota(runs, 1))
    zeros = graph.transpose(zeros_like(graph, op.operands[0]), order)
    total = graph.apply(
        "scatter", zeros, graph.transpose(cotangent, [axis, last, *order[1:]]), positions, combiner="add"
    )
    return [graph.transpose(total, inverse_permutation(order))]


windows: OpDef = OpDef(
    "windows",
    Family.VIEW,
    "Every run of `length` elements along `axis`, on a new last axis, as `sliding_window_view` gives them.",
    infer=_windows_type,
    reference=lambda x, axis, length: np.lib.stride_tricks.sliding_window_view(x, length, axis),
    arity=1,
    attributes={"axis": Attribute(Kind.INT), "length": Attribute(Kind.SIZE)},
    requires=lambda op: [op.attrs["length"], op.result.shape[op.attrs["axis"]] - 1],
    vjp=_windows_vjp,
    batch=lambda lanes, x, **attrs: with_leading_loop(windows, [x], attrs),
    pieces=_windows_pieces,
    resized=lambda shape: {"length": shape[-1]},
    cost=0,
)


# pad


def _pad_type(x: TensorType, fill: TensorType, low: Shape, high: Shape) -> TensorType:
    check_per_axis(x, low=low, high=high)
    check_scalar(fill, x.dtype)
    return TensorType(x.dtype, tuple(a + extent + b for a, extent, b in zip(low, x.shape, high, strict=True)))


def _pad_pieces(op: Op, index: Shape) -> list[Piece]:
    inner = tuple(at - low for at, low in zip(index, op.attrs["low"], strict=True))
    after_start = [at for at, low in zip(inner, op.attrs["low"], strict=True) if low != 0]
    ends = zip(inner, op.operands[0].shape, op.attrs["high"], strict=True)
    return [Piece(0, inner, (*after_start, *(extent - 1 - at for at, extent, high in ends if high != 0))), Piece(1, ())]


def _padded(x: Any, fill: Any, low: Sequence[int], high: Sequence[int]) -> Any:
    result = np.full([a + extent + b for a, extent, b in zip(low, x.shape, high, strict=True)], fill)
    result[window_index(low, x.shape, None)] = x
    return result


def _pad_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    inner = graph.shape(op.operands[0])
    border = graph.apply("pad", graph.full(inner, False, DType.BOOL), True, **op.attrs)
    return [
        graph.apply("slice", cotangent, starts=op.attrs["low"], sizes=inner),
        graph.apply("reduce_sum", graph.apply("where", border, cotangent, 0)),
    ]


def _batch_pad(lanes: Lanes, x: Batched, fill: Batched, low: Shape, high: Shape) -> Value:
    graph, rank = lanes.graph, len(low)
    if not (fill.varies or lanes.vary(*low, *high)):
        return graph.apply("pad", x.value, fill.value, low=(0, *low), high=(0, *high))
    shape = tuple(a + extent + b for a, extent, b in zip(low, x.shape, high, strict=True))
    padded = [axis for axis in range(rank) if low[axis] != 0 or high[axis] != 0]
    places = [graph.term(lanes.positions(-low[axis], 1, shape, axis)) for axis in range(rank)]
    moved = x.with_rank(rank)
    if any(x.shape[axis] != 1 for axis in padded):
        # One more element on each axis leaves something to gather from an empty tensor.
        source = graph.apply("pad", x.stacked, 0, low=[0] * (rank + 1), high=[0, *[1] * rank])
        moved = batch_gather(
            lanes, Batched(lanes, source, True), *(Batched(lanes, each.value, True) for each in places)
        )
    for axis in padded:
        is_inside = (places[axis] >= 0) & (places[axis] < lanes.size(x.shape[axis]))
        moved = graph.apply("where", is_inside.value, moved, fill.with_rank(rank))
    return graph.broadcast(moved, (lanes.count, *shape))


pad = OpDef(
    "pad",
    Family.VIEW,
    "Surrounds the first operand with the second, a scalar: `low` elements before each axis and `high` after.",
    infer=_pad_type,
    reference=_padded,
    arity=2,
    attributes={"low": Attribute(Kind.SIZES), "high": Attribute(Kind.SIZES)},
    requires=lambda op: [*op.attrs["low"], *op.attrs["high"]],
    fold=lambda graph, x, fill, low, high: x if all(width == 0 for width in low + high) else None,
    traits=Trait.PADS,
    vjp=_pad_vjp,
    batch=_batch_pad,
    pieces=_pad_pieces,
    cost=0,
)


# concatenate


def _concatenate_type(*parts: TensorType, axis: int) -> TensorType:
    if not parts:
        raise VerifyError("needs an operand")
    first = parts[0].shape
    for part in parts:
        check_axes(part, [axis])
        if part.shape[:axis] != first[:axis] or part.shape[axis + 1 :] != first[axis + 1 :]:
            raise ShapeError(f"cannot join {parts[0]} and {part} on axis {axis}", help="the other axes must be equal")
    total = sum((part.shape[axis] for part in parts), ZERO)
    return TensorType(common_dtype(parts), (*first[:axis], total, *first[axis + 1 :]))


def _concatenate_pieces(op: Op, index: Shape) -> list[Piece]:
    axis, start, pieces = op.attrs["axis"], ZERO, []
    for position, part in enumerate(op.operands):
        inner = (*index[:axis], index[axis] - start, *index[axis + 1 :])
        start += part.shape[axis]
        pieces.append(Piece(position, inner, (start - 1 - index[axis],) * (position < len(op.operands) - 1)))
    return pieces


def _concatenate_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    axis = op.attrs["axis"]
    lengths = [graph.shape(part)[axis] for part in op.operands]
    starts = accumulate(lengths[:-1], initial=ZERO)
    return [slice_along(graph, cotangent, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


concatenate: OpDef = OpDef(
    "concatenate",
    Family.VIEW,
    "Joins its operands along `axis`.",
    infer=_concatenate_type,
    reference=lambda *parts, axis: np.concatenate(parts, axis),
    attributes={"axis": Attribute(Kind.INT, 0)},
    fold=lambda graph, *parts, axis: parts[0] if len(parts) == 1 else None,
    traits=Trait.JOINS,
    vjp=_concatenate_vjp,
    batch=lambda lanes, *parts, **attrs: with_leading_loop(concatenate, parts, attrs),
    pieces=_concatenate_pieces,
    cost=0,
)


# gather


def indexed_shape(x: TensorType, indices: Sequence[TensorType]) -> Shape:
    if not 0 < len(indices) <= x.rank:
        raise ShapeError(f"cannot index {x} with {len(indices)} tensors")
    for index in indices:
        check_scalar(TensorType(index.dtype), DType.I64)
        if index.shape != indices[0].shape:
            raise ShapeError(f"needs indices of one shape, not {indices[0]} and {index}")
    return indices[0].shape + x.shape[len(indices) :]


def indexed_requires(shape: Shape, indices: Sequence[Value]) -> list[Size]:
    """There is no element to clamp to on an empty axis."""
    return [-minimum(indices[0].type.count, 1 - extent) for extent in shape[: len(indices)]]


def clamped(x: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(np.clip(index, 0, extent - 1) for index, extent in zip(indices, x.shape, strict=False))


def _gather_type(*operands: TensorType) -> TensorType:
    if not operands:
        raise VerifyError("needs an operand")
    return TensorType(operands[0].dtype, indexed_shape(operands[0], operands[1:]))


def batch_gather(lanes: Lanes, x: Batched, *indices: Batched) -> Value:
    own = [lanes.own_lane((lanes.count, *indices[0].shape))] if x.varies else []
    return lanes.graph.apply("gather", x.value, *own, *(index.stacked for index in indices))


gather = OpDef(
    "gather",
    Family.GATHER,
    "`x[i, j, ...]` for `i64` tensors of one shape, which index the leading axes. Indices are clamped to their axes.",
    infer=_gather_type,
    reference=lambda x, *indices: x[clamped(x, indices)],
    requires=lambda op: indexed_requires(op.operands[0].shape, op.operands[1:]),
    vjp=lambda graph, op, cotangent: [Scattered(cotangent, op.operands[1:]), *[None] * (len(op.operands) - 1)],
    batch=batch_gather,
    cost=6,
)
