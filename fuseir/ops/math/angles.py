"""The inverse trigonometric functions."""

from __future__ import annotations

from fuseir.ops.math.coefficients import ASIN, ATAN, HALF_PI
from fuseir.ops.math.formats import flip_sign, sign_bit, to_bits
from fuseir.ops.math.precise import fma, mul_add, polynomial
from fuseir.ops.term import Term


def _tail_of(multiple: Term) -> Term:
    """What is missing from a rounded 0, pi / 2 or pi."""
    high, low = HALF_PI[multiple.dtype]
    return multiple * (low / high)


def _plus_arcsine(offset: Term, s: Term, z: Term) -> Term:
    """`offset + s * asin(sqrt(z)) / sqrt(z)`. Where the first two cancel, their sum is exact."""
    return (offset + s) + mul_add(s * z, polynomial(z, ASIN[s.dtype]), _tail_of(offset))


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


def atan2(y: Term, x: Term) -> Term:
    rise, run = abs(y), abs(x)
    steep, right_angle = rise > run, HALF_PI[x.dtype][0]
    ratio = steep.where(run, rise) / steep.where(rise, run)
    ratio = rise.eq(run).where(run.ne(0).cast(x.dtype), ratio)  # two zeros and two infinities have no quotient
    offset = steep.where(right_angle, (to_bits(x) < 0).where(x.like(2 * right_angle), 0))
    ratio = flip_sign(ratio, sign_bit(x) ^ steep.where(sign_bit(x.like(-0.0)), 0))
    return flip_sign(_plus_arctangent(offset, ratio), sign_bit(y))
