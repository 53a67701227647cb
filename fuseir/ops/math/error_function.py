"""`erf` and `erfc`."""

from __future__ import annotations

from fuseir.ir.types import DType
from fuseir.ops.math.coefficients import ERF, ERF_TAIL, ERFC
from fuseir.ops.math.exponential import exp_of_moderate, ldexp, split_exp
from fuseir.ops.math.formats import flip_sign, sign_bit
from fuseir.ops.math.precise import exact_product, exact_sum, mul_add, ordered_sum, pair_quotient, polynomial
from fuseir.ops.term import Term


def _erf_below_one(x: Term) -> Term:
    return mul_add(x, polynomial(x * x, ERF[x.dtype], in_order=2), x)


def erf(x: Term) -> Term:
    a = abs(x).op("minimum", 4 if x.dtype is DType.F32 else 6)
    tail = exp_of_moderate(polynomial(a - 1, ERF_TAIL[x.dtype], in_order=2))
    return flip_sign((a < 1).where(_erf_below_one(a), 1 - tail), sign_bit(x))


def erfc(x: Term) -> Term:
    a = abs(x).op("minimum", 10.25 if x.dtype is DType.F32 else 28)
    bell, binades = split_exp(*exact_product(-a, a))
    t, t_error = pair_quotient(exact_sum(a, -4), exact_sum(a, 4))
    head, rest = ordered_sum(*bell)
    excess = polynomial(t + t_error, ERFC[x.dtype], in_order=4)
    numerator = ordered_sum(head, mul_add(head, excess, mul_add(rest, excess, rest)))
    quotient, quotient_error = pair_quotient(numerator, exact_sum(a + a, 1))
    tail = ldexp(quotient + quotient_error, binades)
    return (a < 0.45).where(1 - _erf_below_one(x), (x < 0).where(2 - tail, tail))
