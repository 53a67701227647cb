"""Asks for zeroed memory where a nest would first fill a buffer with zeros. Fresh pages then stay untouched."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fuseir.ir.frame import FRESH_ZERO_BYTES
from fuseir.ir.sizes import product, symbol
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Allocate, Constant, Kernel, Loop, Nest, Program, Step, Store, walk, walk_steps
from fuseir.loop_ir.steps import touched


def allocate_zeros(program: Program) -> Program:
    """The nest stays, for memory that was used before. For fresh memory it gets no trips."""
    seen: set[Buffer] = set()
    steps: list[Step] = []
    for step in program.steps:
        if isinstance(step, Kernel):
            batch = []
            for nest in step.batch:
                if (buffer := _cleared_by(nest)) and buffer not in seen:
                    steps.append(Allocate(buffer, repeated=False, is_dirty=(name := f"dirty.{len(steps)}")))
                    nest = replace(nest, extent=nest.extent * symbol(name), work=nest.work * symbol(name))
                    seen.add(buffer)
                batch.append(nest)
            step = replace(step, batch=batch)
        seen.update(buffer for inner in walk_steps([step]) for buffer in touched(inner))
        steps.append(step)
    return replace(program, steps=steps)


def _cleared_by(nest: Nest) -> Buffer | None:
    if len(nest.written) != 1:
        return None
    ((buffer, span),) = nest.written
    size = buffer.type.bytes.constant
    if buffer.role not in (Role.TEMPORARY, Role.RESULT) or (size is not None and size < FRESH_ZERO_BYTES):
        return None
    for item in walk(nest.items):
        is_zero = isinstance(item, Constant) and not any(np.array(item.value, item.result.dtype.numpy).tobytes())
        if not (is_zero or isinstance(item, Loop) or (isinstance(item, Store) and not item.combiner)):
            return None
    return buffer if product(span) == buffer.type.count else None
