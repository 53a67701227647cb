"""The derivatives of library routines. Each rule maps a call and its results' cotangents to its operands'."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import Size, product, symbol
from fuseir.ir.types import DType, tensor
from fuseir.ops import control, scipy_derivatives
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import (
    Cotangent,
    Missing,
    indices_along,
    inverse_permutation,
    sum_to,
    zeros_like,
)
from fuseir.ops.routine_call import Call, Cotangents
from fuseir.ops.term import Term

# Linear algebra


def _solve(call: Call, g: Term) -> Cotangents:
    (a, b), (x,) = call.operands, call.results
    if len(call.shape(b)) == 1:
        g, x = call.as_column(g), call.as_column(x)
    (by_b,) = call.routine("linalg.solve", [call.t(a), g], [call.type(g)])
    by_a = -call.dot(by_b, call.t(x))
    if len(call.shape(b)) == 1:
        by_b = by_b.op("reshape", shape=call.shape(by_b)[:-1])
    return [sum_to(call.graph, by_a.value, call.shape(a)), sum_to(call.graph, by_b.value, call.shape(b))]


def _inv(call: Call, g: Term) -> Cotangents:
    inverse = call.t(call.results[0])
    return [-call.dot(inverse, g, inverse)]


def _log_determinant(call: Call, g: Term) -> Cotangents:
    return [call.as_column(call.as_column(g)).op("scale", call.t(call.inverse(call.operands[0])))]


def _determinant(call: Call, g: Term) -> Cotangents:
    """The adjugate is `det(a) * inv(a)`, unless a matrix of the stack is close to singular."""
    graph, (a,), (det,) = call.graph, call.operands, call.results
    det, g = call.as_column(call.as_column(det)).cast(a.dtype), g.cast(a.dtype)  # SciPy's is always in f64
    inverse = call.inverse(det.eq(0).where(call.below_diagonal(call.shape(a)[-1]).eq(0).cast(a.dtype), a))
    tolerance, last = math.sqrt(np.finfo(a.dtype.numpy).eps), [len(call.shape(a)) - 2, len(call.shape(a)) - 1]
    size, inverse_size = (abs(each).op("square").op("reduce_sum", axes=last, keepdims=True) for each in (a, inverse))
    is_near = (det.eq(0) | (size * inverse_size > tolerance**-2)) & a.op("isfinite").op(
        "reduce_all", axes=last, keepdims=True
    )
    plain = det.eq(0).where(math.nan, det * inverse)
    with graph.inside(graph.new_scope()) as scope:
        shifted = _adjugate_by_shifts(call, is_near.where(a, 0), tolerance)
        # The product is accurate while it exists. It is its derivative whose terms cancel.
        mended = det.eq(0).where(shifted, plain).op("with_derivatives", shifted)
        near = scope.close([is_near.where(mended, plain).value])
    with graph.inside(graph.new_scope()) as scope:
        usual = scope.close([plain.value])
    (adjugate,) = graph.emit(control.if_, [is_near.op("reduce_any").value], {}, [near, usual])
    return [call.as_column(call.as_column(g)).op("scale", call.t(graph.term(adjugate)))]


def _adjugate_by_shifts(call: Call, a: Term, tolerance: float) -> Term:
    """For a constant `p` of rank `r`, `adj(a + z * p)` is a polynomial in `z` of degree `r`.

    So `adj(a)` is its mean over `r + 1` roots of unity, whatever `a` is, and each derivative is right too.
    `p` lifts the singular values that are near zero, so that all those matrices have good inverses.
    """
    graph, shape, wide = call.graph, call.shape(a), DType.C128
    types = [call.type(a), tensor(a.dtype.real, shape[:-1]), call.type(a)]
    u, values, vt = call.routine("linalg.svd", [a.op("stop_gradient")], types, full_matrices=False)
    last = {"axes": [len(shape) - 2], "keepdims": True}
    is_small = values <= tolerance * values.op("reduce_max", **last)
    least = is_small.where(math.inf, values).op("reduce_min", **last)
    lift = is_small.where(least.op("isinf").where(1, 2 * least), 0)
    p = call.dot(u * call.as_row(lift.cast(a.dtype)), vt).cast(wide)
    rank = is_small.cast(DType.I64).op("reduce_sum", **last).op("reduce_max")
    graph.emit(control.bind, [(rank + 1).value], {"name": (points := graph.fresh_symbol("points"))})
    attrs = {"index": graph.fresh_symbol("point"), "stop": symbol(points)}
    count = (rank + 1).cast(wide)
    with graph.inside(graph.new_scope(control.for_, **attrs)) as scope:
        total = graph.term(scope.add_param(tensor(wide, shape)))
        turn = graph.term(graph.size(symbol(str(attrs["index"])))).cast(wide) / count
        moved = a.cast(wide) + (turn * (2j * math.pi)).op("exp") * p
        (det,) = call.routine("linalg.det", [moved], [tensor(wide, shape[:-2])])
        body = scope.close([(total + call.as_column(call.as_column(det)) * call.inverse(moved)).value])
    (found,) = graph.emit(control.for_, [graph.full(shape, 0, wide)], attrs, [body])
    return (graph.term(found) / count).cast(a.dtype)


def _cholesky(call: Call, g: Term) -> Cotangents:
    (factor,) = call.results
    if call.is_upper:
        factor, g = call.t(factor), call.t(g)
    inverse = call.inverse(factor)
    return [call.one_triangle(call.dot(call.t(inverse), call.lower(call.dot(call.t(factor), g)), inverse))]


def _eigh(call: Call, by_values: Term, by_vectors: Term | None = None) -> Cotangents:
    if len(call.operands) > 1:
        return [Missing("a generalised eigenvalue problem")] * 2
    (a,), middle = call.operands, call.diagonal(by_values)
    types, uplo = [call.type(by_values), call.type(a)], "U" if call.is_upper else "L"
    values, vectors = call.routine("linalg.eigh", [a], types, UPLO=uplo) if by_vectors is None else call.results
    if by_vectors is not None and not call.is_zero(by_vectors):
        middle += call.over_gaps(call.dot(call.t(vectors), by_vectors), values)
    return [call.one_triangle(call.dot(vectors, middle, call.t(vectors)))]


def _svd(call: Call, *cotangents: Term) -> Cotangents:
    (a,), by_values = call.operands, cotangents[len(cotangents) // 2]
    (*batch, rows, columns), rank = call.shape(a), call.shape(by_values)[-1]
    types = [tensor(a.dtype, (*batch, rows, rank)), call.type(by_values), tensor(a.dtype, (*batch, rank, columns))]
    is_thin = [call.type(each) for each in cotangents] == types  # another call might choose other signs
    u, values, vt = call.results if is_thin else call.routine("linalg.svd", [a], types, full_matrices=False)
    total = call.dot(u * call.as_row(by_values), vt)
    if len(cotangents) == 1 or (call.is_zero(cotangents[0]) and call.is_zero(cotangents[2])):
        return [total]
    if not is_thin or call.options.get("hermitian"):
        return [Missing("the singular vectors of a full or Hermitian linalg.svd", "pass full_matrices=False")]

    def through(left: Term, g: Term, right: Term) -> Term:
        inner = call.dot(call.t(left), g)
        turned = call.dot(left, call.over_gaps(inner - call.t(inner), values * values) * call.as_row(values))
        return call.dot(turned + (g - call.dot(left, inner)).op("scale", 1 / call.as_row(values)), right)

    return [total + through(u, cotangents[0], vt) + call.t(through(call.t(vt), call.t(cotangents[2]), call.t(u)))]


def _qr(call: Call, *cotangents: Term) -> Cotangents:
    columns = call.shape(call.operands[0])[-1]
    if call.shape(call.results[-1])[-2] != columns:
        return [Missing("a QR decomposition whose R is not square")]
    types = [call.type(call.operands[0]), call.type(call.results[-1])]
    q, r = call.results if len(cotangents) == 2 else call.routine("linalg.qr", call.operands, types)
    by_q, by_r = cotangents if len(cotangents) == 2 else (q.like(0).op("broadcast", shape=call.shape(q)), *cotangents)
    half = call.lower(call.dot(r, call.t(by_r)) - call.dot(call.t(by_q), q))
    return [call.dot(by_q + call.dot(q, half + call.t(half)), call.t(call.inverse(r)))]


def _pinv(call: Call, g: Term) -> Cotangents:
    a, p, dot, t = call.operands[0], call.results[0], call.dot, call.t
    left, right = dot(t(g), p, t(p)), dot(t(p), p, t(g))
    by_a = left - dot(a, dot(p, left)) + right - dot(right, p, a) - dot(t(p), g, t(p))
    return [Missing("np.linalg.pinv with hermitian=True") if call.options.get("hermitian") else by_a]


# Fourier transforms. Each is a symmetric matrix, so it is its own transpose, up to what is cut off or implied.


def _fourier(call: Call, g: Term) -> Cotangents:
    x, options, rank = call.operands[0], call.options, len(call.shape(g))
    library, _, kind = call.name.rstrip("2n").rpartition(".")
    if call.name[-1] == "t":
        axes = [options.get("axis", -1)]
    else:
        count = 2 if call.name[-1] == "2" else len(options.get("s") or range(rank))
        axes = list(options.get("axes") or range(-count, 0))
    axes, norm = [axis % rank for axis in axes], options.get("norm") or "backward"
    last = axes[-1]
    if kind in ("rfft", "ihfft"):
        length = options.get("n") or (options.get("s") or [None])[-1]
        g = call.resized(g, last, call.shape(x)[last] if length in (None, -1) else Size({(): length}))
    length = call.shape(g)[last]
    g = g.cast(DType.C128 if g.dtype.real is DType.F64 else DType.C64)
    name = f"{library}.{'ifftn' if kind in ('ifft', 'irfft', 'ihfft') else 'fftn'}"
    (g,) = call.routine(name, [g], [call.type(g)], axes=axes, norm=norm)
    if kind in ("irfft", "hfft"):
        # Each frequency but zero and Nyquist's stands for its mirror image too.
        g = call.resized(g, last, length // 2 + 1)
        at = call.graph.term(call.graph.iota(call.shape(g), last))
        g = (at.eq(0) | (2 * at).eq(call.graph.term(call.graph.size(length)))).where(g, 2 * g)
    for axis in axes:
        g = call.resized(g, axis, call.shape(x)[axis])
    return [g]


# Order statistics and interpolation


def _ranked_back(call: Call, x: Term, by_rank: Term, axis: int) -> Term:
    """Give each element the cotangent of its rank along the axis."""
    order = indices_along(call.graph, x.op("argsort", axis=axis, stable=True).value, axis)
    return call.graph.term(call.graph.apply("scatter", zeros_like(call.graph, by_rank.value), by_rank.value, *order))


def _partition(call: Call, g: Term) -> Cotangents:
    graph, axis = call.graph, call.options.get("axis", -1) % len(call.shape(g))
    order = indices_along(graph, call.results[0].op("argsort", axis=axis, stable=True).value, axis)
    return [_ranked_back(call, call.operands[0], graph.term(graph.apply("gather", g.value, *order)), axis)]


def _order_statistic(call: Call, g: Term) -> Cotangents:
    """The same statistic of the ranks tells between which two it lies, whatever the method."""
    graph, (x, *levels), axis = call.graph, call.operands, call.options.get("axis")
    rank = len(call.shape(x))
    gone = range(rank) if axis is None else [each % rank for each in ([axis] if isinstance(axis, int) else axis)]
    order = [*(each for each in range(rank) if each not in gone), *gone]
    moved = x.op("transpose", axes=order)
    kept, count = product(call.shape(moved)[: rank - len(gone)]), product(call.shape(moved)[rank - len(gone) :])
    rows, ranks = (
        moved.op("reshape", shape=(kept, count)),
        graph.term(graph.apply("iota", length=count)).cast(DType.F64),
    )
    outer = call.shape(levels[0]) if levels else ()
    options = {key: value for key, value in call.options.items() if key not in ("axis", "keepdims")}
    counted = ranks.op("reshape", shape=(1, count))
    if call.name.startswith("nan"):
        # NaNs sort last.
        counted = (ranks < rows.eq(rows).cast(DType.F64).op("reduce_sum", axes=[1], keepdims=True)).where(
            ranks, math.nan
        )
    places = call.shape(counted)[0]
    (position,) = call.routine(call.name, [counted, *levels], [tensor(DType.F64, (*outer, places))], axis=1, **options)
    position = position.op("reshape", shape=(product(outer), places, 1))
    weight = (1 - abs(ranks - position)).op("fmax", 0).cast(g.dtype)
    by_rank = weight.op("scale", g.op("reshape", shape=(product(outer), kept, 1))).op("reduce_sum", axes=[0])
    by_x = _ranked_back(call, rows, by_rank, 1).op("reshape", shape=call.shape(moved))
    return [by_x.op("transpose", axes=inverse_permutation(order)), *[Missing(f"{call.name} by q")] * len(levels)]


def _interp(call: Call, g: Term) -> Cotangents:
    if call.options.get("period") is not None or call.options.keys() & {"left", "right"} or call.operands[3:]:
        return [Missing("np.interp with these options")] * len(call.operands)
    x, knots, values = (each.cast(g.dtype) for each in call.operands)
    (right,) = call.routine("searchsorted", [knots, x], [tensor(DType.I64, call.shape(x))], side="right")
    low, high = knots.op("gather", right - 1), knots.op("gather", right)
    # Outside the knots both indices clamp to one end, and the function is flat.
    width = (low < high).where(high - low, 1)
    along = (low < high).where((x - low) / width, 0)
    by_x = g.op("scale", (values.op("gather", right) - values.op("gather", right - 1)) / width)

    def spread(cotangent: Term) -> Term:
        zeros = call.graph.term(zeros_like(call.graph, knots.value))
        to_left = zeros.op("scatter", cotangent.op("scale", 1 - along), right - 1, combiner="add")
        return to_left.op("scatter", cotangent.op("scale", along), right, combiner="add")

    return [by_x, spread(-by_x), spread(g)]


_ANY_NUMBERS: dict[str, Callable[..., Cotangents]] = {
    "linalg.solve": _solve,
    **dict.fromkeys(["linalg.inv", "scipy.linalg.inv"], _inv),
    **dict.fromkeys(["linalg.det", "scipy.linalg.det"], _determinant),
}
_FACTORISATIONS: dict[str, Callable[..., Cotangents]] = {
    "cholesky": _cholesky,
    "eigh": _eigh,
    "eigvalsh": _eigh,
    "svd": _svd,
    "svdvals": _svd,
    "qr": _qr,
    "pinv": _pinv,
}
_REAL_NUMBERS: dict[str, Callable[..., Cotangents]] = {
    "linalg.slogdet": lambda call, by_sign, g: _log_determinant(call, g),
    **{f"{library}linalg.{name}": rule for library in ("", "scipy.") for name, rule in _FACTORISATIONS.items()},
    **scipy_derivatives.RULES,
    "partition": _partition,
    **dict.fromkeys(
        ["median", "nanmedian", "quantile", "nanquantile", "percentile", "nanpercentile"], _order_statistic
    ),
    "interp": _interp,
}


def routine_vjp(graph: OpBuilder, op: Op, *cotangents: Value) -> list[Cotangent]:
    call = Call(graph, op)
    is_real = all(operand.dtype.kind != "c" for operand in call.operands)
    rule = _fourier if "fft" in call.name.rpartition(".")[2] else _ANY_NUMBERS.get(call.name)
    rule = rule or (_REAL_NUMBERS.get(call.name) if is_real else None)
    if not rule:
        return [Missing(f"{call.name}{'' if is_real else ' of complex numbers'}")] * len(op.operands)
    found = rule(call, *map(graph.term, cotangents))
    values = (each.value if isinstance(each, Term) else each for each in found)
    pairs = zip(values, call.operands, strict=True)
    return [graph.cast(each, operand.dtype) if isinstance(each, Value) else each for each, operand in pairs]
