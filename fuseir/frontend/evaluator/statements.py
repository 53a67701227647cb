"""One function for each kind of statement but the loops."""

from __future__ import annotations

import ast
import importlib.util
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseir.errors import UnsupportedError
from fuseir.frontend.evaluator import expressions
from fuseir.frontend.model.constants import is_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.values import DONE, RESULT, RUNNING, SKIP, STOP, UNBOUND, Instance, may_be_unbound
from fuseir.frontend.python import construction, containers, iteration, objects, operators
from fuseir.frontend.regions import branches
from fuseir.frontend.syntax import names


def block(ev: Evaluation, body: Sequence[ast.stmt]) -> None:
    variables = ev.frame.variables
    for at, node in enumerate(body):
        if isinstance(node, ast.If) and any(map(_jumps, (node.body, node.orelse))):
            return ev.execute(node, body[at + 1 :])
        ev.execute(node)
        if variables[SKIP] is not False:
            return unless_skipped(ev, body[at + 1 :])


def _jumps(arm: Sequence[ast.stmt]) -> bool:
    """An arm that can only raise becomes a check, so what follows need not stand inside the other."""
    jumps = (ast.Return, ast.Break, ast.Continue)
    return names.always_leaves(arm) and any(isinstance(each, jumps) for each in names.walk(arm))


def unless_skipped(ev: Evaluation, rest: Sequence[ast.stmt]) -> None:
    frame = ev.frame

    def skip() -> None:
        frame.variables.update(dict.fromkeys((SKIP,) if frame.loops else (SKIP, STOP, DONE), True))

    def go_on() -> None:
        frame.variables.update(RUNNING)
        block(ev, rest)

    if rest and frame.variables[SKIP] is not True:
        branches.branch(ev, frame.variables[SKIP], skip, go_on, lambda: frame.definition.liveness.after[rest[-1]])


def if_(ev: Evaluation, node: ast.If, rest: Sequence[ast.stmt]) -> None:
    definition = ev.frame.definition
    then, otherwise = (arm if names.always_leaves(arm) else [*arm, *rest] for arm in (node.body, node.orelse))
    test = expressions.condition(ev, node.test)
    ev.locate(node.test)
    last = rest[-1] if rest else node
    branches.branch(
        ev, test, lambda: block(ev, then), lambda: block(ev, otherwise), lambda: definition.liveness.after[last]
    )


def unknown(ev: Evaluation, node: ast.stmt) -> None:
    raise UnsupportedError(f"a `{ast.unparse(node).split()[0].rstrip(':')}` statement cannot be compiled")


def assign(ev: Evaluation, target: ast.expr, value: Any) -> None:
    match target:
        case ast.Name():
            ev.store(target.id, value)
        case ast.Subscript():
            owner, key = ev.evaluate(target.value), ev.evaluate(target.slice)
            ev.locate(target)
            containers.set_item(ev, owner, key, value)
        case ast.Attribute():
            objects.set_attribute(ev, ev.evaluate(target.value), ev.frame.definition.mangled(target.attr), value)
        case ast.Tuple() | ast.List():
            _unpack(ev, target.elts, value)


def _unpack(ev: Evaluation, targets: Sequence[ast.expr], value: Any) -> None:
    has_star = any(isinstance(target, ast.Starred) for target in targets)
    items = iteration.unpack(ev, value, None if has_star else len(targets) + 1)
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            end = at + len(items) - len(targets) + 1
            items[at:end] = [items[at:end]]
    if len(items) != len(targets):
        raise ProgramError(ValueError(f"cannot unpack {len(items)} values into {len(targets)}"))
    for target, item in zip(targets, items, strict=True):
        assign(ev, target.value if isinstance(target, ast.Starred) else target, item)


def _assign(ev: Evaluation, node: ast.Assign) -> None:
    value = ev.evaluate(node.value)
    for target in node.targets:
        assign(ev, target, value)


def _annotated(ev: Evaluation, node: ast.AnnAssign) -> None:
    if node.value:
        assign(ev, node.target, ev.evaluate(node.value))
    elif isinstance(node.target, (ast.Attribute, ast.Subscript)):
        for part in (node.target.value, *([node.target.slice] if isinstance(node.target, ast.Subscript) else [])):
            ev.evaluate(part)


def _augmented(ev: Evaluation, node: ast.AugAssign) -> None:
    def updated(old: Any) -> Any:
        operand = ev.evaluate(node.value)
        ev.locate(node)
        return operators.binary(ev, expressions.BINARY[type(node.op)], old, operand, in_place=True)

    match target := node.target:
        case ast.Name():
            ev.store(target.id, updated(ev.load(target.id)))
        case ast.Subscript():
            owner, key = ev.evaluate(target.value), ev.evaluate(target.slice)
            containers.set_item(ev, owner, key, updated(containers.get_item(ev, owner, key)))
        case ast.Attribute():
            owner, name = ev.evaluate(target.value), ev.frame.definition.mangled(target.attr)
            objects.set_attribute(ev, owner, name, updated(objects.get_attribute(ev, owner, name)))


def _delete(ev: Evaluation, node: ast.Delete) -> None:
    for target in node.targets:
        if isinstance(target, ast.Name):
            old = (ev.frame_of(target.id) or ev.frame).variables.get(target.id, UNBOUND)
            if old is UNBOUND or may_be_unbound(old):
                ev.load(target.id)  # raises where it has no value
            ev.store(target.id, UNBOUND)
        elif isinstance(target, ast.Subscript):
            containers.delete_item(ev, ev.evaluate(target.value), ev.evaluate(target.slice))
        else:
            unknown(ev, node)


def _return(ev: Evaluation, node: ast.Return) -> None:
    result = node.value and ev.evaluate(node.value)
    ev.frame.variables.update({RESULT: result, SKIP: True, STOP: True, DONE: True})


def _error(ev: Evaluation, cls: type[BaseException], arguments: Sequence[ast.expr]) -> ProgramError:
    """An argument that is known only at run time is shown as its source. Python raises the real one; see `recovery`."""
    values = [_constant_argument(ev, each) for each in arguments]
    shown = [f"{{{ast.unparse(node)}}}" if x is UNBOUND else x for node, x in zip(arguments, values, strict=True)]
    return ProgramError(in_python(cls, *shown), is_whole=not any(each is UNBOUND for each in values))


def _constant_argument(ev: Evaluation, node: ast.expr) -> Any:
    """Formatting a number would fix it by a guard, and so make a variant for each value."""
    is_formatted = isinstance(node, ast.JoinedStr)
    parts = [each.value for each in ast.walk(node) if isinstance(each, ast.FormattedValue)] if is_formatted else [node]
    try:
        values = [ev.evaluate(each) for each in parts]
    except UnsupportedError:
        return UNBOUND
    return values[0] if not is_formatted and is_constant(values[0]) else UNBOUND


def _raise(ev: Evaluation, node: ast.Raise) -> None:
    if node.exc is None or node.cause:
        return unknown(ev, node)
    if isinstance(node.exc, ast.Call) and not node.exc.keywords:
        cls, arguments = ev.evaluate(node.exc.func), node.exc.args
    else:
        cls, arguments = ev.evaluate(node.exc), []
    if not (isinstance(cls, type) and issubclass(cls, Exception) and construction.has_builtin_constructor(ev, cls)):
        return unknown(ev, node)
    error = _error(ev, cls, arguments)
    ev.locate(node)
    raise error


def _assert(ev: Evaluation, node: ast.Assert) -> None:
    def fail() -> None:
        raise _error(ev, AssertionError, [node.msg] if node.msg else [])

    if not sys.flags.optimize:
        branches.branch(ev, expressions.condition(ev, node.test), lambda: None, fail)


def _define(ev: Evaluation, node: ast.FunctionDef) -> None:
    decorators = [ev.evaluate(each) for each in node.decorator_list]
    function = expressions.function(ev, node)
    for decorator in reversed(decorators):
        function = ev.call(decorator, function)
    ev.store(node.name, function)


def _with(ev: Evaluation, node: ast.With) -> None:
    for item in node.items:
        manager = ev.evaluate(item.context_expr)
        if not (isinstance(manager, Instance) and manager.cls is np.errstate and manager.origin is None):
            unknown(ev, node)
        if item.optional_vars:
            assign(ev, item.optional_vars, None)
    block(ev, node.body)


def _import(ev: Evaluation, node: ast.Import | ast.ImportFrom) -> None:
    """Only of what is loaded already, since loading runs code."""
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else node.module
        if isinstance(node, ast.ImportFrom) and node.level:
            package = ev.outside.pin(ev.frame.function.real.__globals__, "__package__", "__package__")
            is_inside = type(package) is str and package.count(".") >= node.level - 1 and package
            module = importlib.util.resolve_name("." * node.level + (module or ""), package) if is_inside else None
        if not module or module not in sys.modules:
            return unknown(ev, node)
        if isinstance(node, ast.ImportFrom):
            ev.store(alias.asname or alias.name, objects.get_attribute(ev, ev.outside.module(module), alias.name))
        else:
            ev.outside.module(module)
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            ev.store(alias.asname or name, ev.outside.module(name))


HANDLERS: dict[type, Callable[[Evaluation, Any], object]] = {
    ast.Expr: lambda ev, node: ev.evaluate(node.value),
    ast.Assign: _assign,
    ast.AnnAssign: _annotated,
    ast.AugAssign: _augmented,
    ast.Delete: _delete,
    ast.Return: _return,
    ast.Break: lambda ev, node: ev.frame.variables.update({SKIP: True, STOP: True}),
    ast.Continue: lambda ev, node: ev.frame.variables.update({SKIP: True}),
    ast.Raise: _raise,
    ast.Assert: _assert,
    ast.FunctionDef: _define,
    ast.With: _with,
    ast.Import: _import,
    ast.ImportFrom: _import,
    **dict.fromkeys((ast.Pass, ast.Global, ast.Nonlocal), lambda ev, node: None),
}
