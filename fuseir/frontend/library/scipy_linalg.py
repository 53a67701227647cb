"""`scipy.linalg`. The program calls SciPy for each, with the same options, so errors and warnings are SciPy's own."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fuseir import installed
from fuseir.frontend.arrays import Array, Number, Trace
from fuseir.frontend.library.creation import counted, finite_array
from fuseir.frontend.library.scipy_calls import sample_of, scipy_routine
from fuseir.frontend.library.table import Table, integer
from fuseir.ir.sizes import Shape, Size

table = Table("SciPy's linear algebra")

_COMMON = {"check_finite", "overwrite_a", "overwrite_ab", "overwrite_b"}
Options = dict[str, Any]


def _function(name: str, arrays: int, known: str = "") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The implementation gets the trace, the options and SciPy's first few arguments. Only `known` options compile."""

    def register(implementation: Callable[..., Any]) -> Callable[..., Any]:
        def call(trace: Trace, /, *args: Any, **kwargs: Any) -> Any:
            signature = inspect.signature(getattr(sys.modules["scipy.linalg"], name))
            given = signature.bind(*args, **kwargs).arguments
            leading = [given.pop(key, None) for key in list(signature.parameters)[:arrays]]
            options = {key: value for key, value in given.items() if value is not signature.parameters[key].default}
            if unknown := options.keys() - _COMMON - set(known.split()):
                trace.unsupported(f"scipy.linalg.{name} with {', '.join(sorted(unknown))}")
            if "lower" in known:  # its default differs from one function to the next
                options.setdefault("lower", signature.parameters["lower"].default)
            return implementation(trace, options, *leading)

        table(f"scipy.linalg.{name}")(call)
        return implementation

    return register


def _call(trace: Trace, name: str, arrays: Sequence[Array], shapes: Sequence[Shape], options: Options) -> Any:
    return scipy_routine(trace, f"scipy.linalg.{name}", arrays, shapes, options)


def _require(trace: Trace, holds: Any) -> None:
    """SciPy's errors and special cases for shapes are left to it."""
    if holds is False:
        trace.unsupported("linear algebra on an array of this shape")


def _matrices(trace: Trace, a: Any, square: bool = True) -> Array:
    array = trace.array(a)
    _require(trace, array.rank > 1 and (not square or trace.unify(*array.dims[-2:])))
    return array


def _sides(trace: Trace, matrix: Array, b: Any) -> Array:
    sides = trace.array(b)
    _require(trace, matrix.rank == 2 and sides.rank in (1, 2) and trace.unify(matrix.dims[1], sides.dims[0]))
    return sides


def _pair(trace: Trace, pair: Any) -> Any:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        trace.unsupported("linear algebra on anything but a pair here")
    return pair


# Solvers


def _solver(name: str, trace: Trace, options: Options, a: Any, b: Any) -> Any:
    matrix = _matrices(trace, a)
    sides = _sides(trace, matrix, b)
    return _call(trace, name, [matrix, sides], [sides.dims], options)


_function("solve", 2, "lower assume_a transposed")(partial(_solver, "solve"))
_function("solve_triangular", 2, "lower trans unit_diagonal")(partial(_solver, "solve_triangular"))


@_function("cho_solve", 2)
def _cho_solve(trace: Trace, options: Options, c_and_lower: Any, b: Any) -> Any:
    factor, lower = _pair(trace, c_and_lower)
    return _solver("cho_solve", trace, options | {"lower": lower}, factor, b)


@_function("lu_solve", 2, "trans")
def _lu_solve(trace: Trace, options: Options, lu_and_piv: Any, b: Any) -> Any:
    lu, piv = _pair(trace, lu_and_piv)
    factors, pivots = _matrices(trace, lu), trace.array(piv)
    sides = _sides(trace, factors, b)
    _require(trace, pivots.rank == 1 and trace.unify(pivots.dims[0], factors.dims[0]))
    return _call(trace, "lu_solve", [factors, pivots, sides], [sides.dims], options)


def _banded(name: str, trace: Trace, options: Options, ab: Array, b: Any, diagonal: int, rows: int) -> Any:
    sides, identity = _sides(trace, ab, b), np.zeros((rows, rows + 2))
    identity[diagonal] = 1
    samples = [sample_of(ab, identity), sample_of(sides, np.ones((rows + 2, 2)[: sides.rank]))]
    return scipy_routine(trace, f"scipy.linalg.{name}", [ab, sides], [sides.dims], options, samples)


@_function("solve_banded", 3)
def _solve_banded(trace: Trace, options: Options, l_and_u: Any, ab: Any, b: Any) -> Any:
    (below, above), band = (integer(trace, each) for each in _pair(trace, l_and_u)), _matrices(trace, ab, square=False)
    rows = below + above + 1
    # A system of one unknown takes another path, with other types.
    _require(trace, min(below, above) >= 0 and trace.equal(band.dims[0], rows) and trace.decide(band.dims[-1] - 2))
    return _banded("solve_banded", trace, options | {"bands": (below, above)}, band, b, above, rows)


@_function("solveh_banded", 2, "lower")
def _solveh_banded(trace: Trace, options: Options, ab: Any, b: Any) -> Any:
    return _banded("solveh_banded", trace, options, _matrices(trace, ab, square=False), b, 0, 1)


# Factorisations


def _on_squares(name: str, ranks: Sequence[int], trace: Trace, options: Options, a: Any) -> Any:
    """Each result has the stack's axes, and this many of a matrix's."""
    array = _matrices(trace, a)
    if name in ("det", "expm") and array.rank > 2:  # for a stack of numbers, SciPy may give a view or another order
        _require(trace, trace.decide(array.dims[-1] - 2))
    return _call(trace, name, [array], [array.dims[: array.rank - 2 + rank] for rank in ranks], options)


for _name, _rank, _known in (("inv", 2, ""), ("det", 0, ""), ("expm", 2, ""), ("cholesky", 2, "lower")):
    _function(_name, 1, _known)(partial(_on_squares, _name, [_rank]))


@_function("cho_factor", 1, "lower")
def _cho_factor(trace: Trace, options: Options, a: Any) -> Any:
    """Until SciPy 1.18, the other triangle keeps what `a` has there, and the flag comes back as it was given."""
    array, lower = _matrices(trace, a), trace.concrete(options["lower"])
    _require(trace, array.rank == 2)
    factor, line = _on_squares("cholesky", [2], trace, options, array), counted(trace, array.dims[0])
    if installed.cho_factor_clears():
        return factor, trace.array(lower)
    is_factor = line[:, None] >= line if lower else line[:, None] <= line
    return trace.array(np.where(is_factor, factor, array.astype(factor.dtype))).copied(factor.order), options["lower"]


def _eigenproblem(name: str, trace: Trace, options: Options, a: Any, b: Any) -> Any:
    arrays = [_matrices(trace, each) for each in ((a,) if b is None else (a, b))]
    _require(trace, trace.same_dims(arrays[0].dims, arrays[-1].dims))
    name = "eigvalsh" if trace.concrete(options.pop("eigvals_only", False)) else name
    return _call(trace, name, arrays, [arrays[0].dims[:-1], arrays[0].dims][: 1 + (name == "eigh")], options)


_function("eigh", 2, "lower eigvals_only type driver")(partial(_eigenproblem, "eigh"))
_function("eigvalsh", 2, "lower type driver")(partial(_eigenproblem, "eigvalsh"))


def _rectangles(trace: Trace, a: Any) -> tuple[Array, Shape, Size, Size, Size]:
    array = _matrices(trace, a, square=False)
    trace.equal(*array.dims[-2:])  # some derivatives need to know that it is square
    rows, columns = array.dims[-2:]
    return array, array.dims[:-2], rows, columns, trace.least(rows, columns)


@_function("lu_factor", 1)
def _lu_factor(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, *_, short = _rectangles(trace, a)
    _require(trace, not stack)
    return _call(trace, "lu_factor", [array], [array.dims, (short,)], options)


@_function("lu", 1)
def _lu(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, rows, columns, short = _rectangles(trace, a)
    _require(trace, not stack and trace.decide(short - 2))
    return _call(trace, "lu", [array], [(rows, rows), (rows, short), (short, columns)], options)


@_function("qr", 1, "mode")
def _qr(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, rows, columns, short = _rectangles(trace, a)
    _require(trace, not stack)
    inner = short if options.get("mode") == "economic" else rows
    shapes = [(rows, inner), (inner, columns)]
    return _call(trace, "qr", [array], shapes[options.get("mode") == "r" :], options)


@_function("svd", 1, "full_matrices compute_uv lapack_driver")
def _svd(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, rows, columns, short = _rectangles(trace, a)
    if not trace.concrete(options.get("compute_uv", True)):
        return _call(trace, "svd", [array], [(*stack, short)], options)
    left, right = (rows, columns) if trace.concrete(options.get("full_matrices", True)) else (short, short)
    return _call(trace, "svd", [array], [(*stack, rows, left), (*stack, short), (*stack, right, columns)], options)


@_function("svdvals", 1)
def _svdvals(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, *_, short = _rectangles(trace, a)
    return _call(trace, "svdvals", [array], [(*stack, short)], options)


@_function("pinv", 1, "atol rtol")
def _pinv(trace: Trace, options: Options, a: Any) -> Any:
    array, stack, rows, columns, _ = _rectangles(trace, a)
    return _call(trace, "pinv", [array], [(*stack, columns, rows)], options)


@_function("norm", 4)
def _norm(trace: Trace, options: Options, a: Any, ord: Any, axis: Any, keepdims: Any) -> Any:
    """SciPy hands the whole norm of a vector or a matrix to BLAS or LAPACK, and gives a Python float for it."""
    array, ord, keepdims = trace.array(a), trace.concrete(ord), bool(trace.concrete(keepdims))
    if array.dtype.char in "fdFD" and axis is None and not keepdims:
        if array.rank == 1 and ord in (None, 2):
            return Number(trace, _call(trace, "norm", [array], [()], options).value)
        if array.rank == 2 and ord in (1, np.inf):
            trace.unsupported("this norm of a matrix")
    if trace.concrete(options.get("check_finite", True)):
        finite_array(trace, array)
    return np.linalg.norm(array, ord, axis, keepdims)
