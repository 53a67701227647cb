"""Integer division and powers. Nothing here traps: a zero divisor gives 0, and the least integer over -1 wraps."""

from __future__ import annotations

from fuseir.ir.types import DType
from fuseir.ops.math.formats import format_of, from_bits
from fuseir.ops.term import Term, Terms

_UNSIGNED = {1: DType.U8, 2: DType.U16, 4: DType.U32, 8: DType.U64}


def floordiv(x: Term, y: Term) -> Term:
    divisor = y.machine.known(y)
    if divisor is not None and divisor > 0:
        return _floordiv_by_positive(x, int(divisor))
    return _quotient(x, y, rounds_down=x.dtype.kind == "i")


def mod(x: Term, y: Term) -> Term:
    divisor = y.machine.known(y)
    if divisor is not None and divisor > 0:
        return x & (divisor - 1) if int(divisor).bit_count() == 1 else x - floordiv(x, y) * y
    if x.dtype.bytes < 8 or x.machine.lanes == 1:
        return _remainder(x, y)
    # An index that wraps around seldom has to.
    return x.machine.usually((x < 0) | (x >= y), (x,), lambda: (_remainder(x, y),))[0]


def _remainder(x: Term, y: Term) -> Term:
    remainder = fmod(x, y)
    return remainder if x.dtype.kind == "u" else remainder + _rounds_the_wrong_way(remainder, y).where(y, 0)


def fmod(x: Term, y: Term) -> Term:
    return y.eq(0).where(0, x - _quotient(x, y) * y)


def _rounds_the_wrong_way(remainder: Term, y: Term) -> Term:
    return remainder.ne(0) & ((remainder ^ y) < 0)


def _floordiv_by_positive(x: Term, divisor: int) -> Term:
    if divisor.bit_count() == 1:
        return x >> divisor.bit_length() - 1
    if x.dtype.kind == "u":
        return _unsigned_quotient(x, divisor)
    # For a negative x, x // d is ~(~x // d).
    sign = x >> 8 * x.dtype.bytes - 1
    return _unsigned_quotient((x ^ sign).cast(_UNSIGNED[x.dtype.bytes]), divisor).cast(x.dtype) ^ sign


def _unsigned_quotient(x: Term, divisor: int) -> Term:
    """LLVM multiplies by the reciprocal too, but takes a vector of 64-bit lanes apart to do so."""
    if x.dtype.bytes < 8 or x.machine.lanes < 8:
        return x.op("quotient", divisor)
    bits = (divisor - 1).bit_length()
    high = _high_product(x, (((1 << bits) - divisor) << 64) // divisor + 1)
    return (high + ((x - high) >> 1)) >> bits - 1


def _high_product(x: Term, factor: int) -> Term:
    """The upper 64 bits, from the products of halves that a vector unit has."""
    low_half = (1 << 32) - 1
    (x1, x0), (f1, f0) = (x >> 32, x & low_half), divmod(factor, 1 << 32)
    middle = x1 * f0 + (x0 * f0 >> 32)
    return x1 * f1 + (middle >> 32) + (x0 * f1 + (middle & low_half) >> 32)


def _quotient(x: Term, y: Term, rounds_down: bool = False) -> Term:
    """Rounded down, or else towards zero."""
    if y.machine.known(y) not in (None, 0, -1):
        return _machine_quotient(x, y, rounds_down)
    # Over 0 or -1, the quotient is the product. Those two would trap, and with a divisor of 1 nothing overflows.
    trivial = (y + 1).cast(_UNSIGNED[x.dtype.bytes]) <= 1 if x.dtype.kind == "i" else y.eq(0)
    divide = _machine_quotient if x.machine.lanes == 1 else _long_quotient if x.dtype.bytes == 8 else _short_quotient
    return trivial.where((0 - x) & y, divide(x, trivial.where(1, y), rounds_down))


def _machine_quotient(x: Term, y: Term, rounds_down: bool) -> Term:
    quotient = x.op("quotient", y)
    return quotient - _rounds_the_wrong_way(x - quotient * y, y).cast(x.dtype) if rounds_down else quotient


def _short_quotient(x: Term, y: Term, rounds_down: bool) -> Term:
    """No CPU divides vectors of integers, and a float with more digits never rounds a quotient to a whole number."""
    real = DType.F64 if x.dtype.bytes == 4 else DType.F32
    ratio = x.cast(real) / y.cast(real)
    ratio = ratio.op("floor") if rounds_down else ratio
    return (ratio if x.dtype is DType.U32 else ratio.op("to_integer", dtype=DType.I32)).cast(x.dtype)


def _long_quotient(x: Term, y: Term, rounds_down: bool) -> Term:
    """Through f64 too, unless an operand is long. A short one converts by sitting in a float's low bits."""
    layout = format_of(x)
    offset, half_range = layout.bits_of(layout.rounder), 1 << 50 if x.dtype.kind == "i" else 0
    a, b = (from_bits(each + offset) - layout.rounder for each in (x, y))
    usual = ((a / b).op("floor" if rounds_down else "trunc") + layout.rounder).bitcast(x.dtype) - offset
    too_long = (((x + half_range) | (y + half_range)) & -(1 << 51)).ne(0)
    return x.machine.rarely(too_long, (usual,), lambda: (_machine_quotient(x, y, rounds_down),))[0]


def power(x: Term, y: Term) -> Term:
    """By squaring. A negative exponent counts as 0."""
    exponent = y.machine.known(y)
    if exponent is not None:
        return power_by_constant(x, max(int(exponent), 0))

    def step(result: Term, square: Term, rest: Term) -> Terms:
        return (rest & 1).ne(0).where(result * square, result), square * square, rest >> 1

    return x.machine.repeat((x.like(1), x, y), lambda result, square, rest: rest > 0, step)[0]


def power_by_constant(x: Term, exponent: int) -> Term:
    result = x if exponent else x.like(1)
    for bit in f"{exponent:b}"[1:]:
        result = result * result * x if bit == "1" else result * result
    return result
