"""The bit generators, on a state with the layout that `ops/random/states.py` has found.

NumPy's own follow pointers to their object, so they could not work on a copy of the state, and could not be inlined.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuseir.codegen.cpu.draws.fragments import define, either, elements, number, outlined, term
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.routines.procedure import Array, Procedure
from fuseir.ir.types import DType
from fuseir.ops.random.states import PYTHON, TWISTER_WORDS, layout_of
from fuseir.ops.term import Term

U32, U64 = DType.U32, DType.U64


def to_double(bits: Term) -> Term:
    """From the upper 53 of 64 bits."""
    return (bits >> 11).cast(DType.I64).cast(DType.F64) * 2.0**-53


def to_single(bits: Term) -> Term:
    """From the upper 24 of 32 bits."""
    return (bits >> 8).cast(DType.I32).cast(DType.F32) * 2.0**-24


@dataclass(frozen=True)
class Engine:
    """Each draw is emitted in place."""

    code: Procedure
    name: str
    state: str  # a pointer

    def field(self, name: str, dtype: DType = U64) -> Array:
        layout = layout_of(self.name)
        assert layout
        return elements(self.code, self.state, dtype, layout.places[name])

    def read(self, name: str, at: int = 0, dtype: DType = U64) -> Term:
        return self.field(name, dtype)[self.code.size(at)]

    def write(self, name: str, value: Term, at: int = 0) -> None:
        self.field(name, value.dtype)[self.code.size(at)] = value

    def apart(self, body: Callable[..., Term | None], *arguments: Term | str) -> Any:
        """`body(engine, *arguments)`, in a function of its own."""
        return outlined(self.code, self._as_function(body), self.state, *arguments)

    def _as_function(self, body: Callable[..., Term | None]) -> Callable[..., Term | None]:
        return lambda code, state, *arguments: body(type(self)(code, self.name, state), *arguments)

    def bits64(self) -> Term:
        raise NotImplementedError

    def bits32(self) -> Term:
        """The upper half of a draw is kept for the next."""

        def kept() -> Term:
            self.write("half", number(self.code, 0, U32))
            return self.read("half", 1, U32)

        def fresh() -> Term:
            bits = self.bits64()
            self.write("half", bits >> 32 << 32 | 1)
            return bits.cast(U32)

        return either(self.code, self.read("half", 0, U32).ne(0), kept, fresh)

    def double(self) -> Term:
        return to_double(self.bits64())

    def fill(self, target: Array, count: Term) -> None:
        """With doubles."""
        with self.code.counting(0, count) as at:
            target[at] = self.double()

    def for_numpy(self) -> str:
        """A pointer to a `bitgen_t`, which NumPy's samplers take."""
        methods = (type(self).bits64, type(self).bits32, type(self).double)
        functions = [define(self.code, self._as_function(method), [self.state])[0] for method in methods]
        return bitgen_record(self.code, self.state, functions)


def bitgen_record(code: Procedure, state: str, functions: list[str]) -> str:
    """The functions give 64 bits, 32 bits and a double."""
    record = code.out.stack_slot("[5 x ptr]")
    for slot, pointer in enumerate([state, *functions, "null"]):
        code.out.do(f"store ptr {pointer}, ptr {slot_address(code.out, record, slot)}")
    return record


class Wide(NamedTuple):
    """An integer of 128 bits."""

    code: Procedure
    operand: str

    @staticmethod
    def of(code: Procedure, low: Term, high: Term) -> Wide:
        lower, upper = (Wide(code, code.out.pure(f"zext {each.value.typed} to i128")) for each in (low, high))
        return upper._apply("shl", 64)._apply("or", lower)

    def _apply(self, opcode: str, other: Wide | int) -> Wide:
        right = other % 2**128 if isinstance(other, int) else other.operand
        return Wide(self.code, self.code.out.pure(f"{opcode} i128 {self.operand}, {right}"))

    def times(self, other: Wide | int) -> Wide:
        return self._apply("mul", other)

    def plus(self, other: Wide | int) -> Wide:
        return self._apply("add", other)

    @property
    def low(self) -> Term:
        return term(self.code, U64, self.code.out.pure(f"trunc i128 {self.operand} to i64"))

    @property
    def high(self) -> Term:
        return self._apply("lshr", 64).low


def _rotated_right(x: Term, count: Term) -> Term:
    return x.op("shr_within", count) | x << (-count & 63)


class PCG64(Engine):
    """A linear congruential generator of 128 bits, and a permutation of its state."""

    MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645

    def position(self) -> Wide:
        return Wide.of(self.code, self.read("low"), self.read("high"))

    def increment(self) -> Wide:
        return Wide.of(self.code, self.read("step_low"), self.read("step_high"))

    def move_to(self, position: Wide) -> None:
        self.write("low", position.low)
        self.write("high", position.high)

    def output(self, before: Wide, after: Wide) -> Term:
        return _rotated_right(after.high ^ after.low, after.high >> 58)

    def bits64(self) -> Term:
        before = self.position()
        self.move_to(after := before.times(self.MULTIPLIER).plus(self.increment()))
        return self.output(before, after)


class PCG64DXSM(PCG64):
    MULTIPLIER = 0xDA942042E4DD58B5

    def output(self, before: Wide, after: Wide) -> Term:
        mixed = (before.high ^ before.high >> 32) * self.MULTIPLIER
        return (mixed ^ mixed >> 48) * (before.low | 1)


class SFC64(Engine):
    def bits64(self) -> Term:
        a, b, c, counter = (self.read("words", at) for at in range(4))
        result = a + b + counter
        for at, word in enumerate((b ^ b >> 11, c + (c << 3), (c << 24 | c >> 40) + result, counter + 1)):
            self.write("words", word, at)
        return result


class Philox(Engine):
    """Ten rounds turn a counter into four draws. The field `buffer` holds how many are used, and then the four."""

    MULTIPLIERS, KEY_STEPS = (0xD2E7470EE14C6C93, 0xCA5A826395121157), (0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B)

    def bits64(self) -> Term:
        with self.code.when(self.read("buffer", 0, U32) >= 4):
            self.apart(Philox._refill)
        used = self.read("buffer", 0, U32) + 1
        self.write("buffer", used)
        return self.field("buffer")[used.cast(DType.I64)]

    def _refill(self) -> None:
        block, carry = [], number(self.code, 1, U64)
        for at in range(4):
            block.append(self.read("counter", at) + carry)
            self.write("counter", block[-1], at)
            carry &= block[-1].eq(0).cast(U64)
        key, (first, second) = [self.read("key", at) for at in range(2)], self.MULTIPLIERS
        for _ in range(10):
            a, b, c, d = block
            block = [c.op("mul_high", second) ^ b ^ key[0], c * second, a.op("mul_high", first) ^ d ^ key[1], a * first]
            key = [word + step for word, step in zip(key, self.KEY_STEPS, strict=True)]
        for at, word in enumerate(block, 1):
            self.write("buffer", word, at)
        self.write("buffer", number(self.code, 0, U32))


def _tempered(words: Term) -> Term:
    """A u64 holds two words, which are tempered at once."""
    both = 1 if words.dtype is U32 else 2**32 + 1
    words ^= words >> 11 & 0x1FFFFF * both
    words ^= words << 7 & 0x9D2C5680 * both
    words ^= words << 15 & 0xEFC60000 * both
    return words ^ words >> 18 & 0x3FFF * both


def _double_of_pair(words: Term) -> Term:
    """From 27 bits of the first word, and 26 of the second."""
    # Each part is the mantissa of a power of two, as few CPUs convert vectors of 64-bit integers.
    upper = ((words & 0xFFFFFFE0) << 20 | 0x3FF << 52).bitcast(DType.F64)
    lower = (words >> 38 | 0x3FE << 52).bitcast(DType.F64)
    return upper - 1.5 + lower


class Twister(Engine):
    """The Mersenne Twister, of NumPy and of Python."""

    REACH = 397

    def _position(self) -> Term:
        return self.read("position", 0, U32).cast(DType.I64)

    def _pairs(self, position: Term) -> Array:
        return elements(self.code, self.field("key", U32).from_(position).pointer, U64)

    def bits32(self) -> Term:
        def start_again() -> Term:
            self.apart(Twister._twist)
            return self.code.size(0)

        position = self._position()
        position = either(self.code, position < TWISTER_WORDS, lambda: position, start_again, likely=True)
        self.write("position", (position + 1).cast(U32))
        return _tempered(self.field("key", U32)[position])

    def _two_words(self) -> Term:
        """The first is the lower half."""

        def at_once() -> Term:
            self.write("position", (position + 2).cast(U32))
            return _tempered(self._pairs(position)[self.code.size(0)])

        def in_turn(engine: Twister) -> Term:
            return engine.bits32().cast(U64) | engine.bits32().cast(U64) << 32

        position = self._position()
        return either(self.code, position < TWISTER_WORDS - 1, at_once, lambda: self.apart(in_turn), likely=True)

    def bits64(self) -> Term:
        words = self._two_words()
        return words << 32 | words >> 32

    def double(self) -> Term:
        words = self._two_words()
        return to_double(words >> 5 << 37 | words >> 38 << 11)

    def fill(self, target: Array, count: Term) -> None:
        code, lanes = self.code, self.code.out.module.target.vector_bytes // 8
        done = code.variable(code.size(0))
        with code.repeating(lambda: done.get() < count):
            target[done.get()] = self.double()  # this is what twists
            start, position = done.get() + 1, self._position()
            ready = ((TWISTER_WORDS - position) >> 1).op("minimum", count - start).op("maximum", 0)
            for at, width in code.in_vectors(code.size(0), ready, lanes):
                target.store_run(start + at, _double_of_pair(_tempered(self._pairs(position).load_run(at, width))))
            self.write("position", (position + 2 * ready).cast(U32))
            done.set(start + ready)

    def _twist(self) -> None:
        code, key, last = self.code, self.field("key", U32), TWISTER_WORDS - 1

        def mix(at: Term, following: Term, far: Term, lanes: int) -> None:
            joined = key.load_run(at, lanes) & 0x80000000 | key.load_run(following, lanes) & 0x7FFFFFFF
            key.store_run(at, key.load_run(far, lanes) ^ joined >> 1 ^ -(joined & 1) & 0x9908B0DF)

        turn, lanes = TWISTER_WORDS - self.REACH, code.out.module.target.vector_bytes // 4
        for start, stop, reach in ((0, turn, self.REACH), (turn, last, -turn)):
            for at, width in code.in_vectors(code.size(start), code.size(stop), lanes):
                mix(at, at + 1, at + reach, width)
        mix(code.size(last), code.size(0), code.size(self.REACH - 1), 1)


ENGINES: dict[str, type[Engine]] = {
    **{cls.__name__: cls for cls in (PCG64, PCG64DXSM, SFC64, Philox)},
    **dict.fromkeys(("MT19937", PYTHON), Twister),
}
