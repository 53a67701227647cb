"""Gives each temporary and result memory just before its first use, and frees a temporary after its last."""

from __future__ import annotations

from dataclasses import replace

from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import (
    Allocate,
    Control,
    Program,
    Release,
    Step,
    walk_steps,
)
from fuseir.loop_ir.steps import touched


def allocate(program: Program) -> Program:
    allocated: set[Buffer] = set()
    steps = _with_allocations(program.steps, allocated, repeated=False)
    steps += [Allocate(output.buffer, False) for output in program.outputs if output.buffer not in allocated]
    return replace(program, steps=_with_releases(steps))


def _with_allocations(steps: list[Step], allocated: set[Buffer], repeated: bool) -> list[Step]:
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Allocate):
            allocated.add(step.buffer)
        for buffer in touched(step):
            if buffer not in allocated and buffer.role in (Role.TEMPORARY, Role.RESULT):
                allocated.add(buffer)
                result.append(Allocate(buffer, repeated))
        if isinstance(step, Control):
            step = replace(step, regions=[_with_allocations(region, allocated, True) for region in step.regions])
        result.append(step)
    return result


def _with_releases(steps: list[Step]) -> list[Step]:
    """What is allocated inside a loop is kept for the next trip, so all releases are at the top level."""
    seen: set[Buffer] = set()
    result: list[Step] = []
    for step in reversed(steps):
        for buffer in (buffer for inner in walk_steps([step]) for buffer in touched(inner)):
            if buffer not in seen and buffer.role is Role.TEMPORARY and not buffer.is_scalar:
                seen.add(buffer)
                result.append(Release(buffer))
        result.append(step)
    return result[::-1]
