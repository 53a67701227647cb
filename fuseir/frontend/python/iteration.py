"""What a `for` goes through: anything iterable, as a span of positions and the item at each."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, ItemsView, Iterator, Sequence, ValuesView
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, DynamicValueError, Helper
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, in_python
from fuseir.frontend.model.values import Choice, Instance, Opaque, Range, Span, Stream, as_index, dynamic_items, parts
from fuseir.frontend.python import objects
from fuseir.frontend.regions import branches, dynamic_lists
from fuseir.frontend.syntax.source import Definition
from fuseir.ir.sizes import ZERO, Size, ceil_div, size

MOST_TRIPS_TO_FIX = 128  # each other number of trips then needs a variant of its own
_MOST_CONSTANT_TRIPS = 1024
_FOR_EACH = ast.parse("def each(items, emit):\n for item in items: emit(item)").body[0]


class CannotUnrollError(IrregularError):
    """There are too many items to take one by one, or their number is not known."""


Items = Span | Sequence[Any]


def counted(length: Size, nth: Callable[[Size], Any]) -> Span:
    return Span(ZERO, length, 1, nth)


def items_of(ev: Evaluation, iterable: Any) -> Items:
    trace = ev.trace
    if isinstance(iterable, (Span, _Lazy)):
        return iterable
    if isinstance(iterable, list):
        ev.state.iterated.append((iterable, length_of(iterable)))
    if isinstance(iterable, (ItemsView, ValuesView)) and (mapping := getattr(iterable, "mapping", None)):
        keys, has_keys = list(mapping), isinstance(iterable, ItemsView)
        return _Lazy(len(keys), lambda at: (keys[at], mapping[keys[at]]) if has_keys else mapping[keys[at]])
    if isinstance(iterable, (range, Range)):
        start, stop, step = iterable.start, iterable.stop, iterable.step
        try:
            return Span(trace.size(start), trace.size(stop), operator.index(step), trace.number)
        except DynamicValueError:
            first, stride = trace.size(start), trace.size(step)
            ev.graph.require([stride - 1], "ValueError", "compiled code needs a run-time step to be positive")
            return counted(ceil_div(trace.size(stop) - first, stride), lambda at: trace.number(first + at * stride))
    if isinstance(iterable, Helper) and hasattr(iterable, "as_array"):
        # Each item is read on its own trip, since an earlier trip may have written it.
        return counted(iterable.as_array().length(), lambda at: iterable.as_array()[trace.number(at)])
    if isinstance(iterable, Array):
        return counted(iterable.length(), lambda at: iterable[trace.number(at)])
    if listed := dynamic_items(iterable):
        return counted(
            trace.size(listed.state["count"]), lambda at: dynamic_lists.get_item(ev, listed, trace.number(at))
        )
    if isinstance(iterable, Stream):
        if not iterable.items:
            ev.state.generators_run_ahead += 1
            return items_of(ev, ev.call(list, iterable))
        return items_of(ev, _consume(ev, iterable).items())  # type: ignore[misc]
    if isinstance(iterable, Instance) or ev.defines(iterable, "__iter__"):
        return items_of(ev, objects.call_method(ev, iterable, "__iter__"))
    if isinstance(iterable, (Opaque, Helper)):
        what = iterable.describe() if isinstance(iterable, Opaque) else "this object"
        raise UnsupportedError(f"a loop over {what} cannot be compiled")
    if isinstance(iterable, set) and len(iterable) > 1:
        raise UnsupportedError("a loop over a set cannot be compiled, since its order may vary")
    return iterable if isinstance(iterable, (list, tuple)) else list(in_python(iter, iterable))


def length_of(items: list[Any]) -> Any:
    listed = dynamic_items(items)
    return listed.state["count"] if listed else len(items)


def _consume(ev: Evaluation, stream: Stream) -> Stream:
    if stream.scope is not ev.graph.scopes[-1]:
        raise UnsupportedError("an iterator that is used twice, or made outside the loop or branch that uses it")
    stream.scope = None
    return stream


def one_by_one(ev: Evaluation, items: Items) -> Iterator[Any]:
    """Each item in turn. A guard fixes their number."""
    if not isinstance(items, Span):
        return iter(items)
    trips = ev.graph.normal(items.trips)
    try:
        count = ev.trace.hint(trips) or ev.trace.fix(trips)
    except DynamicValueError:
        raise CannotUnrollError("the number of items is known only at run time") from None
    if count > (MOST_TRIPS_TO_FIX if trips.constant is None else _MOST_CONSTANT_TRIPS):
        raise CannotUnrollError(f"this would have to be unrolled {count} times")
    return (items.nth(size(position)) for position in range(ev.trace.fix(trips)))


def unpack(ev: Evaluation, iterable: Any) -> list[Any]:
    if type(iterable) is tuple:
        return list(iterable)
    if isinstance(iterable, Stream) and iterable.push:
        collected: list[Any] = []
        with ev.state.unrolling():
            for_each(ev, iterable, collected.append)
        return collected
    return list(one_by_one(ev, items_of(ev, iterable)))


def for_each(ev: Evaluation, iterable: Any, emit: Any) -> None:
    """Pass each item to a callable, in a loop region if their number is not known."""
    with ev.state.holding(emit):
        _emit_each(ev, iterable, emit)


def _emit_each(ev: Evaluation, iterable: Any, emit: Any) -> None:
    if isinstance(iterable, Stream) and iterable.push:
        _consume(ev, iterable).push(emit)  # type: ignore[misc]
    elif isinstance(iterable, Choice):
        branches.split(ev, iterable, lambda option: for_each(ev, option, emit))
    elif isinstance(items := items_of(ev, iterable), Span):
        assert isinstance(_FOR_EACH, ast.FunctionDef)
        definition = Definition(_FOR_EACH, ev.frame.definition.file, place=ev.graph.location)
        ev.call(ev.close_over(definition), Stream(ev.graph.scopes[-1], [iterable], lambda: items), emit)
    else:
        for item in items:
            ev.call(emit, item)


def stream(ev: Evaluation, sources: Sequence[Any], items: Callable[[], Items]) -> Stream:
    return Stream(ev.graph.scopes[-1], sources, items)


def zipped(ev: Evaluation, iterables: Sequence[Any], strict: bool) -> Items:
    columns = [items_of(ev, each) for each in iterables]
    spans = [each for each in columns if isinstance(each, Span)]
    if not columns:
        return []
    lengths = [each.length(ev.trace) if isinstance(each, Span) else size(len(each)) for each in columns]
    length = lengths[0]
    for other in lengths[1:]:
        if strict:
            ev.trace.ensure_equal(length, other, "zip() arguments have lengths {} and {}")
        length = ev.trace.least(length, other)
    if len(spans) == len(columns):
        return counted(length, lambda at: tuple(each.nth(at) for each in spans))
    count = ev.trace.fix(length)
    # The items are taken trip by trip, since a trip may write to what a later one reads.
    return _Lazy(count, lambda at: tuple(c.nth(size(at)) if isinstance(c, Span) else c[at] for c in columns))


class _Lazy(Sequence[Any]):
    def __init__(self, count: int, item: Callable[[int], Any]) -> None:
        self._count, self._item = count, item

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(self._count))

    def __getitem__(self, at: Any) -> Any:
        return self._item(range(self._count)[at])


def enumerated(ev: Evaluation, iterable: Any, start: Any) -> Items:
    items = items_of(ev, iterable)
    if isinstance(items, Span):
        first = ev.trace.size(start)
        return counted(items.trips, lambda at: (ev.trace.number(first + at), items.nth(at)))
    return _Lazy(len(items), lambda at: (in_python(operator.add, start, at), items[at]))


def backwards(ev: Evaluation, iterable: Any) -> Items:
    items = items_of(ev, iterable)
    if not isinstance(items, Span):
        return _Lazy(len(items), lambda at: items[len(items) - 1 - at])
    last = items.start + (items.trips - 1) * items.step
    return Span(last, items.start - (1 if items.step > 0 else -1), -items.step, items.at)


def crossed(ev: Evaluation, iterables: Sequence[Any]) -> Items:
    """As `itertools.product`."""
    columns = [items_of(ev, each) for each in iterables]
    if all(isinstance(each, (range, Range)) for each in iterables):
        spans = [each for each in columns if isinstance(each, Span)]
        lengths, total = [each.length(ev.trace) for each in spans], size(1)
        for length in lengths:
            total *= length

        def nth(at: Size) -> tuple[Any, ...]:
            item = []
            for span, length in zip(spans[::-1], lengths[::-1], strict=True):
                item.append(span.nth(at % length))
                at //= length
            return tuple(item[::-1])

        return counted(total, nth)
    combined: list[tuple[Any, ...]] = [()]
    for column in [list(one_by_one(ev, each)) for each in columns]:
        combined = [(*head, item) for head in combined for item in column]
    return combined


def make_range(ev: Evaluation, *bounds: Any) -> Any:
    bounds = tuple(ev.trace.number(ev.trace.size(as_index(each))) for each in bounds)
    if all(type(each) is int for each in bounds) or not 1 <= len(bounds) <= 3:
        return in_python(range, *bounds)
    made = Range(*(0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if type(made.step) is int:
        in_python(range, 0, 0, *parts(made)[2:])  # raises for a step of 0
    return made
