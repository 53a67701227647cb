"""Packs the elements that a mask chooses before the work on them, as NumPy does.

The front end works on all elements, in case only a reduction or a write wants them, and packs last.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseir.ir.core import Family, Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import product
from fuseir.ops import library, views
from fuseir.ops.graph import Graph
from fuseir.ops.reductions import axes_of
from fuseir.passes.dead_code import remove_dead_code

_RESHAPING = (views.reshape, views.broadcast)


def pack_first(function: Function) -> Function:
    if not any(op.definition is library.positions for op in function.body.walk()):
        return function
    packer = _Packer(function.body)
    return remove_dead_code(packer.function(function)) if packer.movable else function


def _positions_of(op: Op) -> Value | None:
    is_packing = op.definition is views.gather and len(op.operands) == 2
    return op.operands[1] if is_packing and views.made_by(op.operands[1], library.positions) else None


def _works_by_position(op: Op, axes: int) -> bool:
    """Whether it makes each position along the leading axes from the same position of its operands."""
    if op.family is Family.ELEMENTWISE:
        return True
    if op.family is Family.REDUCE:
        return axes == 1 and 0 not in axes_of(op.attrs["axes"], op.operands[0].type.rank)
    if op.definition is views.broadcast and op.operands[0].type.rank != op.result.type.rank:
        return False
    return op.definition in _RESHAPING and axes == 1 and op.operands[0].shape[:1] == op.result.shape[:1]


class _Packer(Rewriter[Graph]):
    def __init__(self, body: Region) -> None:
        super().__init__(Graph())
        self.movable: set[Value] = set()  # nothing wants their other positions
        self.survey(body)

    def survey(self, region: Region) -> set[Value]:
        """Gives the values that it reads."""
        wanted: dict[Value, Value | None] = dict.fromkeys(region.results)  # at these positions, or else everywhere
        for op in reversed(region.ops):
            positions = _positions_of(op)
            if op.definition in _RESHAPING or (op.operands and _works_by_position(op, 1)):
                positions = wanted.get(op.result)
                self.movable.update([op.result] if positions else [])
            for at, operand in enumerate(op.operands):
                own = None if at and op.family is Family.GATHER else positions
                wanted[operand] = own if wanted.get(operand, own) is own else None
            wanted |= dict.fromkeys(value for inner in op.regions for value in self.survey(inner))
        return set(wanted)

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if not _positions_of(op) or (table := op.operands[0]) not in self.movable:
            return super().rewrite(op, operands, attrs)
        axes = 1  # that the mask has
        if merge := views.made_by(table, views.reshape):
            (x,), extra = merge.operands, merge.operands[0].type.rank - table.type.rank
            table, axes = (x, extra + 1) if extra > 0 and x.shape[extra + 1 :] == table.shape[1:] else (table, 1)
        packed: dict[Value, Value] = {}
        pending = [table]
        while pending:
            maker = (x := pending[-1]).op
            if not (maker and x in self.movable and _works_by_position(maker, axes)):
                packed[x] = self.gathered(self[x], axes, operands[1])
            elif missing := [each for each in maker.operands if each not in packed]:
                pending += missing
                continue
            else:
                shape = {"shape": (*operands[1].shape, *self[x].shape[1:])} if maker.definition in _RESHAPING else {}
                given = [packed[each] for each in maker.operands]
                (packed[x],) = self.builder.emit(maker.definition, given, {**maker.attrs, **shape})
            pending.pop()
        return [packed[table]]

    def gathered(self, x: Value, axes: int, positions: Value) -> Value:
        graph, shape = self.builder, self.builder.shape(x)
        row = shape[axes:]
        if stretched := views.made_by(x, views.broadcast):
            (source,) = stretched.operands
            own = source.shape[max(0, source.type.rank - len(row)) :]
            if source.type.count == product(own):  # the same for every position
                return graph.broadcast(graph.reshape(source, own), (*positions.shape, *row))
        return graph.apply("gather", graph.reshape(x, (product(shape[:axes]), *row)), positions)
