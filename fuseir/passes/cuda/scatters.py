"""Scatters in parallel, with the result that their order gives.

Integers are joined atomically, since their order does not show. Of plain stores to one place, only the last
is made. Anything else, such as a float sum, is done in order by the one warp that owns the place.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.ir.sizes import ZERO, Size, product, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import Claim, Grid
from fuseir.loop_ir.nodes import Constant, Definition, Item, Load, Loop, Name, Position, Register, Statement, Store
from fuseir.ops import elementwise
from fuseir.passes.cuda.teams import empty_grid, single_row
from fuseir.passes.fusion.fuse import Plan
from fuseir.passes.fusion.tree import Branch
from fuseir.passes.loops.nests import flatten

_ATOMIC = (elementwise.add, elementwise.sub, elementwise.maximum, elementwise.minimum)


def build_scatter(root: Branch, plan: Plan) -> Grid:
    ((stage, path),) = root.paths().items()
    *body, store = map(flatten, stage.body)
    assert isinstance(store, Store)
    picks = [branch for branch in path if branch.var in stage.ordered]
    columns = path[len(picks) :]
    # A scatter names its indices last, after any that a gather of its values needs.
    names = [each for each in body if isinstance(each, Name)][2 - len(stage.op.operands) :]
    place = _flat([(symbol(name.symbol), name.extent) for name in names])
    grid, dtype = empty_grid(root, plan), store.buffer.dtype

    if store.combiner in _ATOMIC and dtype.kind in "iu" and dtype.bytes >= 4:
        grid.body = _nested(path, [*body, replace(store, atomic=True)], divided=True)
    elif store.combiner:
        row = [*_needed_by(names, body), Claim(place), *_nested(columns, [*body, store])]
        grid.body = _nested(picks, row, divided=True, ordered=True)
    else:
        last = Buffer(TensorType(DType.I64, (product(name.extent for name in names),)), Role.SCRATCH, "last")
        turn = _flat([(symbol(branch.var), branch.extent) for branch in picks])
        none, own, found = (Register(DType.I64) for _ in range(3))
        clear = [Constant(none, 0), Store(last, place, operands=(none,))]
        bid = [Position(own, turn), Store(last, place, elementwise.maximum, atomic=True, operands=(own,))]
        winner = Name(f"{names[0].symbol}.last", product(branch.extent for branch in picks), operands=(found,))
        write = [Load(found, last, place), winner, replace(store, when=(turn - symbol(winner.symbol),))]
        rounds = [*(_nested(picks, [*_needed_by(names, body), *each]) for each in (clear, bid))]
        rounds.append(_nested(path, [*body, *write]))
        grid.body, grid.scratch = [single_row([loop for (loop,) in rounds])], [last]
    return grid


def _flat(axes: Sequence[tuple[Size, Size]]) -> Size:
    """The position in C order, from an index and an extent for each axis."""
    position = ZERO
    for index, extent in axes:
        position = position * extent + index
    return position


def _nested(path: Sequence[Branch], body: Sequence[Item], divided: bool = False, ordered: bool = False) -> list[Item]:
    """A chain of rows or, if it is not `divided`, one that a team shares."""
    items = list(body)
    for branch in reversed(path):
        items = [Loop(branch.var, branch.extent, items, ordered=ordered, divided=divided, subdivided=not divided)]
    return items


def _needed_by(names: Sequence[Name], body: Sequence[Statement]) -> list[Statement]:
    """The statements that bind these names, and those that they depend on."""
    registers: set[Register] = set()
    symbols = {name.symbol for name in names}
    needed = []
    for each in reversed(body):
        defines = isinstance(each, Definition) and each.result in registers
        if defines or (isinstance(each, Name) and each.symbol in symbols):
            needed.append(each)
            registers.update(each.operands)
            symbols.update(*(size.symbols for size in each.sizes))
    return needed[::-1]
