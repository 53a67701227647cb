"""`for` and `while`. A loop becomes a region if it can, after peeling one trip if that helps; else it is unrolled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fuseir.errors import FuseIRError, UnsupportedError
from fuseir.frontend.arrays import DynamicValueError
from fuseir.frontend.evaluator import expressions, statements
from fuseir.frontend.model.budget import Unrolling
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import IrregularError, ProgramError
from fuseir.frontend.model.values import DEAD, DONE, RUNNING, SKIP, STOP, Span
from fuseir.frontend.python import iteration, sequences
from fuseir.frontend.python.iteration import Consumer
from fuseir.frontend.regions import branches, fixed_point
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.generators import EMIT
from fuseir.frontend.syntax.names import Names

# Unrolled, the trips of a short loop fuse with each other.
_LONGEST_SHORT_LOOP = 8
_MOST_SHORT_TRIPS = 27


@dataclass(frozen=True)
class _Loop:
    ev: Evaluation
    node: ast.For | ast.While
    span: Span | None = None

    @property
    def test(self) -> str:
        """For a `while`: the variable that holds its test, which is evaluated at the end of each trip."""
        return f"$test{self.node.lineno}:{self.node.col_offset}"

    def live(self) -> Names:
        return self.ev.frame.definition.liveness.head[self.node]

    def enters(self) -> Any:
        return self.ev.trace.number(self.span.trips) > 0 if self.span else self.ev.frame.variables[self.test]

    def has_to_unroll(self) -> bool:
        """Whether it yields to a consumer that needs the items one by one."""
        consumer = self.ev.frame.variables.get(EMIT)
        return isinstance(consumer, Consumer) and consumer.unrolls and EMIT in names.reads(*self.node.body)

    def trip(self, item: Callable[[], Any] | None) -> None:
        ev, node, variables = self.ev, self.node, self.ev.frame.variables
        if isinstance(node, ast.For):
            assert item
            ev.locate(node.iter)
            statements.assign(ev, node.target, item())
        statements.block(ev, node.body)
        variables[SKIP] = False
        if isinstance(node, ast.While):
            variables[self.test] = branches.branch(ev, variables[STOP], lambda: False, self.evaluate_test, None, False)

    def evaluate_test(self) -> Any:
        assert isinstance(self.node, ast.While)
        return self.ev.call(bool, expressions.condition(self.ev, self.node.test))

    def when(self, condition: Any, action: Callable[[], None]) -> None:
        """Go on with the loop if the condition holds, and it has not stopped."""
        ev, variables = self.ev, self.ev.frame.variables

        def go_on() -> None:
            variables.update(RUNNING)
            branches.branch(ev, condition, action, lambda: None, self.live)

        branches.branch(ev, variables[STOP], lambda: variables.update({STOP: True}), go_on, self.live)


def for_(ev: Evaluation, node: ast.For) -> None:
    iterable = iteration.past_own_iter(ev, ev.evaluate(node.iter))
    with ev.state.holding(iterable), sequences.keeping_lengths(iteration.sequences_of(iterable)):
        items = iteration.items_of(ev, iterable)
        loop = _Loop(ev, node, items if isinstance(items, Span) else None)
        _run(loop, lambda: _from_inside(loop, iterable) if items is None else _over(loop, items))


def _over(loop: _Loop, items: sequences.Items) -> None:
    ev = loop.ev
    if not isinstance(items, Span):
        return _each(loop, items)
    count = ev.graph.normal(items.trips).constant
    is_short = count is not None and (
        count <= 1 or (count <= _LONGEST_SHORT_LOOP and count * ev.state.unrolled_trips <= _MOST_SHORT_TRIPS)
    )
    if loop.has_to_unroll():
        _unroll(loop, 1)
    elif is_short and not _has_break(loop.node) and not ev.precautions.prefers_regions:
        _unroll(loop, max(1, count or 1))
    else:
        _as_region(loop)


def _from_inside(loop: _Loop, iterator: Any) -> None:
    """The iterator's own loops go round, and the body makes a trip wherever it yields."""
    ev, frame, variables = loop.ev, loop.ev.frame, loop.ev.frame.variables
    temporaries = names.binds(loop.node) & frame.definition.locals

    def forget_temporaries() -> None:
        # The regions that the iterator opens know only which of its own variables are dead.
        variables.update(dict.fromkeys(temporaries - branches.live_names(frame, loop.live()), DEAD))

    def trip(item: Any) -> Any:
        ev.frames.append(frame)
        try:
            variables.update(RUNNING)
            loop.trip(lambda: item)
            forget_temporaries()
        finally:
            ev.frames.pop()
        return variables[STOP]

    may_stop = _has_break(loop.node) or any(isinstance(each, ast.Return) for each in names.walk(loop.node.body))
    forget_temporaries()
    iteration.for_each(ev, iterator, Consumer(trip, may_stop=may_stop, unrolls=loop.has_to_unroll()))


def while_(ev: Evaluation, node: ast.While) -> None:
    loop, variables = _Loop(ev, node), ev.frame.variables
    variables[loop.test] = loop.evaluate_test()
    _run(loop, lambda: _unroll(loop, 1) if loop.has_to_unroll() else _as_region(loop))
    variables[loop.test] = DEAD
    if isinstance(node.test, ast.Constant) and node.test.value and not _has_break(node):
        variables.update(dict.fromkeys((SKIP, STOP, DONE), True))


def _has_break(node: ast.For | ast.While) -> bool:
    inner = list(names.walk(node.body, (*names.FUNCTIONS, *names.LOOPS)))
    inner += names.walk([s for each in inner if isinstance(each, names.LOOPS) for s in each.orelse])
    return any(isinstance(each, ast.Break) for each in inner)


def _run(loop: _Loop, trips: Callable[[], None]) -> None:
    ev, node, frame = loop.ev, loop.node, loop.ev.frame
    variables = frame.variables
    frame.loops.append(node)
    try:
        trips()
    finally:
        frame.loops.pop()
    stopped = variables[STOP]
    variables[SKIP] = variables[STOP] = variables[DONE]

    def finish() -> None:
        variables.update(RUNNING)
        statements.block(ev, node.orelse)

    if node.orelse:
        branches.branch(ev, stopped, lambda: None, finish, lambda: frame.definition.liveness.after[node])


def _as_region(loop: _Loop, peeled: bool = False) -> None:
    ev = loop.ev
    if branches.truth(ev, loop.enters()) is False:
        return
    if not (failure := _attempt(lambda: fixed_point.carry(loop, variety=2 if peeled else 1))):
        return
    if not peeled and not isinstance(failure, DynamicValueError):
        return loop.when(loop.enters(), lambda: _peel(loop))
    # Shapes that change are better known than carried, but only a `while` over sizes is likely to have few trips.
    is_over_sizes = not loop.span and isinstance(branches.truth(ev, loop.enters(), specialise=True), bool)
    is_elastic = peeled and (not is_over_sizes or ev.precautions.prefers_regions)
    if is_elastic and not _attempt(lambda: fixed_point.carry(loop, variety=2, elastic=True)):
        return
    try:
        _unroll(loop, 1)
    except sequences.CannotUnrollError:
        if isinstance(failure, UnsupportedError):
            raise failure from None
        cause = failure.error if isinstance(failure, ProgramError) else failure
        raise IrregularError(f"a trip of this loop may raise {type(cause).__name__}") from None


def _attempt(action: Callable[[], None]) -> Exception | None:
    """The error, if it is one that another way of compiling the loop may avoid."""
    try:
        action()
    except (IrregularError, DynamicValueError) as error:
        return error
    except UnsupportedError:
        raise
    except (ProgramError, FuseIRError) as error:
        return error
    return None


def _peel(loop: _Loop) -> None:
    span = loop.span
    loop.trip((lambda: span.at(span.start)) if span else None)
    loop.when(True, lambda: _as_region(replace(loop, span=span and span.rest()), peeled=True))


def _unroll(loop: _Loop, weight: int) -> None:
    ev = loop.ev
    ev.state.unrolled_trips *= weight
    ev.state.has_unrolled = True
    try:
        if loop.span:
            return _each(loop, loop.span)
        unrolling = Unrolling(ev.meter)
        for _ in range(sequences.MOST_TRIPS_TO_FIX):
            if (enters := branches.truth(ev, loop.enters(), specialise=True)) is False:
                return None
            if enters is not True:
                break
            loop.trip(None)
            unrolling.after_trip(0, names.binds(loop.node), is_over_items=False)
        raise sequences.CannotUnrollError("this loop cannot be unrolled")
    finally:
        ev.state.unrolled_trips //= weight


def _indices(node: ast.For | ast.While) -> Iterator[str]:
    """Its own variables, and those of the loops inside it."""
    for each in names.walk([node]):
        yield from names.binds(each.target) if isinstance(each, ast.For) else ()


def _each(loop: _Loop, items: sequences.Items) -> None:
    ev, variables = loop.ev, loop.ev.frame.variables
    for item in sequences.one_by_one(ev, items, _indices(loop.node)):
        if variables[STOP] is False:
            loop.trip(item)
        else:
            loop.when(True, partial(loop.trip, item))
        if variables[STOP] is True:
            return
