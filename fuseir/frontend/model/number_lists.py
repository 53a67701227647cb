"""Lists of Python numbers from outside, flat or nested, that are passed to compiled code as one array."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

_MOST_AXES = 8


def levels_of(items: list[Any]) -> tuple[type, ...]:
    """The type of its first item, of that one's first, and so on down to an int or a float. Empty if there is none."""
    first: Any = items
    levels: list[type] = []
    while type(first) in (list, tuple) and first and len(levels) < _MOST_AXES:
        levels.append(type(first := first[0]))
    return tuple(levels) if type(first) in (int, float) else ()


def as_array(items: list[Any], levels: tuple[type, ...]) -> np.ndarray[Any, Any] | None:
    """None unless it is rectangular, has just one type on each level, and its numbers fit in 64 bits."""
    shape = [len(items)]
    for holder in levels[:-1]:
        if set(map(type, items)) != {holder} or len(lengths := set(map(len, items))) > 1:
            return None
        items = list(chain.from_iterable(items))
        shape += lengths
    if set(map(type, items)) != {levels[-1]}:
        return None
    try:
        return np.fromiter(items, levels[-1], len(items)).reshape(shape)
    except OverflowError:
        return None
