"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, StandIn, Trace, layout
from fuseir.frontend.library import indexing, reductions
from fuseir.frontend.library.creation import counted
from fuseir.frontend.library.shapes import stretched
from fuseir.frontend.library.table import Table, axis_of, deliver, numpy_operand, promoted, with_derivatives
from fuseir.frontend.library.ufuncs import apply_ufunc, loop_types
from fuseir.ir.sizes import Size, product
from fuseir.ir.types import DType
from fuseir.ops import control
from fuseir.ops.reductions import reduced_shape

table = Table("Ufunc methods")

_MOST_AXES = 64
_COMBINERS = {np.add: "add", np.multiply: "mul", np.maximum: "maximum", np.minimum: "minimum"}
_LOGICAL = {np.logical_or: "maximum", np.logical_and: "minimum"}
_BITWISE = {np.bitwise_or: np.logical_or, np.bitwise_and: np.logical_and, np.bitwise_xor: np.logical_xor}


def _on(ufunc: np.ufunc, array: Array) -> Any:
    return _BITWISE.get(ufunc, ufunc) if array.element is DType.BOOL else ufunc  # type: ignore[call-overload]


def _stepped(start: Array, count: Size, step: Callable[[Any, Any], None]) -> Array:
    """A copy of `start` after `step(copy, k)` has written to it, for each k below `count` in turn."""
    trace, graph, first = Trace.of(start), start.trace.graph, start.value
    if trace.equal(count, 0):
        return start.copied()
    loop = {"index": graph.fresh_symbol("step"), "stop": count}
    with graph.inside(graph.new_scope(control.for_, **loop)) as scope:
        state = trace.new_array(scope.add_param(graph.type_of(first)))
        step(state, trace.loop_index(str(loop["index"]), 0, count, 1))
        body = scope.close([state.value])
    return trace.new_array(graph.emit(control.for_, [first], loop, [body])[0])


def _in_loop_type(method: Any, x: Array, axis: Any, dtype: Any) -> Any:
    """`x` in the type that a ufunc's method works in. NumPy's complaints about the call come from here."""
    with x.trace.asking_numpy():
        sample = method(np.ones((1,) * x.rank, x.element.numpy), axis, dtype)
    if isinstance(sample, tuple):
        x.trace.unsupported(f"{method.__name__} with several results")
    return Trace.of(x).array(x, sample.dtype)


def _reduce_in_turn(ufunc: np.ufunc, x: Array, axis: Any, dtype: Any, keepdims: Any, initial: Any) -> Any:
    trace = Trace.of(x)
    x = _in_loop_type(ufunc.reduce, x, trace.concrete(axis), dtype)
    whole = reductions.Reduction.of(trace, x.copied(x.order), axis, keepdims)
    rows = reductions.merged_first(x, whole.axes)
    if initial is None and ufunc.identity is None:
        whole.ensure_not_empty(f"{ufunc.__name__}.reduce")
        start, rows = rows[0, ...], rows[1:]
    else:
        initial = ufunc.reduce(np.empty(0, x.dtype), 0, x.dtype) if initial is None else initial
        start = np.broadcast_to(trace.array(initial, x.dtype), rows.shape[1:])
    result = _stepped(start, rows.dims[0], lambda total, at: ufunc(total, rows[at], out=total))
    return whole.wrap(trace.graph.reshape(result.value, reduced_shape(x.dims, whole.axes, whole.keepdims)))


@table("ufunc.reduce")
def _reduce(
    trace: Trace,
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = trace.array(array)
    ufunc = _on(ufunc, x)
    if ufunc in (np.add, np.multiply):
        return reductions.total(_COMBINERS[ufunc], False, trace, x, axis, dtype, out, keepdims, initial, where)
    x = trace.array(x, dtype)
    if ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        combiner, skip_nan = "maximum" if ufunc in (np.maximum, np.fmax) else "minimum", ufunc in (np.fmax, np.fmin)
        return reductions.extreme(combiner, skip_nan, trace, x, axis, out, keepdims, initial, where)
    if initial is None and dtype is None:
        if ufunc in _LOGICAL:
            return reductions.logical(_LOGICAL[ufunc], trace, x, axis, out, keepdims, where=where)
        if ufunc is np.logical_xor:
            return deliver(trace, x.astype(bool).sum(axis, keepdims=keepdims, where=where) % 2 == 1, out)
        if ufunc is np.logaddexp and where is True and x.element.kind == "f":
            return deliver(trace, log_sum_exp(x, axis, keepdims), out)
    if where is not True or out is not None:
        trace.unsupported(f"this {ufunc.__name__}.reduce")
    return _reduce_in_turn(ufunc, x, axis, dtype, keepdims, initial)


def log_sum_exp(x: Any, axis: Any, keepdims: Any) -> Any:
    top = x.max(axis, keepdims=True, initial=-math.inf)
    shift: Any = np.where(np.isfinite(top), top, 0)
    # The largest terms are counted apart, so that what the others add is not lost.
    is_top = x == top
    count = np.maximum(is_top.sum(axis, keepdims=True).astype(x.dtype), 1)
    rest = np.where(is_top, 0, np.exp(x - shift)).sum(axis, keepdims=True)
    total = np.log1p(rest / count) + np.log(count) + top
    trace = Trace.of(x)
    shift = trace.like(shift, trace.graph.apply("stop_gradient", shift.value))
    total = with_derivatives(total, np.log(np.exp(x - shift).sum(axis, keepdims=True)) + shift)
    return total if keepdims else total.squeeze(axis)[()]


@table("ufunc.accumulate")
def _accumulate(trace: Trace, ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    x = trace.array(array)
    if not x.rank:
        raise trace.error("TypeError", "cannot accumulate on a scalar")
    ufunc, axis = _on(ufunc, x), axis_of(trace, axis, x.rank)
    if ufunc in _LOGICAL and dtype is None:
        return reductions.scan(_LOGICAL[ufunc], False, trace, x, axis, bool, out)
    keeps_type = ufunc in (np.maximum, np.minimum)
    if ufunc not in _COMBINERS or (keeps_type and x.element.kind == "c"):
        if out is not None:
            trace.unsupported(f"{ufunc.__name__}.accumulate with `out`")
        rows = _in_loop_type(ufunc.accumulate, x, axis, dtype).moved(axis, 0)
        steps = trace.greatest(rows.dims[0] - 1, 0)
        running = _stepped(rows, steps, lambda done, at: ufunc(done[at], rows[at + 1], out=done[at + 1, ...]))
        return running.moved(0, axis).copied(x.order)
    return reductions.scan(
        _COMBINERS[ufunc], False, trace, x, axis, x.dtype if keeps_type and dtype is None else dtype, out
    )


@table("ufunc.reduceat")
def _reduceat(trace: Trace, ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    graph, x, starts = trace.graph, trace.array(array), trace.array(indices, np.intp)
    if isinstance(indices, Array) and not np.can_cast(indices.dtype, np.intp):
        raise trace.error("TypeError", f"cannot use an array of {indices.dtype} as indices")
    if ufunc not in _COMBINERS or starts.rank != 1:
        trace.unsupported(f"this {ufunc.__name__}.reduceat")
    axis = axis_of(trace, axis, x.rank)
    rows, (count,) = x.moved(axis, 0), starts.dims
    indexing.ensure_inside(trace, starts.value, rows.dims[0], "IndexError", "an index is out of bounds for size {}")
    stops = np.maximum(np.append(starts[1:], trace.number(rows.dims[0])), starts + 1)
    element = reductions.accumulator(trace, x.element, dtype or (None if ufunc in (np.add, np.multiply) else x.dtype))
    empty = trace.new_array(graph.apply("empty", shape=(count, *rows.dims[1:]), dtype=element))

    def reduce_segment(result: Array, at: Any) -> None:
        segment = rows.narrowed(0, trace.size(starts[at]), trace.size(stops[at] - starts[at]))
        result[at] = _reduce(trace, ufunc, segment, 0, element.numpy)

    weights = tuple(0 if each == axis else weight for each, weight in enumerate(x.telling_weights))
    return _stepped(empty, count, reduce_segment).moved(0, axis).copied(layout.common_order([weights], x.rank))


@table("ufunc.outer")
def _outer(trace: Trace, ufunc: np.ufunc, a: Any, b: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise trace.error("ValueError", "outer product only supported for binary functions")
    x, y = trace.array(a), trace.array(b)
    if x.rank + y.rank > _MOST_AXES:
        raise trace.error("ValueError", f"an array can have at most {_MOST_AXES} dimensions")
    return apply_ufunc(ufunc, trace, x[(..., *(None,) * y.rank)], y, out=out, dtype=dtype)


@table("ufunc.at")
def _at(trace: Trace, ufunc: np.ufunc, a: Any, indices: Any, /, *others: Any) -> None:
    if not isinstance(a, Array) or len(others) != ufunc.nin - 1 or ufunc.nout != 1 or ufunc.signature:
        trace.unsupported(f"this {ufunc.__name__}.at")
    operands = [_operand_of_at(trace, ufunc, a, trace.lift(each)) for each in others]
    loop_types(trace, ufunc, [a, *operands], [None], None, "unsafe")
    if combiner := _scatter_combiner(ufunc, a, operands):
        indexing.update(a, indices, combiner, operands[0])
        return
    a.ensure_writeable()
    places = trace.array(counted(trace, product(a.dims)).reshaped(a.dims)[indices])
    columns = [stretched(trace.array(each), places.dims).flattened() for each in operands]
    places = places.flattened()

    def combine(flat: Array, at: Any) -> None:
        cell = flat[places[at], ...]
        ufunc(cell, *(column[at] for column in columns), out=cell, casting="unsafe")

    a.write(trace.graph.reshape(_stepped(a.flattened(), places.dims[0], combine).value, a.dims))


def _operand_of_at(trace: Trace, ufunc: np.ufunc, a: Array, x: StandIn) -> Any:
    if isinstance(x, Number) and installed.AT_TAKES_WEAK_NUMBERS:
        _, operand, result = loop_types(trace, ufunc, [a, x], [None], None, "unsafe")
        if result is DType.BOOL and x.element is DType.I64 and not _fits(x, operand):
            trace.unsupported(f"{ufunc.__name__}.at with a Python number")  # a comparison takes any int
        return trace.array(x, operand.numpy)[()]
    return x if _fits(x, a.element) else numpy_operand(trace, x)


def _fits(operand: StandIn, element: DType) -> bool:
    """Whether converting it loses nothing. Python's numbers are not weak here."""
    # With `uint64`, an `int64` makes floats.
    if isinstance(operand, Number) and operand.literal is not None and element is not DType.U64:
        return bool(np.array(operand.literal).astype(element.numpy).item() == operand.literal)
    return np.can_cast(operand.element.numpy, element.numpy)


def _scatter_combiner(ufunc: np.ufunc, a: Array, operands: Sequence[StandIn]) -> str | None:
    """NumPy computes each step in the wider type. Only a result that rounds or wraps alike can skip that."""
    combiners: dict[Any, str] = {**_COMBINERS, np.subtract: "sub", **(_LOGICAL if a.element is DType.BOOL else {})}
    combiner, wide = combiners.get(_on(ufunc, a)), promoted([a, *operands])
    if wide.kind == "f" and combiner in ("add", "sub", "mul") and not _fits(operands[0], a.element):
        return None
    if combiner in ("maximum", "minimum") and (wide.kind == "c" or (wide != a.dtype and wide.kind != "f")):
        return None
    return combiner if wide.kind == a.element.kind else None
