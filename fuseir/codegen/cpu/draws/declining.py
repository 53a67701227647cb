"""Draws whose parameters NumPy has to check. This code takes the plainly valid ones, and declines before it draws."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from fuseir.codegen.cpu.draws import integers, legacy
from fuseir.codegen.cpu.draws.fragments import call_c, number
from fuseir.codegen.cpu.draws.legacy import Source
from fuseir.codegen.cpu.routines.procedure import Array
from fuseir.ir.types import DType
from fuseir.ops.term import Term

_MOST_PICKS = 64  # each is compared with those before it


def multinomial(source: Source, target: Array, count: Term, trials: Term, chances: Array) -> None:
    code, length = source.code, chances.shape[0]
    total = code.variable(number(code, 0))
    code.decline_if((trials < 0) | (length < 1) | chances.strides[0].ne(1))
    with code.counting(0, length) as at:
        code.decline_if(~((chances[at] >= 0.0) & (chances[at] <= 1.0)))
        total.set(total.get() + (at < length - 1).where(chances[at], 0.0))
    code.decline_if(total.get() + length.cast(DType.F64) * 2.0**-52 > 1.0 + 1e-12)
    with code.counting(0, count) as at:
        target[at] = code.size(0)
    bits, cache = source.engine.for_numpy(), legacy.binomial_cache(code)
    with code.counting(0, count.op("quotient", length)) as row:
        counts = target.from_(row * length).pointer
        call_c(code, "random_multinomial", None, bits, trials, counts, chances.pointer, length, cache)


def dirichlet(gamma: Callable[[Source, Term], Term], source: Source, target: Array, count: Term, alpha: Array) -> None:
    code, length = source.code, alpha.shape[0]
    largest = code.variable(number(code, 0))
    with code.counting(0, length) as at:
        code.decline_if(~(alpha[at] > 0.0))
        largest.set(largest.get().op("maximum", alpha[at]))
    code.decline_if(largest.get() < 0.1)  # `Generator` then breaks a stick
    with code.counting(0, count.op("quotient", length)) as row:
        shares, total = target.from_(row * length), code.variable(number(code, 0))
        with code.counting(0, length) as at:
            shares[at] = gamma(source, alpha[at])
            total.set(total.get() + shares[at])
        with code.counting(0, length) as at:
            shares[at] = shares[at] * (1.0 / total.get())


def distinct_picks(shuffles: bool, source: Source, target: Array, count: Term, population: Term) -> None:
    """`Generator.choice` without replacement, by Floyd's method."""
    code = source.code
    code.decline_if((count > population) | (count > _MOST_PICKS) | (population < 1))
    up_to = partial(integers.up_to, source, masks=False)
    with code.counting(0, count) as at:
        last = population - count + at
        pick = code.variable(drawn := up_to(last.cast(DType.U64)).cast(DType.I64))
        with code.counting(0, at) as earlier:
            pick.set(target[earlier].eq(drawn).where(last, pick.get()))
        target[at] = pick.get()
    if shuffles:
        integers.shuffle(target, code.size(1), count, up_to)
