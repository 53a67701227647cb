"""Anything that can be gone through by position: how many items it has, and the item at each."""

from __future__ import annotations

import operator
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Sequence, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array, DynamicValueError, Helper
from fuseir.frontend.library.limits import POSITIVE_STEP
from fuseir.frontend.model.adapted import Adapted
from fuseir.frontend.model.budget import ITEM, Unrolling
from fuseir.frontend.model.dynamic_items import dynamic_items
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, in_python
from fuseir.frontend.model.values import Opaque, Range, Span, as_index, parts
from fuseir.frontend.regions import dynamic_lists
from fuseir.frontend.regions.packing import is_same
from fuseir.ir.sizes import ZERO, Size, ceil_div, size

MOST_TRIPS_TO_FIX = 128  # each other number of trips then needs a variant of its own
_MOST_CONSTANT_TRIPS = 1024
_MOST_ITEMS = 100_000
_SMALLEST_SET = 8  # PySet_MINSIZE


class CannotUnrollError(IrregularError):
    """There are too many items to take one by one, or their number is not known."""


@dataclass(frozen=True)
class Unrolled:
    """Items that only Python can pick from. Their number is asked before each trip, since a trip may change it."""

    count: Callable[[], int]
    at: Callable[[int], Any]

    def length(self, trace: object) -> Size:
        return size(self.count())

    def nth(self, position: Size) -> Any:
        assert position.constant is not None
        return self.at(position.constant)


Items = Span | Unrolled


def counted(length: Size, nth: Callable[[Size], Any]) -> Span:
    return Span(ZERO, length, 1, nth)


def mapped(ev: Evaluation, items: Items, function: Callable[[Any, Any], Any]) -> Items:
    """`function(position, item)` for each item, called as that item is taken."""
    if isinstance(items, Span):
        return counted(items.trips, lambda at: function(ev.trace.number(at), items.nth(at)))
    return Unrolled(items.count, lambda at: function(at, items.at(at)))


def items_of(ev: Evaluation, sequence: Any) -> Items:
    """Each item is read on its own trip, since an earlier trip may have written it."""
    trace = ev.trace
    if isinstance(sequence, Items):
        return sequence
    if isinstance(sequence, (range, Range)) and not _is_short_and_huge(sequence):
        return _of_range(ev, sequence)
    if isinstance(sequence, Array):
        return counted(sequence.length(), lambda at: sequence[trace.number(at)])
    if isinstance(sequence, Adapted):
        return items_of(ev, sequence.items())
    if isinstance(sequence, list):
        return _of_list(ev, sequence)
    if isinstance(sequence, Helper) and hasattr(sequence, "as_array"):
        return counted(sequence.as_array().length(), lambda at: sequence.as_array()[trace.number(at)])
    if isinstance(sequence, (Opaque, Helper)):
        what = sequence.describe() if isinstance(sequence, Opaque) else "this object"
        raise UnsupportedError(f"a loop over {what} cannot be compiled")
    if id(sequence) in ev.outside.sets:
        return items_of(ev, tuple(ev.outside.sets[id(sequence)]))
    if isinstance(sequence, set) and len(sequence) > 1 and not all(map(_has_its_own_slot, sequence)):
        raise UnsupportedError("a loop over a set cannot be compiled, since its order may vary")
    if isinstance(sequence, (dict, set, KeysView, ValuesView, ItemsView)):
        return _of_keyed(sequence)
    fixed = sequence if isinstance(sequence, tuple) else in_python(tuple, sequence)
    return Unrolled(fixed.__len__, fixed.__getitem__)


def _has_its_own_slot(item: Any) -> bool:
    """In any set, however it was built. Such items come in rising order."""
    return type(item) is int and 0 <= item < _SMALLEST_SET


def _is_huge(numbers: range | Range) -> bool:
    return any(type(bound) is int and not -(2**63) <= bound < 2**63 for bound in (numbers.start, numbers.stop))


def _is_short_and_huge(numbers: range | Range) -> bool:
    return isinstance(numbers, range) and _is_huge(numbers) and not numbers[_MOST_CONSTANT_TRIPS:]


def _of_range(ev: Evaluation, numbers: range | Range) -> Span:
    trace = ev.trace
    if _is_huge(numbers):
        raise UnsupportedError("a range past 64 bits cannot be compiled")
    first, stop = trace.size(numbers.start), trace.size(numbers.stop)
    is_independent = isinstance(numbers, Range) and numbers.is_independent
    try:
        return Span(first, stop, operator.index(numbers.step), trace.number, is_independent)
    except DynamicValueError:
        step = trace.size(numbers.step)
        ev.graph.require([step - 1], "ValueError", POSITIVE_STEP)
        return counted(ceil_div(stop - first, step), lambda at: trace.number(first + at * step))


def _of_list(ev: Evaluation, items: list[Any]) -> Items:
    def count() -> int:
        if dynamic_items(items):
            raise IrregularError("a list cannot take a run-time length while a loop goes through it")
        if len(items) > _MOST_ITEMS:
            raise CannotUnrollError(f"this list has grown past {_MOST_ITEMS} items")
        return len(items)

    def nth(at: Size) -> Any:
        return dynamic_lists.get_item(ev, _unresized(items, length), ev.trace.number(at))

    if not (listed := dynamic_items(items)):
        return Unrolled(count, items.__getitem__)
    length = listed.state["count"]
    return counted(ev.trace.size(length), nth)


def _unresized(items: list[Any], length: Any) -> Any:
    if not (listed := dynamic_items(items)) or not is_same(listed.state["count"], length):
        raise UnsupportedError("a loop that changes the length of the list that it goes through cannot be compiled")
    return listed


@contextmanager
def keeping_lengths(sequences: Sequence[Any]) -> Iterator[None]:
    """For a loop. Its trips are counted beforehand if it goes through a list of run-time length."""
    lengths = [(each, listed.state["count"]) for each in sequences if (listed := dynamic_items(each))]
    yield
    for items, length in lengths:
        _unresized(items, length)


def _of_keyed(view: Any) -> Unrolled:
    """A dict, one of its views, or a set."""
    owner: Any = getattr(view, "mapping", view)
    keys = list(owner)

    def count() -> int:
        if list(owner) != keys:
            raise UnsupportedError("a loop that changes the keys that it goes through cannot be compiled")
        return len(keys)

    if isinstance(view, ItemsView):
        return Unrolled(count, lambda at: (keys[at], owner[keys[at]]))
    if isinstance(view, ValuesView):
        return Unrolled(count, lambda at: owner[keys[at]])
    return Unrolled(count, keys.__getitem__)


def one_by_one(ev: Evaluation, items: Items, indices: Iterable[str] = ()) -> Iterator[Callable[[], Any]]:
    """For each item in turn, what takes it. A guard fixes their number. `indices` are the loop's variables."""
    unrolling = Unrolling(ev.meter)
    if isinstance(items, Unrolled):
        position = 0
        while position < items.count():
            ev.meter.spend(ITEM)
            yield partial(items.at, position)
            position += 1
            unrolling.after_trip(items.count() - position, indices, is_over_items=True)
        return
    trips = ev.graph.normal(items.trips)
    try:
        count = ev.trace.hint(trips) or ev.trace.fix(trips)
    except DynamicValueError:
        raise CannotUnrollError("the number of items is known only at run time") from None
    if count > (MOST_TRIPS_TO_FIX if trips.constant is None else _MOST_CONSTANT_TRIPS):
        raise CannotUnrollError(f"this would have to be unrolled {count} times")
    for position in range(ev.trace.fix(trips)):
        yield partial(items.nth, size(position))
        unrolling.after_trip(count - 1 - position, indices, is_over_items=False)


def backwards(items: Items) -> Items:
    if isinstance(items, Span):
        last = items.start + (items.trips - 1) * items.step
        return Span(last, items.start - (1 if items.step > 0 else -1), -items.step, items.at)
    count = items.count()

    def at(position: int) -> Any:
        if count - position > items.count():
            raise UnsupportedError("a loop that goes backwards through a list, and outruns its end, cannot be compiled")
        return items.at(count - 1 - position)

    def unchanged_count() -> int:
        items.count()  # refuses a dict whose keys have changed
        return count

    return Unrolled(unchanged_count, at)


def crossed(ev: Evaluation, ranges: Sequence[range | Range]) -> Span:
    """As `itertools.product`."""
    spans = [_of_range(ev, each) for each in ranges]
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


def make_range(ev: Evaluation, *bounds: Any) -> Any:
    bounds = tuple(ev.trace.number(ev.trace.size(as_index(each))) for each in bounds)
    if all(type(each) is int for each in bounds) or not 1 <= len(bounds) <= 3:
        return in_python(range, *bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    made = Range(start, stop, step)
    if type(made.step) is int:
        in_python(range, 0, 0, *parts(made)[2:])  # raises for a step of 0
    return made
