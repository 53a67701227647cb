"""Makes a choice in a scalar loop with a jump, where the CPU's guess at its condition saves work or waiting."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    Compute,
    Constant,
    Control,
    Definition,
    Item,
    Jump,
    Load,
    Position,
    Register,
    Scalars,
    Step,
    Store,
)
from fuseir.loop_ir.steps import is_loop, map_regions
from fuseir.ops import elementwise
from fuseir.passes.cpu.tuning import LONG_CHAIN


def choose_by_jumps(steps: Sequence[Step], is_repeated: bool = False) -> list[Step]:
    return [_control(step, is_repeated) if isinstance(step, Control) else step for step in steps]


def _control(step: Control, is_repeated: bool) -> Control:
    """Of a loop with an interior, only that runs often."""
    is_repeated |= is_loop(step)

    def body(steps: list[Step]) -> list[Step]:
        items = [item for each in steps if isinstance(each, Scalars) for item in each.body]
        jumps: dict[Item, Item] = {each: _jump(each, likely=False) for each in _wraps(items) if is_repeated}
        if is_loop(step):
            jumps |= {each: _jump(each, likely=None) for each in _late_choices(items)}
        changed = (
            Scalars([jumps.get(x, x) for x in each.body]) if isinstance(each, Scalars) else each for each in steps
        )
        return choose_by_jumps(list(changed), is_repeated)

    if not step.interior:
        return map_regions(step, body)
    if step.interior.widths != (1,):
        return step
    return replace(step, interior=replace(step.interior, steps=body(step.interior.steps)))


def _jump(choice: Compute, likely: bool | None) -> Jump:
    return Jump(choice.result, choice.op, operands=choice.operands, likely=likely)


def _wraps(items: Sequence[Item]) -> Iterator[Compute]:
    """Each `where(index < 0, index + extent, index)`. An index is seldom negative."""
    makers: dict[Register, Definition] = {}
    for item in items:
        match item:
            case Compute(op=elementwise.where, operands=(test, wrapped, index)) if index.dtype is DType.I64:
                match makers[test], makers[wrapped]:
                    case Compute(op=elementwise.lt, operands=(left, right)), Position() if left is index:
                        if isinstance(zero := makers[right], Constant) and zero.value == 0:
                            yield item
        if isinstance(item, Definition):
            makers[item.result] = item


class _Wait(NamedTuple):
    """What a value has to wait for."""

    scalars: frozenset[Buffer] = frozenset()  # as the last trip left them
    late: frozenset[Buffer] = frozenset()  # those of them that reach it through a long chain
    choices: frozenset[tuple[Compute, Buffer]] = frozenset()  # each with a scalar for which only its condition is late


def _late_choices(items: Sequence[Item]) -> Iterator[Compute]:
    """Those that make the next trip wait for a long chain, as the test of a Metropolis step does.

    After a jump, the next trip starts at once. That gains even if half of the guesses are wrong.
    """
    waits: dict[Register | Buffer, _Wait] = {}
    for item in items:
        if isinstance(item, Load) and item.buffer.is_scalar:
            waits[item.result] = waits.get(item.buffer, _Wait(frozenset([item.buffer])))
        elif isinstance(item, Definition):
            waits[item.result] = _wait_of(item, waits)
        elif isinstance(item, Store) and item.buffer.is_scalar:
            waits[item.buffer] = waits[item.operands[0]]
    return (choice for holder, wait in waits.items() for choice, scalar in wait.choices if scalar is holder)


def _wait_of(item: Definition, waits: Mapping[Register | Buffer, _Wait]) -> _Wait:
    operands = [waits[operand] for operand in item.operands]
    wait = _Wait(*(frozenset().union(*each) for each in zip(*operands, strict=True)))
    if isinstance(item, Compute) and item.op is elementwise.where:
        condition, yes, no = operands
        return wait._replace(choices=wait.choices | {(item, each) for each in condition.late - yes.late - no.late})
    return wait._replace(late=wait.scalars) if isinstance(item, Compute) and item.op.cost >= LONG_CHAIN else wait
