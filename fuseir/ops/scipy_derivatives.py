"""The derivatives of the routines that only SciPy has, for real numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from fuseir.ir.types import tensor
from fuseir.ops.cotangents import Missing, slice_along
from fuseir.ops.routine_call import Call, Cotangents
from fuseir.ops.term import Term

_SYMMETRIC = ("sym", "symmetric", "her", "hermitian", "pos", "positive definite")
# The least and the greatest row minus column among the elements that are read.
_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (-1, 1),
    "upper triangular": (-math.inf, 0),
    "lower triangular": (0, math.inf),
}


def _again(call: Call, name: str, operands: Sequence[Term], **options: Any) -> Term:
    """A solver, whose result is like its last operand. A cotangent may well hold a NaN."""
    return call.routine(f"scipy.linalg.{name}", operands, [call.type(operands[-1])], check_finite=False, **options)[0]


def _band(call: Call, x: Term, least: float, greatest: float) -> Term:
    depth = call.below_diagonal(call.shape(x)[-1])
    for limit, comparison in ((least, "ge"), (greatest, "le")):
        x = x if math.isinf(limit) else depth.op(comparison, int(limit)).where(x, 0)
    return x


def _columns(call: Call, x: Term) -> Term:
    return call.as_column(x) if len(call.shape(x)) == 1 else x


def _by_matrix(call: Call, by_b: Term, is_transposed: bool = False) -> Term:
    """The cotangent of the whole matrix of a linear system, from that of its right-hand side."""
    left, right = (_columns(call, each) for each in (by_b, call.results[0]))
    return -(call.dot(right, call.t(left)) if is_transposed else call.dot(left, call.t(right)))


def _is_transposed(call: Call) -> bool:
    return call.options.get("trans", 0) not in (0, "N")


def _solve(call: Call, g: Term) -> Cotangents:
    a, kind, is_transposed = call.operands[0], call.options.get("assume_a"), bool(call.options.get("transposed"))
    if kind in _SYMMETRIC:
        by_b = _again(call, "solve", [a, g], assume_a=kind, lower=not call.is_upper)
        return [call.one_triangle(_by_matrix(call, by_b)), by_b]
    band = _BANDS.get(str(kind), (-math.inf, math.inf))
    read = _band(call, a, *band)
    by_b = _again(call, "solve", [read if is_transposed else call.t(read), g])
    return [_band(call, _by_matrix(call, by_b, is_transposed), *band), by_b]


def _solve_triangular(call: Call, g: Term) -> Cotangents:
    first, is_transposed = int(bool(call.options.get("unit_diagonal"))), _is_transposed(call)
    options = {"lower": not call.is_upper, "unit_diagonal": bool(first), "trans": int(not is_transposed)}
    by_b = _again(call, "solve_triangular", [call.operands[0], g], **options)
    band = (-math.inf, -first) if call.is_upper else (first, math.inf)
    return [_band(call, _by_matrix(call, by_b, is_transposed), *band), by_b]


def _cho_solve(call: Call, g: Term) -> Cotangents:
    factor = call.operands[0].cast(g.dtype)
    by_b = _again(call, "cho_solve", [factor, g], lower=not call.is_upper)
    by_a = _by_matrix(call, by_b)
    lower = _band(call, call.t(factor) if call.is_upper else factor, 0, math.inf)
    by_lower = _band(call, call.dot(by_a + call.t(by_a), lower), 0, math.inf)
    return [call.t(by_lower) if call.is_upper else by_lower, by_b]


# LU. With the identity for its factors, `lu_solve` only permutes.


def _identity(call: Call, like: Term) -> Term:
    return call.below_diagonal(call.shape(like)[-1]).eq(0).cast(like.dtype)


def _unpacked(call: Call, lu: Term) -> tuple[Term, Term]:
    return _band(call, lu, 1, math.inf) + _identity(call, lu), _band(call, lu, -math.inf, 0)


def _packed(call: Call, lower: Term, upper: Term) -> Term:
    return (call.below_diagonal(call.shape(lower)[-1]) > 0).where(lower, upper)


def _by_permuted(call: Call, lower: Term, upper: Term, by_lower: Term, by_upper: Term) -> Term:
    """The cotangent of `lower @ upper`."""
    by_lower, by_upper = _band(call, by_lower, 1, math.inf), _band(call, by_upper, -math.inf, 0)
    middle = _packed(call, call.dot(call.t(lower), by_lower), call.dot(by_upper, call.t(upper)))
    left = _again(call, "solve_triangular", [lower, middle], lower=True, trans=1)
    return call.t(_again(call, "solve_triangular", [upper, call.t(left)], lower=False))


def _is_one_square(call: Call) -> bool:
    shape = call.shape(call.operands[0])
    return len(shape) == 2 and shape[0] == shape[1]


def _lu(call: Call, by_permutation: Term, by_lower: Term, by_upper: Term) -> Cotangents:
    if not _is_one_square(call):
        return [Missing("scipy.linalg.lu of anything but one square matrix")]
    permutation, lower, upper = call.results
    return [call.dot(permutation, _by_permuted(call, lower, upper, by_lower, by_upper))]


def _lu_factor(call: Call, g: Term, by_pivots: Term) -> Cotangents:
    if not _is_one_square(call):
        return [Missing("scipy.linalg.lu_factor of anything but one square matrix")]
    lu, pivots = call.results
    by_permuted = _by_permuted(call, *_unpacked(call, lu), g, g)
    return [_again(call, "lu_solve", [_identity(call, lu), pivots, by_permuted], trans=1)]


def _lu_solve(call: Call, g: Term) -> Cotangents:
    lu, pivots, is_transposed = call.operands[0].cast(g.dtype), call.operands[1], _is_transposed(call)
    by_b = _again(call, "lu_solve", [lu, pivots, g], trans=int(not is_transposed))
    by_permuted = _again(call, "lu_solve", [_identity(call, lu), pivots, _by_matrix(call, by_b, is_transposed)])
    lower, upper = _unpacked(call, lu)
    return [_packed(call, call.dot(by_permuted, call.t(upper)), call.dot(call.t(lower), by_permuted)), None, by_b]


# Bands. `ab[above + i - j, j]` is the matrix's element `[i, j]`.


def _rows_of_band(call: Call, above: Term | int) -> tuple[Term, Term]:
    """The row of the matrix for each place in `ab`, and whether there is one."""
    graph, shape = call.graph, call.shape(call.operands[0])
    rows = graph.term(graph.iota(shape, 0)) + graph.term(graph.iota(shape, 1)) - above
    return rows, (rows >= 0) & (rows < graph.term(graph.size(shape[1])))


def _by_band(call: Call, left: Term, right: Term, above: Term | int) -> Term:
    """The band of `-left @ right.T`."""
    rows, exists = _rows_of_band(call, above)
    products = _columns(call, left).op("gather", rows).op("scale", _columns(call, right))
    return exists.where(-products.op("reduce_sum", axes=[2]), 0)


def _solve_banded(call: Call, g: Term) -> Cotangents:
    graph, ab, (below, above) = call.graph, call.operands[0], call.options["bands"]
    columns, exists = _rows_of_band(call, below)
    mirrored = (below + above - graph.term(graph.iota(call.shape(ab), 0))).op("broadcast", shape=call.shape(ab))
    transposed = exists.where(ab.op("gather", mirrored, columns), 0)
    by_b = _again(call, "solve_banded", [transposed, g], bands=(above, below))
    return [_by_band(call, by_b, call.results[0], above), by_b]


def _solveh_banded(call: Call, g: Term) -> Cotangents:
    graph, ab, (x,) = call.graph, call.operands[0], call.results
    by_b = _again(call, "solveh_banded", [ab, g], lower=not call.is_upper)
    above = graph.term(graph.size(call.shape(ab)[0] - 1 if call.is_upper else 0))
    is_diagonal = graph.term(graph.iota(call.shape(ab), 0)).eq(above)
    return [_by_band(call, by_b, x, above) + is_diagonal.where(0, _by_band(call, x, by_b, above)), by_b]


# The rest


def _expm(call: Call, g: Term) -> Cotangents:
    """It is the upper right block of the exponential of `[[a.T, g], [0, a.T]]`."""
    graph, turned, (*stack, order, _) = call.graph, call.t(call.operands[0]).cast(g.dtype), call.shape(g)
    rows, columns, zeros = len(stack), len(stack) + 1, graph.term(graph.full(call.shape(g), 0, g.dtype))
    upper, lower = turned.op("concatenate", g, axis=columns), zeros.op("concatenate", turned, axis=columns)
    block = upper.op("concatenate", lower, axis=rows)
    (found,) = call.routine(call.name, [block], [tensor(g.dtype, (*stack, 2 * order, 2 * order))])
    return [slice_along(graph, slice_along(graph, found.value, rows, 0, order), columns, order, order)]


def _norm(call: Call, g: Term) -> Cotangents:
    (x,), (length,) = call.operands, call.results
    return [g.op("scale", x.cast(g.dtype).op("scale", 1 / length))]


def _cosine_or_sine(call: Call, g: Term) -> Cotangents:
    """Types 2 and 3 are each other's transposes, and the rest their own, but for the halved ends of some inputs."""
    graph, options, name = call.graph, call.options, call.name.rpartition(".")[2]
    is_orthogonal, kind = options.get("norm") == "ortho", options.get("type", 2)
    if options.get("orthogonalize") not in (None, is_orthogonal):
        return [Missing(f"{call.name} with this orthogonalize")]
    axes, other = options.get("axes") or [options.get("axis", -1)], {2: 3, 3: 2}.get(kind, kind)
    axes = [axis % len(call.shape(g)) for axis in axes]

    def with_ends(x: Term, kind: int, factor: float) -> Term:
        """Scales the elements that a transform of this type halves."""
        kind = {2: 3, 3: 2}.get(kind, kind) if name[0] == "i" else kind
        ends = {("c", 1): (0, -1), ("c", 3): (0,), ("s", 3): (-1,)}.get((name.lstrip("i")[1], kind), ())
        for axis in () if is_orthogonal else axes:
            for end in ends:
                place = graph.term(graph.size(call.shape(x)[axis] - 1 if end else 0))
                x = graph.term(graph.iota(call.shape(x), axis)).eq(place).where(x * factor, x)
        return x

    transform = f"scipy.fft.{name.rstrip('n')}n"
    options = {"type": other, "axes": axes, "norm": options.get("norm")}
    by_x = with_ends(call.routine(transform, [with_ends(g, other, 2)], [call.type(g)], **options)[0], kind, 0.5)
    for axis in axes:
        by_x = call.resized(by_x, axis, call.shape(call.operands[0])[axis])
    return [by_x]


_LINALG = (
    _solve,
    _solve_triangular,
    _cho_solve,
    _lu,
    _lu_factor,
    _lu_solve,
    _solve_banded,
    _solveh_banded,
    _expm,
    _norm,
)
RULES: dict[str, Callable[..., Cotangents]] = {
    **{f"scipy.linalg.{rule.__name__[1:]}": rule for rule in _LINALG},
    **{f"scipy.fft.{kind}{suffix}": _cosine_or_sine for kind in ("dct", "idct", "dst", "idst") for suffix in ("", "n")},
}
