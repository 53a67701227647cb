"""Powers and roots of floats."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from fuseir.ir.types import DType
from fuseir.ops.math.exponential import exp2_to_single, precise_exp
from fuseir.ops.math.formats import choose, format_of, from_bits, to_bits
from fuseir.ops.math.logarithm import extended_log, log2_of_single, precise_log
from fuseir.ops.math.precise import Pair, exact_product, fma, horner, mul_add, pair_product, pair_quotient
from fuseir.ops.term import Term, Terms

# NumPy computes the first five this way when the exponent is a scalar. The cube stays within 2 ULP.
_BY_CONSTANT: dict[Any, Callable[[Term], Term]] = {
    -1: lambda x: 1 / x,
    0: lambda x: x.like(1),
    0.5: lambda x: x.op("sqrt"),
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
}
_MOST_BY_SQUARING = 64
# Up to here, the error of `extended_log` adds less than a third of a ULP.
_MODERATE_EXPONENT = 32


def power(x: Term, y: Term) -> Term:
    """An exponent that has a quicker way as a constant takes that way at run time too, to give the same bits."""
    known = y.machine.known(y)
    if shortcut := _BY_CONSTANT.get(known):
        return shortcut(x)
    if known is not None and abs(known) <= _MOST_BY_SQUARING and known == int(known):
        return _whole_power(x, int(known))
    if known is not None:
        return _by_logarithm(x, y)
    # `sqrt` differs from `pow` at -0 and minus infinity.
    is_quick = (y.op("trunc").eq(y) & (abs(y) <= _MOST_BY_SQUARING)) | (y.eq(0.5) & (x > 0))
    others = x.machine.usually(~is_quick, (x,), lambda: (_by_logarithm(x, y),))
    return x.machine.rarely(is_quick, others, lambda: (_by_quick_way(x, is_quick.where(y, 0)),))[0]


def _by_logarithm(x: Term, y: Term) -> Term:
    known = y.machine.known(y)
    is_large = known is not None and not abs(known) <= _MODERATE_EXPONENT
    common = _power_of_positive(abs(x), y) if is_large else _exp_of_product(y, extended_log(abs(x)))

    def unusual() -> Terms:
        magnitude, whole = common, y.op("trunc").eq(y)
        if known is None:
            (magnitude,) = x.machine.rarely(
                ~(abs(y) <= _MODERATE_EXPONENT), (common,), lambda: (_power_of_positive(abs(x), y),)
            )
        of_extreme = y.op("isnan").where(y, choose(x.eq(0) ^ (y < 0), 0, math.inf, x))
        magnitude = (x.eq(0) | abs(x).eq(math.inf)).where(of_extreme, magnitude)
        odd = whole & (y * 0.5).op("trunc").ne(y * 0.5)
        result = odd.where(magnitude.op("copysign", x), magnitude)
        result = ((x < 0) & (x > -math.inf) & ~whole).where(math.nan, result)
        return ((x.eq(1) | (x.eq(-1) & abs(y).eq(math.inf))).where(1, result),)

    usual = (x > 0) & common.eq(common)
    if known is None:
        usual &= abs(y) <= _MODERATE_EXPONENT
    return x.machine.rarely(~usual, (common,), unusual)[0]


def _by_quick_way(x: Term, y: Term) -> Term:
    """Each way costs only if some lane takes it."""
    rarely, needs_loop = x.machine.rarely, (y > 3) | (y < -1)
    result: Terms = (y.eq(0).where(1, x * (y > 1).where(x, 1) * (y > 2).where(x, 1)),)
    result = rarely(y.eq(-1), result, lambda: (_BY_CONSTANT[-1](x),))
    result = rarely(y.eq(0.5), result, lambda: (_BY_CONSTANT[0.5](x),))
    return rarely(needs_loop, result, lambda: (_variable_whole_power(x, needs_loop.where(y, 2)),))[0]


def _reciprocal(x: Term) -> Pair:
    return pair_quotient((1, 0), (x, x.like(0)))


def _whole_power(x: Term, exponent: int) -> Term:
    """By squaring. Each step doubles the error so far, so it works on pairs."""
    base = _reciprocal(x) if exponent < 0 else (x, x.like(0))
    squarings = [step for bit in f"{abs(exponent):b}"[1:] for step in ([True, False] if bit == "1" else [True])]
    result = base
    for squaring in squarings[:-1]:
        result = pair_product(result, result if squaring else base)
    return _last_product(result, result if squarings[-1] else base, base)


def _variable_whole_power(x: Term, y: Term) -> Term:
    """The steps of `_whole_power`, in a loop over the bits of `abs(y)`. `rest` has those to come, as a fraction."""
    head, tail = x.machine.rarely(y < 0, (x, x.like(0)), lambda: _reciprocal(x))
    base, bits, fraction_bits = (head, tail), to_bits(abs(y)), format_of(y).fraction_bits
    leading_bit = from_bits(bits & -(1 << fraction_bits))
    rest = from_bits((bits & ((1 << fraction_bits) - 1)) | to_bits(x.like(1))) - 1

    def step(place: Term, rest: Term, head: Term, tail: Term) -> Terms:
        square, is_set = pair_product((head, tail), (head, tail)), rest >= 0.5
        return place * 0.5, rest * 2 - choose(is_set, 1, 0, x), *_either(is_set, pair_product(square, base), square)

    _, rest, head, tail = x.machine.repeat((leading_bit, rest, *base), lambda place, *_: place > 2, step)
    half, is_odd = (head, tail), rest > 0
    return _last_product(_either(is_odd, pair_product(half, half), half), _either(is_odd, base, half), base)


def _either(condition: Term, chosen: Pair, otherwise: Pair) -> Pair:
    return condition.where(chosen[0], otherwise[0]), condition.where(chosen[1], otherwise[1])


def _last_product(result: Pair, factor: Pair, base: Pair) -> Term:
    # The first term alone may overflow where the sum does not, so a large result is made at half its size.
    large = abs(base[0]) > 1
    half = choose(large, 0.5, 1, base[0])
    head, tail = pair_product((result[0] * half, result[1] * half), factor)
    total = head + tail
    return (abs(total) > 0).where(total, head) * choose(large, 2, 1, head)  # zeros and infinities are in the head


def _power_of_positive(x: Term, y: Term) -> Term:
    """The exponential magnifies the error of `y * log(x)` up to 700 times, so that needs more digits."""
    if x.dtype is DType.F32:
        return exp2_to_single(log2_of_single(x) * y.cast(DType.F64))
    head, tail = precise_log(x)
    return _exp_of_product(head.eq(0).where(0, y), (head, tail))


def _exp_of_product(y: Term, logarithm: Pair) -> Term:
    product, error = exact_product(y, logarithm[0])
    return precise_exp(product, mul_add(y, logarithm[1], error))


def _toward_one(a: Term, binades: int, root: int = 1) -> tuple[Term, Term]:
    """A power of two that brings an extreme `a` nearer to 1, and the inverse of its `root`."""
    large, small = a > 2.0 ** (binades // 2), a < 2.0 ** -(binades // 2)
    forth, back = 2.0**binades, 2.0 ** (binades // root)
    return large.where(1 / forth, choose(small, forth, 1, a)), large.where(back, choose(small, 1 / back, 1, a))


def hypot(x: Term, y: Term) -> Term:
    a, b = abs(x), abs(y)
    larger, smaller = (a > b).where(a, b), (a > b).where(b, a)
    forth, back = _toward_one(larger, 90 if x.dtype is DType.F32 else 720)
    larger, smaller = larger * forth, smaller * forth
    length = mul_add(larger, larger, smaller * smaller).op("sqrt") * back
    return (a.eq(math.inf) | b.eq(math.inf)).where(math.inf, length)


def cbrt(x: Term) -> Term:
    layout = format_of(x)

    def extreme() -> Terms:
        forth, back = _toward_one(abs(x), 90, root=3)
        is_ordinary = (abs(x) > 0) & (abs(x) < math.inf)
        return is_ordinary.where(abs(x) * forth, 1), is_ordinary.where(back, abs(x))

    a, back = x.machine.rarely(~((abs(x) >= 2.0**-45) & (abs(x) <= 2.0**45)), (abs(x), x.like(1)), extreme)
    # A float's bits are nearly its logarithm, so a third of them gives a ** (-1/3) within 4%.
    half_width = layout.width // 2
    third = (a.bitcast(layout.unsigned) >> half_width) * ((1 << half_width) // 3)
    inverse = from_bits(round((layout.bias - 0.05) * 4 / 3 * 2**layout.fraction_bits) - third)
    for _ in range(1 if x.dtype is DType.F32 else 2):
        shortfall = mul_add(-a * inverse, inverse * inverse, 1)
        inverse = mul_add(inverse * shortfall, horner(shortfall, (1 / 3, 2 / 9, 14 / 81)), inverse)
    root = a * (inverse * inverse)
    square, square_error = exact_product(root, root)
    excess = mul_add(root, square_error, fma(root, square, -a))
    return (mul_add(excess, inverse * inverse * (-1 / 3), root) * back).op("copysign", x)
