"""Iterators. Each item is made when its consumer asks for it, as in Python.

There are two kinds: a cursor in a sequence, and a generator. A generator is consumed from the inside: its own loops
run, and each `yield` calls the consumer. Most iterators are used once, and are then *spent* at no cost. Any other is
*tracked*: its position is state, which regions carry like a variable.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, ProgramError, SpentIteratorError
from fuseir.frontend.model.values import (
    DEAD,
    RUNNING,
    Builtin,
    Choice,
    Closure,
    Frame,
    Instance,
    Missing,
    Opaque,
    Operations,
    Range,
    Span,
    Stream,
)
from fuseir.frontend.python import sequences
from fuseir.frontend.python.sequences import Items, Unrolled
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax import generators
from fuseir.frontend.syntax.generators import EMIT, PAUSED_AT, STARTED, TRACK, Use
from fuseir.frontend.syntax.source import Definition

_PAST_ANY_END = 2**62


@dataclass(eq=False)
class Consumer(Opaque):
    """What a generator passes its items to. If it `may_stop`, `take` says after each item whether it does."""

    take: Callable[[Any], Any]
    changes: Any = None  # what `take` may change, if no variable leads to it
    may_stop: bool = False
    unrolls: bool = False  # it needs the items one by one, so no loop that yields them may become a region

    def call(self, ev: Operations, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        stops = self.take(*args)
        return stops if self.may_stop else False

    def references(self) -> Iterable[Any]:
        return (self.changes,)


@dataclass(eq=False)
class Cursor(Stream):
    sequence: Any
    items: Items
    is_plain: bool  # the items are those of the sequence, in order
    state: dict[str, Any] = field(default_factory=lambda: {"taken": 0})
    # Set if only a generator's own loop holds it. Nothing can then tell it from a copy, so regions may merge it.
    remake: Callable[[Any], Cursor] | None = None

    def references(self) -> Iterable[Any]:
        return self.sequence, self.state

    def structure(self) -> Hashable:
        return (Cursor, isinstance(self.sequence, Array)) if self.remake else None

    def members(self) -> list[Any]:
        sequence = self.sequence
        source = [sequence] if isinstance(sequence, Array) else [sequence.start, sequence.stop, sequence.step]
        return [self.state["taken"], *source]

    def with_members(self, structure: Any, members: Sequence[Any]) -> Opaque:
        assert self.remake
        taken, *source = members
        made = self.remake(source[0] if len(source) == 1 else Range(*source))
        made.state["taken"] = taken
        return made

    def finish(self) -> None:
        """An iterator that has ended stays so, though its list may grow."""
        if isinstance(self.sequence, list):
            self.state["taken"] = _PAST_ANY_END


@dataclass(eq=False)
class Generator(Stream):
    frame: Frame
    # Some give one item for each position in their sources. A single loop then serves any pipeline of those.
    sources: Sequence[Stream] = ()
    by_position: Callable[..., Items | None] | None = None  # takes the items of each source
    runs_code: bool = False  # of the program, to make an item
    is_substitute: bool = False  # its errors are shown at `site`
    is_running: bool = False
    latest: Any = DEAD  # the item that `advance` found

    def references(self) -> Iterable[Any]:
        return self.frame, self.latest


# Making iterators


def cursor(ev: Evaluation, sequence: Any, items: Items | None = None) -> Cursor:
    """`items` are given if they are not just those of `sequence`."""
    site, is_plain = ev.graph.location, items is None
    items = items or sequences.items_of(ev, sequence)
    return Cursor(site, ev.graph.scopes[-1], site in ev.precautions.tracked_iterators, sequence, items, is_plain)


def generator(ev: Evaluation, function: Closure, arguments: dict[str, Any]) -> Generator:
    # The frame gets its real code each time it runs, since that depends on the consumer.
    site, frame = ev.graph.location, Frame(function, _EACH, arguments)
    frame.variables |= RUNNING | {STARTED: False, PAUSED_AT: 0, EMIT: DEAD, TRACK: _TRACK}
    return Generator(site, ev.graph.scopes[-1], site in ev.precautions.tracked_iterators, frame)


def iterate(ev: Evaluation, iterable: Any) -> Any:
    """As `iter`. A choice stays one, until it is consumed."""
    iterable = past_own_iter(ev, iterable)
    return iterable if isinstance(iterable, (Stream, Choice)) else cursor(ev, iterable)


def past_own_iter(ev: Evaluation, iterable: Any) -> Any:
    """What the `__iter__` of a class of the program's gives. Any other value is left as it is."""
    if not (isinstance(iterable, Instance) or ev.defines(iterable, "__iter__")):
        return iterable
    if not isinstance(stream := ev.call_method(iterable, "__iter__"), Stream):
        raise UnsupportedError("an iterator with a `__next__` of its own cannot be compiled")
    return stream


def track(ev: Evaluation, iterable: Any) -> Stream:
    stream = iterate(ev, iterable)
    if not isinstance(stream, Stream):
        raise UnsupportedError(f"an iterator over {stream.describe()} cannot be compiled")
    _require_unspent(stream)
    stream.is_tracked = True
    return stream


def _track_for_loop(ev: Evaluation, iterable: Any) -> Any:
    stream = track(ev, iterable)
    if isinstance(stream, Cursor) and isinstance(iterable, (range, Range, Array)):
        stream.remake = partial(_track_for_loop, ev)
    return stream


_TRACK = Builtin(_track_for_loop)


def _require_unspent(stream: Stream) -> None:
    if stream.scope is None:
        raise SpentIteratorError("a second use of this iterator cannot be compiled", stream.site)


def _is_fresh(ev: Evaluation, stream: Any) -> bool:
    return isinstance(stream, Stream) and not stream.is_tracked and stream.scope is ev.graph.scopes[-1]


def _spend(stream: Stream) -> None:
    _require_unspent(stream)
    stream.scope = None


# By position


def items_of(ev: Evaluation, iterable: Any) -> Items | None:
    """All the items by position, or None if they have to come from `for_each`."""
    if not isinstance(iterable, (Stream, Choice)):
        return sequences.items_of(ev, iterable)
    used: list[Stream] = []
    if (items := _by_position(ev, iterable, used)) is not None:
        for stream in used:
            _spend(stream)
    return items


def _by_position(ev: Evaluation, stream: Any, used: list[Stream]) -> Items | None:
    if not _is_fresh(ev, stream):
        return None
    used.append(stream)
    if isinstance(stream, Cursor):
        # A list may have taken a run-time length since.
        is_list = stream.is_plain and isinstance(stream.sequence, list)
        return sequences.items_of(ev, stream.sequence) if is_list else stream.items
    if not stream.by_position:
        return None
    columns = [_by_position(ev, source, used) for source in stream.sources]
    return None if None in columns else stream.by_position(*columns)


def sequences_of(iterable: Any) -> list[Any]:
    """Those that `items_of` would pick from."""
    if isinstance(iterable, Generator):
        return [each for source in iterable.sources for each in sequences_of(source)]
    return [iterable.sequence if isinstance(iterable, Cursor) else iterable]


def runs_code(stream: Any) -> bool:
    """Whether the program could tell that an item was made and never used."""
    return isinstance(stream, Generator) and (stream.runs_code or any(map(runs_code, stream.sources)))


def is_unchanging(stream: Any) -> bool:
    """Whether taking an item twice gives the same. A row is a view, and shows any write."""
    sequence = stream.sequence if isinstance(stream, Cursor) and stream.is_plain else None
    return isinstance(sequence, (tuple, range)) or (isinstance(sequence, Array) and sequence.rank > 1)


# All the items


def for_each(ev: Evaluation, iterable: Any, consumer: Consumer) -> None:
    """Pass each item to the consumer, in a loop region if their number is not known."""
    iterable = past_own_iter(ev, iterable)
    with ev.state.holding((iterable, consumer)), sequences.keeping_lengths(sequences_of(iterable)):
        if isinstance(iterable, Choice):
            branches.split(ev, iterable, lambda option: for_each(ev, option, consumer))
        elif isinstance(items := items_of(ev, iterable), Unrolled) and not consumer.may_stop:
            for item in sequences.one_by_one(ev, items):
                consumer.take(item())
        elif items is not None:
            _run_own(ev, _EACH, consumer, items=items)
        elif isinstance(iterable, Cursor):
            _run_cursor(ev, iterable, consumer)
        else:
            _run(ev, iterable, consumer)


def unpack(ev: Evaluation, iterable: Any, most: int | None = None) -> list[Any]:
    """The items as a list of known length. An iterator is asked for no more than `most`."""
    if type(iterable) is tuple:
        return list(iterable)
    if not isinstance(iterable := past_own_iter(ev, iterable), Stream):
        return [item() for item in sequences.one_by_one(ev, sequences.items_of(ev, iterable))]
    collected: list[Any] = []

    def take(item: Any) -> bool:
        collected.append(item)
        return len(collected) == most

    for_each(ev, iterable, Consumer(take, collected, may_stop=most is not None, unrolls=True))
    return collected


def _definition(text: str) -> Definition:
    (node,) = ast.parse(text).body
    assert isinstance(node, ast.FunctionDef)
    return Definition(node, __file__)


_EACH = _definition("def each(items): yield from items")
# The consumer may take items from the same cursor, and their positions are then passed over.
_REMAINING = _definition("""
def remaining(positions, is_due, take, finish):
    for position in positions:
        if is_due(position):
            yield take(position)
    finish()
""")


def _run_own(ev: Evaluation, definition: Definition, consumer: Consumer, **arguments: Any) -> None:
    made = generator(ev, ev.close_over(definition), arguments)
    made.is_substitute = True
    _resume(ev, made, consumer, _use(consumer))


def _run_cursor(ev: Evaluation, cursor: Cursor, consumer: Consumer) -> None:
    items, state = cursor.items, cursor.state
    track(ev, cursor)

    def take(_: Evaluation, position: Any) -> Any:
        state["taken"] = position + 1
        return current(ev, cursor)

    positions: Items
    if isinstance(items, Unrolled):
        positions = Unrolled(items.count, int)
    elif _is_short_range(cursor.sequence) and type(state["taken"]) is int:
        positions = sequences.items_of(ev, tuple(range(state["taken"], ev.trace.fix(items.trips))))
    else:
        positions = Span(ev.trace.size(state["taken"]), items.trips, 1, ev.trace.number)
    is_due, finish = Builtin(lambda _, position: position >= state["taken"]), Builtin(lambda _: cursor.finish())
    _require_same_length(ev, cursor)
    _run_own(ev, _REMAINING, consumer, positions=positions, is_due=is_due, take=Builtin(take), finish=finish)
    _require_same_length(ev, cursor)


def _is_short_range(sequence: Any) -> bool:
    """Its items are better left constants, which a region would not give."""
    return isinstance(sequence, range) and not sequence[sequences.MOST_TRIPS_TO_FIX :]


def _require_same_length(ev: Evaluation, cursor: Cursor) -> None:
    """A list of run-time length was measured when its cursor was made."""
    is_measured = isinstance(cursor.items, Span) and isinstance(cursor.sequence, list)
    if is_measured and sequences.items_of(ev, cursor.sequence).length(ev.trace) != cursor.items.length(ev.trace):
        raise UnsupportedError("an iterator over a list that changes its run-time length cannot be compiled")


def _run(ev: Evaluation, generator: Generator, consumer: Consumer) -> None:
    use = _use(consumer) if _is_fresh(ev, generator) else Use.MAY_RESUME
    track(ev, generator) if use is Use.MAY_RESUME else _spend(generator)
    with refusing_stop_iteration(ev):
        _resume(ev, generator, consumer, use)


def _use(consumer: Consumer) -> Use:
    return Use.MAY_STOP if consumer.may_stop else Use.TO_THE_END


def _resume(ev: Evaluation, generator: Generator, consumer: Consumer, use: Use) -> None:
    if generator.is_running:
        raise UnsupportedError("taking from a generator inside a loop over it cannot be compiled")
    code = generators.lowered(generator.frame.function.syntax(), use)
    frame = replace(generator.frame, definition=code.at(generator.site) if generator.is_substitute else code, loops=[])
    frame.variables[EMIT] = consumer
    generator.is_running = True
    try:
        ev.run_frame(frame)
    finally:
        generator.is_running = False
    frame.variables |= RUNNING | {EMIT: DEAD}


@contextmanager
def refusing_stop_iteration(ev: Evaluation) -> Iterator[None]:
    """A StopIteration ends a `map` in silence, and leaves a generator as a RuntimeError."""
    before = ev.stop_iterations
    try:
        yield
    except ProgramError as raised:
        if not isinstance(raised.error, StopIteration):
            raise
    else:
        if ev.stop_iterations == before:
            return
    raise UnsupportedError("a StopIteration inside an iterator cannot be compiled")


# One item


def advance(ev: Evaluation, stream: Any) -> Any:
    """Move to the next item, and say whether there is one. If so, `current` gives it."""
    stream = track(ev, stream)
    if isinstance(stream, Cursor):
        _require_same_length(ev, stream)
        taken = stream.state["taken"]
        stream.state["taken"] = taken + 1
        found = taken < ev.trace.number(stream.items.length(ev.trace))
        if found is False:
            stream.finish()
        elif found is not True and isinstance(stream.items, Unrolled):
            with ev.state.holding(stream):
                branches.branch(ev, found, lambda: None, stream.finish)
        return found
    assert isinstance(stream, Generator)
    outcome = {"found": False, "item": DEAD}

    def take(item: Any) -> bool:
        outcome.update(found=True, item=item)
        return True

    for_each(ev, stream, Consumer(take, outcome, may_stop=True))
    stream.latest = outcome["item"]
    return outcome["found"]


def current(ev: Evaluation, stream: Cursor | Generator) -> Any:
    if isinstance(stream, Generator):
        if isinstance(stream.latest, Missing):
            raise IrregularError(f"the next item cannot be carried past a run-time condition: {stream.latest.reason}")
        return stream.latest
    position = stream.state["taken"] - 1
    if isinstance(stream.items, Span):
        return stream.items.nth(ev.trace.size(position))
    if stream.is_plain and isinstance(stream.sequence, (list, tuple)):
        return ev.call(operator.getitem, stream.sequence, position)
    return stream.items.at(operator.index(position))
