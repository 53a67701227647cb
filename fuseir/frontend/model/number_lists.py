"""Lists of Python numbers from outside, flat or nested, that are passed to compiled code as one array."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

_MOST_AXES = 8


def item_type(items: list[Any]) -> type | None:
    """That of its first number, if it is int or float."""
    first: Any = items
    for _ in range(_MOST_AXES):
        first = first[0] if type(first) in (list, tuple) and first else first
    return type(first) if type(first) in (int, float) else None


def as_array(items: list[Any], kind: type) -> np.ndarray[Any, Any] | None:
    """None unless it is rectangular, and all its numbers are of this kind and fit in 64 bits."""
    shape = [len(items)]
    while (types := set(map(type, items))) != {kind}:
        if not types or not types <= {list, tuple} or len(shape) == _MOST_AXES:
            return None
        if len(lengths := set(map(len, items))) > 1:
            return None
        items = list(chain.from_iterable(items))
        shape += lengths
    try:
        return np.fromiter(items, kind, len(items)).reshape(shape)
    except OverflowError:
        return None
