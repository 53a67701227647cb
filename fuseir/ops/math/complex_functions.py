"""Exponential, logarithm, power and trigonometry of complex numbers. They are computed in c128."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps

from fuseir.ir.types import DType
from fuseir.ops.math import angles, hyperbolic
from fuseir.ops.math.complex_arithmetic import join, parts
from fuseir.ops.math.exponential import ldexp, split_exp
from fuseir.ops.math.formats import choose, flip_sign, sign_bit
from fuseir.ops.math.integers import power_by_constant, power_by_squaring
from fuseir.ops.math.logarithm import log_of_pair, precise_log
from fuseir.ops.math.precise import Pair, exact_product, mul_add, ordered_sum, pair_product, pair_sum
from fuseir.ops.math.trigonometric import sin_and_cos
from fuseir.ops.term import Term, Terms

_NAN = complex(math.nan, math.nan)


def _in_double(formula: Callable[..., Term]) -> Callable[..., Term]:
    @wraps(formula)
    def widened(*operands: Term) -> Term:
        return formula(*(z.cast(DType.C128) for z in operands)).cast(operands[0].dtype)

    return widened


def _polar(log_radius: Term, log_error: Term | None, sine: Term, cosine: Term, binades: int = 0) -> Term:
    """The exponent is applied last, so a part overflows only if it must."""
    (head, rest), n = split_exp(log_radius, log_error)
    return join(*(ldexp((head + rest) * each, n + binades) for each in (cosine, sine)))


def _exp_at_edges(x: Term, y: Term, usual: Term) -> Term:
    real, imag = parts(usual)
    lost = x.op("isinf") & ~y.op("isfinite")
    real = lost.where(x.op("maximum", 0), real)
    return join(real, y.eq(0).where(y, (lost & (x < 0)).where(0, imag)))


@_in_double
def exp(z: Term) -> Term:
    x, y = parts(z)
    return _exp_at_edges(x, y, _polar(x, None, *sin_and_cos(y)))


def _squared_magnitude(x: Term, y: Term) -> tuple[Pair, Term]:
    """`x * x + y * y` as a pair that cannot overflow, and the binades to add to it."""
    size = abs(x) + abs(y)
    large, small = size > 2.0**400, size < 2.0**-400
    factor = large.where(2.0**-600, choose(small, 2.0**600, 1, x))
    squares = (exact_product(each * factor, each * factor) for each in (x, y))
    return ordered_sum(*pair_sum(*squares)), large.where(1200, choose(small, -1200, 0, x))


def _log_magnitude_at_edges(z: Term, usual: Term) -> Term:
    return z.op("isinf").where(math.inf, z.eq(0).where(-math.inf, usual))


@_in_double
def log(z: Term) -> Term:
    x, y = parts(z)
    return join(_log_magnitude_at_edges(z, 0.5 * log_of_pair(*_squared_magnitude(x, y))), angles.atan2(y, x))


@_in_double
def power(z: Term, w: Term) -> Term:
    """Like NumPy, it multiplies for a whole exponent below 100, so that `1j ** 2` is -1 exactly."""
    c, d = parts(w)
    known = c.machine.known(c)
    if known is not None and d.machine.known(d) == 0 and 0 <= known < 100 and known == int(known):
        return power_by_constant(z, int(known))
    whole = d.eq(0) & (abs(c) < 100) & c.op("trunc").eq(c)

    def multiplied() -> Terms:
        product = power_by_squaring(z, whole.where(abs(c), 0).cast(DType.I32))
        return (c.eq(1).where(z, (c < 0).where(1 / product, product)),)

    (result,) = z.machine.rarely(whole, (_power_through_log(z, c, d),), multiplied)
    return (z.eq(0) & w.ne(0)).where((c > 0).where(z.like(0), _NAN), result)


def _power_through_log(z: Term, c: Term, d: Term) -> Term:
    x, y = parts(z)
    (square, square_error), binades = _squared_magnitude(x, y)
    head, tail = precise_log(square, binades)
    log_radius = _log_magnitude_at_edges(z, 0.5 * head), 0.5 * (tail + square_error / square)
    angle = angles.atan2(y, x), x.like(0)
    growth = pair_sum(pair_product(log_radius, (c, 0)), pair_product(angle, (-d, 0)))
    turn = pair_sum(pair_product(log_radius, (d, 0)), pair_product(angle, (c, 0)))
    sine, cosine = sin_and_cos(turn[0])
    slip = (abs(turn[1]) < 2.0**-27).where(turn[1], 0)
    usual = _polar(*growth, mul_add(cosine, slip, sine), mul_add(-sine, slip, cosine))
    return _exp_at_edges(growth[0], turn[0], usual)


def _hyperbolic(z: Term, odd: bool) -> Term:
    x, y = parts(z)
    sine, cosine = sin_and_cos(y)
    sinh_x, cosh_x = hyperbolic.sinh(x), hyperbolic.cosh(x)
    first, second = (sinh_x, cosh_x) if odd else (cosh_x, sinh_x)

    def huge() -> Terms:
        sign = sign_bit(x)
        signed = (sine, flip_sign(cosine, sign)) if odd else (flip_sign(sine, sign), cosine)
        return (_polar(abs(x), None, *signed, binades=-1),)

    (usual,) = z.machine.rarely(abs(x) > 700, (join(first * cosine, second * sine),), huge)
    real, imag = parts(usual)
    # A factor of zero or infinity decides, though the angle is unknown.
    lost = ~y.op("isfinite")
    real = (lost & (first.eq(0) | x.op("isinf"))).where(first, real)
    return join(real, ((lost & second.eq(0)) | (y.eq(0) & x.op("isnan"))).where(0, imag))


@_in_double
def sinh(z: Term) -> Term:
    return _hyperbolic(z, odd=True)


@_in_double
def cosh(z: Term) -> Term:
    return _hyperbolic(z, odd=False)


def _times_i(z: Term) -> Term:
    x, y = parts(z)
    return join(-y, x)


def sin(z: Term) -> Term:
    x, y = parts(sinh(_times_i(z)))
    return join(y, -x)


def cos(z: Term) -> Term:
    return cosh(_times_i(z))


@_in_double
def tanh(z: Term) -> Term:
    x, y = parts(z)
    sine, cosine = sin_and_cos(y)
    s = hyperbolic.sinh(x.op("maximum", -350).op("minimum", 350))
    divisor = mul_add(s, s, cosine * cosine)
    # Taking cosh(x) from sinh(x) makes their errors cancel against the divisor's.
    real, imag = s * mul_add(s, s, 1).op("sqrt") / divisor, sine * cosine / divisor
    saturated = x.op("isinf") | ((abs(x) > 22) & y.op("isfinite"))
    real = saturated.where(x.op("sign"), x.eq(0).where(x, real))
    vanishes = saturated & (abs(x) > 350)
    return join(real, y.eq(0).where(y, vanishes.where(x.like(0).op("copysign", imag), imag)))
