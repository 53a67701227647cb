"""Takes a statement apart around one expression, so that the work before it and after it can be compiled."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuseir.frontend.entry import PREFIX
from fuseir.frontend.syntax.names import Names

AS_IT_IS = f"{PREFIX}as_it_is"  # names the identity function
# These mean nothing outside the expression that holds them.
_PARTS = (ast.Slice, ast.Starred, ast.FormattedValue)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


class _Operand(NamedTuple):
    """Where an operand stands in its parent."""

    holder: Any
    key: str | int

    def get(self) -> Any:
        return self.holder[self.key] if isinstance(self.key, int) else getattr(self.holder, self.key)

    def set(self, node: ast.expr) -> None:
        if isinstance(self.key, int):
            self.holder[self.key] = node
        else:
            setattr(self.holder, self.key, node)


def _operands(node: ast.AST) -> list[_Operand] | None:
    """In the order of evaluation. None unless all are evaluated, each once, before the node acts."""

    def fields(*keys: str) -> list[_Operand]:
        return [_Operand(node, key) for key in keys if getattr(node, key)]

    def items(nodes: Sequence[ast.expr]) -> list[_Operand]:
        return [_Operand(nodes, at) for at in range(len(nodes))]

    match node:
        case ast.Call():
            return [*fields("func"), *items(node.args), *(_Operand(each, "value") for each in node.keywords)]
        case ast.BinOp():
            return fields("left", "right")
        case ast.UnaryOp():
            return fields("operand")
        case ast.Compare(ops=[_]):
            return [*fields("left"), *items(node.comparators)]
        case ast.Subscript():
            return fields("value", "slice")
        case ast.Attribute() | ast.Starred() | ast.FormattedValue():
            return fields("value")
        case ast.Slice():
            return fields("lower", "upper", "step")
        case ast.Tuple() | ast.List():
            return items(node.elts)
        case ast.JoinedStr():
            return items(node.values)
    return None


def _is_lookup(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_lookup(node.value))


class Hoister:
    def __init__(
        self, trail: Sequence[ast.AST], fresh: Callable[[ast.expr], str], local_names: Names, wrapper: str | None
    ) -> None:
        """`trail` holds the nodes around the break. A call that is the break gets its callee from `wrapper`, if set."""
        self.trail, self.fresh, self.locals, self.wrapper = set(trail), fresh, local_names, wrapper
        self.in_python: set[ast.AST] = set()
        self._before: list[ast.stmt] = []

    def lower(self, statement: ast.stmt) -> list[ast.stmt]:
        """Statements that do the same. Those that have to run in Python are added to `in_python`."""
        value = getattr(statement, "value", None)
        is_plain = isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign, ast.Return)) or (
            isinstance(statement, ast.AugAssign) and getattr(statement.target, "id", None) in self.locals
        )
        if not (value and is_plain) or any(isinstance(each, ast.NamedExpr) for each in ast.walk(statement)):
            self.in_python.add(statement)
        elif value in self.trail:
            self._descend(_Operand(statement, "value"))
        else:
            self._hoist(_Operand(statement, "value"), may_change=False)
            self.in_python.add(statement)
        return [*self._before, statement]

    def _descend(self, slot: _Operand) -> None:
        node = slot.get()
        operands = _operands(node) or []
        inner = next((at for at, each in enumerate(operands) if self._holds_break(node, each)), None)
        for at, operand in enumerate(operands[:inner]):
            later = (each for other in operands[at + 1 :] for each in ast.walk(other.get()))
            may_change = inner is not None or any(isinstance(each, ast.Call) for each in later)
            if operand.key != "func":
                self._hoist(operand, may_change)
            elif not _is_lookup(node.func):
                self._hoist(_Operand(node.func, "value") if isinstance(node.func, ast.Attribute) else operand, True)
        if inner is not None:
            return self._descend(operands[inner])
        self.in_python.add(self._name(slot))
        if self.wrapper and isinstance(node, ast.Call) and node.func not in self.trail:
            site = ast.BoolOp(ast.Or(), [load(self.wrapper), load(AS_IT_IS)])
            node.func = ast.copy_location(ast.Call(site, [node.func], []), node.func)

    def _holds_break(self, parent: ast.expr, slot: _Operand) -> bool:
        """Whether the break is inside this operand, in an expression that can stand alone."""
        node = slot.get()
        if isinstance(node, ast.Starred):
            return node.value in self.trail
        is_part = isinstance(node, _PARTS) or (slot.key == "func" and isinstance(node, ast.Attribute))
        is_part = is_part or (slot.key == "slice" and isinstance(node, ast.Tuple))
        inside = (self._holds_break(node, each) for each in _operands(node) or ())
        return node in self.trail and (not is_part or any(inside))

    def _hoist(self, slot: _Operand, may_change: bool) -> None:
        """With `may_change`, code that runs later may rebind what a plain lookup finds."""
        node = slot.get()
        if isinstance(node, (*_PARTS, ast.Tuple, ast.JoinedStr)):
            for operand in _operands(node) or ():
                self._hoist(operand, may_change)
        elif isinstance(node, (ast.Constant, ast.Lambda, ast.GeneratorExp)) or getattr(node, "id", None) in self.locals:
            return
        elif may_change or not _is_lookup(node):
            self._name(slot)

    def _name(self, slot: _Operand) -> ast.stmt:
        node = slot.get()
        name = self.fresh(node)
        self._before.append(ast.fix_missing_locations(ast.copy_location(ast.Assign([store(name)], node), node)))
        slot.set(ast.copy_location(load(name), node))
        return self._before[-1]
