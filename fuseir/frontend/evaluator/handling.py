"""`try`. What the trace meets is handled in the trace. An exception in compiled code makes Python replay the call."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from fuseir.errors import BoundsError, DivisionError, FuseIRError, UnsupportedError
from fuseir.frontend.evaluator import statements
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError
from fuseir.frontend.model.values import DONE, RUNNING, SKIP, STOP, UNBOUND, Opaque
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.generators import EMIT
from fuseir.ir.core import Op, Trait
from fuseir.ops import control

# Compiled code does not raise these where Python would, or could not be replayed if it did.
_NOT_FOLLOWED = (Warning, MemoryError, RecursionError, KeyboardInterrupt, TimeoutError)
# A signal handler is taken not to raise these. What it raises in a long loop has to reach its `except`.
_OF_COMPUTING = (ArithmeticError, ValueError, LookupError, TypeError, AttributeError, AssertionError, StopIteration)

Handlers = list[tuple[ast.ExceptHandler, tuple[type[BaseException], ...]]]


def try_(ev: Evaluation, node: ast.Try) -> None:
    if EMIT in names.reads(node):
        raise _refusal("around a `yield`")
    handlers = [(each, _classes(ev, each.type)) for each in node.handlers]
    scope, first = ev.graph.scopes[-1], len(ev.graph.scopes[0].ops)
    start = len(scope.ops)
    try:
        _body(ev, node, handlers)
    except (ProgramError, FuseIRError) as error:
        if node.finalbody and not isinstance(error, UnsupportedError):
            raise _refusal("that an exception leaves through `finally`") from None
        if not isinstance(error, UnsupportedError):
            _note_failures(ev, node, handlers, scope.ops[start:], first)
        raise
    _note_failures(ev, node, handlers, scope.ops[start:], first)
    if node.finalbody:
        _finally(ev, node.finalbody)


def _refusal(which: str) -> UnsupportedError:
    return UnsupportedError(f"a `try` statement {which} cannot be compiled")


def _classes(ev: Evaluation, node: ast.expr | None) -> tuple[type[BaseException], ...]:
    """Python evaluates it only for an exception, so it must be free of effects."""
    if node is None:
        return (BaseException,)
    is_plain = all(isinstance(each, (ast.Name, ast.Attribute, ast.Tuple, ast.Load)) for each in ast.walk(node))
    try:
        found = ev.evaluate(node) if is_plain else None
    except ProgramError:
        found = None
    classes = found if type(found) is tuple else (found,)
    for cls in classes:
        if not (isinstance(cls, type) and issubclass(cls, BaseException)) or issubclass(cls, _NOT_FOLLOWED):
            raise _refusal(f"that catches {ast.unparse(node)}")
    return classes


def _body(ev: Evaluation, node: ast.Try, handlers: Handlers) -> None:
    regions = ev.state.regions_opened
    try:
        statements.block(ev, node.body)
    except UnsupportedError:
        raise
    except (ProgramError, FuseIRError) as raised:
        if not _is_known_to_happen(raised, is_straight=regions == ev.state.regions_opened):
            raise _refusal("whose body raises here") from None
        error = raised.error if isinstance(raised, ProgramError) else raised
        if not (handler := next((each for each, classes in handlers if isinstance(error, classes)), None)):
            raise
    else:
        return statements.unless_skipped(ev, node.orelse)
    ev.frame.variables.update(RUNNING)
    if handler.name:
        ev.store(handler.name, Opaque())
    statements.block(ev, handler.body)
    if handler.name:
        ev.store(handler.name, UNBOUND)


def _is_known_to_happen(raised: Exception, is_straight: bool) -> bool:
    """With this class, and on every path. An uncertain error passes out of an arm with no regard to its condition."""
    if isinstance(raised, ProgramError):
        return raised.is_certain or (is_straight and isinstance(raised.error, (LookupError, AttributeError)))
    return type(raised) in (BoundsError, DivisionError)


def _note_failures(ev: Evaluation, node: ast.Try, handlers: Handlers, ops: Sequence[Op], first: int) -> None:
    every = [each for op in ops for each in (op, *op.nested())]
    expected: tuple[type, ...] = (*_OF_COMPUTING, *(type(each.error) for each in ev.errors.values()))
    takes_signals = node.finalbody or not all(issubclass(cls, expected) for _, classes in handlers for cls in classes)
    if takes_signals and any(op.has(Trait.LOOP) for op in every):
        raise _refusal("that would see a signal end a loop")
    if not any(op.definition is control.check or (op.is_partial and not op.regions) for op in every):
        return
    if ev.derivatives is not None:
        raise _refusal("whose body may raise, in a function that is differentiated or mapped,")
    # Here a break costs little, and an exception would not make Python do all the work again.
    if ev.meter.budget and not ev.is_in_a_loop:
        raise _refusal("whose body may raise")
    ev.first_catch = min(first, first if ev.first_catch is None else ev.first_catch)
    ev.catching = ev.catching or ev.frame.definition.location(node)


def _finally(ev: Evaluation, body: Sequence[ast.stmt]) -> None:
    frame = ev.frame
    progress: dict[str, Any] = {name: frame.variables[name] for name in RUNNING}
    # A path that has left the statement has dropped its variables.
    may_have_left = any(type(progress[name]) is not bool for name in (SKIP, STOP, DONE))
    jumps = any(isinstance(each, (ast.Return, ast.Break, ast.Continue)) for each in names.walk(body))
    if jumps or (may_have_left and names.reads(*body) & frame.definition.locals):
        raise _refusal("with this `finally`")
    frame.variables.update(RUNNING)
    with ev.state.holding(tuple(progress.values())):
        statements.block(ev, body)
    frame.variables.update(progress)
