"""The inverse trigonometric functions."""

from __future__ import annotations

from fuseir.ops.math.coefficients import ASIN, ATAN, ATAN_OF_QUARTERS, HALF_PI
from fuseir.ops.math.formats import flip_sign, sign_bit, to_bits
from fuseir.ops.math.logarithm import precise_atanh
from fuseir.ops.math.precise import (
    Pair,
    exact_sum,
    fma,
    mul_add,
    ordered_sum,
    pair_product,
    pair_quotient,
    pair_sum,
    polynomial,
)
from fuseir.ops.term import Term, Terms


def _tail_of(multiple: Term) -> Term:
    """What is missing from a rounded 0, pi / 2 or pi."""
    high, low = HALF_PI[multiple.dtype]
    return multiple * (low / high)


def _plus_arcsine(offset: Term, s: Term, z: Term) -> Term:
    """`offset + s * asin(sqrt(z)) / sqrt(z)`."""
    total, error = ordered_sum(offset, s)
    return total + mul_add(s * z, polynomial(z, ASIN[s.dtype]), _tail_of(offset) + error)


def _halved(a: Term) -> tuple[Term, Term, Term]:
    """Whether `a` is past 1/2, where `acos(a) = 2 * asin(sqrt(z))`; that `z`, or else `a * a`; and `2 * sqrt(z)`."""
    outer = a > 0.5
    z = mul_add(a, -0.5, 0.5)
    root = z.op("sqrt")
    return outer, outer.where(z, a * a), root + root


def asin(x: Term) -> Term:
    a = abs(x)
    outer, z, chord = _halved(a)
    offset = outer.where(x.like(HALF_PI[x.dtype][0]), 0)
    return flip_sign(_plus_arcsine(offset, outer.where(-chord, a), z), sign_bit(x))


def acos(x: Term) -> Term:
    outer, z, chord = _halved(abs(x))
    right_angle = HALF_PI[x.dtype][0]
    offset = outer.where((x < 0).where(x.like(2 * right_angle), 0), right_angle)
    return _plus_arcsine(offset, outer.where(flip_sign(chord, sign_bit(x)), -x), z)


def _plus_arctangent(offset: Term, t: Term) -> Term:
    z = t * t
    return offset + (t + fma(t * z, polynomial(z, ATAN[t.dtype], in_order=2), _tail_of(offset)))


def atan(x: Term) -> Term:
    a = abs(x)
    steep = a > 1
    offset = steep.where(x.like(HALF_PI[x.dtype][0]), 0)
    return flip_sign(_plus_arctangent(offset, steep.where(-1 / a, a)), sign_bit(x))


def _octant(y: Term, x: Term) -> Terms:
    """The smaller and the larger of `|x|` and `|y|`, the nearest axis, and the sign bit of the angle from it."""
    rise, run = abs(y), abs(x)
    steep, right_angle = rise > run, HALF_PI[x.dtype][0]
    axis = steep.where(right_angle, (to_bits(x) < 0).where(x.like(2 * right_angle), 0))
    sign = sign_bit(x) ^ steep.where(sign_bit(x.like(-0.0)), 0)
    return steep.where(run, rise), steep.where(rise, run), axis, sign


def atan2(y: Term, x: Term) -> Term:
    smaller, larger, axis, sign = _octant(y, x)
    # Two zeros and two infinities have no quotient.
    ratio = smaller.eq(larger).where(larger.ne(0).cast(x.dtype), smaller / larger)
    return flip_sign(_plus_arctangent(axis, flip_sign(ratio, sign)), sign_bit(y))


def precise_atan2(y: Term, x: Term) -> Pair:
    """`atan2` of two f64 of moderate size, to about 64 bits."""
    smaller, larger, axis, sign = _octant(y, x)
    ratio = pair_quotient((smaller, 0), (larger, x.like(0)))
    pivot = (ratio[0] * 4).op("rint") * 0.25
    anchor = x.like(0), x.like(0)
    for quarters, (high, low) in enumerate(ATAN_OF_QUARTERS):
        chosen = pivot.eq(quarters / 4)
        anchor = chosen.where(high, anchor[0]), chosen.where(low, anchor[1])
    # atan(t) = atan(p) + atan((t - p) / (1 + t * p))
    divisor = pair_sum((x.like(1), x.like(0)), pair_product(ratio, (pivot, 0)))
    head, tail = pair_sum(anchor, precise_atanh(pair_quotient(exact_sum(ratio[0] - pivot, ratio[1]), divisor), sign=-1))
    head, tail = pair_sum((axis, _tail_of(axis)), (flip_sign(head, sign), flip_sign(tail, sign)))
    return flip_sign(head, sign_bit(y)), flip_sign(tail, sign_bit(y))
