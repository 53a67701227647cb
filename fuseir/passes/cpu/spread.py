"""Spreads the outermost independent loops over threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from fuseir.ir.convention import Packing
from fuseir.ir.core import Trait
from fuseir.ir.sizes import Size, maximum, product, size, total
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Call, Control, Kernel, Program, Spread, Step, cost_of
from fuseir.loop_ir.products import is_left_to_blas
from fuseir.loop_ir.steps import (
    inside,
    is_check,
    is_flat,
    is_loop,
    is_scalar_code,
    items_of,
    loaded_by,
    map_regions,
    stored_by,
    touched,
    trips_of,
)
from fuseir.ops import library
from fuseir.passes.cpu.tuning import TYPICAL_TRIPS
from fuseir.target import Target

# A kernel's work counts the additions that vectors do.
_FEWEST_TRIPS_TO_CALL = 16
_SCALAR_WORK, _LAUNCH_WORK = 2, 64


# The ops and routines that have native code, which seldom leaves them to Python.
_NATIVE = {"positions", "repeat", "argmax", "argmin", "sort", "argsort", "median", "searchsorted", "interp"}
_NATIVE |= {"linalg.solve", "linalg.inv", "linalg.det"}

Refusal = Callable[[Control], str | None]  # why a machine cannot spread an independent loop


def spread_over_cores(program: Program, target: Target) -> Program:
    def needs_python(loop: Control) -> str | None:
        for call in (step for step in inside(loop) if isinstance(step, Call) and step.outputs):
            name = call.op.attrs["name"] if call.op.definition is library.routine else call.op.name
            is_product = call.op.definition is library.matmul
            if is_left_to_blas(call.outputs[0].buffer.dtype, target) if is_product else name not in _NATIVE:
                return f"it calls {name}, which needs the calling thread"
        return None

    return spread_loops(program, needs_python)


def spread_loops(program: Program, refusal: Refusal) -> Program:
    def visit(steps: Sequence[Step], is_repeated: bool) -> list[Step]:
        return [control(step, is_repeated) if isinstance(step, Control) else step for step in steps]

    def control(step: Control, is_repeated: bool) -> Control:
        found = (refusal(step) or _spread(step)) if step.independence else None
        if not isinstance(found, Spread):
            inner = partial(visit, is_repeated=is_repeated or is_loop(step))
            return replace(map_regions(step, inner), why_serial=found)
        may_be_brief = is_repeated and is_flat(step) and is_scalar_code([step])
        return replace(step, spread=replace(found, least_trips=_FEWEST_TRIPS_TO_CALL * may_be_brief))

    return replace(program, steps=visit(program.steps, False))


def _spread(loop: Control) -> Spread | str:
    assert loop.independence
    if loop.independence.is_ordered:
        return "a float total keeps its order"
    steps = list(inside(loop))
    calls = [step.op for step in steps if isinstance(step, Call) and step.outputs]
    may_fail = any(map(is_check, steps)) or any(op.definition is not library.matmul for op in calls)
    shared, stored, loaded = loop.independence.shared, stored_by(steps), loaded_by(steps)
    used = dict.fromkeys(buffer for step in steps for buffer in touched(step))
    inputs = [
        buffer
        for buffer in used
        if buffer.role not in (Role.CONSTANT, Role.SCRATCH) and (buffer in shared or buffer not in stored)
    ]
    written = [buffer for buffer in inputs if buffer in stored and not buffer.is_scalar]
    saved = [each for each in written if each in loaded or each.role is Role.ARGUMENT] * may_fail
    if any(buffer.packing is not Packing.DENSE for buffer in saved):
        return "a trip may raise, and the writes of later trips to a strided argument could not be undone"
    return Spread(_work(loop), inputs, saved, bool(calls) or any(isinstance(step, Kernel) for step in steps))


def _work(step: Step) -> Size:
    """An estimate, in the symbols that are bound outside the step."""
    if isinstance(step, Kernel):
        return total(nest.work.substitute(nest.given) for nest in step.nests) + _LAUNCH_WORK
    if isinstance(step, Call) and step.outputs:
        depth = step.inputs[0].shape[-1] if step.inputs and step.inputs[0].shape else 1
        return product(step.outputs[0].shape) * depth + _LAUNCH_WORK
    if not isinstance(step, Control):
        return size(_SCALAR_WORK * (cost_of(items_of(step)) + is_check(step)))
    work = total(map(_region_work, step.regions))
    if not is_loop(step):
        return work
    if not step.op.has(Trait.COUNTED):
        return work * TYPICAL_TRIPS
    attrs = step.op.attrs
    work = work.substitute({attrs["index"]: (attrs["start"] + attrs["stop"]) // 2}) * maximum(trips_of(step.op), 0)
    if not step.interior or step.interior.granule == 1:
        return work
    return work // (2 if is_flat(step) or step.interior.repeats_last else 4)  # the last accumulates in registers


def _region_work(steps: Sequence[Step]) -> Size:
    """Where a size comes from data, each factor that holds it counts as a typical number of trips."""
    data = {name for step in steps if isinstance(step, Call) for name in step.op.bound_symbols}

    def known(atom: str) -> Size:
        alone = Size({(atom,): 1})
        return alone if alone.symbols.isdisjoint(data) else size(TYPICAL_TRIPS)

    return total(maximum(work.rebuild(known), 0) if work.symbols & data else work for work in map(_work, steps))
