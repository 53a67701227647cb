"""One forward walk that gathers what inlining needs to know about each op."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections import defaultdict

from fuseir.ir.core import Family, Op, Region, Value
from fuseir.ir.facts import Facts
from fuseir.loop_ir.buffers import Buffer
from fuseir.ops import control, elementwise, sources, views
from fuseir.passes.bufferize import Placement
from fuseir.passes.fusion.tuning import Tuning
from fuseir.passes.liveness import written_arguments

_NEVER = sys.maxsize
_INLINABLE = (Family.SOURCE, Family.ELEMENTWISE, Family.VIEW, Family.GATHER)


class Survey:
    def __init__(self, placement: Placement, tuning: Tuning) -> None:
        self.homes, self.tuning = placement.homes, tuning
        self.position: dict[Op, int] = {}
        self.region: dict[Op, Region] = {}
        self.facts: dict[Op, Facts] = {}
        self.cost: dict[Value, int] = {}  # of computing an inlinable value from memory
        self.deadline: dict[Value, int] = {}  # the position where something that it reads is overwritten
        self._writes: dict[Buffer, list[int]] = defaultdict(list)
        self._number(placement.function.body, placement.function.facts())
        for op in self.position:
            if op.family in _INLINABLE and op.result not in self.homes and not is_table(op):
                self._measure(op)

    def is_no_op(self, op: Op) -> bool:
        """Whether the op's result is in its home without any work."""
        if op.definition is control.commit:
            return self.homes.get(op.operands[1]) is self.homes[op.result]
        source = op.operands[0].op if op.definition is elementwise.copy else op
        return source is not None and source.definition is sources.empty and op.results[0] in self.homes

    def _number(self, region: Region, facts: Facts) -> None:
        for op in region.ops:
            position = self.position[op] = len(self.position)
            self.region[op], self.facts[op] = region, facts
            written = [*op.results, *(param for inner in op.regions for param in written_arguments(inner))]
            if not (op.definition is control.commit and self.is_no_op(op)):
                for value in written:
                    if value in self.homes:
                        self._writes[self.homes[value]].append(position)
            inner_facts = facts
            if op.definition.teaches:
                inner_facts = facts.child()
                op.teach(inner_facts)
            for inner in op.regions:
                self._number(inner, inner_facts)
            facts = facts if op.regions else inner_facts

    def _measure(self, op: Op) -> None:
        position, deadline = self.position[op], _NEVER
        for operand in op.operands:
            if operand in self.homes:
                writes = self._writes[self.homes[operand]]
                following = bisect_right(writes, position)
                deadline = min([deadline, *writes[following : following + 1]])
            elif self.deadline.get(operand, _NEVER) > position:
                deadline = min(deadline, self.deadline.get(operand, _NEVER))
            # Otherwise the operand is stored before its own deadline, and stays as it is.
        self.deadline[op.result] = deadline
        own = op.definition.cost + (op.family is Family.VIEW and len(op.operands) > 1)
        cost = own + sum(self.cost.get(operand, 1) for operand in set(op.operands))
        is_stored_before = op.definition is views.broadcast and (
            cost > self.tuning.recompute_for_broadcast or not op.operands[0].shape
        )
        # A scalar is loaded once, outside the loops.
        self.cost[op.result] = int(bool(op.operands[0].shape)) if is_stored_before else min(cost, _NEVER)


def is_table(op: Op) -> bool:
    return op.definition is sources.constant and bool(op.result.shape)
