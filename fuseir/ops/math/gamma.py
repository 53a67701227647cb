"""The gamma function and its kin, for f64.

Below `_LARGE`, the recurrence takes an argument to between 1 and 2. From there on, Stirling's series serves.
A negative argument is reflected.
"""

from __future__ import annotations

import math
from functools import reduce

from fuseir.ops.math.exponential import ldexp, split_exp
from fuseir.ops.math.logarithm import precise_log
from fuseir.ops.math.precise import exact_sum, horner, mul_add, ordered_sum, pair_product, pair_sum, polynomial
from fuseir.ops.math.special_coefficients import (
    DIGAMMA,
    DIGAMMA_ROOT,
    DIGAMMA_TAIL,
    HALF_LOG_TAU,
    LOG_GAMMA,
    RECIPROCAL_GAMMA,
    SIN_PI,
    STIRLING,
)
from fuseir.ops.term import Term, Terms

_LARGE = 8
_STEPS = range(1, _LARGE - 1)


def _fraction(x: Term) -> Term:
    return x - x.op("floor")


def _recurrence_factor(x: Term) -> Term:
    """`gamma(x) / gamma(1 + fraction(x))`, for an `x` from 1 to `_LARGE`. It is 1 below that."""
    return reduce(Term.__mul__, ((x - step).op("maximum", 1) for step in _STEPS))


def _stirling_series(x: Term) -> Term:
    inverse = 1 / x
    return inverse * horner(inverse * inverse, STIRLING)


def _sin_pi(r: Term) -> Term:
    """`sin(pi * r) / pi`, for an `r` of at most a half."""
    z = r * r
    return mul_add(r * z, polynomial(z, SIN_PI), r)


def _log_gamma_of_positive(x: Term) -> Term:
    t, is_moderate = _fraction(x), (x >= 1) & (x < _LARGE)
    logarithm = is_moderate.where(_recurrence_factor(x), x).op("log")
    near = mul_add(t * (t - 1), polynomial(t - 0.5, LOG_GAMMA, 2), is_moderate.where(logarithm, -logarithm))
    far = mul_add(x - 0.5, logarithm - 1, _stirling_series(x) + (HALF_LOG_TAU[0] - 0.5))
    return (x < _LARGE).where(near, far)


def log_gamma(x: Term) -> Term:
    usual = _log_gamma_of_positive((x < 0).where(1 - x, x))

    def reflected() -> Terms:
        found = -abs(_sin_pi(x - x.op("rint"))).op("log") - usual
        return (x.eq(-math.inf).where(x, x.eq(x.op("rint")).where(math.inf, found)),)

    return x.machine.rarely(x < 0, (usual,), reflected)[0]


def gamma(x: Term) -> Term:
    a = abs(x).op("minimum", 200)
    t, is_small = _fraction(a), a < _LARGE
    large = a.op("maximum", _LARGE)
    constant, constant_error = exact_sum(-large, HALF_LOG_TAU[0])
    rest = constant, constant_error + (_stirling_series(large) + HALF_LOG_TAU[1])
    (head, tail), binades = split_exp(*ordered_sum(*pair_sum(pair_product(precise_log(large), (large - 0.5, 0)), rest)))
    # gamma(a) is numerator / denominator * 2**binades, over a too if that is below 1.
    numerator, binades = is_small.where(_recurrence_factor(a), head + tail), is_small.where(0, binades)
    denominator = is_small.where(mul_add(t * (t - 1), polynomial(t - 0.5, RECIPROCAL_GAMMA), 1), 1)
    usual = ldexp(numerator / (denominator * x.op("minimum", 1)), binades)

    def reflected() -> Terms:
        whole = x.op("rint")
        sine = _sin_pi(_fraction(0.5 * whole).eq(0).where(x - whole, whole - x))
        found = ldexp(denominator / (numerator * a.op("maximum", 1) * sine), -binades)
        return (x.eq(whole).where(math.nan, found),)

    return x.machine.rarely(x < 0, (usual,), reflected)[0]


def digamma(x: Term) -> Term:
    a = (x < 0).where(1 - x, x)
    t, is_small = _fraction(a), a < _LARGE
    # The recurrence's sum of reciprocals is kept as one fraction, which spares all divisions but one.
    numerator, denominator = (a < 1).where(a.like(-1), 0), a.op("minimum", 1)
    for step in _STEPS:
        factor = (a - step).op("maximum", 1)
        numerator = mul_add(numerator, factor, (a >= step + 1).where(denominator, 0))
        denominator = denominator * factor
    quotient = is_small.where(numerator, 1) / is_small.where(denominator, a)
    near = mul_add((t - DIGAMMA_ROOT[0]) - DIGAMMA_ROOT[1], polynomial(t - 0.5, DIGAMMA, 2), quotient)
    series = mul_add(quotient, horner(quotient * quotient, DIGAMMA_TAIL), 0.5)
    usual = is_small.where(near, mul_add(-quotient, series, a.op("log")))

    def reflected() -> Terms:
        r = x - x.op("rint")
        return (r.eq(0).where(math.nan, usual - math.pi * _sin_pi(0.5 - abs(r)) / _sin_pi(r)),)

    return x.machine.rarely(x < 0, (usual,), reflected)[0]


def _is_pole(x: Term) -> Term:
    return (x <= 0) & x.eq(x.op("floor"))


def log_beta(a: Term, b: Term) -> Term:
    small, large = a.op("minimum", b), a.op("maximum", b)
    # Two whole numbers may cancel each other's pole. That leaves the magnitude of another beta function.
    are_whole = _fraction(small).eq(0) & _fraction(large).eq(0) & (small >= -(2**31))  # SciPy tries 32 bits
    cancels = are_whole & (large > 0) & (small + large < 1)
    other = cancels.where(1 - small - large, small)
    small, large = other.op("minimum", large), other.op("maximum", large)
    total, first = small + large, log_gamma(small)

    def by_stirling() -> Terms:
        """The logarithms of large arguments would cancel, so their leading terms are joined beforehand."""
        ratio, logarithm = small / large, large.op("log")
        growth = ratio.op("log1p")
        series = _stirling_series(large) - _stirling_series(total)
        shared = mul_add(0.5 - large, growth, mul_add(-small, growth, series))
        one_is_large = mul_add(small, 1 - logarithm, first)
        rest = mul_add(logarithm, -0.5, _stirling_series(small) + HALF_LOG_TAU[0])
        return (shared + (small < _LARGE).where(one_is_large, mul_add(small - 0.5, ratio.op("log"), rest)),)

    is_large = (large >= _LARGE) & (total >= _LARGE)
    (found,) = a.machine.rarely(is_large, (first + (log_gamma(large) - log_gamma(total)),), by_stirling)
    found = (large.eq(math.inf) & (small < math.inf)).where(-small * large, found)
    return ((_is_pole(a) | _is_pole(b)) & ~cancels).where(math.inf, found)
