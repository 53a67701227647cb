"""The logarithm and the inverses of the normal distribution's integral, for f64."""

from __future__ import annotations

import math

from fuseir.ops.math.exponential import precise_exp
from fuseir.ops.math.logarithm import log_of_pair
from fuseir.ops.math.precise import exact_product, mul_add, ordered_sum, polynomial
from fuseir.ops.math.special_coefficients import ERFINV, ERFINV_FAR_TAIL, ERFINV_TAIL, NORMAL_TAIL
from fuseir.ops.term import Term, Terms


def log_ndtr(x: Term) -> Term:
    a = abs(x).op("minimum", 1e100)  # past that, the square is all that counts
    over_bell = (1 + polynomial((a - 5) / (a + 5), NORMAL_TAIL, 4)) / mul_add(a, 2.5, 2)
    complement, error = ordered_sum(1, -over_bell * precise_exp(*exact_product(-0.5 * a, a)))
    is_left = x < 0
    logarithm = log_of_pair((is_left.where(over_bell, complement), is_left.where(0, error)))
    return is_left.where(mul_add(-0.5 * x, x, logarithm), -abs(logarithm))


def _erfinv_ratio(gap: Term) -> Term:
    """`erfinv(x) / x`, from `1 - x**2`."""
    w = -gap.op("log")

    def tail() -> Terms:
        root, u = w.op("sqrt"), w.op("log")
        excess = (w < 36).where(polynomial(u - 2.5, ERFINV_TAIL, 2), polynomial(u - 5, ERFINV_FAR_TAIL, 2))
        return (gap.eq(0).where(math.inf, mul_add(root, excess, root)),)

    return gap.machine.rarely(w > 5, (polynomial(w - 1, ERFINV, 4),), tail)[0]


def erfinv(x: Term) -> Term:
    return mul_add(x, _erfinv_ratio((1 - x) * (1 + x)), 0)  # SciPy gives 0 for -0


def ndtri(p: Term) -> Term:
    return (p - 0.5) * math.sqrt(8) * _erfinv_ratio(4 * p * (1 - p))
