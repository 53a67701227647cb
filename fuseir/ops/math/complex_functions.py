"""Exponential, logarithm, power and trigonometry of complex numbers. They are computed in c128."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any

from fuseir.ir.types import DType
from fuseir.ops.math import hyperbolic
from fuseir.ops.math.angles import precise_atan2
from fuseir.ops.math.complex_arithmetic import join, parts
from fuseir.ops.math.exponential import ldexp, split_exp
from fuseir.ops.math.formats import choose, flip_sign, sign_bit
from fuseir.ops.math.integers import power_by_constant
from fuseir.ops.math.logarithm import log_of_pair, precise_log
from fuseir.ops.math.precise import (
    Pair,
    exact_product,
    exact_sum,
    mul_add,
    ordered_sum,
    pair_product,
    pair_quotient,
    pair_sum,
)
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


def _moderate(z: Term) -> Terms:
    """The parts, scaled so that their squares neither overflow nor vanish, and the binades taken off those squares."""
    x, y = parts(z)
    size = abs(x) + abs(y)
    large, small = size > 2.0**400, size < 2.0**-400
    factor = large.where(2.0**-600, choose(small, 2.0**600, 1, x))
    return x * factor, y * factor, large.where(1200, choose(small, -1200, 0, x))


def _squared_magnitude(x: Term, y: Term) -> Pair:
    return ordered_sum(*pair_sum(exact_product(x, x), exact_product(y, y)))


def _log_magnitude_at_edges(z: Term, usual: Term) -> Term:
    return z.op("isinf").where(math.inf, z.eq(0).where(-math.inf, usual))


@_in_double
def log(z: Term) -> Term:
    x, y, binades = _moderate(z)
    real = 0.5 * log_of_pair(_squared_magnitude(x, y), binades)
    return join(_log_magnitude_at_edges(z, real), z.op("imag").op("atan2", z.op("real")))


_QUICK_POWERS: dict[Any, Callable[[Term], Term]] = {
    **{exponent: partial(power_by_constant, exponent=exponent) for exponent in range(4)},
    0.5: lambda z: z.op("sqrt"),
    -1: lambda z: z.eq(0).where(_NAN, 1 / z),
}


def power(z: Term, w: Term) -> Term:
    c, d = parts(w)
    known = c.machine.known(c) if d.machine.known(d) == 0 else None
    if known in _QUICK_POWERS:
        return _QUICK_POWERS[known](z)
    is_real = d.eq(0)
    # Like NumPy, it multiplies for a whole exponent below 100, so that `1j ** 6` is -1 exactly.
    is_whole = is_real & (abs(c) < 100) & c.op("trunc").eq(c)
    # The exponent is nearly always one for all lanes, so each way is taken only if some lane needs it.
    result, is_quick = z, is_real & reduce(operator.or_, map(c.eq, _QUICK_POWERS))
    for exponent, formula in _QUICK_POWERS.items():  # for the same bits as with a constant exponent
        (result,) = z.machine.rarely(is_real & c.eq(exponent), (result,), partial(_alone, formula, z))
    return z.machine.rarely(~is_quick, (result,), lambda: (_general_power(z, w, is_whole),))[0]


def _alone(formula: Callable[[Term], Term], z: Term) -> Terms:
    return (formula(z),)


def _general_power(base: Term, exponent: Term, is_whole: Term) -> Term:
    z, w = base.cast(DType.C128), exponent.cast(DType.C128)
    c, d = parts(w)
    product = _precise_power(z, is_whole.where(abs(c), 0).cast(DType.I32))
    is_enough = is_whole & product.op("isfinite") & (sum(map(abs, parts(product)), c.like(0)) > 2.0**-900)
    (result,) = z.machine.rarely(c < 0, (product,), lambda: (1 / product,))
    (result,) = z.machine.rarely(~is_enough, (result,), lambda: (_power_through_log(z, c, d),))
    return (z.eq(0) & w.ne(0)).where((c > 0).where(z.like(0), _NAN), result).cast(base.dtype)


def _precise_product(z: Pair, w: Pair) -> Pair:
    (a, b), (c, d) = (zip(parts(head), parts(tail), strict=True) for head, tail in (z, w))
    real = exact_sum(*pair_sum(pair_product(a, c), pair_product(b, (-d[0], -d[1]))))
    imag = exact_sum(*pair_sum(pair_product(a, d), pair_product(b, c)))
    return join(real[0], imag[0]), join(real[1], imag[1])


def _precise_power(z: Term, exponent: Term) -> Term:
    """By squaring. Each step doubles the error so far, so it works on pairs."""

    def step(rest: Term, result: Term, result_tail: Term, square: Term, square_tail: Term) -> Terms:
        squared = _precise_product((square, square_tail), (square, square_tail))
        so_far = result, result_tail
        return (
            rest >> 1,
            *z.machine.rarely((rest & 1).ne(0), so_far, lambda: _precise_product(so_far, squared)),
            *squared,
        )

    first = exponent >> 1, (exponent & 1).ne(0).where(z, 1), z.like(0), z, z.like(0)
    return z.machine.repeat(first, lambda rest, *_: rest > 0, step)[1]


def _power_through_log(z: Term, c: Term, d: Term) -> Term:
    x, y, binades = _moderate(z)
    square, square_error = _squared_magnitude(x, y)
    head, tail = exact_sum(*pair_sum(precise_log(square, binades), (square_error / square, x.like(0))))
    log_radius = _log_magnitude_at_edges(z, 0.5 * head), 0.5 * tail
    # Only the direction of an infinity counts.
    x, y = (z.op("isinf").where(each.op("isinf").cast(each.dtype).op("copysign", each), each) for each in (x, y))
    angle = precise_atan2(y, x)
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
    square = exact_product(s, s)
    divisor = pair_sum(square, exact_product(cosine, cosine))
    # Taking cosh(x) from sinh(x) makes their errors cancel against the divisor's.
    numerators = exact_product(s, (square[0] + 1).op("sqrt")), exact_product(sine, cosine)
    real, imag = (head + tail for head, tail in (pair_quotient(each, divisor) for each in numerators))
    known_angle = y.op("isfinite")
    saturated = x.op("isinf") | ((abs(x) > 22) & known_angle)
    real = saturated.where(x.op("sign"), x.eq(0).where(x, real))
    vanished = x.like(0).op("copysign", known_angle.where(imag, y))
    return join(real, y.eq(0).where(y, (saturated & (abs(x) > 350)).where(vanished, imag)))
