"""Skips a costly op for each vector in which a mask chooses none of its results."""

from __future__ import annotations

from dataclasses import replace

from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    Compute,
    Definition,
    Item,
    Load,
    Loop,
    Nest,
    Register,
    Skippable,
    Statement,
    Store,
    cost_of,
    symbols_named_in,
)
from fuseir.ops import elementwise
from fuseir.passes.cpu.tuning import LONG_CHAIN


def skip_idle_vectors(nest: Nest) -> Nest:
    return nest.map_loops(_in_loop)


def _in_loop(loop: Loop) -> Loop:
    if loop.widths == (1,) or not any(isinstance(item, Compute) and item.op.cost >= LONG_CHAIN for item in loop.body):
        return loop
    early = _early_values(loop)
    wanted: dict[Register, Register | None] = {}  # where this mask is true, or else in all lanes
    skippable: dict[Item, Skippable] = {}
    for item in reversed(loop.body):
        assert isinstance(item, Statement)
        needs = [wanted.get(item.result) if isinstance(item, Definition) else None] * len(item.operands)
        if isinstance(item, Store) and item.is_masked and item.operands[1] in early:
            needs[0] = item.operands[1]
        elif isinstance(item, Compute) and item.op is elementwise.where and item.operands[0] in early:
            needs[1] = item.operands[0]
        elif isinstance(item, Compute) and (mask := needs[0]) and item.op.cost >= _least_cost(early[mask]):
            skippable[item] = Skippable(item.result, item.op, item.attrs, operands=(*item.operands, mask))
        for operand, need in zip(item.operands, needs, strict=True):
            wanted[operand] = need if wanted.get(operand, need) is need else None
    if not skippable:
        return loop
    first = {each.operands[-1] for each in skippable.values()}
    for register, maker in reversed(early.items()):
        first.update(maker.operands if register in first else ())
    moved: list[Item] = [maker for register, maker in early.items() if register in first]
    return replace(loop, body=[*moved, *(skippable.get(item, item) for item in loop.body if item not in moved)])


def _least_cost(mask: Definition) -> int:
    """NumPy does next to nothing under a sparse mask, unless it has to compute that too."""
    return LONG_CHAIN if isinstance(mask, Load) else 2 * LONG_CHAIN


def _early_values(loop: Loop) -> dict[Register, Definition]:
    """The cheap statements that could stand at the top of the loop."""
    named, stored, early = symbols_named_in(loop.body), set[Buffer](), dict[Register, Definition]()
    for item in loop.body:
        if isinstance(item, Store):
            stored.add(item.buffer)
        elif isinstance(item, Definition) and early.keys() >= set(item.operands) and cost_of([item]) < LONG_CHAIN:
            is_stale = isinstance(item, Load) and item.buffer in stored
            if not is_stale and all(size.symbols.isdisjoint(named) for size in item.sizes):
                early[item.result] = item
    return early
