"""Rewrites a generator as a plain function, in which each `yield` calls the consumer."""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from enum import Enum

from fuseir.errors import UnsupportedError
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.source import Definition, function_node, signature

EMIT = ".emit"  # takes an item, and says whether to stop
TRACK = ".track"  # as `iter`, but the iterator keeps its position
STARTED = ".started"
PAUSED_AT = ".paused_at"  # the number of a `yield`, or 0 if there is none to go on from
_YIELDS = (ast.Yield, ast.YieldFrom)


class Use(Enum):
    """How a generator is consumed. Each asks more of its code than the one before."""

    TO_THE_END = 0
    MAY_STOP = 1
    MAY_RESUME = 2


def lowered(generator: Definition, use: Use) -> Definition:
    if use not in generator.derived:
        lowering = _Lowering(use)
        body = lowering.block(generator.body)
        if use is Use.MAY_RESUME:
            body = lowering.resumable(body)
        parameters = signature([*generator.locals, EMIT, TRACK, STARTED, PAUSED_AT])
        node = function_node(generator.name, parameters, body, generator.node)
        made = generator.derived[use] = Definition(node, generator.file, generator.class_name)
        if use is Use.MAY_RESUME:
            made.liveness.always |= made.liveness.before[body[0]]
    return generator.derived[use]


def element_function(generator: Definition) -> Definition | None:
    """For a generator that only maps its argument's items: the function from an item to what is yielded."""
    match generator.body:
        case [ast.For(target, _, [ast.Expr(ast.Yield(element))])] if not generator.liveness.always & generator.locals:
            if None not in generator.derived:
                body: list[ast.stmt] = [ast.Assign([target], _load(".item")), ast.Return(element)]
                node = function_node(generator.name, signature([".item"]), body, generator.node)
                generator.derived[None] = Definition(node, generator.file, generator.class_name)
            return generator.derived[None]
    return None


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _has_yield(*nodes: ast.AST) -> bool:
    return any(isinstance(each, _YIELDS) for each in names.walk(nodes))


class _Lowering:
    def __init__(self, use: Use) -> None:
        self.use = use
        self.pauses: list[ast.stmt] = []
        self.iterators = 0

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [ast.copy_location(each, node) for node in body for each in self._statement(node)]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if not _has_yield(node):
            return [node]
        match node:
            case ast.Expr(ast.Yield(value)) if not (value and _has_yield(value)):
                return [self._yield(value or ast.Constant(None))]
            case ast.Expr(ast.YieldFrom(value)):
                each = ast.copy_location(ast.Expr(ast.Yield(_load(".item"))), node)
                return self._statement(ast.For(ast.Name(".item", ast.Store()), value, [each], []))
            case ast.If(test) | ast.While(test) if not _has_yield(test):
                return [type(node)(test, self.block(node.body), self.block(node.orelse))]
            case ast.For(target, items) if not _has_yield(target, items):
                before = []
                if self.use is Use.MAY_RESUME:
                    self.iterators += 1
                    name = f".iterator{self.iterators}"
                    before, items = [_set(name, ast.Call(_load(TRACK), [items], []))], _load(name)
                return [*before, ast.For(target, items, self.block(node.body), self.block(node.orelse))]
        raise UnsupportedError("a `yield` inside an expression, a `try` or a `with` cannot be compiled")

    def _yield(self, value: ast.expr) -> ast.stmt:
        emit = ast.Call(_load(EMIT), [value], [])
        if self.use is Use.TO_THE_END:
            return ast.Expr(emit)
        note = [_set(PAUSED_AT, ast.Constant(len(self.pauses) + 1))] if self.use is Use.MAY_RESUME else []
        self.pauses.append(ast.If(emit, [*note, ast.Return(None)], []))
        return self.pauses[-1]

    def resumable(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The body if it has not started, else what follows the `yield` at which it paused."""
        resumed: list[ast.stmt] = []
        for number, pause in enumerate(self.pauses, 1):
            is_here = ast.Compare(_load(PAUSED_AT), [ast.Eq()], [ast.Constant(number)])
            rest = copy.deepcopy(_following(body, pause) or [])
            resumed = [ast.If(is_here, [_set(PAUSED_AT, ast.Constant(0)), *rest], resumed)]
        return [ast.If(_load(STARTED), resumed, [_set(STARTED, ast.Constant(True)), *body])]


def _following(block: Sequence[ast.stmt], pause: ast.stmt) -> list[ast.stmt] | None:
    """The statements that run after `pause`, if it is in the block."""
    for at, node in enumerate(block):
        rest: list[ast.stmt] | None = [] if node is pause else None
        if rest is None and isinstance(node, (ast.If, *names.LOOPS)):
            if (rest := _following(node.body, pause)) is None:
                rest = _following(node.orelse, pause)
            elif isinstance(node, names.LOOPS):
                # A loop of one trip finishes the paused trip, so that `break` and `continue` keep their meaning.
                once = ast.Tuple([ast.Constant(None)], ast.Load())
                rest = [ast.For(ast.Name(".once", ast.Store()), once, rest or [ast.Pass()], [node])]
        if rest is not None:
            return [*rest, *block[at + 1 :]]
    return None
