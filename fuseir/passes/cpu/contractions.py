"""Writes a matrix product as a tree of loops, so that it can share its outer ones."""

from __future__ import annotations

from dataclasses import dataclass

from fuseir.ir.core import Op
from fuseir.ir.sizes import ZERO, Shape, Size, product, symbol
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Compute, IndexedLoad, IndexedStore, Register
from fuseir.ops import elementwise
from fuseir.passes.fusion.inline import Source, Stages
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch

_MANY_ROWS = 64


@dataclass(frozen=True)
class ProductTree:
    stage: Stage
    loops: list[Branch]  # any stack, then rows, columns and terms

    @property
    def depth(self) -> int:
        """Of the loop that is best cut into blocks: the first whose trips hold only a few rows each."""
        return next(at for at in range(len(self.loops)) if estimate(self.rows_in_trip(at)) <= _MANY_ROWS)

    def rows_in_trip(self, depth: int) -> Size:
        return product(loop.extent for loop in self.loops[depth + 1 : -2])

    def shares_right(self, depth: int) -> bool:
        """Whether all trips of this loop, and of those inside it, meet one matrix."""
        _, right, *_ = self.stage.body
        return all(loop.var not in at.symbols for loop in self.loops[depth:-2] for at in right.sizes)

    @property
    def is_one_matrix(self) -> bool:
        """Whether any stack on the left folds into the rows."""
        left = self.stage.accesses()[0]
        strides = [left.buffer.offset(left.index_).coefficient(loop.var) for loop in self.loops[:-2]]
        steps = zip(strides, strides[1:], self.loops[1:], strict=False)
        return self.shares_right(0) and all(b is not None and a == b * loop.extent for a, b, loop in steps)

    @property
    def is_symmetric(self) -> bool:
        """Whether it is one matrix times its own transpose."""
        (left, right, *_), (*stack, rows, columns, _) = self.stage.accesses(), self.loops
        flipped = tuple(at.substitute({columns.var: symbol(rows.var)}) for at in right.index_)
        return not stack and (left.buffer, left.index_) == (right.buffer, flipped)


def as_tree(op: Op, stages: Stages) -> ProductTree:
    stage, dtype = Stage(op, stages.survey.facts[op]), op.result.type.dtype
    extents = (*op.result.shape, op.operands[0].shape[-1])
    names = [f"i.{stages.survey.position[op]}.p{axis}" for axis in range(len(extents))]
    is_loop = [extent != 1 or axis >= len(extents) - 3 for axis, extent in enumerate(extents)]
    stage.extents = {name: extent for name, extent, kept in zip(names, extents, is_loop, strict=True) if kept}
    stage.reduced = {names[-1]}
    *stack, row, column, term = (symbol(name) if name in stage.extents else ZERO for name in names)

    def load(source: Source, index: Shape) -> IndexedLoad:
        values = {variable.name: at for variable, at in zip(source.variables, index, strict=True) if variable.name}
        moved = tuple(at.substitute(values) for at in source.index)
        return IndexedLoad(Register(dtype), stages.buffers[source.stored], moved)

    left, right = map(load, stages.sources[op], [(*stack, row, term), (*stack, term, column)])
    times = Compute(Register(dtype), elementwise.mul, operands=(left.result, right.result))
    store = IndexedStore(stages.buffers[op.result], (*stack, row, column), elementwise.add, operands=(times.result,))
    stage.body = [left, right, times, store]
    loops: list[Branch] = []
    for var, extent in reversed(stage.extents.items()):
        loops.insert(0, Branch(var, extent, extent, [loops[0] if loops else stage]))
    return ProductTree(stage, loops)
