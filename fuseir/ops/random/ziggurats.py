"""The tables of `Generator.standard_normal`, which NumPy does not export. They are read off its answers to chosen bits.

The lowest byte of a draw picks a layer, the next bit is the sign, and the bits above it are a magnitude. If that is
below the layer's limit, as it nearly always is, the result is the magnitude times the layer's width.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fuseir.ir.types import DType
from fuseir.ops.random.states import Array, layout_of, view_of

LAYERS = 256
_SIGN_BIT, MAGNITUDE_SHIFT = 8, 9
MAGNITUDE_BITS = {DType.F64: 52, DType.F32: 23}


class Ziggurat(NamedTuple):
    widths: Array  # by layer and sign, so the second half is negative
    limits: Array  # no higher than NumPy's, and 0 for a layer that does not behave as described


@functools.cache
def ziggurat(dtype: DType) -> Ziggurat | None:
    if not (layout := layout_of("SFC64")):
        return None
    generator = np.random.Generator(np.random.SFC64(0))
    state = view_of.__wrapped__(generator.bit_generator).view(np.uint64)
    first, real = layout.places["words"] // 8, dtype.numpy.type

    def answer(layer: int, magnitude: int, sign: int = 0) -> float | None:
        """None if it takes more than one draw. The next draw of SFC64 is the sum of its words, and the last counts."""
        state[...] = 0
        state[first] = magnitude << MAGNITUDE_SHIFT | sign << _SIGN_BIT | layer
        found = generator.standard_normal(dtype=real)
        is_half_left = dtype is DType.F64 or state[layout.places["half"] // 8] & 1
        return found if state[first + 3] == 1 and is_half_left else None

    widths, whole = [answer(layer, 1) or 0.0 for layer in range(LAYERS)], 2 ** MAGNITUDE_BITS[dtype]
    limits = []
    for layer, width in enumerate(widths):
        # A layer's limit is where the one above it ends.
        limit = int(whole * (1 - 2**-16) * widths[layer - 1] / width) if width else 0
        holds = 0 < limit < whole and answer(layer, limit, sign=1) == -real(limit) * real(width)
        limits.append(limit * bool(holds))
    return Ziggurat(np.array([*widths, *(-each for each in widths)], real), np.array(limits, f"u{dtype.bytes}"))
