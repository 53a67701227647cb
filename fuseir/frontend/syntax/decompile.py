"""Guesses the syntax of a function that has no source, from its bytecode.

It knows expressions, assignments, and plain `if`, `for` and `while`. A guess is used only if it compiles
back to the same instructions, so nothing here has to be complete, or even right.
"""

from __future__ import annotations

import ast
import dis
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from fuseir.frontend.syntax.names import FunctionNode

_IGNORED = {"RESUME", "NOP", "PUSH_NULL", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "MAKE_CELL", "TO_BOOL"}
_IGNORED |= {"NOT_TAKEN", "POP_ITER"}
_CONSTANTS = {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
_UNARY = {"UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert, "UNARY_NOT": ast.Not}
_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST_LOAD_FAST"}
# Instructions that later versions have made cases of others.
_MERGED = {("BINARY_OP", "[]"): "BINARY_SUBSCR", ("CALL_INTRINSIC_1", "INTRINSIC_UNARY_POSITIVE"): "UNARY_POSITIVE"}
# Before 3.14, a function without a docstring had None as its first constant.
_HAS_DOCSTRING = getattr(inspect, "CO_HAS_DOCSTRING", -1)


def decompile(code: CodeType) -> list[FunctionNode]:
    try:
        body = _Reader(code).block(0, None)
        node: Any = ast.parse("lambda: 0" if code.co_name == "<lambda>" else "def f(): pass").body[0]
        if isinstance(node, ast.Expr):
            node, (returned,) = node.value, body
            node.body = returned.value  # type: ignore[attr-defined]
        else:
            has_docstring = code.co_flags & _HAS_DOCSTRING and code.co_consts and isinstance(code.co_consts[0], str)
            node.name, node.body = (
                code.co_name,
                [ast.Expr(ast.Constant(code.co_consts[0]))] * bool(has_docstring) + body,
            )
    except (LookupError, AttributeError, ValueError, TypeError):
        return []
    node.args = _arguments(code)
    node.lineno = node.end_lineno = code.co_firstlineno
    return [ast.fix_missing_locations(node)]


def _arguments(code: CodeType) -> ast.arguments:
    names = iter(map(ast.arg, code.co_varnames))
    positional, keywords = ([next(names) for _ in range(n)] for n in (code.co_argcount, code.co_kwonlyargcount))
    star, stars = (next(names) if code.co_flags & f else None for f in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS))
    only = code.co_posonlyargcount
    return ast.arguments(positional[:only], positional[only:], star, keywords, [None] * len(keywords), stars, [])


def _operator(symbol: str) -> Any:
    expression: Any = ast.parse(f"a {symbol} b", mode="eval").body
    return expression.ops[0] if isinstance(expression, ast.Compare) else expression.op


def _as_written(bound: Any) -> Any:
    """Python folds a slice of literals only, and a negative number is none."""
    is_negative = isinstance(bound, ast.Constant) and type(bound.value) is int and bound.value < 0
    return ast.UnaryOp(ast.USub(), ast.Constant(-bound.value)) if is_negative else bound


@dataclass(eq=False)
class _Slot:
    """An item that is being unpacked. Storing it fills in a target."""

    targets: list[Any]
    at: int


@dataclass(eq=False)
class _InPlace:
    op: ast.operator
    value: ast.expr


@dataclass
class _Reader:
    code: CodeType
    stack: list[Any] = field(default_factory=list)
    made: list[Any] = field(default_factory=list)  # the values, in the order of their evaluation
    stores: list[tuple[Any, Any]] = field(default_factory=list)  # of the statement under way
    keywords: Sequence[str] = ()

    def __post_init__(self) -> None:
        every = list(dis.get_instructions(self.code))
        self.steps = [each for each in every if each.opname not in _IGNORED]
        self.step = self.steps[0]

    def target(self, jump: dis.Instruction) -> int:
        return sum(each.offset < jump.argval for each in self.steps)

    def placed(self, node: Any) -> Any:
        line = (self.step.positions and self.step.positions.lineno) or self.code.co_firstlineno
        node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = line, line, 0, 0
        return node

    def push(self, node: Any) -> None:
        self.stack.append(self.placed(node))
        self.made.append(node)

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def block(self, at: int, end: int | None) -> list[ast.stmt]:
        body: list[ast.stmt] = []
        start, end = at, len(self.steps) if end is None else end
        while at < end:
            self.step = step = self.steps[at]
            at, name = at + 1, step.opname.replace("_BORROW", "")
            if name == "GET_ITER":
                at = self.for_(at, body)
            elif name.startswith("POP_JUMP"):
                at = self.conditional(start, at, end, body)
            elif name in ("RETURN_VALUE", "RETURN_CONST"):
                body.append(
                    self.placed(ast.Return(self.stack.pop() if step.arg is None else ast.Constant(step.argval)))
                )
            elif name == "JUMP_BACKWARD":
                body.append(self.placed(ast.Continue()))
            elif name == "POP_TOP":
                body.append(self.placed(ast.Expr(self.stack.pop())))
            else:
                self.operation(name, step.arg or 0, step.argval)
                body += self.assignment()
            start = start if self.stack else at
        return body or [ast.Pass()]

    def for_(self, at: int, body: list[ast.stmt]) -> int:
        targets: list[Any] = [None]
        loop, end = self.placed(ast.For(targets[0], self.stack.pop(), [], [])), self.target(self.steps[at])
        self.stack.append(_Slot(targets, 0))
        loop.body = self.block(at + 1, end - 1)
        loop.target = targets[0]
        body.append(loop)
        if self.steps[end].opname == "END_FOR":
            end += 2 if self.steps[end + 1].opname == "POP_TOP" else 1
        return end

    def conditional(self, start: int, at: int, limit: int, body: list[ast.stmt]) -> int:
        name, test, end = self.step.opname, self.stack.pop(), min(self.target(self.step), limit)
        if name.endswith("NONE"):
            test = ast.Compare(test, [ast.Is() if name.endswith("NOT_NONE") else ast.IsNot()], [ast.Constant(None)])
        elif name.endswith("TRUE"):
            test = ast.UnaryOp(ast.Not(), test)
        statement = self.placed(ast.If(test, [], []))
        again = next(
            (k for k in range(at, end) if "BACKWARD" in self.steps[k].opname and self.target(self.steps[k]) == at), 0
        )
        last = self.steps[end - 1]
        if again:  # before 3.14, a `while` repeats its test at the end
            statement = self.placed(ast.While(test, [], []))
            statement.body = self.block(at, again + self.steps[again].opname.startswith("POP") - (at - start))
        elif last.opname == "JUMP_BACKWARD" and self.target(last) == start:
            statement = self.placed(ast.While(test, self.block(at, end - 1), []))
        elif last.opname == "JUMP_FORWARD":
            statement.body, statement.orelse = self.block(at, end - 1), self.block(end, self.target(last))
            end = self.target(last)
        else:
            statement.body = self.block(at, end)
        body.append(statement)
        return end

    def store(self, value: Any, target: Any) -> None:
        if isinstance(value, _Slot):
            value.targets[value.at] = target
        else:
            self.stores.append((value, target))

    def assignment(self) -> list[ast.stmt]:
        if self.stack or not self.stores:
            return []
        stores, self.stores = self.stores, []
        (value, target), targets = stores[0], [target for _, target in stores]
        if isinstance(value, _InPlace):
            return [self.placed(ast.AugAssign(target, value.op, value.value))]
        if all(other is value for other, _ in stores):
            return [self.placed(ast.Assign(targets, value))]
        values, ordered = zip(*sorted(stores, key=lambda pair: self.made.index(pair[0])), strict=True)
        return [self.placed(ast.Assign([ast.Tuple(list(ordered), ast.Store())], ast.Tuple(list(values), ast.Load())))]

    def operation(self, name: str, arg: int, value: Any) -> None:
        stack, pop, push, load, store = self.stack, self.pop, self.push, ast.Load(), ast.Store()
        variables = value if isinstance(value, tuple) else (value,)
        name = _MERGED.get((name, self.step.argrepr), name)
        if name in _LOADS:
            for variable in variables:
                push(ast.Name(variable, load))
        elif name in ("STORE_FAST", "STORE_DEREF", "STORE_FAST_STORE_FAST"):
            for variable in variables:
                self.store(stack.pop(), ast.Name(variable, store))
        elif name == "STORE_FAST_LOAD_FAST":
            self.store(stack.pop(), ast.Name(value[0], store))
            push(ast.Name(value[1], load))
        elif name in _CONSTANTS:
            push(self.constant(value))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            push(ast.Attribute(stack.pop(), value, load))
        elif name == "STORE_ATTR":
            stored, owner = pop(2)
            self.store(stored, ast.Attribute(owner, value, store))
        elif name in ("BINARY_SUBSCR", "BINARY_SLICE", "STORE_SUBSCR", "STORE_SLICE"):
            key = self.slice(pop(2)) if name.endswith("SLICE") else stack.pop()
            subscript = ast.Subscript(stack.pop(), key, load if name.startswith("BINARY") else store)
            push(subscript) if name.startswith("BINARY") else self.store(stack.pop(), subscript)
        elif name == "BUILD_SLICE":
            push(self.slice(pop(arg)))
        elif name == "BINARY_OP":
            (left, right), op = pop(2), _operator(self.step.argrepr.removesuffix("="))
            push(_InPlace(op, right) if self.step.argrepr.endswith("=") else ast.BinOp(left, op, right))
        elif name in ("COMPARE_OP", "IS_OP"):
            left, right = pop(2)
            push(ast.Compare(left, [_operator(value if name == "COMPARE_OP" else "is not" if arg else "is")], [right]))
        elif name in _UNARY:
            push(ast.UnaryOp(_UNARY[name](), stack.pop()))
        elif name in ("BUILD_TUPLE", "BUILD_LIST"):
            push((ast.Tuple if name == "BUILD_TUPLE" else ast.List)(pop(arg), load))
        elif name == "LIST_EXTEND":
            items = stack.pop().value
            stack[-1].elts += map(ast.Constant, items)
        elif name == "BUILD_MAP":
            items = pop(2 * arg)
            push(ast.Dict(items[::2], items[1::2]))
        elif name == "BUILD_CONST_KEY_MAP":
            push(ast.Dict(list(map(ast.Constant, stack.pop().value)), pop(arg)))
        elif name == "KW_NAMES":
            self.keywords = self.code.co_consts[arg]
        elif name in ("CALL", "CALL_KW"):
            keywords, self.keywords = stack.pop().value if name == "CALL_KW" else self.keywords, ()
            named = [ast.keyword(key, each) for key, each in zip(keywords, pop(len(keywords)), strict=True)]
            function, *args = pop(1 + arg - len(named))
            push(ast.Call(function, args, named))
        elif name == "UNPACK_SEQUENCE":
            unpacked = ast.Tuple([None] * arg, store)  # type: ignore[list-item]
            self.store(stack.pop(), unpacked)
            stack += [_Slot(unpacked.elts, at) for at in reversed(range(arg))]
        elif name == "COPY":
            stack.append(stack[-arg])
        elif name == "SWAP":
            stack[-1], stack[-arg] = stack[-arg], stack[-1]
        else:
            raise LookupError(name)

    def constant(self, value: Any) -> ast.expr:
        """Python folds slices, and tuples of them, which have no literal."""
        if type(value) is slice:
            bounds = (value.start, value.stop) if value.step is None else (value.start, value.stop, value.step)
            return self.slice([None if bound is None else ast.Constant(bound) for bound in bounds])
        if type(value) is tuple and slice in map(type, value):
            return ast.Tuple(list(map(self.constant, value)), ast.Load())
        return ast.Constant(value)

    def slice(self, bounds: Sequence[Any]) -> ast.Slice:
        lower, upper, *step = map(_as_written, bounds)
        return ast.Slice(lower, upper, step[0] if step else None)
