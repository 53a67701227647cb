"""The tables of `Generator`'s ziggurats, which NumPy does not export. They are read off its answers to chosen bits.

One byte of a draw picks a layer, a Gaussian's next bit is its sign, and the bits above are a magnitude. If that is
below the layer's limit, as it nearly always is, the result is the magnitude times the layer's width.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fuseir.ir.types import DType
from fuseir.ops.random.states import Array, layout_of, view_of

LAYERS = 256


class Fields(NamedTuple):
    """Of the bits of a draw."""

    layer_shift: int
    signs: int  # 2 if the bit above the layer is a sign, else 1
    magnitude_bits: int

    @property
    def magnitude_shift(self) -> int:
        return self.layer_shift + (LAYERS * self.signs - 1).bit_length()


_FIELDS = {
    ("standard_normal", DType.F64): Fields(0, 2, 52),
    ("standard_normal", DType.F32): Fields(0, 2, 23),
    ("standard_exponential", DType.F64): Fields(3, 1, 53),
    ("standard_exponential", DType.F32): Fields(1, 1, 23),
}


class Ziggurat(NamedTuple):
    fields: Fields
    widths: Array  # by layer and sign, so a second half is negative
    limits: Array  # no higher than NumPy's, and 0 for a layer that does not behave as described


@functools.cache
def ziggurat(method: str, dtype: DType) -> Ziggurat | None:
    if not ((fields := _FIELDS.get((method, dtype))) and (layout := layout_of("SFC64"))):
        return None
    generator = np.random.Generator(np.random.SFC64(0))
    state = view_of.__wrapped__(generator.bit_generator).view(np.uint64)
    first, real = layout.places["words"] // 8, dtype.numpy.type

    def answer(layer: int, magnitude: int, sign: int = 0) -> float | None:
        """None if it takes more than one draw. The next draw of SFC64 is the sum of its words, and the last counts."""
        state[...] = 0
        state[first] = magnitude << fields.magnitude_shift | (sign * LAYERS + layer) << fields.layer_shift
        found = getattr(generator, method)(dtype=real)
        is_half_left = dtype is DType.F64 or state[layout.places["half"] // 8] & 1
        return found if state[first + 3] == 1 and is_half_left else None

    widths, whole = [answer(layer, 1) or 0.0 for layer in range(LAYERS)], 2**fields.magnitude_bits
    limits, sign = [], fields.signs - 1
    for layer, width in enumerate(widths):
        # A layer's limit is where the one above it ends.
        limit = int(whole * (1 - 2**-16) * widths[layer - 1] / width) if width else 0
        holds = 0 < limit < whole and answer(layer, limit, sign) == (-1) ** sign * real(limit) * real(width)
        limits.append(limit * bool(holds))
    return Ziggurat(
        fields, np.array([*widths, *(-each for each in widths if sign)], real), np.array(limits, f"u{dtype.bytes}")
    )
