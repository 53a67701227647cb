"""Values in registers, their LLVM types, and the spelling of constants."""

from __future__ import annotations

import math
import re
import struct
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fuseir.ir.types import DType

_LITERAL = re.compile(r"(?:splat \(\w+ )?(-?\d+|0x[0-9A-F]{16})\)?")


class Vec(NamedTuple):
    """`lanes` elements. `parts` are LLVM operands: one, or a real and an imaginary one. An f16 is held as its bits."""

    dtype: DType
    lanes: int
    parts: tuple[str, ...]

    @property
    def type(self) -> str:
        return register_type(self.dtype, self.lanes)

    @property
    def typed(self) -> str:
        """The first part after its type, as most instructions want it."""
        return f"{register_type(self.dtype, self.lanes)} {self.parts[0]}"


@cache
def register_type(dtype: DType, lanes: int) -> str:
    """The LLVM type of one part."""
    part = dtype.real
    element = {DType.BOOL: "i1", DType.F32: "float", DType.F64: "double"}.get(part, f"i{8 * part.bytes}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def constant(value: Any, dtype: DType, lanes: int) -> Vec:
    """`value` in every lane. Floats round to `dtype` and integers wrap."""
    # Zeros of both signs are equal, so they would share an entry.
    return (_remembered if value and type(value) in (int, float) else _constant)(value, dtype, lanes)


def _constant(value: Any, dtype: DType, lanes: int) -> Vec:
    numbers = (value.real, value.imag) if dtype.kind == "c" else (value,)
    literals = tuple(_literal(number, dtype.real) for number in numbers)
    if lanes > 1:
        literals = tuple(f"splat ({register_type(dtype, 1)} {literal})" for literal in literals)
    return Vec(dtype, lanes, literals)


_remembered = lru_cache(maxsize=1024, typed=True)(_constant)


def constant_value(vec: Vec) -> int | float | None:
    """The number in every lane of a real constant; None for anything else."""
    match = None if vec.dtype.kind == "c" else _LITERAL.fullmatch(vec.parts[0])
    if match is None:
        return None
    if match[1].startswith("0x"):
        return float(struct.unpack(">d", bytes.fromhex(match[1][2:]))[0])
    if vec.dtype is DType.F16:
        return float(np.int16(int(match[1])).view(np.float16))
    return int(match[1]) if vec.dtype.kind == "i" else int(match[1]) % (1 << 8 * vec.dtype.bytes)


def _literal(number: Any, dtype: DType) -> str:
    if dtype is DType.BOOL:
        return "1" if number else "0"
    if dtype.kind != "f":
        half_range = 1 << 8 * dtype.bytes - 1
        return str((int(number) + half_range) % (2 * half_range) - half_range)
    if dtype is DType.F64:
        return "0x" + struct.pack(">d", number).hex().upper()
    if dtype is DType.F32 and 1e-30 < abs(number) < 1e30:  # nothing to warn of
        return _literal(float(np.float32(number)), DType.F64)
    with np.errstate(all="ignore"):
        rounded = dtype.numpy.type(number)
    if dtype is DType.F16:
        return str(rounded.view(np.int16))
    if not math.isnan(rounded):
        return _literal(float(rounded), DType.F64)
    # LLVM spells a float as the equal double, and converting a NaN would make it quiet.
    bits = int(rounded.view(np.uint32))
    return f"0x{bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29:016X}"
