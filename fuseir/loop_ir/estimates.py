"""Guesses at sizes, for choices that affect only speed."""

from __future__ import annotations

from fuseir.ir.sizes import Size

# Schedules take a symbolic size for this much. No size of an actual call is used, so one
# compilation serves all sizes, and a result never depends on which call came first.
TYPICAL_SIZE = 256


def estimate(size: Size) -> int:
    if size.constant is not None:
        return size.constant
    return max(TYPICAL_SIZE // 2, abs(size.evaluate(dict.fromkeys(size.symbols, TYPICAL_SIZE))))
