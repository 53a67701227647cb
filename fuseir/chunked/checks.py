"""Checks on chunked data. They are made by the tasks of every result, and so raise when one is computed."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.chunked.blocks import Grid, Part, block_window, grid_of
from fuseir.chunked.layouts import Layouts
from fuseir.ir.core import Op, Value
from fuseir.ops import control, elementwise, reductions
from fuseir.ops.graph import Graph
from fuseir.ops.views import made_by


def checks_part(checks: Sequence[Op], grid: Grid, layouts: Layouts) -> Part:
    tests = [_test(condition, grid, layouts) for check in checks for condition in check.operands]

    def build(graph: Graph, windows: list[Value]) -> list[Value]:
        pairs = zip(windows, tests, strict=True)
        passed = (graph.apply("reduce_all", x if wanted else graph.apply("not", x)) for x, (_, wanted) in pairs)
        for check in checks:
            graph.location = check.location
            graph.emit(control.check, [next(passed) for _ in check.operands], check.attrs)
        return []

    return Part([(value, block_window(value.shape, layouts[value])) for value, _ in tests], build)


def _test(condition: Value, grid: Grid, layouts: Layouts) -> tuple[Value, bool]:
    """A tensor, and what each of its elements has to be.

    A block tests only its own elements if it can, since to wait for all would keep every chunk in memory.
    """
    wanted = True
    while negation := made_by(condition, elementwise.not_):
        condition, wanted = negation.operands[0], not wanted
    reduction = made_by(condition, reductions.reduce_all if wanted else reductions.reduce_any)
    if grid and reduction and grid_of(layouts[reduction.operands[0]]) == grid:
        return reduction.operands[0], wanted
    return condition, wanted
