"""Sine, cosine and tangent, for arguments of any size."""

from __future__ import annotations

import math

from fuseir.ir.types import DType
from fuseir.ops.math.coefficients import COS, PI, SIN, TAN, TURNS_PER_RADIAN
from fuseir.ops.math.exponential import nearest_multiple
from fuseir.ops.math.formats import flip_sign, format_of, sign_bit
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

# Up to here, three terms of pi are enough.
_HUGE = {DType.F32: 2.0**17, DType.F64: 2.0**30}


def _turns(x: Term) -> tuple[Term, Term]:
    """The first 128 bits of the fraction of `|x| / (2 * pi)`, by Payne and Hanek's method.

    Bits of `1 / (2 * pi)` that would make whole turns are skipped, and the next 192 multiply the significand.
    """
    bits = abs(x).cast(DType.F64).bitcast(DType.U64)
    significand = (bits & ((1 << 52) - 1)) | (1 << 52)
    start = (bits >> 52).op("maximum", 1075 - 64) - (1075 - 64)
    words = [((start >> 6) + at).op("lookup", table=TURNS_PER_RADIAN) for at in range(4)]
    shift = start & 63
    first, second, third = ((words[at] << shift) | (words[at + 1] >> 1 >> (shift ^ 63)) for at in range(3))
    carried = significand.op("mul_high", third)
    low = significand * second + carried
    return significand * first + significand.op("mul_high", second) + (low < carried).cast(DType.U64), low


def _from_nearest_border(high: Term, low: Term, sector_bits: int) -> tuple[Term, Pair]:
    """Cut the circle into `2**sector_bits` sectors, and give the nearest border and the f64 angle from it."""
    border = (high + (1 << 63 - sector_bits)) >> 64 - sector_bits
    offset = (high << sector_bits).cast(DType.I64)
    # Three pieces of at most 44 bits, which f64 holds exactly.
    middle = (high & ((1 << 20) - 1)) << 22 | low >> 42
    pieces = offset >> 20 + sector_bits, middle.cast(DType.I64), (low & ((1 << 42) - 1)).cast(DType.I64)
    a, b, c = (piece.cast(DType.F64) * 2.0**-place for piece, place in zip(pieces, (43, 85, 127), strict=True))
    total, error = ordered_sum(a, b)
    return border, ordered_sum(*pair_product(ordered_sum(total, error + c), (PI[DType.F64][0], PI[DType.F64][1])))


def _parity_as_sign(bits: Term) -> Term:
    return bits << format_of(bits).width - 1


def _huge_angle(x: Term) -> Terms:
    """An angle within a quarter turn whose sine is `sin(x)` for a positive `x`, and `cos(x)` for a negative one.

    One function serves both, because it takes longer to compile than either.
    """
    high, low = _turns(x)
    border, (angle, _) = _from_nearest_border(high + ((x < 0).cast(DType.U64) << 62), low, 1)
    angle = angle.cast(x.dtype) + (x - x)  # NaN for an infinity
    return (flip_sign(angle, _parity_as_sign(border.cast(format_of(x).signed))),)


def _minus_half_turns(x: Term, count: Term) -> Term:
    for term in PI[x.dtype]:
        x = fma(count, -term, x)
    return x


def _sine_within_quarter_turn(r: Term) -> Term:
    z = r * r
    first, *rest = SIN[r.dtype]
    # This order rounds so little that the result never passes 1, and it keeps the sign of a zero.
    return fma(r, fma(z, first, z * z * polynomial(z, rest, in_order=0)), r)


def sin(x: Term) -> Term:
    n, bits = nearest_multiple(x, math.pi)
    usual = flip_sign(_minus_half_turns(x, n), _parity_as_sign(bits))

    def huge() -> Terms:
        return (flip_sign(x.machine.lane_by_lane(_huge_angle, abs(x))[0], sign_bit(x)),)

    return _sine_within_quarter_turn(*x.machine.rarely(abs(x) > _HUGE[x.dtype], (usual,), huge))


def cos(x: Term) -> Term:
    a = abs(x)
    n, bits = nearest_multiple(mul_add(a, 1 / math.pi, 0.5), 1)
    usual = flip_sign(_minus_half_turns(a, n - 0.5), _parity_as_sign(bits))
    (angle,) = x.machine.rarely(a > _HUGE[x.dtype], (usual,), lambda: x.machine.lane_by_lane(_huge_angle, -a))
    return _sine_within_quarter_turn(angle)


def _huge_quadrant(a: Term) -> Terms:
    border, (head, tail) = _from_nearest_border(*_turns(a), 2)
    narrow = head.cast(a.dtype) + (a - a)  # NaN for an infinity
    return border.cast(format_of(a).signed), narrow, ((head - narrow.cast(DType.F64)) + tail).cast(a.dtype)


def _quadrant(a: Term) -> Terms:
    """For `a >= 0`: integers that end in the nearest number of quarter turns, and the angle from there as a pair."""
    n, bits = nearest_multiple(a, math.pi / 2)
    first, second, third = (-term / 2 for term in PI[a.dtype])
    product, product_error = exact_product(n, second)
    total, total_error = exact_sum(fma(n, first, a), product)
    angle = ordered_sum(total, mul_add(n, third, total_error + product_error))
    return a.machine.rarely(a > _HUGE[a.dtype], (bits, *angle), lambda: a.machine.lane_by_lane(_huge_quadrant, a))


def tan(x: Term) -> Term:
    quadrant, r, r_error = _quadrant(abs(x))
    z, z_error = exact_product(r, r)
    # The errors of r and z, times roughly the derivatives by them.
    correction = mul_add(r * z_error, 0.5, r_error * mul_add(z, 1.5, 1))
    tangent = ordered_sum(r, mul_add(r * z, polynomial(z, TAN[x.dtype], in_order=2), correction))
    cotangent, cotangent_error = pair_quotient((-1, 0), tangent)
    return flip_sign((quadrant & 1).eq(0).where(tangent[0], cotangent + cotangent_error), sign_bit(x))


def sin_and_cos(x: Term) -> tuple[Term, Term]:
    """Both for an f64, each within about 1 ULP."""
    quadrant, r, r_error = _quadrant(abs(x))
    z = r * r
    sine = r + mul_add(r * z, polynomial(z, SIN[x.dtype]), r_error * mul_add(z, -0.5, 1))
    cosine = 1 + mul_add(z, horner(z, COS[x.dtype]), -r * r_error)
    even = (quadrant & 1).eq(0)
    return (
        flip_sign(even.where(sine, cosine), _parity_as_sign(quadrant >> 1) ^ sign_bit(x)),
        flip_sign(even.where(cosine, sine), _parity_as_sign((quadrant + 1) >> 1)),
    )
