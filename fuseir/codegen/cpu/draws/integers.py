"""Integers in a range. Most ranges need 32 bits at most, and those are drawn here, by NumPy's two methods."""

from __future__ import annotations

from collections.abc import Callable

from fuseir.codegen.cpu.draws.engines import U64
from fuseir.codegen.cpu.draws.fragments import call_c, either, leading_zeros, number, trying
from fuseir.codegen.cpu.draws.legacy import Source
from fuseir.codegen.cpu.routines.procedure import Array
from fuseir.ir.types import DType
from fuseir.ops.term import Term

I64 = DType.I64
ONE_SAMPLER = "random_bounded_uint64"
_LARGEST_NARROW = 2**32 - 1


def filler_name(dtype: DType) -> str:
    return f"random_bounded_{'bool' if dtype is DType.BOOL else f'uint{8 * dtype.bytes}'}_fill"


def _mask(source: Source, span: Term) -> Term:
    return number(source.code, 2**64 - 1, U64) >> leading_zeros(source.code, span)


def _by_masking(source: Source, span: Term) -> Term:
    mask = _mask(source, span)
    with trying(source.code) as reject_if:
        drawn = source.engine.bits32().cast(U64) & mask
        reject_if(drawn > span)
    return drawn


def _by_multiplying(source: Source, span: Term) -> Term:
    """Lemire's method."""
    code, count = source.code, span + 1
    with trying(code) as reject_if:
        product = source.engine.bits32().cast(U64) * count
        with code.out.when(((left := product & _LARGEST_NARROW) < count).value.parts[0], likely=False):
            reject_if(left < 2**32 - number(code, 2**32, U64).op("quotient", count) * count)
    return product >> 32


def up_to(source: Source, last: Term, masks: bool) -> Term:
    """From 0 to `last`, a u64. `RandomState` and shuffles reject masked bits."""
    code, zero = source.code, last.like(0)

    def wide(inner: Source, last: Term) -> Term:
        return inner.numpys(
            ONE_SAMPLER, U64, last.like(0), last, _mask(inner, last), number(inner.code, masks, DType.BOOL)
        )

    def rare() -> Term:
        return either(code, last.eq(0), lambda: zero, lambda: source.apart(wide, last))

    usual = _by_masking if masks else _by_multiplying
    return either(code, last - 1 < _LARGEST_NARROW, lambda: usual(source, last), rare, likely=True)


def between(masks: bool, source: Source, low: Term, high: Term) -> Term:
    """For a type of 32 or 64 bits. Narrower draws share a word."""
    first, last = (each.cast(I64).cast(U64) for each in (low, high))
    return (first + up_to(source, last - first, masks)).cast(low.dtype)


def fill_in_numpy(masks: bool, source: Source, target: Array, count: Term, low: Term, high: Term) -> None:
    code = source.code
    low, high = (each.cast(DType.U8) if target.dtype is DType.BOOL else each for each in (low, high))
    arguments = low, high - low, count, number(code, masks, DType.BOOL), target.pointer
    call_c(code, filler_name(target.dtype), None, source.engine.for_numpy(), *arguments)


def shuffle(target: Array, start: Term, stop: Term, pick: Callable[[Term], Term]) -> None:
    """The steps of Fisher and Yates's method that settle these places, from the end."""
    with target.procedure.counting(start, stop) as step:
        last = stop - 1 - (step - start)
        other = pick(last.cast(U64)).cast(I64)
        target[last], target[other] = target[other], target[last]


def permutation(source: Source, target: Array, count: Term) -> None:
    code, narrow = source.code, count.op("minimum", _LARGEST_NARROW + 1)
    with code.counting(0, count) as at:
        target[at] = at
    shuffle(target, narrow, count, lambda last: source.numpys("random_interval", U64, last))
    # A rejected draw swaps a place with itself, since a branch would often be mispredicted.
    place = code.variable(narrow - 1)
    with code.repeating(lambda: place.get() > 0):
        last = place.get()
        drawn = (source.engine.bits32().cast(U64) & _mask(source, last.cast(U64))).cast(I64)
        other = drawn.op("minimum", last)
        target[last], target[other] = target[other], target[last]
        place.set(last - (drawn <= last).cast(I64))
