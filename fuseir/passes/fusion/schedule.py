"""Orders each stage's loops by the layouts that it touches, and says which of them it can share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from fuseir.ir.core import Family
from fuseir.ir.sizes import Size, product
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import symbols_named_in
from fuseir.passes.fusion.merged_axes import split_merged_axes
from fuseir.passes.fusion.stage import Access, Stage
from fuseir.passes.fusion.tuning import Tuning


class Candidate(NamedTuple):
    """A loop that a stage can have outermost: over a variable, or over blocks of it."""

    var: str
    block: int = 0


@dataclass(eq=False)
class Schedule:
    stage: Stage
    tuning: Tuning
    run: set[str]  # the innermost variables
    block: int  # the width to cut the run into, if the stage would choose to; else 0
    is_transpose: bool  # why it would; the other reason is a reduction down columns
    extents: dict[str, Size]  # of the loops that are yet to be placed, outermost first
    accesses: list[Access]
    written: list[tuple[Size, Size] | None]  # the slice of each axis that it stores
    gathered: set[str]  # the symbols whose values come from data
    is_blocked: bool = False

    def candidates(self, outermost: bool) -> list[Candidate]:
        """The first is the stage's own choice."""
        stage, loops = self.stage, list(self.extents)
        outer = [var for var in loops if var not in self.run]
        free = [var for var in outer if var not in stage.reduced | stage.ordered]
        if _is_scatter(stage):
            return [Candidate(loops[0])]
        if self.tuning.reduces_innermost:
            return list(map(Candidate, [var for var in loops if var not in stage.reduced | stage.ordered] or loops[:1]))
        if outermost:
            free.sort(key=lambda var: estimate(self.extents[var]) < self.tuning.fewest_trips_to_divide)
        candidates = [Candidate(var) for var in free]
        head = next((var for var in loops if var in self.run), None)
        blockable = head is not None and not self.is_blocked and head not in stage.reduced | stage.ordered
        blocks = [Candidate(head, self.block or self.tuning.column_block)] if head and blockable else []
        if blocks and self.block and outer and self._is_worth_blocking(outermost):
            candidates = [*candidates[:-1], *blocks, *candidates[-1:]] if self.is_transpose else [*candidates, *blocks]
        candidates += [Candidate(var) for var in outer if var not in free][:1] if outer else [Candidate(loops[0])]
        return [*candidates, *blocks]

    def _is_worth_blocking(self, outermost: bool) -> bool:
        width = product(extent for var, extent in self.extents.items() if var in self.run).constant
        return width is None or width > self.block or (outermost and width >= self.tuning.fewest_columns_to_divide)


def schedule(stage: Stage, tuning: Tuning) -> Schedule:
    """Call it in program order: it also lays out the stage's target, which later stages read."""
    split_merged_axes(stage)
    store = stage.store
    # Only a target with a loop for each axis can take its order from the loops.
    if not all(at.name in stage.extents or n == 1 for at, n in zip(store.index, store.buffer.type.shape, strict=True)):
        store.buffer.settle()
    strides = [_strides(stage, access, tuning) for access in stage.accesses() if access.buffer.order is not None]
    order = _memory_order(stage, strides)
    depth = [max((order.index(name) for name in at.symbols if name in order), default=-1) for at in store.index]
    store.buffer.settle(sorted(range(len(depth)), key=depth.__getitem__))

    run: list[str] = []
    while len(run) < len(order) and estimate(product(stage.extents[var] for var in run)) < tuning.shortest_run:
        run.insert(0, order[-1 - len(run)])
    serial = stage.reduced | stage.ordered
    block, across = 0, None
    if run and not serial.issubset(run):
        block = tuning.column_block
    elif run and (across := _crossing(order[-1], [stride for stride, _ in strides], tuning)):
        block = tuning.transpose_block
        if across not in run:
            order.insert(-len(run), across)
            order.remove(across)
    written = [stage.written_range(axis) for axis in range(len(store.index))]
    extents, gathered = {var: stage.extents[var] for var in order}, symbols_named_in(stage.body)
    return Schedule(stage, tuning, set(run), block, bool(across), extents, stage.accesses(), written, gathered)


def _crossing(innermost: str, strides: list[dict[str, int]], tuning: Tuning) -> str | None:
    """The contiguous variable of an operand that the innermost loop reads with a long stride."""
    crossed = (stride for stride in strides if stride.get(innermost, 0) >= tuning.shortest_run)
    return next((var for stride in crossed for var, step in stride.items() if step == 1), None)


def _is_scatter(stage: Stage) -> bool:
    """Its indices come first, in the order written."""
    return stage.op.family is Family.WRITE and bool(stage.ordered)


def _strides(stage: Stage, access: Access, tuning: Tuning) -> tuple[dict[str, int], int]:
    """Roughly how far each variable moves the access, and how much the access counts."""
    buffer, step = access.buffer, 1
    moves: dict[str, int] = {}
    for axis in reversed(buffer.settle()):
        at = access.index_[axis]
        for var in at.symbols & stage.extents.keys():
            slope = at.coefficient(var)
            moves[var] = moves.get(var, 0) + step * (1 if slope is None else abs(estimate(slope)))
        step *= estimate(buffer.type.shape[axis])
    if buffer.is_in_c_order and any(at.weight for at in access.index_):  # a reshape's divisions cancel in the offset
        slopes = {var: buffer.offset(access.index_).coefficient(var) for var in moves}
        moves |= {var: abs(estimate(slope)) for var, slope in slopes.items() if slope is not None}
    weight = estimate(product(stage.extents[var] for var in moves)) * buffer.dtype.bytes
    return moves, weight * (tuning.write_weight if access.writes and not stage.reduced else 1)


def _memory_order(stage: Stage, strides: list[tuple[dict[str, int], int]]) -> list[str]:
    """An insertion sort, in which only the accesses that both variables move have a vote."""

    def belongs_outside(a: str, b: str) -> int:
        both = (pair for pair in strides if a in pair[0] and b in pair[0])
        return sum(weight * ((moves[a] > moves[b]) - (moves[a] < moves[b])) for moves, weight in both)

    if _is_scatter(stage):
        return list(stage.extents)
    order: list[str] = []
    for var in stage.extents:
        place = len(order)
        for at in reversed(range(len(order))):
            vote = belongs_outside(var, order[at])
            if vote < 0:
                break
            place = at if vote > 0 else place
        order.insert(place, var)
    return order
