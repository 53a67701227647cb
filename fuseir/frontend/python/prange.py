"""`prange`: a `range` whose loop is promised to have independent trips."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from fuseir.frontend.model.values import HOOK, Range

_SHORTEST = 8  # a loop of constant length that is no longer is unrolled


def prange(*bounds: int) -> range:
    """`range`, with the promise that no trip of the loop touches an array element that another trip writes."""
    return range(*bounds)


def traced_prange(call: Callable[..., Any], *bounds: Any) -> Any:
    made = call(range, *bounds)
    if isinstance(made, range) and (not made[_SHORTEST:] or max(abs(made.start), abs(made.stop)) >= 2**63):
        return made
    return Range(made.start, made.stop, made.step, is_independent=True)


setattr(prange, HOOK, lambda trace, call, *bounds: traced_prange(call, *bounds))


def is_numbas_prange(function: Any) -> bool:
    numba = sys.modules.get("numba")
    return numba is not None and function is vars(numba).get("prange", prange)
