"""Floor division and remainders of floats. The remainder is exact, and the rest follows NumPy step by step."""

from __future__ import annotations

import math

from fuseir.ir.types import DType
from fuseir.ops.math.formats import choose, format_of, from_bits, to_bits
from fuseir.ops.math.precise import fma
from fuseir.ops.term import Term, Terms


def _quotient_bits(x: Term) -> int:
    """How long a quotient one `_step` can take."""
    return format_of(x).fraction_bits if x.machine.has_fma else 23


def _step(a: Term, b: Term) -> Term:
    """The remainder of two positive numbers with a short quotient."""
    quotient = (a / b).op("trunc")
    if a.machine.has_fma or a.dtype is DType.F32:
        rest = fma(-quotient, b, a)
    else:
        high = from_bits(to_bits(b) & -(1 << 27))
        rest = (a - quotient * high) - quotient * (b - high)
    return (rest < 0).where(rest + b, rest)  # the division may have rounded up to a whole number


def _long_division(a: Term, b: Term) -> Term:
    """Take away `b` times ever smaller powers of two."""
    layout = format_of(a)
    fraction, lift = (1 << layout.fraction_bits) - 1, 2.0**layout.width
    digits = to_bits((b < layout.least_normal).where(b * lift, b)) & fraction

    def step(rest: Term) -> Terms:
        subnormal = rest < layout.least_normal
        aligned = from_bits((to_bits(subnormal.where(rest * lift, rest)) & ~fraction) | digits)
        below = 2.0 ** (1 - _quotient_bits(a))
        return (_step(rest, (aligned * choose(subnormal, below / lift, below, a)).op("maximum", b)),)

    defined = (a < math.inf) & (b > 0)
    return a.machine.repeat((defined.where(a, math.nan),), lambda rest: rest >= b, step)[0]


def fmod(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    short = (a / b < 2.0 ** _quotient_bits(x)) & (b < math.inf)
    (rest,) = x.machine.rarely(~short, (_step(a, b),), lambda: (_long_division(a, b),))
    return rest.op("copysign", x)


def _rounds_the_wrong_way(remainder: Term, y: Term) -> Term:
    return remainder.ne(0) & ((remainder < 0) ^ (y < 0))


def mod(x: Term, y: Term) -> Term:
    remainder = fmod(x, y)
    return _rounds_the_wrong_way(remainder, y).where(remainder + y, remainder.op("copysign", y))


def floordiv(x: Term, y: Term) -> Term:
    remainder = fmod(x, y)
    quotient = (x - remainder) / y - _rounds_the_wrong_way(remainder, y).cast(x.dtype)
    whole = quotient.op("floor")
    whole = (quotient - whole > 0.5).where(whole + 1, whole)
    return y.eq(0).where(x / y, whole.op("copysign", x / y))
