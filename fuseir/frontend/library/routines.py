"""What no loop nest expresses: sorting, linear algebra and Fourier transforms. The program calls NumPy for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import attrgetter
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, Trace, layout
from fuseir.frontend.library.creation import counted
from fuseir.frontend.library.joining import concatenate
from fuseir.frontend.library.picking import nonzero, take_along_axis
from fuseir.frontend.library.rehearsal import warn_like
from fuseir.frontend.library.table import (
    Table,
    along,
    axes_of,
    axis_of,
    deliver,
    integer,
    items_of,
    promoted,
    with_derivatives,
)
from fuseir.ir.sizes import ONE, Shape, Size, product
from fuseir.ir.types import DType, TensorType
from fuseir.ops import library
from fuseir.ops.reductions import reduced_shape

table = Table("Library calls")
_MOST_COMPARISONS = 32


def literal_option(trace: Trace, option: Any) -> Any:
    option = trace.concrete(option)
    option = option.tolist() if isinstance(option, np.ndarray | np.generic) else option
    if isinstance(option, list | tuple):
        return tuple(literal_option(trace, each) for each in option)
    if not isinstance(option, str | int | None) and not (isinstance(option, float) and math.isfinite(option)):
        trace.unsupported(f"a library call with the option {option!r}")
    return option


def routine(
    trace: Trace, name: str, arrays: Sequence[Array], shapes: Sequence[Shape], sample: Any = None, **options: Any
) -> Any:
    """NumPy runs once on tiny arrays, with the options in `sample`, to tell the results' types."""
    options = {key: literal_option(trace, value) for key, value in options.items()}
    with trace.asking_numpy():
        tiny = [np.ones((1,) * x.rank, x.element.numpy) for x in arrays]
        model = attrgetter(name)(np)(*tiny, **options | (sample or {}))
    models = model if isinstance(model, tuple) else (model,)
    types = [TensorType(trace.element_type(each.dtype), shape) for each, shape in zip(models, shapes, strict=True)]
    attrs = {"name": name, "results": types, "options": repr(options)}
    results = [trace.result(value) for value in trace.graph.emit(library.routine, [x.value for x in arrays], attrs)]
    if not isinstance(model, tuple):
        return results[0]
    return getattr(model, "_make", tuple)(results)


# Sorting and searching


def _is_stable(trace: Trace, kind: Any, stable: Any) -> bool:
    if kind not in (None, "quicksort", "stable", "mergesort") or (kind is not None and stable is not None):
        trace.unsupported(f"sorting with kind={kind!r}")
    return bool(stable) or kind in ("stable", "mergesort")


@table("sort")
def _sort(trace: Trace, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    array, axis = along(trace, a, None if axis is None else axis_of(trace, axis, trace.lift(a).rank))
    if _is_stable(trace, kind, stable) and array.element.kind in "fc":
        # Only a stable sort keeps the order of 0.0 and -0.0.
        ranked = take_along_axis(trace, array, _argsort(trace, array, axis, stable=True), axis)
        return trace.new_array(ranked.value, array.order_for("K"), array.dtype)
    return trace.new_array(trace.graph.apply("sort", array.value, axis=axis), array.order_for("K"), array.dtype)


@table(".sort")
def _sort_in_place(trace: Trace, a: Array, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    a.write(_sort(trace, a, integer(trace, axis), kind, stable=stable).value)


@table("argsort", ".argsort")
def _argsort(trace: Trace, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    array, axis = along(trace, a, axis)
    return trace.new_array(trace.graph.apply("argsort", array.value, axis=axis, stable=_is_stable(trace, kind, stable)))


@table("lexsort")
def _lexsort(trace: Trace, keys: Any) -> Any:
    if not (columns := [trace.array(key) for key in keys]):
        raise trace.error("TypeError", "lexsort needs at least one key")
    first, *others = columns
    if first.rank != 1:
        trace.unsupported("lexsort of keys that are not vectors")
    for column in columns:
        trace.conform(column.value, first.dims, "all keys need to be the same shape")
    by_first = _argsort(trace, first, stable=True)
    return reduce(lambda order, key: order[_argsort(trace, key[order], stable=True)], others, by_first)


def _partition(name: str, trace: Trace, a: Any, kth: Any, axis: Any = -1) -> Any:
    array, axis = along(trace, a, axis)
    extent, kth = array.dims[axis], literal_option(trace, kth)
    if not all(type(each) is int for each in items_of(kth)):
        trace.unsupported(f"{name} at positions that are not integers")
    for each in items_of(kth):
        if not any(trace.equal(length, 0) for length in array.dims):
            trace.ensure(
                [extent + each, extent - 1 - each], "ValueError", f"kth(={each}) out of bounds ({{}})", [extent]
            )
    result = routine(trace, name, [array], [array.dims], {"kth": 0}, kth=kth, axis=axis)
    return trace.new_array(result.value, array.order_for("K"), array.dtype) if name == "partition" else result


table("partition")(partial(_partition, "partition"))
table("argpartition", ".argpartition")(partial(_partition, "argpartition"))


@table(".partition")
def _partition_in_place(trace: Trace, a: Array, kth: Any, axis: Any = -1) -> None:
    a.write(_partition("partition", trace, a, kth, integer(trace, axis)).value)


@table("searchsorted", ".searchsorted")
def searchsorted(trace: Trace, a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    ranked, values = trace.array(a), trace.array(v)
    if ranked.rank != 1 or side not in ("left", "right"):
        raise trace.error("ValueError", "searchsorted needs a vector, and a side of 'left' or 'right'")
    if sorter is not None:
        return _search_through(trace, ranked, values, trace.array(sorter), side)
    dtype = promoted([ranked, values])
    known = trace.constant_of(ranked.value)
    is_short = known is not None and 1 < len(known) <= _MOST_COMPARISONS and np.all(known[:-1] <= known[1:])
    if is_short and dtype.kind != "c":
        edges, points = ranked.astype(dtype), values.astype(dtype)[..., None]
        return (~(edges >= points if side == "left" else edges > points)).copied().sum(-1)
    return routine(trace, "searchsorted", [ranked, values], [values.dims], side=side)


def _search_through(trace: Trace, table: Array, keys: Array, sorter: Array, side: str) -> Any:
    """Putting the table in order first would take far longer than a few searches."""
    with trace.asking_numpy():
        np.searchsorted([0], 0, sorter=np.zeros((1,) * sorter.rank, sorter.dtype))
    order = trace.conform(sorter.value, table.dims, "sorter.size must equal a.size")
    attrs = {"name": "searchsorted", "results": [TensorType(DType.I64, keys.dims)], "options": repr({"side": side})}
    return trace.result(trace.graph.emit(library.routine, [table.value, keys.value, order], attrs)[0])


@table("unique")
def _unique(
    trace: Trace, ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    array = trace.array(ar)
    if array.element.kind == "c":
        trace.unsupported("unique of complex numbers")
    flat = array.flattened()
    order = _argsort(trace, flat, stable=True) if return_index else None
    if return_inverse and order is None:
        order = trace.new_array(trace.graph.apply("argsort", flat.value, any_ties=True))
    ranked = _sort(trace, flat) if order is None else flat[order]
    is_first = trace.new_array(trace.graph.full(flat.dims, True, DType.BOOL))
    is_first[1:] = (ranked[1:] != ranked[:-1]) & ~np.isnan(ranked[:-1])
    results = [ranked[is_first]]
    if return_index and order is not None:
        results.append(order[is_first])
    if return_inverse:
        inverse = counted(trace, flat.dims[0])
        inverse[order] = is_first.cumsum() - 1
        results.append(inverse.reshape(array.shape))
    if return_counts:
        results.append(np.diff(nonzero(trace, is_first)[0], append=flat.size))
    return tuple(results) if len(results) > 1 else results[0]


@table("union1d")
def _union1d(trace: Trace, ar1: Any, ar2: Any) -> Any:
    return _unique(trace, concatenate(trace, (ar1, ar2), None))


@table("intersect1d")
def _intersect1d(trace: Trace, ar1: Any, ar2: Any) -> Any:
    distinct = _unique(trace, ar1)
    dtype = installed.type_of_intersection(distinct.dtype, trace.array(ar2).dtype)
    if dtype != promoted([distinct, trace.array(ar2)]):
        trace.unsupported("intersect1d of signed integers with uint64")
    return distinct[np.isin(distinct, ar2)].astype(dtype)


@table("setdiff1d")
def _setdiff1d(trace: Trace, ar1: Any, ar2: Any) -> Any:
    distinct = _unique(trace, ar1)
    return distinct[np.isin(distinct, ar2, invert=True)]


@table("interp")
def _interp(trace: Trace, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    points, known, values = arrays = [trace.array(each) for each in (x, xp, fp)]
    trace.conform(values.value, known.dims, "fp and xp are not of the same length")
    trace.ensure([product(known.dims) - 1], "ValueError", "array of sample points is empty")
    result = routine(trace, "interp", arrays, [points.dims], period=period)
    if period is not None:
        return result
    points, first, last = (trace.array(each, float) for each in (points, known[0], known[-1]))
    if left is not None:
        fill = _interp_end(trace, left, result.dtype)
        result = np.where((points < first) & ~(points > last), fill, result)[()]
        if result.dtype.kind != "c":  # after a first knot of NaN, only NumPy's search tells which points get it
            result = with_derivatives(routine(trace, "interp", [*arrays, fill], [points.dims]), result)
    return result if right is None else np.where(points > last, _interp_end(trace, right, result.dtype), result)[()]


def _interp_end(trace: Trace, given: Any, dtype: np.dtype[Any]) -> Array:
    end = trace.array(given, dtype)
    if product(end.dims) != 1:
        trace.unsupported("interp with several values for `left` or `right`")
    return end.reshaped(())


def _median(name: str, trace: Trace, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    array = trace.array(a)
    axes = axes_of(trace, axis, array.rank)
    dims = reduced_shape(array.dims, axes, bool(keepdims))
    result = routine(trace, name, [array], [dims], axis=axis, keepdims=bool(keepdims))
    if isinstance(result, Array) and axes and name == "median" and _lie_together(array.order, axes):
        kept = [each for each in range(array.rank) if keepdims or each not in axes]
        result = trace.result(result.value, tuple(kept.index(each) for each in array.order if each in kept))
    return deliver(trace, result, out)


def _lie_together(order: Sequence[int], axes: Sequence[int]) -> bool:
    """If not, NumPy joins them by a copy in C order."""
    joined = sorted(axes)
    if installed.median_swaps_axes():
        moved = sorted(order)
        for at, kept in enumerate(sorted(set(order) - set(axes))):
            moved[at], moved[kept] = moved[kept], moved[at]
        joined = moved[-len(axes) :]
    return list(order[order.index(joined[0]) :][: len(axes)]) == joined


def _quantile(
    name: str, trace: Trace, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    array, levels = trace.array(a), trace.lift(q)
    dims = (*levels.dims, *reduced_shape(array.dims, axes_of(trace, axis, array.rank), bool(keepdims)))
    reduced = product(array.dims[each] for each in axes_of(trace, axis, array.rank))
    if not name.startswith("nan"):
        trace.ensure([reduced - 1], "IndexError", f"the {name} of a zero-size array")
    elif not trace.holds(product(array.dims) - 1):
        trace.unsupported(f"{name} of an empty array")
    options = {"axis": axis, "method": method, "keepdims": bool(keepdims)}
    # A Python number has to stay one, since its type is weak.
    if isinstance(levels, Number):
        return routine(trace, name, [array], [dims], q=levels, **options)
    return routine(trace, name, [array, trace.array(levels)], [dims], **options)


for _name in ("median", "nanmedian"):
    table(_name)(partial(_median, _name))
for _name in ("percentile", "quantile", "nanpercentile", "nanquantile"):
    table(_name)(partial(_quantile, _name))


# Linear algebra


@table("polyfit")
def _polyfit(trace: Trace, x: Any, y: Any, deg: Any) -> Any:
    points, values, degree = trace.array(x), trace.array(y), integer(trace, deg)
    if points.rank != 1 or values.rank not in (1, 2) or degree < 0:
        trace.unsupported("polyfit with these arguments")
    trace.ensure([points.dims[0] - 1], "TypeError", "expected non-empty vector for x")
    trace.ensure_equal(points.dims[0], values.dims[0], "x has length {} and y has length {}", "TypeError")
    return routine(trace, "polyfit", [points, values], [(ONE + degree, *values.dims[1:])], {"deg": 0}, deg=degree)


def _matrices(trace: Trace, a: Any, square: bool = True) -> Array:
    """NumPy raises its own kind of error for other shapes, so it is left to run."""
    array = trace.array(a)
    if array.rank < 2 or (square and trace.unify(*array.dims[-2:]) is False):
        trace.unsupported("linear algebra on an array of this shape")
    return array


def _on_squares(name: str, ranks: Sequence[int], *keywords: str) -> None:
    """Each result has the stack's axes, and this many of a matrix's."""

    def implementation(trace: Trace, a: Any, *args: Any, **options: Any) -> Any:
        if len(args) > len(keywords) or not set(options) <= set(keywords):
            trace.unsupported(f"linalg.{name} with these arguments")
        array = _matrices(trace, a)
        shapes = [array.dims[: array.rank - 2 + rank] for rank in ranks]
        return routine(trace, f"linalg.{name}", [array], shapes, **dict(zip(keywords, args, strict=False)), **options)

    table(f"numpy.linalg.{name}")(implementation)


_on_squares("inv", [2])
_on_squares("cholesky", [2], "upper")
_on_squares("det", [0])
_on_squares("slogdet", [0, 0])
_on_squares("eigh", [1, 2], "UPLO")
_on_squares("eigvalsh", [1], "UPLO")


@table("numpy.linalg.matrix_power")
def _matrix_power(trace: Trace, a: Any, n: Any) -> Any:
    array, n = _matrices(trace, a), integer(trace, n)
    if n == 0:
        line = counted(trace, array.dims[-1])
        return np.broadcast_to(line == line[:, None], array.shape).astype(array.dtype, "C")
    base: Any = array if n > 0 else np.linalg.inv(array)
    result = base
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@table("numpy.linalg.solve")
def _solve(trace: Trace, a: Any, b: Any) -> Any:
    matrix, sides = _matrices(trace, a), trace.array(b)
    core = sides.dims[-2:]
    if not core:
        trace.unsupported("solve with a scalar")
    trace.ensure_equal(matrix.dims[-1], core[0], "solve has {} unknowns and {} equations")
    batch = trace.broadcast_dims([matrix.dims[:-2], sides.dims[:-2]], "solve")
    return routine(trace, "linalg.solve", [matrix, sides], [(*batch, *core)])


def _sides(trace: Trace, a: Any) -> tuple[Array, Shape, Size, Size, Size]:
    array = _matrices(trace, a, square=False)
    rows, columns = array.dims[-2:]
    return array, array.dims[:-2], rows, columns, trace.least(rows, columns)


@table("numpy.linalg.pinv")
def _pinv(trace: Trace, a: Any, rcond: Any = None, hermitian: Any = False) -> Any:
    array, stack, rows, columns, _ = _sides(trace, a)
    return routine(trace, "linalg.pinv", [array], [(*stack, columns, rows)], rcond=rcond, hermitian=hermitian)


@table("numpy.linalg.lstsq")
def _lstsq(trace: Trace, a: Any, b: Any, rcond: Any = None) -> Any:
    (matrix, stack, rows, columns, short), sides = _sides(trace, a), trace.array(b)
    if stack or sides.rank not in (1, 2) or not trace.unify(rows, sides.dims[0]):
        trace.unsupported("linear algebra on an array of this shape")
    shapes = [(columns, *sides.dims[1:]), sides.dims[1:] or (ONE,), (), (short,)]
    solution, residuals, rank, singular = routine(trace, "linalg.lstsq", [matrix, sides], shapes, rcond=rcond)
    has_residuals = (rank == trace.number(columns)) & (rank < trace.number(rows))
    return solution, residuals[: has_residuals * np.int64(1) * residuals.size], rank, singular


@table("numpy.linalg.matrix_rank")
def _matrix_rank(trace: Trace, a: Any, tol: Any = None, hermitian: Any = False) -> Any:
    array, stack, *_ = _sides(trace, a)
    if tol is not None and trace.lift(tol).rank:
        trace.unsupported("matrix_rank with an array of tolerances")
    return routine(trace, "linalg.matrix_rank", [array], [stack], tol=tol, hermitian=hermitian)


@table("numpy.linalg.cond")
def _cond(trace: Trace, x: Any, p: Any = None) -> Any:
    array, stack, *_ = _sides(trace, x)
    return routine(trace, "linalg.cond", [array], [stack], p=p)


@table("numpy.linalg.qr")
def _qr(trace: Trace, a: Any, mode: Any = "reduced") -> Any:
    array, stack, rows, columns, short = _sides(trace, a)
    if mode not in ("reduced", "complete", "r"):
        trace.unsupported(f"qr in mode {mode!r}")
    inner = rows if mode == "complete" else short
    shapes = [(*stack, rows, inner), (*stack, inner, columns)]
    return routine(trace, "linalg.qr", [array], shapes[mode == "r" :], mode=mode)


@table("numpy.linalg.svd")
def _svd(trace: Trace, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    array, stack, rows, columns, short = _sides(trace, a)
    left, right = (rows, columns) if full_matrices else (short, short)
    shapes = [(*stack, rows, left), (*stack, short), (*stack, right, columns)] if compute_uv else [(*stack, short)]
    return routine(trace, "linalg.svd", [array], shapes, full_matrices=bool(full_matrices), compute_uv=bool(compute_uv))


table("numpy.linalg.svdvals")(lambda trace, x: _svd(trace, x, compute_uv=False))


# Fourier transforms


def _transform(name: str, trace: Trace, x: Array, lengths: Any, axes: Sequence[int], **options: Any) -> Any:
    """`name` is a transform over several axes. Lengths that equal NumPy's defaults are left out, to stay symbolic."""
    if not axes:
        trace.unsupported("a Fourier transform over no axes")
    dims = list(x.dims)
    defaults = [dims[axis] for axis in axes]
    if name == "irfftn":
        defaults[-1] = 2 * (defaults[-1] - 1)
    given = defaults if lengths is None else [trace.size(length) for length in lengths]
    if len(given) != len(axes):
        raise trace.error("ValueError", "shape and axes have different lengths")
    if not all(trace.decide(length) is not False for length in given if lengths is not None):
        trace.unsupported("a negative length for a Fourier transform")
    trace.ensure([length - 1 for length in given], "ValueError", "invalid number of FFT data points")
    if not all(trace.equal(length, default) for length, default in zip(given, defaults, strict=True)):
        options["s"] = [trace.fix(length) for length in given]
    for axis, length in zip(axes, given, strict=True):
        dims[axis] = length
    if name == "rfftn":
        dims[axes[-1]] = given[-1] // 2 + ONE
    result = routine(trace, f"fft.{name}", [x], [tuple(dims)], {"s": [2] * len(axes)}, axes=axes, **options)
    return result if (order := x.order_for("K")) == layout.c_order(x.rank) else result.copied(order)


def _along_one(name: str, trace: Trace, a: Any, n: Any = None, axis: Any = -1, norm: Any = None) -> Any:
    x = trace.array(a)
    return _transform(name, trace, x, None if n is None else [n], [axis_of(trace, axis, x.rank)], norm=norm)


def _along_several(
    name: str, default: Any, trace: Trace, a: Any, s: Any = None, axes: Any = None, norm: Any = None
) -> Any:
    x = trace.array(a)
    if s is not None and axes is None and not default:
        warn_like(trace, getattr(np.fft, name), np.ones(2), s=[2])
    axes = default or (None if s is None else range(-len(s), 0)) if axes is None else axes
    return _transform(name, trace, x, s, axes_of(trace, axes, x.rank), norm=norm)


for _name in ("fft", "ifft", "rfft", "irfft"):
    table(f"numpy.fft.{_name}")(partial(_along_one, f"{_name}n"))
    table(f"numpy.fft.{_name}2")(partial(_along_several, f"{_name}n", (-2, -1)))
    table(f"numpy.fft.{_name}n")(partial(_along_several, f"{_name}n", None))
