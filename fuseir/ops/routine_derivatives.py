"""The derivatives of NumPy's routines. Each rule maps a call and its results' cotangents to its operands'."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import Size, product, symbol
from fuseir.ir.types import DType, TensorType, tensor
from fuseir.ops import control
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import (
    Cotangent,
    Missing,
    indices_along,
    inverse_permutation,
    pad_along,
    slice_along,
    sum_to,
    swap_last_axes,
    zeros_like,
)
from fuseir.ops.term import Term

Cotangents = Sequence[Cotangent | Term]


class Call:
    """One `routine` op, and a small matrix algebra to write its derivative in."""

    def __init__(self, graph: OpBuilder, op: Op) -> None:
        self.graph, self.definition, self.name = graph, op.definition, op.attrs["name"]
        self.options: dict[str, Any] = ast.literal_eval(op.attrs["options"])
        self.operands, self.results = ([graph.term(value) for value in side] for side in (op.operands, op.results))

    def shape(self, x: Term) -> tuple[Size, ...]:
        return self.graph.shape(x.value)

    def type(self, x: Term) -> TensorType:
        return self.graph.type_of(x.value)

    def routine(self, name: str, operands: Sequence[Term], results: Sequence[TensorType], **options: Any) -> list[Term]:
        attrs = {"name": name, "results": results, "options": repr(options)}
        return list(map(self.graph.term, self.graph.emit(self.definition, [x.value for x in operands], attrs)))

    def t(self, x: Term) -> Term:
        return self.graph.term(swap_last_axes(self.graph, x.value))

    def dot(self, *factors: Term) -> Term:
        return reduce(lambda a, b: a.op("matmul", b), factors)

    def inverse(self, x: Term) -> Term:
        return self.routine("linalg.inv", [x], [self.type(x)])[0]

    def as_column(self, x: Term) -> Term:
        return x.op("reshape", shape=(*self.shape(x), 1))

    def as_row(self, x: Term) -> Term:
        return self.t(self.as_column(x))

    def below_diagonal(self, order: Size) -> Term:
        """Row minus column."""
        rows, columns = (self.graph.term(self.graph.iota((order, order), axis)) for axis in (0, 1))
        return rows - columns

    def diagonal(self, x: Term) -> Term:
        return self.below_diagonal(self.shape(x)[-1]).eq(0).where(self.as_row(x), 0)

    def lower(self, x: Term) -> Term:
        """The lower triangle, with half the diagonal."""
        depth = self.below_diagonal(self.shape(x)[-1])
        return (depth > 0).where(x, depth.eq(0).where(0.5 * x, 0))

    def over_gaps(self, x: Term, values: Term) -> Term:
        """`x[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
        off_diagonal = self.below_diagonal(self.shape(values)[-1]).ne(0).where(x, 0)
        return off_diagonal.op("scale", 1 / (self.as_row(values) - self.as_column(values)))

    def is_zero(self, x: Term) -> bool:
        return bool(self.graph.scalar_constant(x.value) == 0)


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
    det = call.as_column(call.as_column(det))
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


def _one_triangle(call: Call, by_symmetric: Term) -> Cotangents:
    """NumPy reads one triangle of a symmetric matrix, so that triangle takes the whole cotangent."""
    triangle = call.lower(by_symmetric + call.t(by_symmetric))
    is_upper = call.options.get("upper") or call.options.get("UPLO", "L").upper() == "U"
    return [call.t(triangle) if is_upper else triangle]


def _cholesky(call: Call, g: Term) -> Cotangents:
    (factor,) = call.results
    if call.options.get("upper"):
        factor, g = call.t(factor), call.t(g)
    inverse = call.inverse(factor)
    return _one_triangle(call, call.dot(call.t(inverse), call.lower(call.dot(call.t(factor), g)), inverse))


def _eigh(call: Call, by_values: Term, by_vectors: Term | None = None) -> Cotangents:
    (a,), middle = call.operands, call.diagonal(by_values)
    values, vectors = call.routine("linalg.eigh", [a], [call.type(by_values), call.type(a)], **call.options)
    if by_vectors is not None and not call.is_zero(by_vectors):
        middle += call.over_gaps(call.dot(call.t(vectors), by_vectors), values)
    return _one_triangle(call, call.dot(vectors, middle, call.t(vectors)))


def _svd(call: Call, *cotangents: Term) -> Cotangents:
    (a,), by_values = call.operands, cotangents[len(cotangents) // 2]
    (*batch, rows, columns), rank = call.shape(a), call.shape(by_values)[-1]
    types = [tensor(a.dtype, (*batch, rows, rank)), call.type(by_values), tensor(a.dtype, (*batch, rank, columns))]
    u, values, vt = call.routine("linalg.svd", [a], types, full_matrices=False)
    total = call.dot(u * call.as_row(by_values), vt)
    if len(cotangents) == 1 or (call.is_zero(cotangents[0]) and call.is_zero(cotangents[2])):
        return [total]
    if [call.type(each) for each in cotangents] != types or call.options.get("hermitian"):
        return [Missing("the singular vectors of a full or Hermitian linalg.svd", "pass full_matrices=False")]

    def through(left: Term, g: Term, right: Term) -> Term:
        inner = call.dot(call.t(left), g)
        turned = call.dot(left, call.over_gaps(inner - call.t(inner), values * values) * call.as_row(values))
        return call.dot(turned + (g - call.dot(left, inner)).op("scale", 1 / call.as_row(values)), right)

    return [total + through(u, cotangents[0], vt) + call.t(through(call.t(vt), call.t(cotangents[2]), call.t(u)))]


def _qr(call: Call, *cotangents: Term) -> Cotangents:
    columns = call.shape(call.operands[0])[-1]
    if call.shape(call.results[-1])[-2] != columns:
        return [Missing("np.linalg.qr where R is not square")]
    q, r = call.routine("linalg.qr", call.operands, [call.type(call.operands[0]), call.type(call.results[-1])])
    by_q, by_r = cotangents if len(cotangents) == 2 else (q.like(0).op("broadcast", shape=call.shape(q)), *cotangents)
    half = call.lower(call.dot(r, call.t(by_r)) - call.dot(call.t(by_q), q))
    return [call.dot(by_q + call.dot(q, half + call.t(half)), call.t(call.inverse(r)))]


def _pinv(call: Call, g: Term) -> Cotangents:
    a, p, dot, t = call.operands[0], call.results[0], call.dot, call.t
    left, right = dot(t(g), p, t(p)), dot(t(p), p, t(g))
    by_a = left - dot(a, dot(p, left)) + right - dot(right, p, a) - dot(t(p), g, t(p))
    return [Missing("np.linalg.pinv with hermitian=True") if call.options.get("hermitian") else by_a]


# Fourier transforms. Each is a symmetric matrix, so it is its own transpose, up to what is cut off or implied.


def _resized(call: Call, x: Term, axis: int, length: Size) -> Term:
    """Cut off, or filled up with zeros."""
    graph, extent = call.graph, call.shape(x)[axis]
    if graph.facts.proves(extent - length):
        return graph.term(slice_along(graph, x.value, axis, 0, length))
    if graph.facts.proves(length - extent):
        return graph.term(pad_along(graph, x.value, axis, 0, length - extent))
    return graph.term(slice_along(graph, pad_along(graph, x.value, axis, 0, length), axis, 0, length))


def _fourier(call: Call, g: Term) -> Cotangents:
    x, options, rank = call.operands[0], call.options, len(call.shape(g))
    kind = call.name.removeprefix("fft.").rstrip("2n")
    if call.name[-1] == "t":
        axes = [options.get("axis", -1)]
    else:
        count = 2 if call.name[-1] == "2" else len(options.get("s") or range(rank))
        axes = list(options.get("axes") or range(-count, 0))
    axes, norm = [axis % rank for axis in axes], options.get("norm") or "backward"
    last = axes[-1]
    if kind in ("rfft", "ihfft"):
        length = options.get("n") or (options.get("s") or [None])[-1]
        g = _resized(call, g, last, call.shape(x)[last] if length in (None, -1) else Size({(): length}))
    length = call.shape(g)[last]
    g = g.cast(DType.C128 if g.dtype.real is DType.F64 else DType.C64)
    name = "fft.ifftn" if kind in ("ifft", "irfft", "ihfft") else "fft.fftn"
    (g,) = call.routine(name, [g], [call.type(g)], axes=axes, norm=norm)
    if kind in ("irfft", "hfft"):
        # Each frequency but zero and Nyquist's stands for its mirror image too.
        g = _resized(call, g, last, length // 2 + 1)
        at = call.graph.term(call.graph.iota(call.shape(g), last))
        g = (at.eq(0) | (2 * at).eq(call.graph.term(call.graph.size(length)))).where(g, 2 * g)
    for axis in axes:
        g = _resized(call, g, axis, call.shape(x)[axis])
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
    if call.options.get("period") is not None or call.options.keys() & {"left", "right"}:
        return [Missing("np.interp with these options")] * 3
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
    "linalg.inv": _inv,
    "linalg.det": _determinant,
}
_REAL_NUMBERS: dict[str, Callable[..., Cotangents]] = {
    "linalg.slogdet": lambda call, by_sign, g: _log_determinant(call, g),
    "linalg.cholesky": _cholesky,
    "linalg.eigh": _eigh,
    "linalg.eigvalsh": _eigh,
    "linalg.svd": _svd,
    "linalg.svdvals": _svd,
    "linalg.qr": _qr,
    "linalg.pinv": _pinv,
    "partition": _partition,
    **dict.fromkeys(
        ["median", "nanmedian", "quantile", "nanquantile", "percentile", "nanpercentile"], _order_statistic
    ),
    "interp": _interp,
}


def routine_vjp(graph: OpBuilder, op: Op, *cotangents: Value) -> list[Cotangent]:
    call = Call(graph, op)
    is_real = all(operand.dtype.kind != "c" for operand in call.operands)
    rule = _fourier if call.name.startswith("fft.") else _ANY_NUMBERS.get(call.name)
    rule = rule or (_REAL_NUMBERS.get(call.name) if is_real else None)
    if not rule:
        return [Missing(f"{call.name}{'' if is_real else ' of complex numbers'}")] * len(op.operands)
    found = rule(call, *map(graph.term, cotangents))
    values = (each.value if isinstance(each, Term) else each for each in found)
    pairs = zip(values, call.operands, strict=True)
    return [graph.cast(each, operand.dtype) if isinstance(each, Value) else each for each, operand in pairs]
