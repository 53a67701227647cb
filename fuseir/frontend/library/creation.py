"""Making arrays: filled, counted out, or converted from something else."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, Scalar, StandIn, Trace, layout
from fuseir.frontend.library.limits import FRACTIONAL_DIAGONAL
from fuseir.frontend.library.numbers import python_int
from fuseir.frontend.library.selection import Selection
from fuseir.frontend.library.table import Table, dims_of, integer, is_sequence, promoted, require_room, with_derivatives
from fuseir.ir.sizes import Shape, Size, ceil_div
from fuseir.ir.types import DType

table = Table("Making arrays")


def _order(trace: Trace, letter: Any, rank: int) -> layout.Order:
    if (letter or "C").upper() not in ("C", "F"):
        raise trace.error("ValueError", "only 'C' or 'F' order is permitted")
    return layout.c_order(rank)[:: -1 if (letter or "C").upper() == "F" else 1]


def _filled(trace: Trace, dims: Shape, fill: Any, dtype: Any, order: layout.Order) -> Array:
    """A fill of None leaves the elements unspecified."""
    element = trace.element_type(dtype)
    if fill is None:
        value = trace.graph.apply("empty", shape=dims, dtype=element)
    else:
        source = trace.lift(fill)
        # NumPy casts a float here, where an assignment would convert it as Python does.
        source = trace.array(source) if source.element.kind in "fc" else source
        value = trace.broadcast_to(source.value_as(element), dims, "full")
    return trace.new_array(value, order, np.dtype(dtype))


def _uniform(fill: Any, trace: Trace, shape: Any, dtype: Any = None, order: Any = "C") -> Array:
    dims = dims_of(trace, shape)
    return _filled(trace, dims, fill, dtype, _order(trace, order, len(dims)))


def _letter_for_other_rank(model: Array, order: Any) -> str:
    letter = (order or "K").upper()
    is_fortran = letter == "F" or (letter == "A" and model.order_for("A") != layout.c_order(model.rank))
    return "F" if is_fortran else "C"


def _uniform_like(
    fill: Any, trace: Trace, a: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Array:
    model = trace.array(a)
    dims = model.dims if shape is None else dims_of(trace, shape)
    in_memory = (
        model.order_for(order)
        if len(dims) == model.rank
        else _order(trace, _letter_for_other_rank(model, order), len(dims))
    )
    return _filled(trace, dims, fill, model.dtype if dtype is None else dtype, in_memory)


for _name, _fill in {"empty": None, "zeros": 0, "ones": 1}.items():
    table(_name)(partial(_uniform, _fill))
    table(f"{_name}_like")(partial(_uniform_like, _fill))


table("ndarray")(lambda trace, shape, dtype=None, *, order="C": _uniform(None, trace, shape, dtype, order))


@table("full")
def _full(trace: Trace, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    return _uniform(
        trace.lift(fill_value), trace, shape, trace.array(fill_value).dtype if dtype is None else dtype, order
    )


@table("full_like")
def _full_like(
    trace: Trace, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> Array:
    return _uniform_like(trace.lift(fill_value), trace, a, dtype, order, subok, shape)


# Conversions


def cast(array: Array, dtype: Any, order: Any) -> Array:
    """Always a copy."""
    trace, element = Trace.of(array), Trace.of(array).element_type(dtype)
    if isinstance(array, Selection) and array.is_lazy and array.rank == 1 and np.dtype(dtype).isnative:
        return Selection(trace, trace.graph.cast(array.unpacked, element), array.mask)
    return trace.new_array(array.value_as(element), array.order_for(order), np.dtype(dtype))


def _suits(array: Array, dtype: Any, order: Any) -> bool:
    if array.dtype != dtype:
        return False
    return (order or "K").upper() in "KA" or array.presumes_view() or array.is_dense(array.order_for(order))


@table("array")
def _array(
    trace: Trace,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: Any = 0,
) -> Array:
    array = object if isinstance(object, Array) else trace.array(object, dtype)
    dtype = array.dtype if dtype is None else dtype
    trace.element_type(dtype)
    reusable = not copy and _suits(array, dtype, order)
    if copy is not None and not copy and not (reusable and array is object):
        raise trace.error("ValueError", "unable to avoid a copy while creating an array as requested")
    array = array if reusable else cast(array, dtype, order)
    missing = integer(trace, ndmin) - array.rank
    return array.permuted([*(None,) * missing, *range(array.rank)]) if missing > 0 else array


@table("asarray", "asanyarray")
def _asarray(trace: Trace, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return _array(trace, a, dtype, copy=copy, order=order)


@table("asarray_chkfinite")
def finite_array(trace: Trace, a: Any, dtype: Any = None, order: Any = None) -> Array:
    array = _asarray(trace, a, dtype, order)
    if array.element.kind in "fc":
        trace.check(trace.graph.apply("isfinite", array.value), "ValueError", "array must not contain infs or NaNs")
    return array


@table("ascontiguousarray")
def _ascontiguousarray(trace: Trace, a: Any, dtype: Any = None) -> Array:
    return _array(trace, a, dtype, copy=None, order="C", ndmin=1)


@table("asfortranarray")
def _asfortranarray(trace: Trace, a: Any, dtype: Any = None) -> Array:
    return _array(trace, a, dtype, copy=None, order="F", ndmin=1)


@table("copy")
def _copy(trace: Trace, a: Any, order: Any = "K", subok: bool = False) -> Array:
    return _array(trace, a, order=order)


@table(".copy")
def _copy_method(trace: Trace, a: StandIn, order: Any = "C") -> StandIn:
    return _array(trace, a, order=order) if isinstance(a, Array) else a


@table("copy.copy", "copy.deepcopy")
def _python_copy(trace: Trace, x: Any) -> StandIn:
    if not isinstance(x, StandIn):
        trace.unsupported(f"a copy of a value of type {type(x).__name__}")
    return _copy_method(trace, x, "K")


@table(".astype")
def _astype_method(
    trace: Trace, a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
) -> Any:
    with trace.asking_numpy():
        allowed = np.can_cast(a.dtype, np.dtype(dtype), casting)
    if not allowed:
        raise trace.error("TypeError", f"cannot cast {a.dtype} to {np.dtype(dtype)} according to the rule '{casting}'")
    if not isinstance(a, Array):
        return trace.result(a.value_as(trace.element_type(dtype)))
    return a if not copy and _suits(a, dtype, order) else cast(a, dtype, order)


@table("astype")
def _astype(trace: Trace, x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    if not isinstance(x, Array | Scalar | np.ndarray | np.generic):
        trace.unsupported("astype of anything but a NumPy array or scalar")
    return _astype_method(trace, trace.lift(x), dtype, copy=copy)


# Counting


def counted(trace: Trace, length: Size) -> Any:
    """`np.arange(length)`, for a length that is known to be nonnegative."""
    return trace.new_array(trace.graph.apply("iota", length=length))


@table("arange")
def arange(trace: Trace, start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = [trace.lift(x) for x in (start, stop, 1 if step is None else step)]
    natural = np.result_type(np.intp, *(x.element.numpy for x in bounds))
    if any(x.rank for x in bounds) or natural.kind == "c":
        trace.unsupported("arange over arrays or complex numbers")
    graph, element = trace.graph, trace.element_type(natural if dtype is None else dtype)
    if natural.kind == "i":
        first, end, stride = map(trace.size, bounds)
        if trace.equal(stride, 0):
            raise trace.error("ZeroDivisionError", "division by zero")
        length = ceil_div(end - first, stride) if trace.holds(stride) else ceil_div(first - end, -stride)
    else:
        ratio = (bounds[1] - bounds[0]) / bounds[2]
        length = trace.size(python_int(trace, graph.apply("ceil", trace.lift(ratio).value_as(DType.F64))))
    require_room(trace, length)
    positions = graph.term(graph.apply("iota", length=trace.greatest(length, 0)))
    if element is DType.BOOL:
        trace.unsupported("arange of bool")
    # As in NumPy, the step is the gap between the first two elements, once they have the result's type.
    working = DType.F32 if element is DType.F16 else element
    first_two = (bounds[0], trace.lift(bounds[0] + bounds[2]))
    a, b = (graph.term(graph.cast(x.value, element)).cast(working) for x in first_two)
    gap = graph.term(bounds[2].value).cast(working) if natural.kind == "i" and element.kind in "iu" else b - a
    values = positions.cast(working)
    values = values if graph.scalar_constant(gap.value) == 1 else values * gap
    starts_at_zero = graph.scalar_constant(a.value) == 0 and element.kind in "iu"
    values = values if starts_at_zero else a + values
    if element.kind == "f" and graph.scalar_constant(a.value) != 0:
        values = positions.eq(1).where(b, values)  # `a + (b - a)` need not be `b`
    return trace.new_array(values.cast(element).value)


@table("linspace")
def linspace(
    trace: Trace,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    count = trace.size(num)
    trace.ensure([count], "ValueError", "the number of samples, {}, must be non-negative", [count])
    working = promoted([trace.lift(start), trace.lift(stop), Number(trace, 1.0)])
    first, last = (trace.array(x, working) for x in (start, stop))
    span = last - first
    if installed.linspace_skips_equal_ends():
        span = with_derivatives(np.where(first == last, 0, span).copy(), span)[()]
    position = counted(trace, count)[(slice(None), *(None,) * span.rank)]
    ramp, gaps = position.astype(working), count - bool(endpoint)
    has_gaps = trace.decide(gaps - 1)
    if has_gaps is False:
        step, values = math.nan, ramp * span + first
    else:
        divisor = trace.number(gaps if has_gaps else trace.greatest(gaps, 1))
        step = span / divisor
        values = np.where((step == 0).any(), ramp / divisor * span, ramp * step) + first
        values = (
            np.where(position == trace.number(gaps if has_gaps else trace.greatest(gaps, 1)), last, values)
            if endpoint
            else values
        )
    values = np.moveaxis(values.copied((ramp * span).order if span.rank > 1 else None), 0, axis)
    if dtype is not None:
        values = (np.floor(values) if trace.element_type(dtype).kind in "iu" else values).astype(dtype, copy=False)
    return (values, step) if retstep else values


@table("logspace")
def _logspace(
    trace: Trace, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if trace.lift(base).rank:
        trace.unsupported("logspace with several bases")
    values = np.power(base, linspace(trace, start, stop, num, endpoint))
    return values if dtype is None else values.astype(dtype)


@table("geomspace")
def _geomspace(trace: Trace, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None) -> Any:
    working = np.result_type(trace.array(start).dtype, trace.array(stop).dtype, float)
    if working.kind == "c" or dtype is not None:
        trace.unsupported("geomspace with complex numbers or a dtype")
    first, last = (trace.array(x, working) for x in (start, stop))
    trace.check(((first != 0) & (last != 0)).value, "ValueError", "a geometric sequence cannot include zero")
    sign: Any = np.sign(first)
    values = _logspace(trace, np.log10(first / sign), np.log10(last / sign), num, endpoint)
    values[-1:] = last / sign if endpoint else values[-1:]
    values[:1] = first / sign
    return values * sign


def _offsets(trace: Trace, rows: Any, columns: Any) -> Any:
    """Each element's column minus its row."""
    height, width = dims_of(trace, (rows, rows if columns is None else columns))
    return counted(trace, width) - counted(trace, height)[:, None]


@table("eye")
def _eye(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C") -> Array:
    _order(trace, order, 2)
    return cast(_offsets(trace, N, M) == k, np.dtype(dtype), order or "C")


@table("identity")
def _identity(trace: Trace, n: Any, dtype: Any = None) -> Array:
    return _eye(trace, n, dtype=dtype)


def triangle_mask(trace: Trace, rows: Any, columns: Any, k: Any, upper: bool = False) -> Any:
    if is_sequence(k):
        trace.unsupported("a diagonal that is not a number")
    if (k := trace.lift(k)).element.kind != "f":
        offsets = _offsets(trace, rows, columns)
        return offsets >= k if upper else offsets <= k
    # NumPy numbers the columns with `arange(-k, width - k, dtype=int)`, which truncates the first two.
    height, width = dims_of(trace, (rows, rows if columns is None else columns))
    k, count = k - 1 if upper else k, trace.number(width)
    trace.check(trace.lift(np.ceil(count - k + k) == count).value, "ValueError", FRACTIONAL_DIAGONAL)
    first, second = (Scalar(trace, trace.graph.cast(trace.lift(each).value, DType.I64)) for each in (-k, 1 - k))
    lower = counted(trace, height)[:, None] >= first + counted(trace, width) * (second - first)
    return ~lower if upper else lower


@table("tri")
def _tri(trace: Trace, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    return cast(triangle_mask(trace, N, M, k), np.dtype(dtype), "C")


def _triangle(upper: bool, trace: Trace, m: Any, k: Any = 0) -> Any:
    array = trace.array(m)
    if not array.rank:
        trace.unsupported("the triangle of a scalar")
    mask = triangle_mask(trace, array.dims[-2:][0], array.dims[-1], k, upper)
    return np.where(mask, array, array.dtype.type(0))


table("triu")(partial(_triangle, True))
table("tril")(partial(_triangle, False))
