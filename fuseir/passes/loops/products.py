"""Turns the loops of a matrix product into one item of a nest."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.ir.sizes import ZERO, product
from fuseir.loop_ir.buffers import View
from fuseir.loop_ir.nodes import IndexedAccess, Item, Loop, Product, Statement
from fuseir.ops import elementwise
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch
from fuseir.passes.loops.reductions import Code


def product_of(stage: Stage, loops: Sequence[Branch], body: Sequence[Statement]) -> Product:
    *stack, rows, columns, terms = loops
    a, b, c = (each for each in body if isinstance(each, IndexedAccess))

    def view(access: IndexedAccess, *axes: Branch) -> View:
        offset = access.buffer.offset(access.index)
        strides = tuple(slope for axis in axes if (slope := offset.coefficient(axis.var)) is not None)
        assert len(strides) == len(axes)
        start = offset.substitute({axis.var: ZERO for axis in axes})
        return View(access.buffer, start, tuple(axis.extent for axis in axes), strides)

    start, step = Code(), Code()
    start.store(c.buffer, c.index, start.constant(0, c.buffer.dtype))
    term = step.compute(elementwise.mul, step.load(a.buffer, a.index), step.load(b.buffer, b.index))
    step.store(c.buffer, c.index, term, elementwise.add)
    items: list[Item] = [*start.items, Loop(terms.var, terms.extent, step.items, ordered=True)]
    for loop in reversed(loops[1:-1]):
        items = [Loop(loop.var, loop.extent, items, ordered=True)]
    moves_right = {name for at in b.index for name in at.symbols}
    views = view(a, *stack, rows, terms), view(b, *stack, terms, columns), view(c, *stack, rows, columns)
    all_rows = product(stage.extents[loop.var] for loop in (*stack, rows) if loop.var not in moves_right)
    return Product(loops[0].var, loops[0].extent, items, ordered=True, views=views, all_rows=all_rows)
