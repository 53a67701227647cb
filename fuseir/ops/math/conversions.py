"""The casts that are no single instruction, and the ops on f16 that must not pass through f32."""

from __future__ import annotations

from collections.abc import Callable

from fuseir.ir.types import DType
from fuseir.ops.math.formats import from_bits, to_bits
from fuseir.ops.term import Term

_HALF_SIGN, _HALF_MAGNITUDE, _HALF_INFINITY = 0x8000, 0x7FFF, 0x7C00
_SINGLE_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def cast(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    if dtype is DType.BOOL:
        return x.ne(0)
    if dtype.kind == "c":
        real, imag = (x.op("real"), x.op("imag").cast(dtype.real)) if x.dtype.kind == "c" else (x, 0)
        return real.cast(dtype.real).op("complex", imag)
    if x.dtype.kind == "c":
        return x.op("real").cast(dtype)
    if x.dtype is DType.F16:
        return _half_to_single(x) if dtype is DType.F32 else x.cast(DType.F32).cast(dtype)
    if dtype is DType.F16:
        if x.dtype is DType.F32:
            return _single_to_half(x)
        # An integer that f32 has to round is past the range of f16.
        return (_round_to_odd(x) if x.dtype is DType.F64 else x.cast(DType.F32)).cast(dtype)
    return _float_to_integer(x, dtype)


def _float_to_integer(x: Term, dtype: DType) -> Term:
    """What C gives on x86: narrow types wrap, and what does not fit the instruction is its least integer."""
    if dtype in (DType.U32, DType.U64):
        signed, half_range = DType.I32 if dtype is DType.U32 else DType.I64, 1 << 8 * dtype.bytes - 1
        upper = x >= half_range
        low = _float_to_integer(upper.where(x - half_range, x), signed).cast(dtype)
        return upper.where(low ^ half_range, low)
    signed = DType.I64 if dtype is DType.I64 else DType.I32
    limit = 1 << 8 * signed.bytes - 1
    return (abs(x) < limit).where(x.op("to_integer", dtype=signed), -limit).cast(dtype)


def _round_to_odd(x: Term) -> Term:
    """f64 to f32, with the last bit set if any were lost, so that rounding on to f16 is as if done at once."""
    bits, lost = to_bits(x), (1 << 29) - 1
    return from_bits((bits | ((bits & lost) + lost)) & ~lost).cast(DType.F32)


def _half_to_single(x: Term) -> Term:
    bits = x.bitcast(DType.U16).cast(DType.I32)
    magnitude = bits & _HALF_MAGNITUDE
    normal = (magnitude << 13) + (magnitude >= _HALF_INFINITY).where(bits.like(2 * _REBIAS), _REBIAS)
    subnormal = to_bits(magnitude.cast(DType.F32) * 2.0**-24)
    return from_bits((magnitude < 0x400).where(subnormal, normal) | ((bits & _HALF_SIGN) << 16))


def _single_to_half(x: Term) -> Term:
    bits = to_bits(abs(x))
    # Just under half a unit, plus the unit's own last bit, rounds ties to even.
    normal = ((bits + (0xFFF - _REBIAS) + ((bits >> 13) & 1)) >> 13).op("minimum", _HALF_INFINITY)
    subnormal = to_bits(abs(x) + 0.5) & 0x7FF  # the last place of 0.5 is that of an f16 subnormal
    nan = ((bits >> 13) & 0x3FF) | 0x7E00
    magnitude = (bits > _SINGLE_INFINITY).where(nan, (abs(x) < 2.0**-14).where(subnormal, normal))
    return (magnitude | ((to_bits(x) >> 16) & _HALF_SIGN)).cast(DType.U16).bitcast(DType.F16)


def _bits(x: Term) -> Term:
    return x.bitcast(DType.I16)


def _half_copysign(x: Term, y: Term) -> Term:
    return ((_bits(x) & _HALF_MAGNITUDE) | (_bits(y) & _HALF_SIGN)).bitcast(DType.F16)


HALF_EXPANSIONS: dict[str, Callable[..., Term]] = {
    "neg": lambda x: (_bits(x) ^ _HALF_SIGN).bitcast(DType.F16),
    "abs": lambda x: (_bits(x) & _HALF_MAGNITUDE).bitcast(DType.F16),
    "copysign": _half_copysign,
    "signbit": lambda x: _bits(x) < 0,
    # Between zeros of both signs, NumPy's f16 loops keep the first.
    "maximum": lambda x, y: ((x >= y) | x.ne(x)).where(x, y),
    "minimum": lambda x, y: ((x <= y) | x.ne(x)).where(x, y),
    "rsqrt": lambda x: 1 / x.op("sqrt"),  # two ops, so two roundings
}
