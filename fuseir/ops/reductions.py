"""Ops that combine the elements along some axes. Without `axes`, they combine all."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Trait, Value
from fuseir.ir.sizes import ONE, Shape, Size, product
from fuseir.ir.types import DType, TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import flip, inverse_permutation, products_before
from fuseir.ops.rules import BOOLS, FLOATS, INEXACT, NUMBERS, ORDERED, check_axes, check_kind, describe_kinds

Axes = Sequence[int] | None


def axes_of(axes: Axes, rank: int) -> tuple[int, ...]:
    return tuple(range(rank) if axes is None else sorted(axes))


def reduced_shape(shape: Shape, axes: Axes, keepdims: bool) -> Shape:
    gone = axes_of(axes, len(shape))
    return tuple(ONE if axis in gone else extent for axis, extent in enumerate(shape) if keepdims or axis not in gone)


def identity_of(combiner: str, dtype: DType) -> Any:
    """The element that leaves any other unchanged."""
    if combiner in ("maximum", "minimum") and dtype.kind != "b":
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max)
        return low if combiner == "maximum" else high
    return int(combiner in ("mul", "and", "minimum"))


def reduction(
    name: str,
    doc: str,
    accepts: str,
    reference: Callable[..., Any],
    result: DType | None = None,
    extra: dict[str, Attribute] | None = None,
    **fields: Any,
) -> OpDef:
    def infer(x: TensorType, axes: Axes, keepdims: bool, **_: Any) -> TensorType:
        check_kind(x.dtype, accepts)
        check_axes(x, axes or ())
        return TensorType(result or x.dtype, reduced_shape(x.shape, axes, keepdims))

    def on_arrays(x: Any, axes: Axes, **attrs: Any) -> Any:
        return np.asarray(reference(x, axis=axes_of(axes, x.ndim), **attrs)).astype(result.numpy if result else x.dtype)

    attributes = {"axes": Attribute(Kind.INTS, None), "keepdims": Attribute(Kind.BOOL, False), **(extra or {})}
    doc = f"{doc} Takes {describe_kinds(accepts)}."
    return OpDef(name, Family.REDUCE, doc, infer, on_arrays, 1, attributes, subscripts=_subscripts, **fields)


def _subscripts(op: Op) -> list[tuple[int | None, ...]]:
    every = tuple(range(op.operands[0].type.rank))
    gone = axes_of(op.attrs["axes"], len(every))
    return [every, tuple(None if axis in gone else axis for axis in every if op.attrs["keepdims"] or axis not in gone)]


def _not_empty(op: Op) -> list[Size]:
    shape = op.operands[0].shape
    return [shape[axis] - 1 for axis in axes_of(op.attrs["axes"], len(shape))]


def _widened(reference: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's own sums down a column are less accurate than the contract asks."""
    wide = {"f": np.longdouble, "c": np.clongdouble}
    return lambda x, **attrs: reference(x.astype(wide.get(x.dtype.kind, x.dtype)), **attrs)


def _in_single(name: str) -> Callable[..., Value | None]:
    """As in NumPy, f16 accumulates in f32."""

    def decompose(graph: OpBuilder, x: Value, **attrs: Any) -> Value | None:
        if x.type.dtype is not DType.F16:
            return None
        return graph.cast(graph.apply(name, graph.cast(x, DType.F32), **attrs), DType.F16)

    return decompose


def _average(graph: OpBuilder, x: Value, axes: Axes, keepdims: bool, ddof: int = 0) -> Value:
    dtype = x.type.dtype
    if dtype is DType.F16:
        return graph.cast(_average(graph, graph.cast(x, DType.F32), axes, keepdims, ddof), dtype)
    count = product(graph.shape(x)[axis] for axis in axes_of(axes, x.type.rank))
    divisor = graph.apply("maximum", graph.size(count - ddof), 0) if ddof else graph.size(count)
    return graph.apply("div", graph.apply("reduce_sum", x, axes=axes, keepdims=keepdims), graph.cast(divisor, dtype))


def _variance(graph: OpBuilder, x: Value, axes: Axes, keepdims: bool, ddof: int) -> Value:
    deviation = graph.apply("sub", x, _average(graph, x, axes, True))
    return _average(graph, graph.apply("square", deviation), axes, keepdims, ddof)


def _first_position(reference: Callable[..., Any]) -> Callable[..., Any]:
    def on_arrays(x: Any, axis: tuple[int, ...], keepdims: bool) -> Any:
        kept = [each for each in range(x.ndim) if each not in axis]
        rows = x.transpose(*kept, *axis).reshape(*(x.shape[k] for k in kept), math.prod(x.shape[k] for k in axis))
        return np.expand_dims(reference(rows, axis=-1), axis if keepdims else ())

    return on_arrays


def _position_of(extreme: str) -> Callable[..., Value]:
    def decompose(graph: OpBuilder, x: Value, axes: Axes, keepdims: bool) -> Value:
        shape, gone, nowhere = graph.shape(x), axes_of(axes, x.type.rank), 2**63 - 1
        searched = [extent if axis in gone else ONE for axis, extent in enumerate(shape)]
        flat = graph.broadcast(graph.reshape(graph.apply("iota", length=product(searched)), searched), shape)

        def first(found: Value) -> Value:
            return graph.apply("reduce_min", graph.apply("where", found, flat, nowhere), axes=axes, keepdims=keepdims)

        if x.type.dtype is DType.BOOL:  # one pass will do, and it can stop early
            position = first(x if extreme == "reduce_max" else graph.apply("not", x))
            return graph.apply("where", graph.apply("eq", position, nowhere), 0, position)
        found = graph.apply("eq", x, graph.apply(extreme, x, axes=axes, keepdims=True))
        return first(graph.apply("or", found, graph.apply("isnan", x)) if x.type.dtype.kind == "f" else found)

    return decompose


def _with_kept_axes(graph: OpBuilder, op: Op, reduced: Value) -> Value:
    """A value of the result's shape, made to broadcast against the operand."""
    shape = graph.shape(op.operands[0])
    return graph.reshape(reduced, reduced_shape(shape, op.attrs["axes"], True)) if reduced.shape else reduced


def _sum_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Value]:
    return [graph.broadcast(_with_kept_axes(graph, op, cotangent), graph.shape(op.operands[0]))]


def _mean_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Value]:
    shape, dtype = graph.shape(op.operands[0]), cotangent.type.dtype
    wide = DType.F32 if dtype is DType.F16 else dtype
    count = product(shape[axis] for axis in axes_of(op.attrs["axes"], len(shape))) - op.attrs.get("ddof", 0)
    share = graph.apply("div", graph.cast(cotangent, wide), graph.cast(graph.size(count), wide))
    return _sum_vjp(graph, op, graph.cast(share, dtype))


def _variance_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Value]:
    (x,) = op.operands
    deviation = graph.apply("sub", x, graph.apply("reduce_mean", x, axes=op.attrs["axes"], keepdims=True))
    return [graph.apply("scale", *_mean_vjp(graph, op, graph.apply("mul", cotangent, 2)), deviation)]


def _extreme_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Value]:
    """Ties share equally."""
    (x,), dtype = op.operands, cotangent.type.dtype
    wide = DType.F32 if dtype is DType.F16 else dtype
    # `ne` finds the NaNs, which are the extreme wherever there is one.
    chosen = graph.apply("or", graph.apply("eq", x, _with_kept_axes(graph, op, op.result)), graph.apply("ne", x, x))
    ties = graph.apply("reduce_sum", graph.cast(chosen, wide), **op.attrs)
    share = graph.cast(graph.apply("div", graph.cast(cotangent, wide), ties), dtype)
    return [graph.apply("where", chosen, _with_kept_axes(graph, op, share), 0)]


def _product_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Value]:
    (x,) = op.operands
    gone = axes_of(op.attrs["axes"], x.type.rank)
    order = [*(axis for axis in range(x.type.rank) if axis not in gone), *gone]
    moved, last = graph.transpose(x, order), x.type.rank - len(gone)
    shape = graph.shape(moved)
    rows = graph.reshape(moved, (*shape[:last], product(shape[last:])))
    after = flip(graph, products_before(graph, flip(graph, rows, last), last), last)
    others = graph.reshape(graph.apply("mul", products_before(graph, rows, last), after), shape)
    return [graph.apply("scale", *_sum_vjp(graph, op, cotangent), graph.transpose(others, inverse_permutation(order)))]


reduce_sum = reduction(
    "reduce_sum",
    "The sum, at least as accurate as pairwise summation.",
    NUMBERS,
    _widened(np.sum),
    combiner="add",
    decompose=_in_single("reduce_sum"),
    vjp=_sum_vjp,
    exact=False,
)
reduce_prod = reduction(
    "reduce_prod",
    "The product.",
    NUMBERS,
    _widened(np.prod),
    combiner="mul",
    decompose=_in_single("reduce_prod"),
    vjp=_product_vjp,
    exact=False,
)
reduce_max = reduction(
    "reduce_max", "The largest; NaN wins.", ORDERED, np.max, combiner="maximum", requires=_not_empty, vjp=_extreme_vjp
)
reduce_min = reduction(
    "reduce_min", "The smallest; NaN wins.", ORDERED, np.min, combiner="minimum", requires=_not_empty, vjp=_extreme_vjp
)
reduce_any = reduction("reduce_any", "Whether any is true.", BOOLS, np.any, combiner="or")
reduce_all = reduction("reduce_all", "Whether all are true.", BOOLS, np.all, combiner="and")
reduce_mean = reduction(
    "reduce_mean", "The mean.", INEXACT, _widened(np.mean), decompose=_average, vjp=_mean_vjp, exact=False
)
reduce_var = reduction(
    "reduce_var",
    "The variance, with `ddof` taken from the divisor.",
    FLOATS,
    _widened(np.var),
    extra={"ddof": Attribute(Kind.INT, 0)},
    traits=Trait.VARIANCE,
    decompose=_variance,
    vjp=_variance_vjp,
    exact=False,
)
argmax = reduction(
    "argmax",
    "The position of the first largest element or NaN, counted over the axes in C order.",
    ORDERED,
    _first_position(np.argmax),
    DType.I64,
    decompose=_position_of("reduce_max"),
    position_of=reduce_max,
    requires=_not_empty,
)
argmin = reduction(
    "argmin",
    "The position of the first smallest element or NaN, counted over the axes in C order.",
    ORDERED,
    _first_position(np.argmin),
    DType.I64,
    decompose=_position_of("reduce_min"),
    position_of=reduce_min,
    requires=_not_empty,
)
