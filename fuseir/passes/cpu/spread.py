"""Spreads the outermost independent loops over threads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.ir.convention import Packing
from fuseir.ir.core import Trait
from fuseir.ir.sizes import Size, maximum, size, total
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Call, Control, Kernel, Program, Spread, Step, cost_of
from fuseir.loop_ir.steps import (
    inside,
    is_check,
    is_loop,
    items_of,
    loaded_by,
    map_regions,
    stored_by,
    touched,
    trips_of,
)
from fuseir.passes.cpu.tuning import TYPICAL_TRIPS

# A kernel's work counts the additions that vectors do.
_SCALAR_WORK, _LAUNCH_WORK = 2, 64


def spread_loops(program: Program) -> Program:
    return replace(program, steps=_steps(program.steps))


def _steps(steps: Sequence[Step]) -> list[Step]:
    return [_control(step) if isinstance(step, Control) else step for step in steps]


def _control(loop: Control) -> Control:
    found = _spread(loop) if loop.independence else None
    if isinstance(found, Spread):
        return replace(loop, spread=found)
    return replace(map_regions(loop, _steps), why_serial=found)


def _spread(loop: Control) -> Spread | str:
    assert loop.independence
    steps = list(inside(loop))
    if routine := next((step.op for step in steps if isinstance(step, Call) and step.outputs), None):
        return f"it calls {routine.name}, which may need the calling thread"
    shared, stored, loaded = loop.independence.shared, stored_by(steps), loaded_by(steps)
    used = dict.fromkeys(buffer for step in steps for buffer in touched(step))
    inputs = [
        buffer
        for buffer in used
        if buffer.role not in (Role.CONSTANT, Role.SCRATCH) and (buffer in shared or buffer not in stored)
    ]
    written = [buffer for buffer in inputs if buffer in stored and not buffer.is_scalar]
    saved = [each for each in written if each in loaded or each.role is Role.ARGUMENT] * any(map(is_check, steps))
    if any(buffer.packing is not Packing.DENSE for buffer in saved):
        return "a trip may raise, and the writes of later trips to a strided argument could not be undone"
    return Spread(_work(loop), inputs, saved, any(isinstance(step, Kernel) for step in steps))


def _work(step: Step) -> Size:
    """An estimate, in the symbols that are bound outside the step."""
    if isinstance(step, Kernel):
        return total(nest.work for nest in step.nests) + _LAUNCH_WORK
    if not isinstance(step, Control):
        return size(_SCALAR_WORK * (cost_of(items_of(step)) + is_check(step)))
    work = total(map(_region_work, step.regions))
    if not is_loop(step):
        return work
    if not step.op.has(Trait.COUNTED):
        return work * TYPICAL_TRIPS
    attrs = step.op.attrs
    work = work.substitute({attrs["index"]: (attrs["start"] + attrs["stop"]) // 2}) * maximum(trips_of(step.op), 0)
    return work // 2 if step.interior and step.interior.widths != (1,) else work


def _region_work(steps: Sequence[Step]) -> Size:
    """Where a size comes from data, each factor that holds it counts as a typical number of trips."""
    data = {name for step in steps if isinstance(step, Call) for name in step.op.bound_symbols}

    def known(atom: str) -> Size:
        alone = Size({(atom,): 1})
        return alone if alone.symbols.isdisjoint(data) else size(TYPICAL_TRIPS)

    return total(maximum(work.rebuild(known), 0) if work.symbols & data else work for work in map(_work, steps))
