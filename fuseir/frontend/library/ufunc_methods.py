"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Array, Trace, indexing
from fuseir.frontend.library import reductions
from fuseir.frontend.library.table import Table, axis_of, deliver, promoted
from fuseir.frontend.library.ufuncs import apply_ufunc, loop_types
from fuseir.ir.types import DType
from fuseir.ops import control

table = Table("Ufunc methods")

_COMBINERS = {np.add: "add", np.multiply: "mul", np.maximum: "maximum", np.minimum: "minimum"}
_LOGICAL = {np.logical_or: "maximum", np.logical_and: "minimum"}
_BITWISE = {np.bitwise_or: np.logical_or, np.bitwise_and: np.logical_and, np.bitwise_xor: np.logical_xor}


def _on(ufunc: np.ufunc, array: Array) -> Any:
    return _BITWISE.get(ufunc, ufunc) if array.element is DType.BOOL else ufunc  # type: ignore[call-overload]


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
    trace.unsupported(f"this {ufunc.__name__}.reduce")


def log_sum_exp(x: Any, axis: Any, keepdims: Any) -> Any:
    top = x.max(axis, keepdims=True, initial=-math.inf)
    shift = np.where(np.isfinite(top), top, 0)
    # The largest terms are counted apart, so that what the others add is not lost.
    is_top = x == top
    count = np.maximum(is_top.sum(axis, keepdims=True).astype(x.dtype), 1)
    rest = np.where(is_top, 0, np.exp(x - shift)).sum(axis, keepdims=True)
    smooth = np.log1p(rest / count) + np.log(count) + top
    return smooth if keepdims else smooth.squeeze(axis)[()]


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
        trace.unsupported(f"{ufunc.__name__}.accumulate")
    return reductions.scan(
        _COMBINERS[ufunc], False, trace, x, axis, x.dtype if keeps_type and dtype is None else dtype, out
    )


@table("ufunc.reduceat")
def _reduceat(trace: Trace, ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None) -> Array:
    graph, x, starts = trace.graph, trace.array(array), trace.array(indices, np.intp)
    if ufunc not in _COMBINERS or starts.rank != 1:
        trace.unsupported(f"this {ufunc.__name__}.reduceat")
    axis = axis_of(trace, axis, x.rank)
    rows, (count,) = x.moved(axis, 0), starts.dims
    indexing.ensure_inside(trace, starts.value, rows.dims[0], "IndexError", "an index is out of bounds for size {}")
    stops = np.maximum(np.append(starts[1:], trace.number(rows.dims[0])), starts + 1)
    element = reductions.accumulator(trace, x.element, dtype or (None if ufunc in (np.add, np.multiply) else x.dtype))
    empty = graph.apply("empty", shape=(count, *rows.dims[1:]), dtype=element)
    loop = {"index": graph.fresh_symbol("segment"), "stop": count}
    with graph.inside(graph.new_scope(control.for_, **loop)) as scope:
        result, at = trace.new_array(scope.add_param(empty.type)), trace.loop_index(str(loop["index"]), 0, count, 1)
        result[at] = _reduce(trace, ufunc, rows[starts[at] : stops[at]], 0, element.numpy)
        body = scope.close([result.value])
    return trace.new_array(graph.emit(control.for_, [empty], loop, [body])[0]).moved(0, axis).copied(x.order)


@table("ufunc.outer")
def _outer(trace: Trace, ufunc: np.ufunc, a: Any, b: Any, /, *, out: Any = None, dtype: Any = None) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise trace.error("ValueError", "outer product only supported for binary functions")
    x, y = trace.array(a), trace.array(b)
    return apply_ufunc(ufunc, trace, x[(..., *(None,) * y.rank)], y, out=out, dtype=dtype)


@table("ufunc.at")
def _at(trace: Trace, ufunc: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    combiners: dict[Any, str] = {**_COMBINERS, np.subtract: "sub"}
    if isinstance(a, Array) and a.element is DType.BOOL:
        combiners |= _LOGICAL
        ufunc = _on(ufunc, a)
    if (
        not isinstance(a, Array)
        or ufunc not in combiners
        or (a.element.kind == "c" and combiners[ufunc].startswith("m") and ufunc is not np.multiply)
    ):
        trace.unsupported(f"this {ufunc.__name__}.at")
    operand = trace.lift(b)
    loop_types(trace, ufunc, [a, operand], [None], None, "unsafe")
    # NumPy computes each step in the wider type. Only a result that rounds or wraps alike can skip that.
    kinds = {a.element.kind, promoted([a, operand]).kind}
    if len(kinds) > 1 or (promoted([a, operand]) != a.dtype and "f" not in kinds and combiners[ufunc].endswith("mum")):
        trace.unsupported(f"{ufunc.__name__}.at of {operand.element.numpy} into {a.dtype}")
    indexing.update(a, indices, combiners[ufunc], operand)
