"""The functions that make iterators: `zip`, `map`, `itertools` and their kin.

A generator in `substitutes` defines each. Where its items follow from their positions, that is said here too.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import DynamicValueError, Helper
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.values import UNBOUND, Builtin, Closure, Instance, Range, Span, Stream, kind_of
from fuseir.frontend.python import iteration, operators, sequences, substitutes
from fuseir.frontend.python.iteration import Cursor, Generator, iterate
from fuseir.frontend.python.sequences import Items, Unrolled, counted
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax import generators
from fuseir.ir.sizes import Size, ceil_div, size

_ENDLESS = 2**62  # no loop makes as many trips
_MOST_COMBINATIONS = 100_000
_ADD = Builtin(lambda ev, a, b: operators.binary(ev, "add", a, b))


def _positional(made: Generator, sources: Sequence[Any], items: Callable[..., Items | None]) -> Generator:
    made.sources, made.by_position = sources, items
    return made


def _applying(ev: Evaluation, made: Generator, function: Any, source: Any) -> Generator:
    def apply(_: Any, item: Any) -> Any:
        with ev.state.holding(made), iteration.refusing_stop_iteration(ev):
            return ev.call(function, item)

    made.runs_code = True
    return _positional(made, [source], lambda items: sequences.mapped(ev, items, apply))


def generator_expression(ev: Evaluation, function: Closure, iterable: Any) -> Generator:
    made = ev.call(function, source := iterate(ev, iterable))
    element = generators.element_function(function.syntax())
    return _applying(ev, made, ev.close_over(element), source) if element else made


def _iter(ev: Evaluation, iterable: Any, /) -> Any:
    stream = iterate(ev, iterable)
    return stream if isinstance(stream, Stream) else iteration.track(ev, stream)


def _next(ev: Evaluation, stream: Any, default: Any = UNBOUND, /) -> Any:
    def exhausted() -> Any:
        if default is UNBOUND:
            raise ProgramError(StopIteration())
        return default

    if not isinstance(stream, (Cursor, Generator)):
        raise UnsupportedError("next() of an iterator that was made elsewhere cannot be compiled")
    with ev.state.holding((stream, default)):
        return branches.branch(ev, iteration.advance(ev, stream), lambda: iteration.current(ev, stream), exhausted)


def _reversed(ev: Evaluation, sequence: Any, /) -> Any:
    if isinstance(sequence, Instance) or ev.defines(sequence, "__reversed__"):
        return ev.call_method(sequence, "__reversed__")
    if isinstance(sequence, (Stream, Helper, set, frozenset)):
        raise ProgramError(TypeError("the argument of reversed() must be a sequence"), is_certain=False)
    items = sequences.backwards(sequences.items_of(ev, sequence))
    return iteration.cursor(ev, sequence, items)


def _zip(ev: Evaluation, *iterables: Any, strict: Any = False) -> Any:
    sources, is_strict = [iterate(ev, each) for each in iterables], bool(strict)
    if not sources:
        return iterate(ev, ())
    made = substitutes.generator(ev, substitutes.zip_, is_strict, sources[0], tuple(sources[1:]))
    return _positional(made, sources, functools.partial(_zipped, ev, sources, is_strict))


def _zipped(ev: Evaluation, sources: Sequence[Any], is_strict: bool, *columns: Items) -> Items | None:
    trace = ev.trace

    def common_length() -> Size | None:
        """None if more than the last item tells that the columns differ: an error, or an item made in vain."""
        shortest = columns[0].length(trace)
        for at, column in enumerate(columns[1:], 1):
            length = column.length(trace)
            if is_strict and not trace.unify(shortest, length):
                return None
            if any(map(iteration.runs_code, sources[:at])) and not trace.decide(length - shortest):
                return None
            shortest = trace.least(shortest, length)
        return shortest

    def count() -> int:
        if (length := common_length()) is None:
            raise UnsupportedError("a loop that changes the length of a list that it zips cannot be compiled")
        return trace.fix(length)

    def nth(at: Size) -> tuple[Any, ...]:
        return tuple(column.nth(at) for column in columns)

    if (length := common_length()) is None:
        return None
    if all(isinstance(column, Span) for column in columns):
        return counted(length, nth)
    try:
        trace.fix(length)
    except DynamicValueError:
        return None
    return Unrolled(count, lambda at: nth(size(at)))


def _enumerate(ev: Evaluation, iterable: Any, start: Any = 0) -> Generator:
    source, first = iterate(ev, iterable), ev.trace.size(start)

    def numbered(position: Any, item: Any) -> tuple[Any, Any]:
        return ev.trace.number(first + ev.trace.size(position)), item

    made = substitutes.generator(ev, substitutes.enumerate_, ev.trace.number(first), source)
    is_huge = abs(first.constant or 0) > _ENDLESS
    return _positional(made, [source], lambda items: None if is_huge else sequences.mapped(ev, items, numbered))


def _map(ev: Evaluation, function: Any, iterable: Any, /, *others: Any) -> Generator:
    if others:
        return _starmap(ev, function, _zip(ev, iterable, *others))
    source = iterate(ev, iterable)
    return _applying(ev, substitutes.generator(ev, substitutes.map_, function, source), function, source)


def _starmap(ev: Evaluation, function: Any, iterable: Any, /) -> Generator:
    spread = Builtin(lambda _, function, row: ev.call(function, *iteration.unpack(ev, row)))
    return _map(ev, ev.call(functools.partial, spread, function), iterable)


def _testing(substitute: Callable[..., Any], default: Any = None) -> Callable[..., Any]:
    return lambda ev, test, iterable, /: substitutes.generator(
        ev, substitute, default if test is None else test, iterate(ev, iterable)
    )


def _islice(ev: Evaluation, iterable: Any, /, *bounds: Any) -> Generator:
    trace, given = ev.trace, in_python(slice, *bounds)
    start, stop, step = (
        default if bound is None else trace.size(bound)
        for bound, default in ((given.start, size(0)), (given.stop, None), (given.step, size(1)))
    )
    assert start is not None
    assert step is not None
    nonnegative = [start, step - 1, *([] if stop is None else [stop])]
    trace.ensure(nonnegative, "ValueError", "the bounds of islice() must not be negative, nor its step zero")
    source = iterate(ev, iterable)

    def sliced(items: Items) -> Items | None:
        if iteration.runs_code(source) and (start.constant, step.constant) != (0, 1):
            return None

        def length() -> Size:
            whole = items.length(trace)
            return ceil_div((whole if stop is None else trace.least(whole, stop)) - start, step)

        if isinstance(items, Span):
            return counted(length(), lambda at: items.nth(start + at * step))
        return Unrolled(lambda: trace.fix(length()), lambda at: items.at(trace.fix(start + at * step)))

    numbers = [None if each is None else trace.number(each) for each in (start, stop, step)]
    return _positional(
        substitutes.generator(ev, substitutes.islice, *numbers, _enumerate(ev, source)), [source], sliced
    )


def _count(ev: Evaluation, start: Any = 0, step: Any = 1) -> Generator:
    kinds = [kind_of(start), kind_of(step)]
    if None in kinds:
        raise UnsupportedError("this use of itertools.count cannot be compiled")
    made = substitutes.generator(ev, substitutes.count, start, step)
    if not all(kind and kind.python_type is int for kind in kinds) or not step:
        return made
    stop = start + step * (_ENDLESS // abs(step))
    return _positional(made, [], lambda: sequences.items_of(ev, sequences.make_range(ev, start, stop, step)))


def _repeat(ev: Evaluation, object: Any, times: Any = _ENDLESS) -> Cursor:
    return iteration.cursor(ev, (object,), counted(ev.trace.size(times), lambda _: object))


def _pairwise(ev: Evaluation, iterable: Any, /) -> Generator:
    def pairs(items: Items) -> Items | None:
        if not iteration.is_unchanging(source):
            return None
        if isinstance(items, Span):
            return counted(items.trips - 1, lambda at: (items.nth(at), items.nth(at + 1)))
        return Unrolled(lambda: items.count() - 1, lambda at: (items.at(at), items.at(at + 1)))

    source = iterate(ev, iterable)
    return _positional(substitutes.generator(ev, substitutes.pairwise, source), [source], pairs)


def _accumulate(ev: Evaluation, iterable: Any, func: Any = None, *, initial: Any = None) -> Any:
    return substitutes.generator(
        ev, substitutes.accumulate, _ADD if func is None else func, initial, iterate(ev, iterable)
    )


def _compress(ev: Evaluation, data: Any, selectors: Any) -> Any:
    return substitutes.generator(ev, substitutes.compress, _zip(ev, data, selectors))


def _zip_longest(ev: Evaluation, *iterables: Any, fillvalue: Any = None) -> Any:
    return substitutes.generator(ev, substitutes.zip_longest, fillvalue, tuple(iterate(ev, each) for each in iterables))


def _rearranged(ev: Evaluation, function: Any, *args: Any, **kwargs: Any) -> Any:
    """For a function that reads its iterables whole as it is called, and only combines their items."""
    combined = in_python(tuple, itertools.islice(in_python(function, *args, **kwargs), _MOST_COMBINATIONS + 1))
    if len(combined) > _MOST_COMBINATIONS:
        raise UnsupportedError(f"more than {_MOST_COMBINATIONS} combinations cannot be compiled")
    return iterate(ev, combined)


def _combining(function: Any) -> Callable[..., Any]:
    return lambda ev, iterable, *r, **named: _rearranged(ev, function, iteration.unpack(ev, iterable), *r, **named)


def _product(ev: Evaluation, *iterables: Any, repeat: Any = 1) -> Any:
    times = in_python(operator.index, repeat)
    if times >= 0 and all(isinstance(each, (range, Range)) for each in iterables):
        return iteration.cursor(ev, None, sequences.crossed(ev, iterables * times))
    columns = [iteration.unpack(ev, each) for each in iterables] if times else []
    return _rearranged(ev, itertools.product, *columns, repeat=times)


def _ndindex(ev: Evaluation, *shape: Any) -> Any:
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    ev.trace.ensure(map(ev.trace.size, shape), "ValueError", "negative dimensions are not allowed")
    return _product(ev, *(sequences.make_range(ev, extent) for extent in shape))


IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {
    iter: _iter,
    next: _next,
    reversed: _reversed,
    zip: _zip,
    enumerate: _enumerate,
    map: _map,
    filter: _testing(substitutes.filter_, bool),
    itertools.filterfalse: _testing(substitutes.filterfalse, bool),
    itertools.takewhile: _testing(substitutes.takewhile),
    itertools.dropwhile: _testing(substitutes.dropwhile),
    itertools.starmap: _starmap,
    itertools.islice: _islice,
    itertools.count: _count,
    itertools.repeat: _repeat,
    itertools.pairwise: _pairwise,
    itertools.accumulate: _accumulate,
    itertools.compress: _compress,
    itertools.zip_longest: _zip_longest,
    itertools.chain: lambda ev, *iterables: substitutes.generator(ev, substitutes.chain, iterables),
    itertools.product: _product,
    itertools.combinations: _combining(itertools.combinations),
    itertools.combinations_with_replacement: _combining(itertools.combinations_with_replacement),
    itertools.permutations: _combining(itertools.permutations),
    np.ndindex: _ndindex,
    np.ndenumerate: lambda ev, arr: substitutes.call(ev, substitutes.ndenumerate, arr),
}
