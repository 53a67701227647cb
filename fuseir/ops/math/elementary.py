"""Exact ops that take a few primitives."""

from __future__ import annotations

import math

from fuseir.ops.math.formats import to_bits
from fuseir.ops.term import Term


def sign(x: Term) -> Term:
    return x.eq(0).where(0, isnan(x).where(x, x.like(1).op("copysign", x)))


def integer_sign(x: Term) -> Term:
    return (x if x.dtype.kind == "u" else x.op("maximum", -1)).op("minimum", 1)


def fmax(x: Term, y: Term) -> Term:
    return isnan(y).where(x, (x > y).where(x, y))


def fmin(x: Term, y: Term) -> Term:
    return isnan(y).where(x, (x < y).where(x, y))


def rsqrt(x: Term) -> Term:
    return 1 / x.op("sqrt")


def isnan(x: Term) -> Term:
    return x.ne(x)


def isinf(x: Term) -> Term:
    return abs(x).eq(math.inf)


def isfinite(x: Term) -> Term:
    return abs(x) < math.inf


def signbit(x: Term) -> Term:
    return to_bits(x) < 0
