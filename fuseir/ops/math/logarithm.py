"""Logarithms. All write `x` as `2**e * (1 + f)`, with `1 + f` between `sqrt(1/2)` and `sqrt(2)`."""

from __future__ import annotations

import math

from fuseir.ir.types import DType
from fuseir.ops.math.coefficients import ATANH_TAIL, LN2, LOG, LOG2_E, LOG10_2, LOG10_E, LOG_RATIO, ONE_THIRD
from fuseir.ops.math.exponential import ldexp, split_exp
from fuseir.ops.math.formats import format_of, from_bits, to_bits
from fuseir.ops.math.precise import (
    Pair,
    exact_product,
    exact_sum,
    fma,
    horner,
    mul_add,
    ordered_sum,
    pair_product,
    pair_quotient,
    polynomial,
)
from fuseir.ops.term import Term, Terms


def _decompose_normal(x: Term) -> tuple[Term, Term]:
    """`e` and `f` of a positive normal number. Anything else gives finite nonsense."""
    layout = format_of(x)
    least = layout.bits_of(math.sqrt(0.5))
    if x.dtype is DType.F32:
        bits = to_bits(x) - least
        e = (bits >> layout.fraction_bits).cast(x.dtype)
    else:
        # Before AVX-512, x86 can neither convert 64-bit integers nor shift them with their sign.
        bits = x.bitcast(layout.unsigned) + (layout.bits_of(1) - least)
        e = from_bits((bits >> layout.fraction_bits) | layout.bits_of(2.0**52)) - (2.0**52 + layout.bias)
    return e, from_bits((bits & ((1 << layout.fraction_bits) - 1)) + least) - 1


def _decompose(x: Term) -> Terms:
    """`e` and `f` of any number. Where the logarithm is not finite, `e` is that logarithm."""
    layout = format_of(x)

    def unusual() -> Terms:
        e, f = _decompose_normal(x * 2.0**layout.width)
        edge = x.eq(0).where(-math.inf, (x < 0).where(math.nan, x))
        return ((x > 0) & (x < 1)).where(e - layout.width, edge), f

    # Adding one to the exponent makes infinities and NaNs overflow, so that one comparison finds every case.
    one_binade = 1 << layout.fraction_bits
    return x.machine.rarely(to_bits(x) + one_binade < 2 * one_binade, _decompose_normal(x), unusual)


def _curvature(f: Term) -> tuple[Term, Term]:
    """Two factors of `log(1 + f) - f`."""
    if f.dtype is DType.F32:
        return f * f, polynomial(f, LOG[f.dtype])
    s = f / (f + 2)
    z = s * s
    return s, mul_add(z, polynomial(z, LOG_RATIO[f.dtype]), -f)


def log(x: Term) -> Term:
    e, f = _decompose(x)
    fraction = mul_add(*_curvature(f), f)
    if x.machine.has_fma:
        return mul_add(e, math.log(2), fraction)
    high, low = LN2[x.dtype]
    return e * high + (e * low + fraction)


def _fraction_in_base(f: Term, log_of_e: tuple[float, ...]) -> Term:
    a, b = _curvature(f)
    return fma(f, log_of_e[0], mul_add(a * b, log_of_e[0], f * log_of_e[1]))


def log2(x: Term) -> Term:
    e, f = _decompose(x)
    return e + _fraction_in_base(f, LOG2_E[x.dtype])


def log10(x: Term) -> Term:
    e, f = _decompose(x)
    high, low = LOG10_2[x.dtype]
    return mul_add(e, high, mul_add(e, low, _fraction_in_base(f, LOG10_E[x.dtype])))


def log_of_pair(x: Pair, binades: Term | None = None) -> Term:
    """`log((x[0] + x[1]) * 2**binades)`, where `x[0]` is a positive normal number."""
    e, f = _decompose_normal(x[0])
    e = e if binades is None else e + binades
    high, low = LN2[e.dtype]
    return mul_add(e, high, f + mul_add(*_curvature(f), mul_add(e, low, x[1] / x[0])))


def log1p(x: Term) -> Term:
    total = 1 + x
    usual = log_of_pair((total, x - (total - 1))).op("copysign", x)
    edge = x.eq(-1).where(-math.inf, (x < 0).where(math.nan, x))
    return ((x > -1) & (x < math.inf)).where(usual, edge)


def logaddexp(x: Term, y: Term) -> Term:
    larger, smaller = (x > y).where(x, y), (x > y).where(y, x)
    difference, error = exact_sum(smaller, -larger)
    near_one, n = split_exp(x.eq(y).where(0, difference), x.eq(y).where(0, error))  # infinities have no difference
    ratio, ratio_error = (ldexp(each, n) for each in ordered_sum(*near_one))
    total, total_error = ordered_sum(1, ratio)
    return larger + log_of_pair((total, total_error + ratio_error))


def precise_atanh(s: Pair, sign: int = 1) -> Pair:
    """`atanh` of a small f64, to about 64 bits. With a `sign` of -1 the series alternates, which makes it `atan`."""
    z, z_error = exact_product(s[0], s[0])
    z_error = mul_add(s[0] + s[0], s[1], z_error)
    if sign < 0:
        z, z_error = -z, -z_error
    third, third_error = ONE_THIRD[z.dtype]
    series, series_error = ordered_sum(third, z * polynomial(z, ATANH_TAIL[z.dtype]))
    cubic, cubic_error = pair_product(pair_product(s, (z, z_error)), (series, series_error + third_error))
    total, error = ordered_sum(s[0], cubic)
    return total, error + (s[1] + cubic_error)


def precise_log(x: Term, binades: Term | None = None) -> Pair:
    """`log(x * 2**binades)` of an f64, to about 64 bits. For zero or infinity, the first term is the logarithm."""
    e, f = _decompose(x)
    e = e if binades is None else e + binades
    half, half_error = precise_atanh(pair_quotient((f, 0), ordered_sum(2, f)))
    high, low = LN2[x.dtype]
    total, total_error = ordered_sum(e * high, half + half)
    rest = mul_add(e, low, mul_add(half_error, 2, total_error))
    head, tail = ordered_sum(total, rest)
    return (abs(e) < math.inf).where(head, e), tail


def extended_log(x: Term) -> Pair:
    """`log(x)` with about 7 bits more than its type, and sooner than `precise_log`. Zero and infinity give NaN."""
    e, f = _decompose(x)
    inverse = 1 / (f + 2)
    s = f * inverse
    s_error = fma(-s, f, mul_add(s, -2, f)) * inverse
    z = s * s
    high, low = LN2[x.dtype]
    total, total_error = ordered_sum(e * high, s + s)
    small = mul_add(s_error, mul_add(z, 2, 2), mul_add(e, low, total_error))
    return ordered_sum(total, mul_add(s * z, polynomial(z, LOG_RATIO[x.dtype]), small))


def log2_of_single(x: Term) -> Term:
    """`log2` of an f32, as an f64 good to about 37 bits."""
    e, f = (part.cast(DType.F64) for part in _decompose(x))
    s = f / (f + 2)
    return mul_add(s, horner(s * s, [each / math.log(2) for each in (2, *LOG_RATIO[DType.F32])]), e)
