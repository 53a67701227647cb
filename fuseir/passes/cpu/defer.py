"""Puts off the costly scalar work that follows a short reduction, such as a distance's root, to do it in vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.ir.sizes import ceil_div, minimum, symbol
from fuseir.ir.types import tensor
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Compute, Item, Load, Loop, Name, Nest, Register, Store, buffers_in, substitute, walk
from fuseir.passes.cpu.tuning import SHORT_LOOP

_BLOCK = 256
_LEAST_COST = 4  # of one op: a root or a division
_LONGEST_REDUCTION = 64  # a longer one hides what follows it


def defer_epilogues(nest: Nest) -> Nest:
    return nest.map_loops(_defer)


def _defer(loop: Loop) -> Loop:
    if loop.ordered or loop.divided or loop.before_run or loop.is_innermost or loop.stop.constant is not None:
        return loop
    end = 1 + max(at for at, item in enumerate(loop.body) if isinstance(item, Loop))
    head, tail = loop.body[:end], loop.body[end:]
    if not _is_worthwhile(head, tail):
        return loop
    written = _written(head)
    passed = [buffer for buffer in buffers_in(tail) if buffer in written]
    if not _is_separable(head, tail, passed):
        return loop
    var, place = f"{loop.var}.batch", symbol(loop.var)
    first = symbol(var) * _BLOCK
    head, tail = (substitute(part, {loop.var: first + symbol(loop.var)}) for part in (head, tail))
    queues = {buffer: Buffer(tensor(buffer.dtype, [_BLOCK]), Role.SCRATCH, "queue") for buffer in passed}
    for at, item in enumerate(tail):
        if isinstance(item, Load) and item.buffer in queues:
            value, queue = Register(item.buffer.dtype), queues[item.buffer]
            head += [replace(item, result=value), Store(queue, place, operands=(value,))]
            tail[at] = replace(item, buffer=queue, offset=place)
    trips = minimum(_BLOCK, loop.stop - first)
    parts: list[Item] = [replace(loop, stop=trips, body=part) for part in (head, tail)]
    return Loop(var, ceil_div(loop.stop, _BLOCK), parts, private=list(queues.values()))


def _written(items: Sequence[Item]) -> set[Buffer]:
    return {item.buffer for item in walk(items) if isinstance(item, Store)}


def _is_worthwhile(head: Sequence[Item], tail: Sequence[Item]) -> bool:
    """A row that fills no vector is unrolled instead, and then the whole body runs in vectors."""
    lengths = [item.stop.constant or 0 for item in walk(head) if isinstance(item, Loop)]
    is_costly = any(isinstance(item, Compute) and item.op.cost >= _LEAST_COST for item in tail)
    return is_costly and all(SHORT_LOOP <= length <= _LONGEST_REDUCTION for length in lengths)


def _is_separable(head: Sequence[Item], tail: Sequence[Item], passed: Sequence[Buffer]) -> bool:
    """Only scalars pass from the head to the tail, and nothing passes back."""
    is_plain = not any(
        not isinstance(item, Loop) and (item.when or isinstance(item, Name)) for item in walk([*head, *tail])
    )
    are_scalars = all(buffer.role is Role.SCRATCH and buffer.is_scalar for buffer in passed)
    return is_plain and are_scalars and _written(tail).isdisjoint(buffers_in(head))
