"""One function for each kind of expression."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.evaluator import printing, waiting
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.failures import ProgramError, in_python
from fuseir.frontend.model.values import UNBOUND, LiveOut
from fuseir.frontend.python import containers, iteration, iterators, objects, operators, output
from fuseir.frontend.python.iteration import Consumer
from fuseir.frontend.regions import branches

BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.MatMult: "matmul",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
}
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def unknown(ev: Evaluation, node: ast.expr) -> Any:
    raise UnsupportedError(f"an expression of the kind {type(node).__name__} cannot be compiled")


def _binary(ev: Evaluation, node: ast.BinOp) -> Any:
    left, right = ev.evaluate(node.left), ev.evaluate(node.right)
    ev.locate(node)
    return operators.binary(ev, BINARY[type(node.op)], left, right)


def _unary(ev: Evaluation, node: ast.UnaryOp) -> Any:
    if isinstance(node.op, ast.Not):
        return branches.negate(ev, condition(ev, node.operand))
    operand = ev.evaluate(node.operand)
    ev.locate(node)
    return operators.unary(ev, _UNARY[type(node.op)], operand)


def condition(ev: Evaluation, node: ast.expr) -> Any:
    """A value with the expression's truth. Unlike its value, that has one type on every path."""
    if not isinstance(node, ast.BoolOp):
        return waiting.note_test(ev, node, ev.evaluate(node))
    tests = [lambda each=each: condition(ev, each) for each in node.values]
    return branches.connect(ev, isinstance(node.op, ast.And), tests)


def _boolean(ev: Evaluation, node: ast.BoolOp, at: int = 0) -> Any:
    value = ev.evaluate(node.values[at])
    if at == len(node.values) - 1:
        return value
    arms = (lambda: _boolean(ev, node, at + 1)), (lambda: value)
    return branches.branch(ev, value, *(arms if isinstance(node.op, ast.And) else arms[::-1]))


def _compare(ev: Evaluation, node: ast.Compare) -> Any:
    return _compare_from(ev, node, 0, ev.evaluate(node.left))


def _compare_from(ev: Evaluation, node: ast.Compare, at: int, left: Any) -> Any:
    op, right = node.ops[at], ev.evaluate(node.comparators[at])
    ev.locate(node)
    if type(op) in _COMPARISONS:
        value = operators.binary(ev, _COMPARISONS[type(op)], left, right)
    else:
        same = isinstance(op, (ast.Is, ast.IsNot))
        value = operators.identical(ev, left, right) if same else operators.contains(ev, right, left)
        value = branches.negate(ev, value) if isinstance(op, (ast.IsNot, ast.NotIn)) else value
    if at == len(node.ops) - 1:
        return value
    rest: list[Any] = []

    def go_on() -> Any:
        rest[:] = [_compare_from(ev, node, at + 1, right)]
        return rest[0]

    chained = branches.branch(ev, value, go_on, lambda: value)
    ev.state.implies(chained, True, [(each, True) for each in (value, *rest)])
    return chained


def _conditional(ev: Evaluation, node: ast.IfExp) -> Any:
    test = condition(ev, node.test)
    return branches.branch(ev, test, lambda: ev.evaluate(node.body), lambda: ev.evaluate(node.orelse))


def spread(ev: Evaluation, nodes: Sequence[ast.expr]) -> list[Any]:
    values = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += iteration.unpack(ev, ev.evaluate(node.value))
        else:
            values.append(ev.evaluate(node))
    return values


def _dict(ev: Evaluation, node: ast.Dict) -> dict[Any, Any]:
    made = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            made.update(containers.mapping(ev.evaluate(value)))
        else:
            fixed = as_constant(ev.evaluate(key))
            in_python(operator.setitem, made, fixed, ev.evaluate(value))
    return made


def _call(ev: Evaluation, node: ast.Call) -> Any:
    if output.is_silent(ev, function := ev.evaluate(node.func)):
        printing.arguments_of(ev, node)
        return None
    if output.is_compiled(ev, function):
        return output.emit(ev, function, *printing.arguments_of(ev, node))
    args = spread(ev, node.args)
    kwargs: dict[str, Any] = {}
    for keyword in node.keywords:
        value = ev.evaluate(keyword.value)
        more = {keyword.arg: value} if keyword.arg else containers.mapping(value)
        if not kwargs.keys().isdisjoint(more):
            raise ProgramError(TypeError("a keyword argument is given twice"), is_certain=False)
        kwargs.update(more)
    ev.locate(node)
    return ev.call(function, *args, **kwargs)


def _attribute(ev: Evaluation, node: ast.Attribute) -> Any:
    owner = ev.evaluate(node.value)
    ev.locate(node)
    return objects.get_attribute(ev, owner, ev.frame.definition.mangled(node.attr))


def _subscript(ev: Evaluation, node: ast.Subscript) -> Any:
    owner, key = ev.evaluate(node.value), ev.evaluate(node.slice)
    ev.locate(node)
    return containers.get_item(ev, owner, key)


def _slice(ev: Evaluation, node: ast.Slice) -> slice:
    return slice(*(part and ev.evaluate(part) for part in (node.lower, node.upper, node.step)))


def _named(ev: Evaluation, node: ast.NamedExpr) -> Any:
    ev.store(node.target.id, value := ev.evaluate(node.value))
    return value


def function(ev: Evaluation, node: ast.Lambda | ast.FunctionDef) -> Any:
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    given = [*zip(positional[len(positional) - len(spec.defaults) :], spec.defaults, strict=True)]
    given += [(name, default) for name, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if default]
    return ev.close_over(ev.frame.definition.inner(node), {name.arg: ev.evaluate(value) for name, value in given})


def _comprehension(ev: Evaluation, node: ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp) -> Any:
    loops, iterable = ev.close_over(ev.frame.definition.inner(node)), ev.evaluate(node.generators[0].iter)
    ev.locate(node)
    if isinstance(node, ast.GeneratorExp):
        return iterators.generator_expression(ev, loops, iterable)
    elements = ev.call(loops, iterable)
    if isinstance(node, ast.DictComp):
        made: dict[Any, Any] = {}
        iteration.for_each(ev, elements, Consumer(lambda pair: containers.set_item(ev, made, *pair), made))
        return made
    return ev.call(list if isinstance(node, ast.ListComp) else set, elements)


def _formatted(ev: Evaluation, node: ast.FormattedValue) -> Any:
    value = ev.evaluate(node.value)
    if printing.has_to_wait(ev, value):
        return printing.formatted(ev, node, value)
    if convert := _CONVERSIONS.get(node.conversion):
        shown = objects.converted(ev, value, "__str__" if convert is str else "__repr__")
        value = convert(as_constant(value, fix_floats=False)) if shown is value or convert is ascii else shown
    return objects.formatted(ev, value, ev.evaluate(node.format_spec) if node.format_spec else "")


HANDLERS: dict[type, Callable[[Evaluation, Any], Any]] = {
    ast.Constant: lambda ev, node: node.value,
    ast.Name: lambda ev, node: ev.load(node.id),
    LiveOut: lambda ev, node: ev.frame.variables.get(node.id, UNBOUND),
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: _conditional,
    ast.Call: _call,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Tuple: lambda ev, node: tuple(spread(ev, node.elts)),
    ast.List: lambda ev, node: spread(ev, node.elts),
    ast.Set: lambda ev, node: ev.call(set, spread(ev, node.elts)),
    ast.Dict: _dict,
    ast.NamedExpr: _named,
    ast.Lambda: function,
    ast.ListComp: _comprehension,
    ast.SetComp: _comprehension,
    ast.DictComp: _comprehension,
    ast.GeneratorExp: _comprehension,
    ast.JoinedStr: lambda ev, node: printing.joined([*map(ev.evaluate, node.values)]),
    ast.FormattedValue: _formatted,
}
