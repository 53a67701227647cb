"""Functions of NumPy and Python, written as the loops that they stand for. The evaluator traces these instead.

The generators take iterators, and ask them for items in the order in which CPython does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import HOOK, Builtin, Closure
from fuseir.frontend.python import iteration
from fuseir.frontend.syntax.source import definition_of

Test = Callable[[Any], Any]


def call(ev: Evaluation, substitute: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """What goes wrong in a substitute is shown at the place of its call."""
    assert isinstance(substitute, FunctionType)
    definition = definition_of(substitute.__code__, substitute.__globals__).at(ev.graph.location)
    return ev.call(Closure(ev.call, definition, substitute, ev.outside.known(substitute)), *args, **kwargs)


def generator(ev: Evaluation, substitute: Callable[..., Iterator[Any]], *args: Any) -> iteration.Generator:
    """Its source is read only if it has to run, as that of `zip` seldom does."""
    assert isinstance(substitute, FunctionType)
    function = Closure(ev.call, None, substitute, ev.outside.known(substitute))
    made = iteration.generator(ev, function, dict(zip(substitute.__code__.co_varnames, args, strict=False)))
    made.is_substitute = True
    return made


def _traced(implementation: Callable[..., Any]) -> Callable[[Any], Any]:
    def function(iterator: Any) -> Any:
        raise TypeError("only the evaluator can call this")

    vars(function)[HOOK] = lambda trace, call, iterator: call(Builtin(implementation), iterator)
    return function


_advance, _current = _traced(iteration.advance), _traced(iteration.current)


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


def first_types(function: Callable[..., Any], arrays: Sequence[Any]) -> list[Any]:
    """`np.vectorize` finds them by a call of its own, on NumPy's scalars."""
    for array in arrays:
        if array.size == 0:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
    return [np.asarray(each).dtype for each in function(*[array.flat[0] for array in arrays])]


def vectorized(function: Callable[..., Any], arrays: Sequence[Any], dtypes: Sequence[Any]) -> Any:
    spread = np.broadcast_arrays(*arrays)
    shape, columns = spread[0].shape, [each.flatten() for each in spread]
    results = [np.empty(len(columns[0]), dtype) for dtype in dtypes]
    for at in range(len(columns[0])):
        for result, item in zip(results, function(*[column[at].item() for column in columns]), strict=True):
            result[at] = item
    shaped = [each.reshape(shape) for each in results]
    return shaped[0] if len(shaped) == 1 else tuple(shaped)


def ndenumerate(arr: Any) -> Any:
    array = np.asarray(arr)
    return zip(np.ndindex(array.shape), array.flat, strict=False)


def zip_(strict: bool, first: Iterator[Any], others: Sequence[Iterator[Any]]) -> Iterator[Any]:
    for item in first:
        row: tuple[Any, ...] = (item,)
        for other in others:
            if not _advance(other):
                if strict:
                    raise ValueError("an argument of zip() is shorter than the first")
                return
            row += (_current(other),)
        yield row
    for other in others if strict else ():
        if _advance(other):
            raise ValueError("an argument of zip() is longer than the first")


def zip_longest(fill: Any, sources: Sequence[Iterator[Any]]) -> Iterator[Any]:
    while True:
        row: tuple[Any, ...] = ()
        has_any = False
        for source in sources:
            found = _advance(source)
            row += (_current(source) if found else fill,)
            has_any |= found
        if not has_any:
            return
        yield row


def enumerate_(position: int, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        yield position, item
        position += 1


def map_(function: Test, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        yield function(item)


def filter_(test: Test, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        if test(item):
            yield item


def filterfalse(test: Test, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        if not test(item):
            yield item


def takewhile(test: Test, items: Iterator[Any]) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


def dropwhile(test: Test, items: Iterator[Any]) -> Iterator[Any]:
    is_dropping = True
    for item in items:
        if is_dropping and not test(item):
            is_dropping = False
        if not is_dropping:
            yield item


def compress(pairs: Iterator[Any]) -> Iterator[Any]:
    for item, is_selected in pairs:
        if is_selected:
            yield item


def chain(iterables: Any) -> Iterator[Any]:
    for iterable in iterables:
        yield from iterable


def islice(start: int, stop: int | None, step: int, numbered: Iterator[Any]) -> Iterator[Any]:
    needed = None if stop is None else max(start, stop)
    if needed is None or needed > 0:
        for at, item in numbered:
            if at >= start and (at - start) % step == 0:
                yield item
            if needed is not None and at + 1 >= needed:
                return


def count(value: Any, step: Any) -> Iterator[Any]:
    while True:
        yield value
        value = value + step


def pairwise(items: Iterator[Any]) -> Iterator[Any]:
    previous: Any
    for at, item in enumerate(items):
        if at > 0:
            yield previous, item  # noqa: F821
        previous = item


def accumulate(function: Any, initial: Any, items: Iterator[Any]) -> Iterator[Any]:
    if initial is not None:
        total = initial
        yield total
    for at, item in enumerate(items):
        total = item if initial is None and at == 0 else function(total, item)
        yield total
