"""Questions that decide whether a write may happen in place."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.ir.core import Family, Op, Region, Value
from fuseir.ops import control


class Liveness:
    """Where in a region each value is last read."""

    def __init__(self, region: Region) -> None:
        self._reads = {op: _reads(op) for op in region.ops}
        self._last = {value: at for at, op in enumerate(region.ops) for value in self._reads[op]}
        self._last.update(dict.fromkeys(region.results, len(region.ops)))

    def reads(self, op: Op) -> Sequence[Value]:
        return self._reads[op]

    def is_read_after(self, value: Value, position: int) -> bool:
        return self._last.get(value, -1) > position


def _reads(op: Op) -> Sequence[Value]:
    """Unlike `op.inputs`, this leaves out a parameter that only names the target of a commit."""
    if op.definition is control.commit:
        return op.operands[1:]
    if not op.has_effect:
        return op.inputs
    inside = {value for region in op.regions for inner in region.ops for value in _reads(inner)}
    inside.update(result for region in op.regions for result in region.results)
    return (*op.operands, *(value for value in op.inputs[len(op.operands) :] if value in inside))


def written_arguments(region: Region) -> set[Value]:
    return {op.operands[0] for op in region.walk() if op.definition is control.commit}


def is_committed_next(value: Value, ops: Sequence[Op], param: Value) -> bool:
    """Whether these ops put the value into the argument before anything could see that it went early."""
    for op in ops:
        if op.definition is control.commit:
            if op.operands[0] is param:
                return op.operands[1] is value
        elif op.must_run:
            return False
        elif op.family is Family.WRITE and op.operands[0] is value:
            value = op.result
    return False


def argument_slot(op: Op, param: Value, held: Sequence[Value]) -> int | None:
    """The result of a loop or branch that is in the argument's memory throughout, given what that `held` before."""
    if op.definition is control.if_:
        finals = [_held_at_end(region, param, held) for region in op.regions]
        yielded = zip(*(region.results for region in op.regions), strict=True)
        return next((slot for slot, (a, b) in enumerate(yielded) if a in finals[0] and b in finals[1]), None)
    *tests, body = op.regions
    if any(param in written_arguments(test) for test in tests):
        return None
    for slot, initial in enumerate(op.operands):
        if initial in held and body.results[slot] in _held_at_end(body, param, [body.params[slot]]):
            return slot
    return None


def _held_at_end(region: Region, param: Value, held: Sequence[Value]) -> Sequence[Value]:
    for op in region.ops:
        if op.definition is control.commit and op.operands[0] is param:
            held = op.results
        elif op.has_effect and any(param in written_arguments(inner) for inner in op.regions):
            slot = argument_slot(op, param, held)
            held = () if slot is None else (op.results[slot],)
    return held


def origin(branch: Op, slot: int) -> Value | None:
    """An outer value that one side of an `if` yields in this slot, as it is or after writing to it."""
    for region in branch.regions:
        makers = {result: op for op in region.ops for result in op.results}
        value: Value | None = region.results[slot]
        while value in makers:
            assert value
            op = makers[value]
            if op.definition is control.if_:
                value = origin(op, op.results.index(value))
            else:
                at = op.results.index(value)
                value = op.operands[at] if op.regions or at < op.overwrites else None
        if value:
            return value
    return None
