"""The arguments of `print`, a warning or a log record in compiled code. Their strings are made when it runs."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from fuseir.frontend.arrays import Array, StandIn
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import Mixed, Partial
from fuseir.frontend.python import operators
from fuseir.frontend.python.callbacks import Deferred

_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
_ON_STRINGS = {ast.Add: "add", ast.Mod: "mod"}


def arguments_of(ev: Evaluation, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    args: list[Any] = []
    for each in node.args:
        args += ev.call(list, ev.evaluate(each.value)) if isinstance(each, ast.Starred) else [_shown(ev, each)]
    kwargs = _keywords(ev, node)
    ev.locate(node)
    return args, kwargs


def has_to_wait(ev: Evaluation, value: Any) -> bool:
    """Whether an f-string that shows this can only be for `print`. One of an integer may be a key, and is made now."""
    number = value.shared if isinstance(value, Mixed) else value
    is_data = isinstance(number, StandIn) and (number.rank > 0 or number.element.kind in "fc")
    return (ev.derivatives is not None or ev.is_in_a_loop) and (is_data or isinstance(value, Deferred))


def formatted(ev: Evaluation, node: ast.FormattedValue, value: Any) -> Deferred:
    value = value.copied() if isinstance(value, Array) else value  # a write may come before the string is shown
    if node.conversion in _CONVERSIONS:
        value = Deferred(Partial(_CONVERSIONS[node.conversion], (value,)))
    return Deferred(Partial(format, (value, _shown(ev, node.format_spec) if node.format_spec else "")))


def joined(parts: list[Any]) -> str | Deferred:
    return Deferred(Partial("".join, (parts,))) if any(isinstance(each, Deferred) for each in parts) else "".join(parts)


def _keywords(ev: Evaluation, node: ast.Call) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for each in node.keywords:
        found |= {each.arg: _shown(ev, each.value)} if each.arg else ev.call(dict, ev.evaluate(each.value))
    return found


def _shown(ev: Evaluation, node: ast.expr) -> Any:
    """An argument of `print`. What makes a string of values waits until they are known."""
    match node:
        case ast.JoinedStr(parts):
            return joined([_shown(ev, each) for each in parts])
        case ast.FormattedValue(value):
            return formatted(ev, node, _shown(ev, value))
        case ast.BinOp(left, op, right) if type(op) in _ON_STRINGS:
            name, sides = _ON_STRINGS[type(op)], (_shown(ev, left), _shown(ev, right))
            ev.locate(node)
            is_text = isinstance(sides[0], str | Deferred)
            return Deferred(Partial(getattr(operator, name), sides)) if is_text else operators.binary(ev, name, *sides)
        case ast.Call(ast.Attribute(ast.Constant(str()), "format") | ast.Name("str" | "repr") as callee, args):
            function = ev.evaluate(callee)
            is_pythons = isinstance(callee, ast.Attribute) or function is str or function is repr
            if is_pythons and not any(isinstance(each, ast.Starred) for each in args):
                return Deferred(Partial(function, tuple(_shown(ev, each) for each in args), _keywords(ev, node)))
    return ev.evaluate(node)
