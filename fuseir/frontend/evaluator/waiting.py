"""Finds the loops that wait for another thread, or for a signal handler.

Compiled code reads each attribute and global once, before it starts, and assumes that it alone writes its arrays.
A loop *waits* if one of its ways out hangs on a *flag*: a test of shared state that no trip of the loop changes.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Array
from fuseir.frontend.model.evaluation import Evaluation, ExitTest
from fuseir.frontend.model.outside import is_foreign
from fuseir.frontend.model.values import Closure, Instance, Opaque, Partial
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.names import Names
from fuseir.ir.core import Op, Region, Trait, Value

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
    for loop in (op for op in ev.graph.scopes[0].close([]).walk() if op.has(Trait.LOOP)):
        tests = (test for test in ev.exit_tests if test.loop == loop.location)
        if _cannot_end_itself(ev, loop) or any(_is_flag(ev, test, loop.regions[-1]) for test in tests):
            return UnsupportedError("a loop that waits for another thread cannot be compiled", loop.location)
    return None


def _is_flag(ev: Evaluation, test: ExitTest, body: Region) -> bool:
    regions = [scope.close([]) for scope in test.scopes]
    depth = next((at for at, each in enumerate(regions) if (each.params, each.ops) == (body.params, body.ops)), None)
    if depth is None:
        return False  # it is from an earlier pass
    # `while not ready[i]` waits, but `if mask[i]: break` in an inner loop is ordinary.
    return test.truth not in (_varying(regions[depth:], ()) if test.is_alone else _varying(regions[1:], ev.trace.loops))


def _cannot_end_itself(ev: Evaluation, loop: Op) -> bool:
    """Whether it is a `while` that goes on for ever if it makes a second trip. Its flag may be in a helper."""
    if loop.has(Trait.COUNTED):
        return False
    test, body = loop.regions
    goes_on = dict(zip(test.params, body.results, strict=True)).get(test.results[0], test.results[0])
    deciding = [goes_on, *(x for op in body.walk() if op.attrs.get("message") in ev.errors for x in op.operands)]
    constants = [ev.graph.scalar_constant(each) for each in deciding]
    may_end = any(each is not None and not each for each in constants)
    return not may_end and _varying([test, body], ()).isdisjoint(deciding)


def _varying(regions: Sequence[Region], indices: Iterable[str]) -> set[Value | str]:
    varying: set[Value | str] = set(indices)
    for region in regions:
        varying.update(region.params)
        for op in region.ops:
            if not (varying.isdisjoint(op.inputs) and varying.isdisjoint(op.symbols)):
                for each in (op, *op.nested()):
                    varying.update(each.results, each.bound_symbols)
    return varying


def _is_shared(ev: Evaluation, name: str, truth: bool | Value) -> bool:
    """Whether code outside this call may change what the variable leads to."""
    if not (frame := ev.frame_of(name)):
        function = ev.frame.function.real
        if name in function.__code__.co_freevars or name not in function.__globals__:
            return name in function.__code__.co_freevars
        found = function.__globals__[name]
        return not (hasattr(found, "__name__") and is_foreign(found))
    return _leads_outside(ev, frame.variables.get(name), truth)


def _leads_outside(ev: Evaluation, value: Any, truth: bool | Value) -> bool:
    if isinstance(value, Array):
        return bool(value.buffer.param) and isinstance(truth, Value)
    is_outside = isinstance(value, (Instance, Closure, Partial)) or id(value) in ev.outside.containers
    return is_outside or (isinstance(value, tuple) and any(_leads_outside(ev, each, truth) for each in value))


@functools.lru_cache(maxsize=256)
def _candidates(loop: ast.For | ast.While) -> dict[ast.expr, _Candidate]:
    exits = list(_exits(loop.body, _leaves))
    if is_while := isinstance(loop, ast.While):
        exits += [] if isinstance(loop.test, ast.Constant) else [(loop.test, False)]
    is_only_exit = is_while and len(exits) == 1
    operands = [each for test, leaves_if in exits for each in _operands(test, leaves_if, is_only_exit)]
    is_alone = is_only_exit and len(operands) == 1
    # In `if stop: done = True`, a test decides through a variable.
    latches = {(node.id, leaves_if) for node, leaves_if in operands if isinstance(node, ast.Name)}
    for test, leaves_if in _exits(loop.body, lambda arm, _: any(_setting(each) in latches for each in arm)):
        operands += _operands(test, leaves_if, every=False)
    return {
        node: _Candidate(leaves_if, reads, is_alone)
        for node, leaves_if in operands
        if (reads := _sources(node, loop, frozenset()))
    }


def _exits(body: list[ast.stmt], leaves: Callable[[list[ast.stmt], ast.expr], bool]) -> Iterator[tuple[ast.expr, bool]]:
    """The test of each `if` that has an arm that leaves, with the outcome that picks that arm."""
    for at, node in enumerate(body):
        if isinstance(node, ast.If):
            otherwise = node.orelse + body[at + 1 :] * isinstance(node.body[-1], ast.Continue)
            yield from ((node.test, x) for arm, x in ((node.body, True), (otherwise, False)) if leaves(arm, node.test))
        if isinstance(node, (ast.If, ast.With)):
            yield from _exits(node.body, leaves)
            yield from _exits(getattr(node, "orelse", []), leaves)


def _leaves(arm: list[ast.stmt], test: ast.expr) -> bool:
    """A comparison before a `raise` only validates a setting."""
    ways = (ast.Break, ast.Return) if isinstance(test, ast.Compare) else (ast.Break, ast.Return, ast.Raise)
    return bool(arm) and isinstance(arm[-1], ways)


def _setting(node: ast.stmt) -> tuple[str, bool] | None:
    match node:
        case ast.Assign([ast.Name(name)], ast.Constant(value)):
            return name, bool(value)
    return None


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
