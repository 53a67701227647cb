"""Reductions. `where=`, masked selections and the `nan*` functions all reduce under a mask."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, Scalar, Trace
from fuseir.frontend.library.selection import Selection
from fuseir.frontend.library.table import Table, along, axes_of, axis_of, deliver
from fuseir.frontend.library.ufuncs import mask_for
from fuseir.ir.core import Value
from fuseir.ir.sizes import product
from fuseir.ir.types import DType
from fuseir.ops.reductions import identity_of, reduced_shape
from fuseir.ops.term import Term

table = Table("Reductions and scans")

_OPS = {"add": "reduce_sum", "mul": "reduce_prod", "maximum": "reduce_max", "minimum": "reduce_min"}
_ON_BOOLS = {"add": "reduce_any", "mul": "reduce_all", "maximum": "reduce_any", "minimum": "reduce_all"}
_SCANS = {"add": "cumsum", "mul": "cumprod", "maximum": "cummax", "minimum": "cummin"}


@dataclass(frozen=True)
class Reduction:
    """The elements to combine, and how to make NumPy's result from the combined value."""

    trace: Trace
    x: Term
    mask: Term | None
    axes: tuple[int, ...]
    keepdims: bool
    wrap: Callable[[Value], Any]

    @staticmethod
    def of(trace: Trace, a: Any, axis: Any, keepdims: Any, where: Any = True, skip_nan: bool = False) -> Reduction:
        graph, array, keepdims = trace.graph, trace.array(a), bool(keepdims)
        axes = () if not array.rank and axis in (0, -1) else axes_of(trace, axis, array.rank)
        if isinstance(array, Selection) and array.is_lazy and where is True:
            reduction = _of_selection(array, axes, keepdims)
        else:
            kept = [each for each in range(array.rank) if keepdims or each not in axes]
            order = tuple(kept.index(each) for each in array.order if each in kept)
            if list(order) != sorted(order) and _has_zero_strides(array, axes):
                order = tuple(sorted(order))
            mask = None if where is True else graph.term(mask_for(trace, where, array.dims))
            wrap = partial(trace.result, order=order)
            reduction = Reduction(trace, graph.term(array.value), mask, tuple(sorted(axes)), keepdims, wrap)
        if skip_nan and array.element.kind in "fc":
            present = ~reduction.x.op("isnan")
            return replace(reduction, mask=present if reduction.mask is None else present & reduction.mask)
        return reduction

    def apply(self, name: str, x: Term, **attrs: Any) -> Term:
        graph = self.trace.graph
        if not self.axes:
            x = graph.term(graph.reshape(x.value, (*graph.shape(x.value), 1)))
            return x.op(name, axes=[x.value.type.rank - 1], **attrs)
        return x.op(name, axes=self.axes, keepdims=self.keepdims, **attrs)

    def combine(self, combiner: str, x: Term) -> Term:
        if self.mask is not None:
            x = self.mask.where(x, identity_of(combiner, x.dtype))
        return self.apply((_ON_BOOLS if x.dtype is DType.BOOL else _OPS)[combiner], x)

    def count(self) -> Term:
        graph = self.trace.graph
        if self.mask is None:
            return graph.term(graph.size(product(graph.shape(self.x.value)[axis] for axis in self.axes)))
        return self.apply(
            "reduce_sum", graph.term(graph.broadcast(self.mask.value, graph.shape(self.x.value))).cast(DType.I64)
        )

    def mean(self, x: Term) -> Term:
        if self.mask is None:
            return self.apply("reduce_mean", x)
        wide = x.cast(DType.F32) if x.dtype is DType.F16 else x
        return (self.combine("add", wide) / self.count().cast(wide.dtype)).cast(x.dtype)

    def ensure_not_empty(self, what: str) -> None:
        shape = self.trace.graph.shape(self.x.value)
        self.trace.ensure([shape[axis] - 1 for axis in self.axes], "ValueError", f"{what} of a zero-size array")

    def deliver(self, result: Term, out: Any) -> Any:
        return deliver(self.trace, self.wrap(result.value), out)


def _has_zero_strides(array: Array, reduced: Sequence[int]) -> bool:
    """NumPy gives them to an empty array that it makes, which so has no memory order to pass on."""
    is_empty = any(array.trace.equal(array.dims[axis], 0) for axis in reduced)
    return is_empty and not array.whole.input and any(array.trace.equal(extent, 0) for extent in array.whole.dims)


def _of_selection(array: Selection, axes: tuple[int, ...], keepdims: bool) -> Reduction:
    trace, graph, depth = Trace.of(array), array.trace.graph, array.mask.type.rank
    x, inner = graph.term(array.unpacked), tuple(axis + depth - 1 for axis in sorted(axes) if axis)
    if 0 not in axes:
        return Reduction(trace, x, None, inner, keepdims, lambda value: Selection(trace, value, array.mask))
    dims = reduced_shape((product(()), *array.row), axes, keepdims)
    mask = graph.term(array.spread_mask)
    return Reduction(
        trace, x, mask, (*range(depth), *inner), keepdims, lambda value: trace.result(graph.reshape(value, dims))
    )


def accumulator(trace: Trace, element: DType, dtype: Any, out: Any = None) -> DType:
    """The type that a sum or a product is made in."""
    if dtype is not None:
        return trace.element_type(dtype)
    if isinstance(out, Array):
        return DType.of(np.result_type(element.numpy, out.element.numpy))
    return {"b": DType.I64, "i": DType.I64, "u": DType.U64}.get(element.kind, element)


def _inexact(trace: Trace, element: DType, dtype: Any) -> DType:
    result = element if dtype is None else trace.element_type(dtype)
    if result.kind not in "fc" and dtype is not None:
        trace.unsupported("a mean in an integer type")
    return result if result.kind in "fc" else DType.F64


def _is_list_of_ints(a: Any) -> bool:
    return isinstance(a, list | tuple) and bool(a) and all(getattr(x, "python_type", type(x)) is int for x in a)


def total(
    combiner: str,
    skip_nan: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if _is_list_of_ints(a) and where is True and not keepdims and all(x is None for x in (axis, dtype, out, initial)):
        # `np.prod(x.shape)` has to stay a size.
        result = math.prod(a) if combiner == "mul" else sum(a)
        return (
            Scalar(trace, result.value)
            if isinstance(result, Number)
            else (np.prod if combiner == "mul" else np.sum)(trace.concrete(a))
        )
    reduction = Reduction.of(trace, a, axis, keepdims, where, skip_nan)
    element = accumulator(trace, reduction.x.dtype, dtype, out)
    combined = reduction.combine(combiner, terms := reduction.x.cast(element))
    if initial is not None:
        start = trace.graph.term(trace.lift(initial).value_as(element))
        combined = start.op(combiner, combined)
        if combiner == "add" and element.kind in "fc" and _may_have_a_negative_zero(trace, start):
            combined = _with_sign_of_zero(reduction, combined, start, terms)
    return reduction.deliver(combined, out)


def _may_have_a_negative_zero(trace: Trace, number: Term) -> bool:
    known = trace.graph.scalar_constant(number.value)
    return known is None or any(part == 0 and np.signbit(part) for part in (np.real(known), np.imag(known)))


def _with_sign_of_zero(reduction: Reduction, total: Term, start: Term, terms: Term) -> Term:
    """A sum op starts from 0.0, so it never gives -0.0."""
    if total.dtype.kind == "c":
        parts = ([each.op(part) for each in (total, start, terms)] for part in ("real", "imag"))
        real, imag = (_with_sign_of_zero(reduction, *each) for each in parts)
        return real.op("complex", imag)
    is_negative_zero = total.eq(0) & start.op("signbit") & reduction.combine("mul", terms.op("signbit"))
    return is_negative_zero.where(total.op("copysign", start), total)


def extreme(
    combiner: str,
    skip_nan: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    graph, array = trace.graph, trace.array(a)
    if array.element.kind == "c":
        if skip_nan or initial is not None or where is not True:
            trace.unsupported(f"this {combiner} of complex numbers")
        return deliver(trace, _complex_extreme(combiner, array, axis, keepdims), out)
    reduction = Reduction.of(trace, array, axis, keepdims, where)
    x, selected = reduction.x, reduction.mask
    if initial is None and where is not True:
        raise trace.error("ValueError", f"{combiner} has no identity, so `where` needs `initial`")
    skip_nan = skip_nan and x.dtype.kind == "f"
    if skip_nan:
        reduction = Reduction.of(trace, a, axis, keepdims, where, skip_nan)
    shape = graph.shape(x.value)
    if initial is None:
        reduction.ensure_not_empty(f"the {combiner}")
    elif short := [each for each in reduction.axes if not trace.decide(shape[each] - 1)]:
        neutral = identity_of(combiner, x.dtype)
        x = x if reduction.mask is None else reduction.mask.where(x, neutral)
        widths = {"low": [0] * len(shape), "high": [int(each in short) for each in range(len(shape))]}
        padded = replace(reduction, mask=None).combine(combiner, x.op("pad", neutral, **widths))
        return reduction.deliver(graph.term(trace.lift(initial).value_as(x.dtype)).op(combiner, padded), out)
    combined = reduction.combine(combiner, x)
    if initial is not None:
        return reduction.deliver(graph.term(trace.lift(initial).value_as(x.dtype)).op(combiner, combined), out)
    if selected is not None:
        trace.check(graph.apply("reduce_any", selected.value), "ValueError", f"the {combiner} of a zero-size array")
    return reduction.deliver((reduction.count() > 0).where(combined, math.nan) if skip_nan else combined, out)


def _winners(z: Any, largest: bool, axis: int | None) -> Any:
    """Where the extreme complex numbers are. They are ranked by real part first, and any NaN wins."""
    real, imag = (z.real, z.imag) if largest else (-z.real, -z.imag)
    best = real == real.max(axis, keepdims=True)
    best &= imag == np.where(best, imag, -math.inf).max(axis, keepdims=True)
    return np.where(np.isnan(z).any(axis, keepdims=True), np.isnan(z), best)


def _complex_extreme(combiner: str, z: Array, axis: Any, keepdims: Any) -> Any:
    whole = Reduction.of(Trace.of(z), z.copied(z.order), axis, keepdims)
    rows = merged_first(z, whole.axes)
    picked: Any = np.take_along_axis(rows, _winners(rows, combiner == "maximum", 0).argmax(0, keepdims=True), 0)
    return whole.wrap(z.trace.graph.reshape(picked.value, reduced_shape(z.dims, whole.axes, whole.keepdims)))


def merged_first(array: Array, axes: Sequence[int]) -> Any:
    """The elements with these axes as one, which comes first."""
    graph, dims, others = array.trace.graph, array.dims, [axis for axis in range(array.rank) if axis not in axes]
    merged = (product(dims[axis] for axis in axes), *(dims[axis] for axis in others))
    return Trace.of(array).new_array(graph.reshape(graph.transpose(array.value, [*axes, *others]), merged))


def logical(
    combiner: str, trace: Trace, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Any:
    reduction = Reduction.of(trace, a, axis, keepdims, where)
    return reduction.deliver(reduction.combine(combiner, reduction.x.cast(DType.BOOL)), out)


def _mean(
    skip_nan: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    reduction = Reduction.of(trace, a, axis, keepdims, where, skip_nan)
    element = _inexact(trace, reduction.x.dtype, dtype)
    if not isinstance(out, Array) or out.element is element:
        return reduction.deliver(reduction.mean(reduction.x.cast(element)), out)
    if dtype is None and reduction.x.dtype.kind in "fc":
        element = DType.F32 if element is DType.F16 else accumulator(trace, element, None, out)
    return reduction.deliver(_divided(reduction.combine("add", reduction.x.cast(element)), reduction.count(), out), out)


def _divided(total: Term, count: Term, out: Array) -> Term:
    """NumPy stores the total in `out`, and divides it there."""
    wide = DType.C128 if out.element.kind == "c" else DType.F64
    return (total.cast(out.element).cast(wide) / count.cast(wide)).cast(out.element)


def _spread(
    root: bool,
    skip_nan: bool,
    trace: Trace,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise trace.error("ValueError", "ddof and correction can't be provided simultaneously.")
    ddof = ddof if correction is None else correction
    reduction = Reduction.of(trace, a, axis, keepdims, where, skip_nan)
    x = reduction.x.cast(_inexact(trace, reduction.x.dtype, dtype))
    if reduction.x.dtype.kind == "c" and x.dtype.kind != "c":
        trace.unsupported("the variance of complex numbers in a real type")
    converts = isinstance(out, Array) and out.element is not x.dtype.real
    if reduction.mask is None and x.dtype.kind == "f" and type(ddof) is int and not converts:
        variance = reduction.apply("reduce_var", x, ddof=ddof)
    else:
        gap = x - replace(reduction, keepdims=True).mean(x)
        squares = gap.op("real").op("square") + gap.op("imag").op("square") if x.dtype.kind == "c" else gap * gap
        freedom = reduction.count().cast(DType.F64) - trace.graph.term(trace.lift(ddof).value_as(DType.F64))
        freedom = (freedom > 0).where(freedom, math.nan if skip_nan else 0)
        if converts:
            squares = squares.cast(accumulator(trace, squares.dtype, dtype, out))
            variance = _divided(reduction.combine("add", squares), freedom, out)
        else:
            variance = (reduction.combine("add", squares).cast(DType.F64) / freedom).cast(squares.dtype)
    return reduction.deliver(variance.op("sqrt") if root else variance, out)


def _position(
    name: str, skip_nan: bool, trace: Trace, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    array = trace.array(a)
    axis = None if axis is None or not array.rank else axis_of(trace, axis, array.rank)
    if array.element.kind == "c":
        if skip_nan:
            trace.unsupported(f"nan{name} of complex numbers")
        array, name = trace.array(_winners(array, name == "argmax", axis)), "argmax"
    reduction = Reduction.of(trace, trace.new_array(array.value), axis, keepdims, skip_nan=skip_nan)
    x = reduction.x
    reduction.ensure_not_empty(name)
    if reduction.mask is not None:
        trace.check((reduction.count() > 0).value, "ValueError", "All-NaN slice encountered")
        x = reduction.mask.where(x, -math.inf if name == "argmax" else math.inf)
    return reduction.deliver(reduction.apply(name, x), out)


def scan(
    combiner: str, skip_nan: bool, trace: Trace, a: Any, axis: Any = None, dtype: Any = None, out: Any = None
) -> Any:
    array, axis = along(trace, a, axis)
    x = trace.graph.term(array.value)
    if skip_nan and x.dtype.kind in "fc":
        x = x.op("isnan").where(identity_of(combiner, x.dtype), x)
    scanned = x.cast(accumulator(trace, x.dtype, dtype, out)).op(_SCANS[combiner], axis=axis)
    return deliver(trace, trace.new_array(scanned.value, array.order), out)


def _register(names: str, function: Callable[..., Any], *leading: Any) -> None:
    """The first name is also a method's, and has a twin that skips NaNs."""
    first, *others = names.split()
    table(first, f".{first}", *others)(partial(function, *leading, False))
    table(f"nan{first}")(partial(function, *leading, True))


_register("sum", total, "add")
_register("prod", total, "mul")
_register("max amax", extreme, "maximum")
_register("min amin", extreme, "minimum")
_register("mean", _mean)
_register("var", _spread, False)
_register("std", _spread, True)
_register("argmax", _position, "argmax")
_register("argmin", _position, "argmin")
_register("cumsum", scan, "add")
_register("cumprod", scan, "mul")
table("any", ".any")(partial(logical, "add"))
table("all", ".all")(partial(logical, "mul"))


def _cumulative(
    combiner: str,
    trace: Trace,
    x: Any,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    array = trace.array(x)
    if axis is None and array.rank > 1:
        raise trace.error("ValueError", "for arrays with more than one dimension, `axis` is required")
    result = scan(combiner, False, trace, array, axis, dtype)
    if include_initial:
        axis = axis_of(trace, axis or 0, result.rank)
        widths = [(int(each == axis), 0) for each in range(result.rank)]
        result = np.pad(result, widths, constant_values=int(combiner == "mul"))
    return deliver(trace, result, out)


table("cumulative_sum")(partial(_cumulative, "add"))
table("cumulative_prod")(partial(_cumulative, "mul"))


@table("ptp")
def _ptp(trace: Trace, a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    if isinstance(out, Array) and isinstance(a, Array) and out.buffer is a.buffer:
        trace.approximate("ptp into a part of its operand")
    high, low = (extreme(name, False, trace, a, axis, None, keepdims) for name in ("maximum", "minimum"))
    return np.subtract(high, low, out=out)


@table("count_nonzero")
def _count_nonzero(trace: Trace, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    reduction = Reduction.of(trace, a, axis, keepdims)
    count = reduction.deliver(reduction.combine("add", reduction.x.cast(DType.BOOL).cast(DType.I64)), None)
    is_python = axis is None and not keepdims and installed.COUNT_IS_PYTHON_INT
    return Number(trace, count.value) if is_python else count
