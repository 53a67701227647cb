"""Ops that no loop nest does well, and that run in a native routine, in BLAS or in NumPy itself."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from fuseir.errors import ShapeError, VerifyError
from fuseir.ir.attributes import Attribute, Kind
from fuseir.ir.core import Family, Op, OpDef, Trait, Value
from fuseir.ir.sizes import Size, maximum, product, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control, scipy_routines
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, Scattered, indices_along, sum_to, swap_last_axes
from fuseir.ops.foreign_ufuncs import ufunc
from fuseir.ops.lanes import Batched, Lanes
from fuseir.ops.routine_batching import batch_routine
from fuseir.ops.routine_derivatives import routine_vjp
from fuseir.ops.rules import ANY, BOOLS, INTS, broadcast_shapes, check_axes, check_kind, common_dtype, each_line

# Up to this many multiplications for each row, a loop costs less than a call to BLAS.
_TINY_PRODUCT = 16


def _matmul_type(a: TensorType, b: TensorType) -> TensorType:
    dtype = common_dtype([a, b])
    if not a.rank or not b.rank or a.shape[-1] != b.shape[max(0, b.rank - 2)]:
        raise ShapeError(f"cannot multiply {a} by {b}", help="the first's columns must equal the second's rows")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch is None:
        raise ShapeError(f"cannot broadcast the leading axes of {a} and {b}")
    return TensorType(dtype, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.rank > 1 else ())))


def _decompose_matmul(graph: OpBuilder, a: Value, b: Value) -> Value | None:
    """Keep only products of two float or complex matrices with one batch shape."""
    left, right = graph.shape(a), graph.shape(b)
    dtype, result = a.type.dtype, _matmul_type(graph.type_of(a), graph.type_of(b)).shape
    if len(left) == 1 or len(right) == 1:
        a = graph.reshape(a, (1, *left)) if len(left) == 1 else a
        b = graph.reshape(b, (*right, 1)) if len(right) == 1 else b
        return graph.reshape(_as_loops(graph, a, b), result)
    rows, depth, columns = *left[-2:], right[-1]
    if rows == 1 and 1 not in (depth, columns) and product(right[:-2]) == 1 and product(left[:-2]) != 1:
        # Single rows that all meet one matrix are the rows of one product.
        stacked = graph.reshape(a, (product(left[:-2]), depth))
        return graph.reshape(graph.apply("matmul", stacked, graph.reshape(b, right[-2:])), result)
    tiny = ((depth * columns).constant or _TINY_PRODUCT + 1) <= _TINY_PRODUCT
    if dtype.kind not in "fc" or tiny or 1 in (rows, depth, columns):
        return _as_loops(graph, a, b)
    if dtype is DType.F16:
        return graph.cast(graph.apply("matmul", graph.cast(a, DType.F32), graph.cast(b, DType.F32)), dtype)
    if left[:-2] == right[:-2]:
        return None
    batch = result[:-2]
    return graph.apply("matmul", graph.broadcast(a, batch + left[-2:]), graph.broadcast(b, batch + right[-2:]))


def _as_loops(graph: OpBuilder, a: Value, b: Value) -> Value:
    dtype, right = a.type.dtype, graph.shape(b)
    a, b = (graph.cast(x, DType.F32 if dtype is DType.F16 else dtype) for x in (a, b))
    terms = graph.apply("mul", graph.reshape(a, (*graph.shape(a), 1)), graph.reshape(b, (*right[:-2], 1, *right[-2:])))
    total = graph.apply("reduce_any" if dtype is DType.BOOL else "reduce_sum", terms, axes=[terms.type.rank - 2])
    return graph.cast(total, dtype)


def _matmul_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    a, b = op.operands
    left, right = graph.shape(a), graph.shape(b)
    a = graph.reshape(a, (1, *left)) if len(left) == 1 else a
    b = graph.reshape(b, (*right, 1)) if len(right) == 1 else b
    cotangent = graph.reshape(cotangent, _matmul_type(graph.type_of(a), graph.type_of(b)).shape)
    by_a = sum_to(graph, _cotangent_product(graph, cotangent, swap_last_axes(graph, b), 0), graph.shape(a))
    if b.type.rank == 2:
        # One tall product sums over the batch too.
        a, cotangent = (graph.reshape(x, (product(graph.shape(x)[:-1]), graph.shape(x)[-1])) for x in (a, cotangent))
    by_b = sum_to(graph, _cotangent_product(graph, swap_last_axes(graph, a), cotangent, 1), graph.shape(b))
    return [graph.reshape(by_a, left), graph.reshape(by_b, right)]


def _cotangent_product(graph: OpBuilder, a: Value, b: Value, cotangent_at: int) -> Value:
    """`a @ b`. A product with a vector becomes loops anyway, so there a zero in the cotangent can win."""
    left, right = graph.shape(a), graph.shape(b)
    if left[-1] == 1:
        return graph.apply("scale", *((b, a) if cotangent_at else (a, b)))
    if left[-2] == 1:
        a = swap_last_axes(graph, a)
    elif right[-1] == 1:
        b = swap_last_axes(graph, b)
    else:
        return graph.apply("matmul", a, b)
    terms = graph.apply("scale", *((b, a) if cotangent_at else (a, b)))
    return graph.apply("reduce_sum", terms, axes=[terms.type.rank - (2 if left[-2] == 1 else 1)], keepdims=True)


def _matmul_subscripts(op: Op) -> list[tuple[int, ...]]:
    """Once it is decomposed: two matrices with one batch shape."""
    *batch, rows, depth, columns = range(op.result.type.rank + 1)
    return [(*batch, rows, depth), (*batch, depth, columns), (*batch, rows, columns)]


def _batch_matmul(lanes: Lanes, a: Batched, b: Batched) -> Value:
    graph = lanes.graph
    shape = _matmul_type(*(TensorType(x.value.type.dtype, x.shape) for x in (a, b))).shape
    if lanes.mask:  # a NaN in a lane that is not active would reach the derivative by a uniform operand
        a, b = (Batched(lanes, lanes.select(lanes.mask, x.value, 0), True) if x.varies else x for x in (a, b))
    # Vectors that meet one matrix are the rows of one product.
    if len(a.shape) == 1 and len(b.shape) <= 2 and not b.varies:
        return graph.apply("matmul", a.value, b.value)
    if len(b.shape) == 1 and len(a.shape) <= 2 and not a.varies:
        return graph.apply("matmul", b.value, graph.transpose(a.value, reversed(range(len(a.shape)))))
    if len(b.shape) == 1:
        b = Batched(lanes, graph.reshape(b.value, (*graph.shape(b.value), 1)), b.varies)
    rank = max(len(a.shape), len(b.shape))
    return graph.reshape(graph.apply("matmul", a.with_rank(rank), b.with_rank(rank)), (lanes.count, *shape))


matmul = OpDef(
    "matmul",
    Family.LIBRARY,
    "The matrix product, as `np.matmul`. Products with a vector, tiny ones and integer ones become loops.",
    infer=_matmul_type,
    reference=np.matmul,
    arity=2,
    decompose=_decompose_matmul,
    vjp=_matmul_vjp,
    subscripts=_matmul_subscripts,
    batch=_batch_matmul,
    traits=Trait.BILINEAR,
    exact=False,
)


def _sorted_type(x: TensorType, axis: int, **_: Any) -> TensorType:
    check_kind(x.dtype, ANY)
    check_axes(x, [axis])
    return x


def _sort_vjp(graph: OpBuilder, op: Op, cotangent: Value) -> list[Cotangent]:
    order = graph.apply("argsort", *op.operands, stable=True, **op.attrs)
    return [Scattered(cotangent, indices_along(graph, order, op.attrs["axis"]))]


def _sorting_order(x: Any, axis: int, stable: bool, any_ties: bool) -> Any:
    has_radix_sort = x.dtype.kind in "biu" and x.itemsize <= 2
    return x.argsort(axis, stable=stable or (any_ties and has_radix_sort))


sort = OpDef(
    "sort",
    Family.LIBRARY,
    "Sorts along `axis`.",
    infer=_sorted_type,
    reference=np.sort,
    arity=1,
    attributes={"axis": Attribute(Kind.INT, 0)},
    vjp=_sort_vjp,
    subscripts=each_line,
)
argsort = OpDef(
    "argsort",
    Family.LIBRARY,
    "The `i64` indices that sort along `axis`. Equal elements keep their order if `stable`, may have any with "
    "`any_ties`, and else have NumPy's.",
    infer=lambda x, **attrs: TensorType(DType.I64, _sorted_type(x, **attrs).shape),
    reference=_sorting_order,
    arity=1,
    attributes={
        "axis": Attribute(Kind.INT, 0),
        "stable": Attribute(Kind.BOOL, False),
        "any_ties": Attribute(Kind.BOOL, False),
    },
    subscripts=each_line,
)


def _positions_type(mask: TensorType, length: Size) -> TensorType:
    check_kind(mask.dtype, BOOLS)
    if mask.rank != 1:
        raise ShapeError(f"needs a vector, not {mask}", help="`reshape` it")
    return TensorType(DType.I64, (length,))


def _first_positions(mask: Any, length: int) -> Any:
    found = np.flatnonzero(mask)[:length]
    return np.pad(found, (0, length - len(found)))


def _positions_by_scan(graph: OpBuilder, mask: Value, length: Size) -> Value:
    ranks = graph.apply("sub", graph.apply("cumsum", graph.cast(mask, DType.I64)), 1)
    # The positions that are not wanted all land in one spare slot.
    slots = graph.apply("where", mask, ranks, graph.size(length))
    found = graph.apply("scatter", graph.full([length + 1], 0, DType.I64), graph.iota(graph.shape(mask), 0), slots)
    return graph.apply("slice", found, starts=[0], sizes=[length])


positions = OpDef(
    "positions",
    Family.LIBRARY,
    "The first `length` positions where a `bool` vector is true, and zeros if there are fewer.",
    infer=_positions_type,
    reference=_first_positions,
    arity=1,
    attributes={"length": Attribute(Kind.SIZE)},
    requires=lambda op: op.result.shape,
    decompose=_positions_by_scan,
)

# A table of flags may have this many entries, and this many more for each element of the operands.
_FLAGS, _FLAGS_FOR_ELEMENT = 1 << 16, 16


def _isin_type(x: TensorType, members: TensorType) -> TensorType:
    check_kind(common_dtype([x, members]), INTS)
    if members.rank != 1:
        raise ShapeError(f"needs a vector of members, not {members}", help="`reshape` it")
    return TensorType(DType.BOOL, x.shape)


def _decompose_isin(graph: OpBuilder, x: Value, members: Value) -> Value:
    """Members that lie close together are flagged in a table. Others are sorted, and searched."""
    x, members = (graph.cast(each, DType.I64) for each in (x, members))
    (count,), limits = graph.shape(members), np.iinfo(np.int64)
    low, high = (
        graph.term(graph.apply(extreme, graph.apply("pad", members, neutral, low=[0], high=[1])))
        for extreme, neutral in (("reduce_min", limits.max), ("reduce_max", limits.min))
    )
    span, room = high - low, graph.size(_FLAGS + (count + graph.type_of(x).count) * _FLAGS_FOR_ELEMENT)
    with graph.inside(graph.new_scope()) as scope:
        graph.emit(control.bind, [span.value], {"name": (name := graph.fresh_symbol("span"))})
        blank, ones = (graph.full([n], k, DType.BOOL) for k, n in enumerate([maximum(symbol(name), 0) + 2, count]))
        flags = graph.apply("scatter", blank, ones, (graph.term(members) - low).value)
        places = (graph.term(x) - low).cast(DType.U64).op("minimum", (span + 1).cast(DType.U64))
        flagged = scope.close([graph.apply("gather", flags, places.cast(DType.I64).value)])
    with graph.inside(graph.new_scope()) as scope:
        ranked = graph.apply("sort", members)
        found = graph.apply("routine", ranked, x, name="searchsorted", results=[graph.type_of(x)])
        nearest = graph.apply("gather", graph.apply("pad", ranked, high.value, low=[0], high=[1]), found)
        searched = scope.close([graph.apply("eq", nearest, x)])
    is_dense = span.cast(DType.U64) < graph.term(room).cast(DType.U64)
    return graph.emit(control.if_, [is_dense.value], {}, [flagged, searched])[0]


isin = OpDef(
    "isin",
    Family.LIBRARY,
    "Whether each integer of the first operand is in the second, a vector.",
    infer=_isin_type,
    reference=np.isin,
    arity=2,
    decompose=_decompose_isin,
)

# Text may name only these, so that running a file can do nothing but compute.
_LINALG = "cholesky cond det eigh eigvalsh inv lstsq matrix_power matrix_rank pinv qr slogdet solve svd svdvals"
_FFT = "fft ifft rfft irfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn hfft ihfft"
_PLAIN = (
    "argmax argmin argpartition convolve correlate interp median nanmedian nanpercentile nanquantile partition "
    "percentile polyfit quantile searchsorted"
)
_MATH = "comb factorial fsum gamma lcm ldexp lgamma perm remainder"
ROUTINES = scipy_routines.NAMES | frozenset(
    prefix + name
    for prefix, names in {"linalg.": _LINALG, "fft.": _FFT, "math.": _MATH, "operator.": "truediv", "": _PLAIN}.items()
    for name in names.split()
)
# These give a result for any values. The rest may raise, as for a singular matrix.
_TOTAL = ("fft.", "linalg.det", "linalg.slogdet", "linalg.qr", "median", "nanmedian", "searchsorted", "interp", "argm")


def _routine_type(
    *operands: TensorType, name: str, results: Sequence[TensorType], options: str
) -> Sequence[TensorType]:
    if name not in ROUTINES:
        raise VerifyError(f"cannot call '{name}'", help=f"it can call: {', '.join(sorted(ROUTINES))}")
    try:
        dict(ast.literal_eval(options))
    except (ValueError, SyntaxError, TypeError):
        raise VerifyError("needs 'options' to be a Python dict of literals") from None
    return results


def on_numbers(name: str) -> Callable[..., Any] | None:
    """The routine of this name, if it is one of Python's own."""
    module, _, member = name.partition(".")
    return getattr(importlib.import_module(module), member) if module in ("math", "operator") else None


def _bound_routine(name: str, options: str) -> Callable[..., Any]:
    if python := on_numbers(name):
        return partial(_call_math, python)
    if name in scipy_routines.NAMES:
        return scipy_routines.bound(name, ast.literal_eval(options))
    function, keywords = _ADAPTED.get(name) or attrgetter(name)(np), ast.literal_eval(options)
    if name in _ALONG_ONE_AXIS and len(keywords.get("axes") or ()) == 1 and keywords.keys() <= {"axes", "norm"}:
        # It does the same, with half the Python.
        function, keywords["axis"] = attrgetter(name.removesuffix("n"))(np), keywords.pop("axes")[0]
    return partial(function, **keywords) if keywords else function


def _call_math(function: Callable[..., Any], *arrays: Any) -> Any:
    exact = function(*map(np.ndarray.tolist, map(np.asarray, arrays)))
    return np.int64(exact) if isinstance(exact, int) else np.float64(exact)


def _lstsq(*arrays: Any, **options: Any) -> Any:
    """NumPy leaves the residuals out unless the rank is full, but a result's shape cannot depend on data."""
    found = np.linalg.lstsq(*arrays, **options)
    return found[0], np.resize(found[1], found[0].shape[1:] or 1), *found[2:]


def _searchsorted(table: Any, keys: Any, sorter: Any = None, **options: Any) -> Any:
    return table.searchsorted(keys, sorter=sorter, **options)


def _is_partial(op: Op) -> bool:
    has_sorter = op.attrs["name"] == "searchsorted" and len(op.operands) > 2
    return has_sorter or not op.attrs["name"].startswith(_TOTAL)


_ADAPTED = {"linalg.lstsq": _lstsq, "searchsorted": _searchsorted}
_ALONG_ONE_AXIS = ("fft.fftn", "fft.ifftn", "fft.rfftn", "fft.irfftn")

routine: OpDef = OpDef(
    "routine",
    Family.LIBRARY,
    "Calls a pure routine such as `linalg.solve` or `scipy.fft.rfft`, with `options` as its keyword arguments.",
    infer=_routine_type,
    reference=lambda *arrays, name, results, options: _bound_routine(name, options)(*arrays),
    attributes={
        "name": Attribute(Kind.STRING),
        "results": Attribute(Kind.TYPES),
        "options": Attribute(Kind.STRING, "{}"),
    },
    requires=lambda op: [extent for result in op.results for extent in result.shape],
    partial=_is_partial,
    vjp=routine_vjp,
    batch=lambda *args, **attrs: batch_routine(routine, *args, **attrs),
    exact=False,
)


def bound_reference(name: str, attrs: Mapping[str, Any]) -> Callable[..., Any]:
    """What the library op of this name computes, as a function of its operands alone."""
    if name == routine.name:
        return _bound_routine(attrs["name"], attrs["options"])
    (reference,) = (each.reference for each in (sort, argsort, ufunc) if each.name == name and each.reference)
    return partial(reference, **attrs)


def method_in_place(name: str, attrs: Mapping[str, Any]) -> Callable[[Any], None] | None:
    """What makes a copy of the operand the result, if that is all that NumPy's function does."""
    if name == sort.name:
        return methodcaller("sort", **attrs)
    if name == routine.name and attrs["name"] == "partition":
        options = ast.literal_eval(attrs["options"])
        return methodcaller("partition", **options) if options.get("axis", -1) is not None else None
    return None
