"""Finds the loops that wait for another thread, or for a signal handler.

Compiled code reads each attribute and global once, before it starts, and assumes that it alone writes its arrays.
A loop *waits* if one of its ways out hangs on a *flag*: a test of shared state that no trip of the loop changes.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.evaluation import Evaluation, ExitTest
from fuseir.frontend.model.outside import is_foreign
from fuseir.frontend.model.values import Closure, Instance, Opaque, Partial
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.names import Names
from fuseir.ir.builder import Scope
from fuseir.ir.core import Trait, Value

_NEVER_WRITTEN = {"shape", "size", "ndim", "dtype"}


class _Candidate(NamedTuple):
    """An operand of a test that leaves a loop. It reads no variable that the loop advances."""

    leaves_if: bool
    reads: Names
    is_alone: bool  # nothing else can end the loop


def note_test(ev: Evaluation, node: ast.expr, value: Any) -> Any:
    """Record the test if it may be a flag. Gives a value with its truth."""
    frame = ev.frame
    if not frame.loops or not (candidate := _candidates(frame.loops[-1]).get(node)):
        return value
    value = ev.call(bool, value) if isinstance(value, Opaque) else value
    truth = branches.truth(ev, value)
    if truth is not candidate.leaves_if and any(_is_shared(ev, name, truth) for name in candidate.reads):
        place = frame.definition.location(frame.loops[-1])
        ev.exit_tests.append(ExitTest(place, truth, tuple(ev.graph.scopes), candidate.is_alone))
    return value


def waiting_loop(ev: Evaluation) -> UnsupportedError | None:
    """Ask once the trace has ended: only a loop's last pass knows what it carries."""
    loops = (op for op in ev.graph.scopes[0].close([]).walk() if op.has(Trait.LOOP)) if ev.exit_tests else ()
    for loop in loops:
        body = loop.regions[-1]
        for test in ev.exit_tests:
            scopes = test.scopes if test.loop == loop.location else ()
            for depth in (at for at, x in enumerate(scopes) if (*x.params, *x.ops) == (*body.params, *body.ops)):
                # `while not ready[i]` waits, but `if mask[i]: break` in an inner loop is ordinary.
                varying = _varying(scopes[depth:], ()) if test.is_alone else _varying(scopes[1:], [*ev.trace.loops])
                if test.truth not in varying:
                    return UnsupportedError("a loop that waits for another thread cannot be compiled", test.loop)
    return None


def _varying(scopes: Sequence[Scope], indices: Sequence[str]) -> set[Value | str]:
    varying: set[Value | str] = set(indices)
    for scope in scopes:
        varying.update(scope.params)
        for op in scope.ops:
            if not (varying.isdisjoint(op.inputs) and varying.isdisjoint(op.symbols)):
                varying.update(op.results, op.bound_symbols)
    return varying


def _is_shared(ev: Evaluation, name: str, truth: bool | Value) -> bool:
    """Whether code outside this call may change what the variable leads to."""
    if not (frame := ev.frame_of(name)):
        function = ev.frame.function.real
        if name in function.__code__.co_freevars or name not in function.__globals__:
            return name in function.__code__.co_freevars
        found = function.__globals__[name]
        return not (hasattr(found, "__name__") and is_foreign(found))
    value = frame.variables.get(name)
    if isinstance(value, Array):
        return bool(value.buffer.param) and isinstance(truth, Value)
    return isinstance(value, (Instance, Closure, Partial)) or id(value) in ev.outside.containers


@functools.lru_cache(maxsize=256)
def _candidates(loop: ast.For | ast.While) -> dict[ast.expr, _Candidate]:
    exits = list(_exits(loop.body))
    if is_while := isinstance(loop, ast.While):
        exits += [] if isinstance(loop.test, ast.Constant) else [(loop.test, False)]
    is_only_exit = is_while and len(exits) == 1
    operands = [each for test, leaves_if in exits for each in _operands(test, leaves_if, is_only_exit)]
    return {
        node: _Candidate(leaves_if, reads, is_only_exit and len(operands) == 1)
        for node, leaves_if in operands
        if (reads := _sources(node, loop, frozenset()))
    }


def _exits(body: Sequence[ast.stmt]) -> Iterator[tuple[ast.expr, bool]]:
    """The test of each `if` that leaves the loop, with the outcome on which it does."""
    for node in names.walk(body, (*names.FUNCTIONS, *names.LOOPS)):
        if isinstance(node, ast.If):
            for arm, outcome in ((node.body, True), (node.orelse, False)):
                last = arm[-1] if arm else None
                # A comparison before a `raise` validates a setting.
                is_cancellation = isinstance(last, ast.Raise) and not isinstance(node.test, ast.Compare)
                if isinstance(last, (ast.Break, ast.Return)) or is_cancellation:
                    yield node.test, outcome


def _operands(test: ast.expr, leaves_if: bool, every: bool) -> Iterator[tuple[ast.expr, bool]]:
    """Unless `every`, only those that have the last word. In `if stops_early and done`, the first is a setting."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from _operands(operand, not leaves_if, every)
        case ast.BoolOp(op, operands):
            each_suffices = isinstance(op, ast.Or) == leaves_if
            for operand in operands if every or each_suffices else operands[-1:]:
                yield from _operands(operand, leaves_if, every)
        case _:
            yield test, leaves_if


def _sources(node: ast.expr, loop: ast.For | ast.While, asked: Names) -> Names | None:
    """The variables from before the loop whose contents decide the expression. None if the loop advances it."""
    every, bound = list(ast.walk(node)), names.binds(loop)
    fixed = {each.value for each in every if isinstance(each, ast.Attribute) and each.attr in _NEVER_WRITTEN}
    found = {each.id for each in every if isinstance(each, ast.Name) and each not in fixed} - bound
    for name in names.reads(node) & bound:
        stores = [each for each in names.walk([loop]) if isinstance(each, ast.Name) and name in names.binds(each)]
        values = [x.value for x in names.walk(loop.body) if isinstance(x, ast.Assign) and x.targets[0] in stores]
        if name in asked or len(stores) != 1 or not values:
            return None
        if (behind := _sources(values[0], loop, asked | {name})) is None:
            return None
        found |= behind
    return frozenset(found)
