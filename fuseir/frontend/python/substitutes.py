"""Functions of NumPy and Python, written as the loops that they stand for. The evaluator traces these instead."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    others = lines.shape[:-1]
    if 0 in others:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    first = np.asarray(func1d(lines[(0,) * len(others)], *args, **kwargs))
    results = np.empty(others + first.shape, first.dtype)
    results[(0,) * len(others)] = first
    for count, at in enumerate(np.ndindex(others)):
        if count:
            results[at] = func1d(lines[at], *args, **kwargs)
    before = axis % lines.ndim
    return results.transpose([*range(before), *range(len(others), results.ndim), *range(before, len(others))])


def ndenumerate(arr: Any) -> Any:
    array = np.asarray(arr)
    return zip(np.ndindex(array.shape), array.flat, strict=False)


def count(start: int = 0, step: int = 1) -> Any:
    return iter(range(start, start + step * (2**62 // abs(step)), step))


def pairwise(iterable: Any) -> Any:
    items = iterable if isinstance(iterable, np.ndarray) else list(iterable)
    return zip(items[:-1], items[1:], strict=False)  # noqa: RUF007


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    total, totals = initial, [] if initial is None else [initial]
    for item in iterable:
        total = item if total is None else total + item if func is None else func(total, item)
        totals.append(total)
    return iter(totals)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    np.apply_along_axis: apply_along_axis,
    np.ndenumerate: ndenumerate,
    itertools.count: count,
    itertools.pairwise: pairwise,
    itertools.accumulate: accumulate,
}
