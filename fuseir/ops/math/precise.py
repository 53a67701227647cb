"""Polynomials, and arithmetic that keeps its rounding errors.

A pair is a value as the sum of two terms, the second far smaller than the first.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.ir.types import DType
from fuseir.ops.math.formats import from_bits, to_bits
from fuseir.ops.term import Operand, Term

Pair = tuple[Term, Term]


def mul_add(x: Term, y: Operand, z: Operand) -> Term:
    """`x * y + z`, where a second rounding does no harm."""
    fused = x.machine.attempt("fma", (x, y, z))
    return x * y + z if fused is None else fused


def fma(x: Term, y: Operand, z: Operand) -> Term:
    """`x * y + z` of finite terms, where the product must not be rounded. Slow on a CPU without the instruction."""
    fused = x.machine.attempt("fma", (x, y, z))
    if fused is not None:
        return fused
    y, z = _term(y, x), _term(z, x)
    if x.dtype is DType.F32:
        return (x.cast(DType.F64) * y.cast(DType.F64) + z.cast(DType.F64)).cast(DType.F32)
    product, product_error = exact_product(x, y)
    total, total_error = exact_sum(product, z)
    return total - ((0 - total_error) - product_error)  # in this order, a total of -0 stays


def _term(operand: Operand, like: Term) -> Term:
    return operand if isinstance(operand, Term) else like.like(operand)


def exact_sum(x: Term, y: Operand) -> Pair:
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def ordered_sum(larger: Operand, smaller: Term) -> Pair:
    """`exact_sum` in half the steps, where the first is zero or has at least the second's exponent."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(x: Term, y: Operand) -> Pair:
    product = x * y
    if x.machine.has_fma or x.dtype is DType.F32:
        return product, fma(x, y, -product)
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(_term(y, x))
    return product, (((x_high * y_high - product) + x_high * y_low) + x_low * y_high) + x_low * y_low


def _halves(x: Term) -> Pair:
    high = from_bits((to_bits(x) + (1 << 26)) & -(1 << 27))
    return high, x - high


def pair_product(x: Pair, y: tuple[Operand, Operand]) -> Pair:
    product, error = exact_product(x[0], y[0])
    return product, mul_add(x[0], y[1], mul_add(x[1], y[0], error))


def pair_sum(x: Pair, y: Pair) -> Pair:
    total, error = exact_sum(x[0], y[0])
    return total, error + (x[1] + y[1])


def pair_quotient(x: tuple[Operand, Operand], y: Pair) -> Pair:
    inverse = 1 / y[0]
    quotient = x[0] * inverse
    return quotient, mul_add(-quotient, y[1], fma(-quotient, y[0], x[0]) + x[1]) * inverse


def horner(x: Term, coefficients: Sequence[Operand]) -> Term:
    """The polynomial with these coefficients, the constant one first."""
    total = _term(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = mul_add(total, x, coefficient)
    return total


def polynomial(x: Term, coefficients: Sequence[float], in_order: int = 1) -> Term:
    """`horner`, but a long polynomial is taken two terms at a time, which halves the chain that the CPU waits for.

    The first `in_order` coefficients, whose roundings matter most, are taken singly.
    """
    head, rest = coefficients[:in_order], coefficients[in_order:]
    if len(rest) < 6:
        return horner(x, coefficients)
    couples = [horner(x, rest[at : at + 2]) for at in range(0, len(rest), 2)]
    return horner(x, (*head, horner(x * x, couples)))
