"""The layout of f32 and f64, and moving between a float and its bits."""

from __future__ import annotations

from dataclasses import dataclass

from fuseir.ir.types import DType
from fuseir.ops.term import Term


@dataclass(frozen=True)
class Format:
    dtype: DType
    signed: DType
    unsigned: DType
    fraction_bits: int
    bias: int

    @property
    def width(self) -> int:
        return 8 * self.dtype.bytes

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to a whole one, and leaves that in the sum's low bits."""
        return 1.5 * 2.0**self.fraction_bits

    def bits_of(self, number: float) -> int:
        return int(self.dtype.numpy.type(number).view(self.signed.numpy))


_FORMATS = (Format(DType.F32, DType.I32, DType.U32, 23, 127), Format(DType.F64, DType.I64, DType.U64, 52, 1023))
_BY_WIDTH = {each.dtype.bytes: each for each in _FORMATS}


def format_of(x: Term) -> Format:
    """The format of a float, or of an integer that holds a float's bits."""
    return _BY_WIDTH[x.dtype.bytes]


def to_bits(x: Term) -> Term:
    return x.bitcast(format_of(x).signed)


def from_bits(bits: Term) -> Term:
    return bits.bitcast(format_of(bits).dtype)


def sign_bit(x: Term) -> Term:
    return to_bits(x) & (1 << format_of(x).width - 1)


def flip_sign(x: Term, sign: Term) -> Term:
    """`-x` where the bits `sign` are the sign bit, and `x` where they are zero."""
    return from_bits(to_bits(x) ^ sign)


def choose(condition: Term, chosen: float, otherwise: float, like: Term) -> Term:
    """One of two constants."""
    return condition.where(like.like(chosen), otherwise)
