"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from fuseir.ir.types import DType
from fuseir.ops.math.coefficients import EXP
from fuseir.ops.math.exponential import as_exponent, expm1_of_reduced, nearest_multiple, overflow_guard, reduced
from fuseir.ops.math.formats import flip_sign, format_of, from_bits, sign_bit, to_bits
from fuseir.ops.math.logarithm import log_of_pair
from fuseir.ops.math.precise import (
    Pair,
    exact_product,
    exact_sum,
    fma,
    horner,
    mul_add,
    ordered_sum,
    pair_quotient,
    polynomial,
)
from fuseir.ops.term import Term, Terms


def _half_expm1_of_twice(a: Term) -> Term:
    bias = format_of(a).bias
    if a.dtype is DType.F32 and a.machine.has_fma:
        # One term of log(2) will do: its error matters less to `tanh` the more often it is taken.
        n, bits = nearest_multiple(a, math.log(2) / 2, bias)
        r, power = mul_add(n, -math.log(2) / 2, a), from_bits(as_exponent(bits))
        series = polynomial(r, [each * 2 ** (at + 1) for at, each in enumerate(EXP[a.dtype])])
        return mul_add(power, mul_add(r * r, series, r), mul_add(power, 0.5, -0.5))
    n, bits = nearest_multiple(a + a, math.log(2), bias - 1)
    (head, rest), power = expm1_of_reduced(a + a, n), from_bits(as_exponent(bits))
    return mul_add(power, rest, mul_add(power, head, power - 0.5))


def tanh(x: Term) -> Term:
    # The result is h / (1 + h). Written as m - m * m / (1 + h), where m is h or 1,
    # the division gives only a correction, so its errors are damped.
    h = _half_expm1_of_twice(abs(x).op("minimum", 10 if x.dtype is DType.F32 else 20))
    m = h.op("minimum", 1)
    return flip_sign(mul_add(-m, m / (h + 1), m), sign_bit(x))


def _addition_terms(x: Term) -> Terms:
    """With `|x| = n * log(2) + r`: `2**n / 2`, `2**-n / 2`, `r`, `sinh(r) - r`, `cosh(r) - 1` and a last factor."""
    layout = format_of(x)
    a = abs(x).op("minimum", (layout.bias + 3) * math.log(2))
    n, bits = nearest_multiple(a, math.log(2), 2 * layout.bias - 1)
    guard = overflow_guard(a)
    up = from_bits(as_exponent(bits) - to_bits(guard))
    down = from_bits(layout.bits_of(1) + layout.bits_of(0.25) - to_bits(up))
    r = reduced(a, n)
    z = r * r
    return up, down, r, r * z * horner(z, EXP[x.dtype][1::2]), z * horner(z, EXP[x.dtype][0::2]), guard


def sinh(x: Term) -> Term:
    up, down, r, odd, even, guard = _addition_terms(x)
    whole, slope = up - down, up + down
    return flip_sign((whole + fma(slope, r, mul_add(slope, odd, whole * even))) * guard, sign_bit(x))


def cosh(x: Term) -> Term:
    up, down, r, odd, even, guard = _addition_terms(x)
    whole, slope = up + down, up - down
    return (up + mul_add(slope, r, mul_add(slope, odd, mul_add(whole, even, down)))) * guard


def _log_of_sum_with_root(a: Term, shift: float) -> Term:
    """`log(a + sqrt(a * a + shift))`, for a shift of 1 or -1."""
    square, square_error = exact_product(a, a)
    radicand, error = exact_sum(square, shift)
    radicand, error = ordered_sum(radicand, error + square_error)
    root = radicand.op("sqrt")
    root_error = (fma(-root, root, radicand) + error) / (root + root).op("maximum", format_of(a).least_normal)
    total, total_error = ordered_sum(root, a) if shift > 0 else ordered_sum(a, root)
    large = a > 2.0**30
    pair: Pair = large.where(a, total), large.where(0, total_error + root_error)
    return (a < math.inf).where(log_of_pair(pair, large.cast(a.dtype)), a)


def asinh(x: Term) -> Term:
    return _log_of_sum_with_root(abs(x), 1).op("copysign", x)


def acosh(x: Term) -> Term:
    return (x < 1).where(math.nan, _log_of_sum_with_root(x, -1))


def atanh(x: Term) -> Term:
    a = abs(x)
    excess, excess_error = pair_quotient((a + a, 0), ordered_sum(1, -a))
    total, total_error = exact_sum(excess, 1)
    usual = 0.5 * log_of_pair((total, total_error + excess_error))
    return (a < 1).where(usual, a.eq(1).where(math.inf, x.like(math.nan))).op("copysign", x)
