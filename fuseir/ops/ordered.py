"""Scans and writes: ops whose elements are made in an order, or in place of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Trait, Value
from fuseir.ir.sizes import ZERO, Shape, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control, views
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import (
    Cotangent,
    Scattered,
    flip,
    indices_along,
    products_before,
    replaced,
    slice_along,
    zeros_like,
)
from fuseir.ops.lanes import Batched, Lanes
from fuseir.ops.reductions import identity_of
from fuseir.ops.rules import ANY, NUMBERS, ORDERED, check_axes, check_kind, common_dtype, each_line

COMBINERS: dict[str, tuple[np.ufunc, str]] = {
    "add": (np.add, ANY),
    "sub": (np.subtract, NUMBERS),
    "mul": (np.multiply, ANY),
    "maximum": (np.maximum, ORDERED),
    "minimum": (np.minimum, ORDERED),
}


def scan(name: str, what: str, combiner: str, vjp: Callable[..., Sequence[Cotangent]]) -> OpDef:
    ufunc, accepts = COMBINERS[combiner]

    def infer(x: TensorType, axis: int) -> TensorType:
        check_kind(x.dtype, accepts)
        check_axes(x, [axis])
        return x

    return OpDef(
        name,
        Family.SCAN,
        f"The running {what} along `axis`, one element after another.",
        infer,
        lambda x, axis: ufunc.accumulate(x, axis, dtype=x.dtype),
        arity=1,
        attributes={"axis": Attribute(Kind.INT, 0)},
        vjp=vjp,
        subscripts=each_line,
        combiner=combiner,
    )


def _cumsum_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    axis = op.attrs["axis"]
    return [flip(graph, graph.apply("cumsum", flip(graph, cotangent, axis), axis=axis), axis)]


def _cumprod_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    """Solves `total[i] = cotangent[i] + total[i + 1] * x[i + 1]` in a loop, since a division would fail at zeros."""
    (x,), axis = op.operands, op.attrs["axis"]
    attrs = {"index": graph.fresh_symbol("i"), "start": graph.shape(x)[axis] - 2, "stop": -1, "step": -1}
    at = symbol(attrs["index"])
    with graph.inside(graph.new_scope(control.for_, **attrs)) as scope:
        total = scope.add_param(graph.type_of(x))
        later = graph.apply("scale", *(slice_along(graph, each, axis, at + 1, 1) for each in (total, x)))
        row = graph.apply("add", slice_along(graph, total, axis, at, 1), later)
        body = scope.close([graph.apply("update", total, row, starts=replaced((ZERO,) * x.type.rank, axis, at))])
    (total,) = graph.emit(control.for_, [cotangent], attrs, [body])
    return [graph.apply("scale", total, products_before(graph, x, axis))]


def _running_extreme_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    """Each result comes from the latest element that equals it."""
    (x,), axis = op.operands, op.attrs["axis"]
    reached = graph.apply("or", graph.apply("eq", x, op.result), graph.apply("ne", x, x))
    source = graph.apply("cummax", graph.apply("where", reached, graph.iota(graph.shape(x), axis), 0), axis=axis)
    return [Scattered(cotangent, indices_along(graph, source, axis))]


cumsum = scan("cumsum", "sum", "add", _cumsum_vjp)
cumprod = scan("cumprod", "product", "mul", _cumprod_vjp)
cummax = scan("cummax", "maximum", "maximum", _running_extreme_vjp)
cummin = scan("cummin", "minimum", "minimum", _running_extreme_vjp)


def _update_type(x: TensorType, part: TensorType, starts: Shape, steps: Sequence[int] | None) -> TensorType:
    common_dtype([x, part])
    if part.rank != x.rank:
        raise ShapeError(f"cannot write {part} into {x}", help="they need the same rank")
    views.check_window(x, starts, part.shape, steps)
    return x


def _updated(x: Any, part: Any, starts: Sequence[int], steps: Sequence[int] | None) -> Any:
    result = x.copy()
    result[views.window_index(starts, part.shape, steps)] = part
    return result


def _fold_update(graph: OpBuilder, x: Value, part: Value, starts: Shape, steps: Sequence[int] | None) -> Value | None:
    return part if views.is_whole(graph.shape(x), starts, graph.shape(part), steps) else None


def _update_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    part = graph.apply("slice", cotangent, sizes=graph.shape(op.operands[1]), **op.attrs)
    return [graph.apply("update", cotangent, zeros_like(graph, part), **op.attrs), part]


def _batch_update(lanes: Lanes, x: Batched, part: Batched, starts: Shape, steps: Sequence[int] | None) -> Value:
    """Like any write, it leaves the lanes that are not active as they were."""
    if lanes.vary(*starts):
        return _batch_scatter(lanes, x, part, *views.window_indices(lanes, x, starts, part.shape, steps), combiner="")
    graph, new, place = lanes.graph, part.stacked, {"starts": (0, *starts), "steps": steps and (1, *steps)}
    if lanes.mask:
        new = lanes.select(lanes.mask, new, graph.apply("slice", x.stacked, sizes=graph.shape(new), **place))
    return graph.apply("update", x.stacked, new, **place)


update = OpDef(
    "update",
    Family.WRITE,
    "The first operand with a slice replaced by the second. It happens in place if the first is not used again.",
    infer=_update_type,
    reference=_updated,
    arity=2,
    attributes={"starts": Attribute(Kind.SIZES), "steps": Attribute(Kind.INTS, None)},
    requires=lambda op: views.window_requires(op.operands[0].shape, sizes=op.operands[1].shape, **op.attrs),
    fold=_fold_update,
    traits=Trait.WINDOWED,
    vjp=_update_vjp,
    batch=_batch_update,
)


def _scatter_type(*operands: TensorType, combiner: str) -> TensorType:
    if len(operands) < 3 or (combiner and combiner not in COMBINERS):
        raise VerifyError(f"takes a tensor, values and indices, and a combiner from: {', '.join(COMBINERS)}")
    x, values, *indices = operands
    check_kind(common_dtype([x, values]), COMBINERS[combiner][1] if combiner else ANY)
    if values.shape != (shape := views.indexed_shape(x, indices)):
        raise ShapeError(f"needs values of shape {list(shape)}, not {values}")
    return x


def _scattered(x: Any, values: Any, *indices: Any, combiner: str) -> Any:
    result = x.copy()
    at = tuple(index.ravel() for index in views.clamped(x, indices))
    values = np.ascontiguousarray(values).reshape(at[0].shape + x.shape[len(at) :])
    if combiner:
        COMBINERS[combiner][0].at(result, at, values)
    else:
        result[at] = values
    return result


def _scatter_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    combiner, indices = op.attrs["combiner"], op.operands[2:]
    picked = graph.apply("gather", cotangent, *indices)
    if combiner in ("add", "sub"):
        pair = cotangent, picked if combiner == "add" else graph.apply("neg", picked)
    elif not combiner:
        cleared = graph.apply("scatter", cotangent, zeros_like(graph, picked), *indices)
        pair = cleared, graph.apply("where", _is_last_write(graph, op), picked, 0)
    else:
        old, new = (_product_partials if combiner == "mul" else _extreme_partials)(graph, op)
        pair = graph.apply("scale", cotangent, old), graph.apply("scale", picked, new)
    return [*pair, *[None] * len(indices)]


def _is_last_write(graph: OpBuilder, op: Op) -> Value:
    """For each value, whether no later one has the same indices."""
    x, _, *indices = op.operands
    shape, count = graph.shape(indices[0]), graph.type_of(indices[0]).count
    if count == 1:
        return graph.constant(True)
    turn = graph.reshape(graph.apply("iota", length=count), shape)
    blank = graph.apply("empty", shape=graph.shape(x)[: len(indices)], dtype=DType.I64)
    last = graph.apply("gather", graph.apply("scatter", blank, turn, *indices), *indices)
    return graph.reshape(graph.apply("eq", turn, last), (*shape, *[1] * (x.type.rank - len(indices))))


def _extreme_partials(graph: OpBuilder, op: Op) -> tuple[Value, Value]:
    """Ties share equally."""
    x, values, *indices = op.operands
    old = graph.cast(graph.apply("eq", x, op.result), x.type.dtype)
    new = graph.cast(graph.apply("eq", values, graph.apply("gather", op.result, *indices)), x.type.dtype)
    ties = graph.apply("scatter", old, new, *indices, combiner="add")
    return graph.apply("div", old, ties), graph.apply("div", new, graph.apply("gather", ties, *indices))


def _product_partials(graph: OpBuilder, op: Op) -> tuple[Value, Value]:
    """Two sweeps over the values find, for each, the product of those before it and of those after it."""
    x, values, *indices = op.operands
    count, row = graph.type_of(indices[0]).count, graph.shape(x)[len(indices) :]
    flat = [graph.reshape(values, (count, *row)), *(graph.reshape(index, [count]) for index in indices)]

    def sweep(initial: Value, **direction: Any) -> tuple[Value, ...]:
        attrs = {"index": graph.fresh_symbol("i"), **direction}
        with graph.inside(graph.new_scope(control.for_, **attrs)) as scope:
            running, met = (scope.add_param(graph.type_of(each)) for each in (x, flat[0]))
            at = symbol(attrs["index"])
            factor, *place = (slice_along(graph, each, 0, at, 1) for each in flat)
            met = graph.apply("update", met, graph.apply("gather", running, *place), starts=[at, *[0] * len(row)])
            body = scope.close([graph.apply("scatter", running, factor, *place, combiner="mul"), met])
        return graph.emit(control.for_, [initial, zeros_like(graph, flat[0])], attrs, [body])

    _, before = sweep(x, stop=count)
    factors, after = sweep(graph.full(graph.shape(x), 1, x.type.dtype), start=count - 1, stop=-1, step=-1)
    return factors, graph.reshape(graph.apply("mul", before, after), graph.shape(values))


def _batch_scatter(lanes: Lanes, x: Batched, values: Batched, *indices: Batched, combiner: str) -> Value:
    graph, new = lanes.graph, values.stacked
    places = [lanes.own_lane((lanes.count, *indices[0].shape)), *(index.stacked for index in indices)]
    if lanes.mask and combiner:
        dtype = new.type.dtype
        neutral = -0.0 if combiner == "add" else identity_of(combiner, dtype)
        new = lanes.select(lanes.mask, new, graph.constant(neutral, dtype))
    elif lanes.mask:
        new = lanes.select(lanes.mask, new, graph.apply("gather", x.stacked, *places))
    return graph.apply("scatter", x.stacked, new, *places, combiner=combiner)


scatter = OpDef(
    "scatter",
    Family.WRITE,
    "`x[i, j, ...] = values`, in C order of the indices, which are as for `gather`. The operands are x, values, "
    "then the indices. With a `combiner`, each value is joined to the element that is there, as `ufunc.at` does.",
    infer=_scatter_type,
    reference=_scattered,
    attributes={"combiner": Attribute(Kind.STRING, "")},
    requires=lambda op: views.indexed_requires(op.operands[0].shape, op.operands[2:]),
    vjp=_scatter_vjp,
    batch=_batch_scatter,
)
