"""Arithmetic on complex numbers, part by part."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from fuseir.ops.math import powers
from fuseir.ops.math.formats import choose, format_of
from fuseir.ops.math.precise import mul_add
from fuseir.ops.term import Operand, Term, Terms


def parts(z: Term) -> tuple[Term, Term]:
    return z.op("real"), z.op("imag")


def join(real: Term, imag: Operand) -> Term:
    return real.op("complex", imag)


def _on_parts(function: Callable[..., Any], combine: Callable[[Term, Term], Term] = join) -> Callable[..., Term]:
    return lambda *operands: combine(*(function(*each) for each in zip(*map(parts, operands), strict=True)))


add = _on_parts(operator.add)
sub = _on_parts(operator.sub)
neg = _on_parts(operator.neg)
eq = _on_parts(Term.eq, operator.and_)
ne = _on_parts(Term.ne, operator.or_)
isnan = _on_parts(lambda x: x.op("isnan"), operator.or_)
isinf = _on_parts(lambda x: x.op("isinf"), operator.or_)
isfinite = _on_parts(lambda x: x.op("isfinite"), operator.and_)


def conj(z: Term) -> Term:
    x, y = parts(z)
    return join(x, -y)


def mul(z: Term, w: Term) -> Term:
    """One product of each part is fused, as in NumPy's vector loops."""
    (a, b), (c, d) = parts(z), parts(w)
    return join(mul_add(a, c, -(b * d)), mul_add(a, d, b * c))


def _safe_sizes(x: Term) -> tuple[float, float]:
    """Between these, parts can be multiplied without losing digits, and added without overflow."""
    layout = format_of(x)
    return layout.least_normal * 2.0**layout.width, 2.0 ** (layout.bias - 1)


def _safe_factor(x: Term, y: Term) -> Term:
    """A power of two that makes the size of two parts safe."""
    size, (least, most) = abs(x) + abs(y), _safe_sizes(x)
    return (size > most).where(0.25, choose(size < least, 2.0 ** format_of(x).width, 1, x))


def _smith(a: Term, b: Term, c: Term, d: Term) -> tuple[Term, Term]:
    """`(a + bi) / (c + di)` by Smith's method: divide through by the larger part of the divisor."""
    flat = abs(c) >= abs(d)
    major, minor = flat.where(c, d), flat.where(d, c)
    ratio = minor / major
    divisor = major + minor * ratio
    # Fused, these would leave z / z an imaginary part.
    a_scaled, b_scaled = a * ratio, b * ratio
    return flat.where(a + b_scaled, b + a_scaled) / divisor, flat.where(b - a_scaled, b_scaled - a) / divisor


def div(z: Term, w: Term) -> Term:
    (a, b), (c, d) = parts(z), parts(w)

    def extreme() -> Terms:
        upper, lower = _safe_factor(a, b), _safe_factor(c, d)
        scaled = (each * (lower / upper) for each in _smith(a * upper, b * upper, c * lower, d * lower))
        return (w.eq(0).where(join(a * math.inf, b * math.inf), join(*scaled)),)

    above, below = abs(a) + abs(b), abs(c) + abs(d)
    least, most = _safe_sizes(a)
    unsafe = (above + below > most) | (below < least) | ((above < least) & (above > 0))
    return z.machine.rarely(unsafe, (join(*_smith(a, b, c, d)),), extreme)[0]


def magnitude(z: Term) -> Term:
    return powers.hypot(*parts(z))


def sign(z: Term) -> Term:
    x, y = parts(z)
    factor = _safe_factor(x, y)
    length = powers.hypot(x * factor, y * factor)
    along_x, along_y = x.op("isinf"), y.op("isinf")
    infinite = along_x.where(join(x.op("sign"), 0), join(x.like(0), y.op("sign")))
    infinite = (along_x & along_y).where(complex(math.nan, math.nan), infinite)
    return z.eq(0).where(0, (along_x | along_y).where(infinite, join(x * factor / length, y * factor / length)))


def sqrt(z: Term) -> Term:
    x, y = parts(z)
    factor = _safe_factor(x, y)
    larger = (0.5 * (abs(x) * factor + powers.hypot(x * factor, y * factor))).op("sqrt") / factor.op("sqrt")
    larger = y.op("isinf").where(math.inf, larger)
    smaller = y.op("isinf").where(math.inf, z.eq(0).where(0, abs(y) / (larger + larger)))
    return join((x < 0).where(smaller, larger), (x < 0).where(larger, smaller).op("copysign", y))
