"""Exponentials. All write `x` as `n * log(2) + r`, take a polynomial of `r`, and scale by `2**n`."""

from __future__ import annotations

import math

from fuseir.ir.types import DType
from fuseir.ops.math.coefficients import EXP, EXP2, LN2
from fuseir.ops.math.formats import choose, format_of, from_bits, to_bits
from fuseir.ops.math.precise import Pair, horner, mul_add, ordered_sum, polynomial
from fuseir.ops.term import Operand, Term

# Results near the ends of the range are made this many binades nearer to 1, and then multiplied back.
_HEADROOM = 64


def clamp(x: Term, low: float, high: float) -> Term:
    return x.op("maximum", low).op("minimum", high)


def nearest_multiple(x: Term, unit: float, offset: int = 0) -> tuple[Term, Term]:
    """`n = rint(x / unit)`, and integers whose low bits are `n + offset`."""
    rounder = format_of(x).rounder + offset
    shifted = x + rounder if unit == 1 else mul_add(x, 1 / unit, rounder)
    return shifted - rounder, to_bits(shifted)


def as_exponent(bits: Term) -> Term:
    """Low bits, moved to where a float has its exponent."""
    return bits << format_of(bits).fraction_bits


def reduced(x: Term, n: Term) -> Term:
    """`x - n * log(2)`."""
    high, low = LN2[x.dtype]
    return mul_add(n, -low, mul_add(n, -high, x))


def _scaled(near_one: Term, n: Term, bits: Term, sign: Term) -> Term:
    """`near_one * 2**n`, rounded once even if subnormal. `bits` end in `n` plus twice the bias."""
    scaled = near_one.machine.attempt("scale_by_power_of_two", (near_one, n))
    if scaled is not None:
        return scaled
    last = choose(to_bits(sign) < 0, 2.0**-_HEADROOM, 2.0**_HEADROOM, near_one)
    return near_one * from_bits(as_exponent(bits) - to_bits(last)) * last


def _exponent_range(x: Term) -> tuple[int, int]:
    """At the lower end `_scaled` multiplies by zero, which spares the CPU a slow underflow."""
    bias = format_of(x).bias
    return -bias - _HEADROOM, bias + 2


def exp(x: Term) -> Term:
    x = clamp(x, *(end * math.log(2) for end in _exponent_range(x)))
    n, bits = nearest_multiple(x, math.log(2), 2 * format_of(x).bias)
    return _scaled(polynomial(reduced(x, n), (1, 1, *EXP[x.dtype]), in_order=3), n, bits, x)


def exp2(x: Term) -> Term:
    x = clamp(x, *_exponent_range(x))
    n, bits = nearest_multiple(x, 1, 2 * format_of(x).bias)
    return _scaled(polynomial(x - n, (1, *EXP2[x.dtype]), in_order=3), n, bits, x)


def exp_of_moderate(x: Term) -> Term:
    """`exp` where the result is a normal number."""
    n, bits = nearest_multiple(x, math.log(2), format_of(x).bias)
    return polynomial(reduced(x, n), (1, 1, *EXP[x.dtype]), in_order=3) * from_bits(as_exponent(bits))


def exp2_to_single(x: Term) -> Term:
    """`2**x` of an f64, as an f32."""
    x = clamp(x, -200, 200)
    n, bits = nearest_multiple(x, 1, format_of(x).bias)
    return (horner(x - n, (1, *EXP2[DType.F32])) * from_bits(as_exponent(bits))).cast(DType.F32)


def expm1_of_reduced(x: Term, n: Term, low: Operand | None = None) -> Pair:
    """`expm1(x + low - n * log(2))` as an exact term and the rest."""
    ln2_high, ln2_low = LN2[x.dtype]
    head = mul_add(n, -ln2_high, x)
    tail = n * -ln2_low if low is None else mul_add(n, -ln2_low, low)
    r = head + tail
    return head, mul_add(r * r, polynomial(r, EXP[x.dtype]), tail)


def overflow_guard(x: Term) -> Term:
    """A power of two to divide by on the way and multiply by at the end. It is 1 unless `exp(x)` dwarfs it."""
    return choose(x > 70, 2.0**32, 1, x)


def expm1(x: Term) -> Term:
    bias = format_of(x).bias
    clamped = clamp(x, -40, (bias + 2) * math.log(2))
    n, bits = nearest_multiple(clamped, math.log(2), 2 * bias)
    head, rest = expm1_of_reduced(clamped, n)
    guard = overflow_guard(x)
    power = from_bits(as_exponent(bits) - to_bits(guard))
    return (mul_add(power, rest, mul_add(power, head, power - 1)) * guard).op("copysign", x)


def split_exp(x: Term, low: Term | None = None) -> tuple[Pair, Term]:
    """`exp(x + low)` as a pair near 1, good to a fifth of a ULP, and the power of two for `ldexp`."""
    limit = (2 * format_of(x).bias - 4) * math.log(2)
    if low is not None:
        low = (abs(x) < limit).where(low, 0)
    x = clamp(x, -limit, limit)
    n, _ = nearest_multiple(x, math.log(2))
    head, rest = expm1_of_reduced(x, n, low)
    total, error = ordered_sum(1, head)
    return (total, error + rest), n


def ldexp(x: Term, n: Term) -> Term:
    """`x * 2**n` for a whole `n` below twice the bias. For an `x` near 1 it rounds once."""
    layout = format_of(x)
    half, half_bits = nearest_multiple(n, 2, layout.bias)
    rest_bits = to_bits((n - half) + (layout.rounder + layout.bias))
    return x * from_bits(as_exponent(half_bits)) * from_bits(as_exponent(rest_bits))


def precise_exp(x: Term, low: Term | None = None) -> Term:
    """`exp(x + low)`, near enough to give a result that is a float exactly."""
    (head, rest), n = split_exp(x, low)
    scaled = x.machine.attempt("scale_by_power_of_two", (head + rest, n))
    return ldexp(head + rest, n) if scaled is None else scaled


def expit(x: Term) -> Term:
    # With e = exp(-|x|), the result is m * (1 - e / (1 + e)), where m is 1 or e. The quotient's error is damped.
    e = precise_exp(-abs(x))
    m = (x < 0).where(e, 1)
    return mul_add(-m, e / (1 + e), m)
