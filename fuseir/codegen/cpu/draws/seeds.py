"""Seeds a Mersenne Twister with an integer that is known only at run time."""

from __future__ import annotations

from fuseir.codegen.cpu.draws.engines import U32, U64
from fuseir.codegen.cpu.draws.fragments import number
from fuseir.codegen.cpu.draws.legacy import Source
from fuseir.ops.random.states import TWISTER_WORDS
from fuseir.ops.term import Term


def _spread(word: Term, multiplier: int) -> Term:
    return word.op("xor", word >> 30).op("mul", multiplier)


def as_in_numpy(source: Source, given: Term) -> None:
    """It declines a seed that NumPy refuses."""
    code, engine = source.code, source.engine
    code.decline_if((given < 0) | (given >= 2**32))
    word, key = code.variable(given.cast(U32)), engine.field("key", U32)
    with code.counting(0, code.size(TWISTER_WORDS)) as at:
        key[at] = word.get()
        word.set(_spread(word.get(), 1812433253) + (at + 1).cast(U32))
    engine.write("position", number(code, TWISTER_WORDS, U32))
    source.keep(None)


def as_in_python(source: Source, given: Term) -> None:
    """Mixes the one or two words of its magnitude into a fixed state, in two passes around all but the first word."""
    code, key, magnitude, ring = source.code, source.engine.field("key", U32), abs(given).cast(U64), TWISTER_WORDS - 1
    as_in_numpy(source, code.size(19650218))
    low, high, word = magnitude.cast(U32), (magnitude >> 32).cast(U32), code.variable(key[code.size(0)])
    with code.counting(0, code.size(TWISTER_WORDS)) as step:
        at, added = (step < ring).where(step + 1, 1), (high.ne(0) & (step & 1).ne(0)).where(high + 1, low)
        word.set((key[at] ^ _spread(word.get(), 1664525)) + added)
        key[at] = word.get()
    with code.counting(1, code.size(TWISTER_WORDS)) as step:
        at = (step < ring).where(step + 1, 1)
        word.set((key[at] ^ _spread(word.get(), 1566083941)) - at.cast(U32))
        key[at] = word.get()
    key[code.size(0)] = number(code, 2**31, U32)
