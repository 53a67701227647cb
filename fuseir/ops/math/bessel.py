"""The modified Bessel functions of the first kind, for f64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from fuseir.ops.math.exponential import ldexp, split_exp
from fuseir.ops.math.precise import exact_product, mul_add, polynomial
from fuseir.ops.math.special_coefficients import I0, I0_TAIL, I1, I1_TAIL
from fuseir.ops.term import Term

_LARGE = 8


def _near_zero(x: Term, coefficients: Sequence[float]) -> Term:
    z, z_error = exact_product(x, x)
    # The sum grows about as the square of z does, and so magnifies z's error.
    return mul_add(mul_add(z_error, 2, z), polynomial(z, coefficients, 4), 1)


def _far_out(x: Term, coefficients: Sequence[float]) -> Term:
    a = abs(x).op("maximum", _LARGE).op("minimum", 720)
    (head, rest), binades = split_exp(a)
    found = ldexp((head + rest) * polynomial(2 * _LARGE / a - 1, coefficients) / a.op("sqrt"), binades)
    return x.op("isinf").where(math.nan, found)  # as SciPy has it


def i0(x: Term) -> Term:
    return (abs(x) < _LARGE).where(_near_zero(x, I0), _far_out(x, I0_TAIL))


def i1(x: Term) -> Term:
    """SciPy gives 0 for -0."""
    return (abs(x) < _LARGE).where((x + 0) * (0.5 * _near_zero(x, I1)), _far_out(x, I1_TAIL).op("copysign", x))
