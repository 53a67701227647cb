"""Splits a function around what cannot be compiled, into residual Python that calls segments.

A segment is an ordinary function of the variables that it reads, so it is compiled like any other, and
split again if it holds a further break. Each checks its own guards, and nothing is ever run twice.
"""

from __future__ import annotations

import ast
import builtins
import copy
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, Protocol

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.breaks import frames, unbound
from fuseir.frontend.breaks.hoisting import AS_IT_IS, Hoister, load, store
from fuseir.frontend.breaks.unbound import copied_syntax
from fuseir.frontend.capture import Failure
from fuseir.frontend.entry import PREFIX
from fuseir.frontend.model.budget import SPLIT, Budget
from fuseir.frontend.model.values import LiveOut
from fuseir.frontend.syntax import names
from fuseir.frontend.syntax.names import Names
from fuseir.frontend.syntax.source import (
    Definition,
    compile_function,
    definition_of,
    function_node,
    remember,
    signature,
)

# These context managers are known to let every exception through.
_LET_ERRORS_PASS = (np.errstate, np.printoptions, open, warnings.catch_warnings)
_EXITS = {ast.Return: "return", ast.Break: "break", ast.Continue: "continue"}
_OUTCOME = f"{PREFIX}outcome"
_GENERATED = re.compile(rf"\b{PREFIX}\w+")


class Sites(Protocol):
    """Makes the cells that residual Python calls. Where one holds None, it runs the original code instead."""

    def segment_site(self, segment: FunctionType, is_in_loop: bool, has_arithmetic: bool) -> CellType: ...

    def helper_site(self, is_in_loop: bool) -> CellType:
        """It takes a helper that holds a break, and gives what to call in its place."""


def split(
    function: FunctionType, arguments: Iterable[Any], failure: Failure, sites: Sites, budget: Budget
) -> FunctionType | None:
    """The residual function, or None if nothing is gained by one."""
    try:
        definition = definition_of(function.__code__, function.__globals__)
    except UnsupportedError:
        return None
    if definition.is_generator or frames.needs_its_frame(function, definition, arguments):
        return None
    budget.spent += SPLIT * sum(1 for _ in names.walk(definition.body))
    return _Splitter(function, definition, failure, sites).residual()


def _blocks(node: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """The lists of statements directly inside a statement."""
    if not isinstance(node, (*names.FUNCTIONS, ast.ClassDef)):
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            yield from ((holder, field) for field in ("body", "orelse", "finalbody") if getattr(holder, field, None))


class _Splitter:
    def __init__(self, function: FunctionType, definition: Definition, failure: Failure, sites: Sites) -> None:
        self.function, self.definition, self.sites = function, definition, sites
        self.cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        self.cells |= {name: CellType(value) for name, value in {AS_IT_IS: lambda x: x, **unbound.CELLS}.items()}
        self.labels = dict(definition.labels)
        self.body, trail = copied_syntax((definition.body, failure.trail))
        self.in_python: set[ast.AST] = set()
        self.ends_a_run: set[ast.AST] = set()
        self.temporaries: set[str] = set()
        self.is_wanted = False
        taken = {*definition.locals, *self.cells}
        self.fresh = (name for at in range(10**9) if (name := f"{PREFIX}t{at}") not in taken)
        self.declarations = [each for each in names.walk(self.body) if isinstance(each, (ast.Global, ast.Nonlocal))]
        self.late, self.shared = self._captured()

        culprit = next((node for node in trail if isinstance(node, ast.stmt)), None)
        if culprit is None:
            self._halve()
        elif self._is_pinned(culprit) or any(_blocks(culprit)):
            self.in_python.add(culprit)
        else:
            is_in_loop = any(isinstance(node, names.LOOPS) for node in trail)
            wrapper = self._cell(sites.helper_site(is_in_loop)) if failure.in_callee else None
            hoister = Hoister(trail, self._variable_for, definition.locals, wrapper)
            self._replace(culprit, hoister.lower(culprit))
            self.in_python |= hoister.in_python
            self.is_wanted = failure.in_callee
        self.liveness = names.Liveness(self.body, self._may_swallow)
        self.locals = names.binds(*self.body).union(definition.parameters) - {
            n for d in self.declarations for n in d.names
        }
        self.loops: list[ast.stmt] = []

    def _cell(self, cell: CellType) -> str:
        self.cells[name := next(self.fresh)] = cell
        return name

    def _variable_for(self, node: ast.expr) -> str:
        """Messages call it by the expression that it holds."""
        self.temporaries.add(name := next(self.fresh))
        self.labels[name] = _GENERATED.sub(lambda found: self.labels.get(found[0], found[0]), ast.unparse(node))
        return name

    def _may_swallow(self, node: ast.With) -> bool:
        managers = (self._global(getattr(item.context_expr, "func", None)) for item in node.items)
        return not all(any(each is known for known in _LET_ERRORS_PASS) for each in managers)

    def _global(self, node: ast.expr | None) -> Any:
        """What a name such as `np.errstate` stands for, if it is a global."""
        if isinstance(node, ast.Attribute) and isinstance(owner := self._global(node.value), ModuleType):
            return vars(owner).get(node.attr)
        if isinstance(node, ast.Name) and node.id not in self.definition.locals and node.id not in self.cells:
            return self.function.__globals__.get(node.id, getattr(builtins, node.id, None))
        return None

    def _halve(self) -> None:
        """Something that the function returns cannot leave compiled code, and no statement is to blame."""
        working = [node for node in self.body if not _is_trivial(node)]
        if len(working) > 1:
            self.ends_a_run.add(working[len(working) // 2 - 1])
        self.in_python.update(self.body[-1:] if len(working) > 1 and _is_trivial(self.body[-1]) else ())
        self.in_python.update(working if len(working) == 1 else ())
        self.in_python.update(() if working else self.body)

    def _replace(self, old: ast.stmt, new: Sequence[ast.stmt]) -> None:
        inner = (getattr(holder, field) for node in names.walk(self.body) for holder, field in _blocks(node))
        block = next(each for each in (self.body, *inner) if isinstance(each, list) and old in each)
        block[block.index(old) : block.index(old) + 1] = new

    def _captured(self) -> tuple[Names, Names]:
        """The variables that may change after a closure has captured them, and those that a closure assigns."""
        every = [node for statement in self.body for node in ast.walk(statement)]
        shared = frozenset(name for node in every if isinstance(node, ast.Nonlocal) for name in node.names)
        shared &= self.definition.locals
        late, rebound = set(shared), set[str]()
        for statement in reversed(self.body):
            rebound |= names.binds(statement)
            late |= names.captured(statement) & rebound
        return frozenset(late), shared

    def _is_pinned(self, node: ast.stmt) -> bool:
        """Whether it has to see the very variables of this frame, and not a segment's copies."""
        return bool(
            (self.late and self.late & names.captured(node))
            or (self.shared and self.shared & (names.reads(node) | names.binds(node)))
            or (self.late and any(_blocks(node)) and self.late & names.binds(node))
        )

    def _stays(self, node: ast.stmt) -> bool:
        return (
            isinstance(node, (ast.Global, ast.Nonlocal))
            or self._is_pinned(node)
            or not self.in_python.isdisjoint(names.walk([node]))
        )

    def residual(self) -> FunctionType | None:
        first = self.liveness.before[self.body[0]] | self.liveness.always
        unassigned = sorted((first & self.locals).difference(self.definition.parameters))
        unbound.flag(self.body, {*unassigned, *(unbound.deleted(self.body) & self.locals - self.liveness.always)})
        body = self._block(self.body, caught=frozenset())
        if not self.is_wanted:
            return None
        body = [ast.Assign([store(name)], load(unbound.MARKER)) for name in unassigned] + body
        arguments = copy.deepcopy(self.definition.node.args)
        arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
        made, _ = self._function(arguments, body, self.definition.node)
        return made

    def _function(
        self, arguments: ast.arguments, body: list[ast.stmt], place: ast.AST
    ) -> tuple[FunctionType, ast.FunctionDef]:
        body = [*copy.deepcopy(self.declarations), *(_Undeclare().visit(each) for each in body)]
        node, definition = function_node(self.definition.name, arguments, body, place), self.definition
        flags = self.function.__code__.co_flags
        code = compile_function(
            unbound.with_checks(node), list(self.cells), definition.file, flags, definition.class_name
        )
        closure = tuple(self.cells[name] for name in code.co_freevars)
        made = FunctionType(code, self.function.__globals__, self.function.__name__, None, closure)
        made.__qualname__ = self.function.__qualname__
        return made, node

    def _block(self, block: Sequence[ast.stmt], caught: Names) -> list[ast.stmt]:
        """The variables in `caught` may be read after an error, so a segment ends wherever one is assigned."""
        residual: list[ast.stmt] = []
        run: list[ast.stmt] = []
        for node in block:
            if self.loops and _may_skip_work(node):  # so that only the trips that do the work pay for a call
                self.in_python.add(node)
            bound = names.binds(node)
            stays = self._stays(node) or (caught & bound and (any(_blocks(node)) or _binds_midway(node)))
            if not stays:
                run.append(node)
            if stays or node in self.ends_a_run or (self.late | caught) & bound:
                residual += self._segment(run) + self._releases(run)
                run = []
            if stays:
                residual += [self._opened(node, caught), *self._releases([] if any(_blocks(node)) else [node])]
        return residual + self._segment(run) + self._releases(run)

    def _releases(self, done: Sequence[ast.stmt]) -> list[ast.stmt]:
        """Python lets go of an operand once it is used, which frees an array and closes a generator."""
        used = sorted(self.temporaries & names.reads(*done))
        return [ast.copy_location(ast.Assign([store(name)], ast.Constant(None)), done[-1]) for name in used]

    def _opened(self, node: ast.stmt, caught: Names) -> ast.stmt:
        if isinstance(node, (ast.Try, ast.TryStar)):
            caught |= self.liveness.before[node]
        elif isinstance(node, ast.With) and self._may_swallow(node):
            caught |= self.liveness.after[node]
        for holder, field in list(_blocks(node)):
            is_body = isinstance(node, names.LOOPS) and field == "body"
            self.loops += [node] * is_body
            setattr(holder, field, self._block(getattr(holder, field), caught))
            del self.loops[len(self.loops) - is_body :]
        return node

    def _segment(self, run: Sequence[ast.stmt]) -> list[ast.stmt]:
        if not (working := [node for node in run if not _is_trivial(node)]):
            return list(run)
        self.is_wanted = True
        liveness, bound = self.liveness, names.binds(*run) & self.locals
        live = {"next": liveness.after[run[-1]], "return": frozenset[str]()}
        if self.loops:
            live |= {"break": liveness.after[self.loops[-1]], "continue": liveness.head[self.loops[-1]]}
        outputs = {kind: sorted(bound & (each | liveness.always)) for kind, each in live.items()}
        needed = liveness.before[run[0]] | liveness.always
        inputs = sorted(needed & self.locals & (names.reads(*run) | bound))

        exits = _Exits(outputs)
        body = [exits.visit(each) for each in run]
        if not names.always_leaves(body):
            body.append(ast.copy_location(exits.leave("next"), run[-1]))
        segment, node = self._function(signature(inputs), body, working[0])
        definition = Definition(node, self.definition.file, self.definition.class_name, self.definition.place)
        definition.labels = self.labels
        remember(segment.__code__, definition)
        name = self._cell(self.sites.segment_site(segment, bool(self.loops), _has_arithmetic(run)))

        # Another thread may close the site at any time, so its cell is read once.
        lines = [f"if ({_OUTCOME} := {name}) is not None:", f" {_OUTCOME} = {_OUTCOME}({', '.join(inputs)})"]
        for kind in exits.used:
            unpacked = f"{_OUTCOME}[1:{1 + len(outputs[kind])}]"
            leave = {"next": "pass", "return": f"return {_OUTCOME}[-1]"}.get(kind, kind)
            test = f"{_OUTCOME}[0] == {kind!r}" if len(exits.used) > 1 else "True"
            lines.append(f" if {test}: [{', '.join(outputs[kind])}] = {unpacked}; {leave}")
        (site,) = ast.parse("\n".join([*lines, f" {_OUTCOME} = None"])).body
        for each in ast.walk(site):
            ast.copy_location(each, run[0])
        assert isinstance(site, ast.If)
        site.orelse = list(run)
        return [site]


def _has_arithmetic(run: Sequence[ast.stmt]) -> bool:
    """Whether its syntax alone suggests work that is worth compiling."""
    nodes = list(names.walk(run))
    operators = sum(isinstance(node, (ast.BinOp, ast.AugAssign)) for node in nodes)
    return operators > 1 or any(isinstance(node, names.LOOPS) for node in nodes)


def _may_skip_work(node: ast.stmt) -> bool:
    """Whether it is an `if` whose test is light, and whose arms are not both trivial."""
    if not isinstance(node, ast.If) or any(isinstance(each, ast.Call) for each in ast.walk(node.test)):
        return False
    return not all(isinstance(each, ast.Raise) or _is_trivial(each) for each in (*node.body, *node.orelse))


def _binds_midway(node: ast.stmt) -> bool:
    """Whether it may raise after it has assigned a variable, as `y, x[k] = pair` may."""
    targets = names.walk(node.targets) if isinstance(node, ast.Assign) else ()
    stores = any(isinstance(each, (ast.Subscript, ast.Attribute)) for each in targets)
    return stores or any(isinstance(each, ast.NamedExpr) for each in ast.walk(node))


def _is_trivial(node: ast.stmt) -> bool:
    """Whether it only moves values about."""
    moves = (ast.Assign, ast.Return, ast.Expr, ast.Pass, ast.Break, ast.Continue, ast.Global, ast.Nonlocal)
    return all(
        isinstance(each, (*moves, ast.Name, ast.Constant, ast.Tuple, ast.expr_context)) for each in ast.walk(node)
    )


class _InOwnScope(ast.NodeTransformer):
    """It copies the statements, and shares their expressions."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, (*names.FUNCTIONS, ast.ClassDef, ast.expr)):
            return node
        node = copy.copy(node)
        vars(node).update({field: value[:] for field, value in ast.iter_fields(node) if type(value) is list})
        return super().visit(node)


class _Undeclare(_InOwnScope):
    """The declarations are repeated at the top of each function."""

    def visit_Global(self, node: ast.AST) -> ast.stmt:
        return ast.copy_location(ast.Pass(), node)

    visit_Nonlocal = visit_Global


class _Exits(_InOwnScope):
    """Makes each way out of a segment return its name, the variables needed after it, and any result."""

    def __init__(self, outputs: dict[str, list[str]]) -> None:
        self.outputs, self.depth = outputs, 0
        self.used: dict[str, None] = {}

    def leave(self, kind: str, *result: ast.expr) -> ast.stmt:
        self.used[kind] = None
        outputs = [LiveOut(name, ast.Load()) for name in self.outputs[kind]]
        return ast.Return(ast.Tuple([ast.Constant(kind), *outputs, *result], ast.Load()))

    def visit_Return(self, node: ast.Return | ast.Break | ast.Continue) -> ast.stmt:
        if isinstance(node, ast.Return):
            return ast.copy_location(self.leave("return", node.value or ast.Constant(None)), node)
        return node if self.depth else ast.copy_location(self.leave(_EXITS[type(node)]), node)

    visit_Break = visit_Continue = visit_Return

    def visit_For(self, node: ast.For | ast.While) -> ast.stmt:
        self.depth += 1
        node.body = [self.visit(each) for each in node.body]
        self.depth -= 1
        node.orelse = [self.visit(each) for each in node.orelse]
        return node

    visit_While = visit_For
