"""A variable with no value is passed between segments as UNBOUND. Python code that reads one has to raise."""

from __future__ import annotations

import ast
import pickle
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from fuseir.frontend.entry import PREFIX
from fuseir.frontend.model.values import UNBOUND
from fuseir.frontend.syntax import names

MARKER, _RAISE = f"{PREFIX}unbound", f"{PREFIX}raise_unbound"
_FLAG = "may_be_unbound"  # on a name; a segment that is split again keeps it


def _raise(name: str) -> NoReturn:
    raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


CELLS = {MARKER: UNBOUND, _RAISE: _raise}


def copied_syntax(tree: Any) -> Any:
    """As `copy.deepcopy`, which is several times slower."""
    return pickle.loads(pickle.dumps(tree))


def flag(body: Sequence[ast.stmt], variables: Collection[str]) -> None:
    for node in names.walk(body):
        if type(node) is ast.Name and node.id in variables:
            setattr(node, _FLAG, True)


def deleted(body: Sequence[ast.stmt]) -> set[str]:
    return {node.id for node in names.walk(body) if type(node) is ast.Name and isinstance(node.ctx, ast.Del)}


def with_checks(function: ast.FunctionDef) -> ast.FunctionDef:
    """What Python is to run. The evaluator makes these checks itself, so it gets the function without them."""
    if not any(hasattr(node, _FLAG) for node in names.walk(function.body)):
        return function
    return ast.fix_missing_locations(_Checks().visit(copied_syntax(function)))  # type: ignore[no-any-return]


def _checked(node: ast.Name) -> ast.expr:
    check = ast.parse(f"{node.id} if {node.id} is not {MARKER} else {_RAISE}({node.id!r})", mode="eval").body
    for each in ast.walk(check):
        ast.copy_location(each, node)
    return check


class _Checks(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return _checked(node) if hasattr(node, _FLAG) and isinstance(node.ctx, ast.Load) else node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        """A deleted variable may yet be passed to a segment, or returned from one."""
        steps: list[ast.stmt] = []
        for target in node.targets:
            if isinstance(target, ast.Name) and hasattr(target, _FLAG):
                emptied = ast.Assign([ast.Name(target.id, ast.Store())], ast.Name(MARKER, ast.Load()))
                steps += [ast.Expr(_checked(target)), emptied]
            else:
                steps.append(ast.Delete([self.visit(target)]))
        return [ast.copy_location(step, node) for step in steps]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if isinstance(node.target, ast.Name) and hasattr(node.target, _FLAG):
            return [ast.copy_location(ast.Expr(_checked(node.target)), node), node]
        return node
