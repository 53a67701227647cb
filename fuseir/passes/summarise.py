"""Draws the `Summary` from the plan and the program."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from fuseir.ir.core import Family, Op, Region, Value
from fuseir.ir.sizes import product
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Allocate, Control, Kernel, Loop, Program, Step, buffers_in, walk, walk_steps
from fuseir.loop_ir.steps import is_loop
from fuseir.ops import control
from fuseir.passes.fusion.display import ops_of
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.summary import KernelSummary, LoopSummary, Refusal, Summary


def summarise(plan: Plan, program: Program) -> Summary:
    steps = list(walk_steps(program.steps))
    kernels = [step for step in steps if isinstance(step, Kernel) and step.batch]
    launches = list(_launches(plan, plan.stages.placement.function.body, False))
    partials = {buffer for kernel in kernels for nest in kernel.nests for buffer in nest.partials}
    buffers = [step.buffer for step in steps if isinstance(step, Allocate) and step.buffer not in partials]
    return Summary(
        tuple(_kernel(plan, *launch, kernel) for launch, kernel in zip(launches, kernels, strict=True)),
        tuple(op for op in plan.stages.survey.position if _is_called(plan, op)),
        tuple(buffer.type for buffer in buffers if buffer.role is Role.TEMPORARY and not buffer.is_scalar),
        tuple(_refusals(plan, {stage: launch for launch, _ in launches for stage in launch.stages()})),
        tuple(_loops(program.steps, in_lanes=False, on_threads=False)),
    )


def _is_called(plan: Plan, op: Op) -> bool:
    """A product may be a stage of a kernel instead."""
    return op.family is Family.LIBRARY and op not in plan.stages.by_op


def _loops(steps: Sequence[Step], in_lanes: bool, on_threads: bool) -> Iterator[LoopSummary]:
    for step in (step for step in steps if isinstance(step, Control)):
        interior, threaded = step.interior, step.spread is not None
        lanes = interior.widths[0] if interior else 1
        if is_loop(step) and step.op.regions:  # the compiler makes its own with none
            why_scalar = "a loop around it has the lanes" if in_lanes else step.why_scalar
            why_serial = "a loop around it has the threads" if on_threads else step.why_serial
            reasons = [step.dependence] if step.dependence else [why_scalar, why_serial]
            reasons += ["large arrays go through several trips a band of rows at a time"] * step.is_tiled
            yield LoopSummary(step.op, lanes, threaded, tuple(filter(None, reasons)))
        for region in [interior.steps] if interior else step.regions:
            yield from _loops(region, in_lanes or lanes > 1, on_threads or threaded)


def _launches(plan: Plan, region: Region, in_loop: bool) -> Iterator[tuple[Launch, bool]]:
    for unit in plan.units[region]:
        if isinstance(unit, Launch):
            yield unit, in_loop
        elif isinstance(unit, Op):
            for inner in unit.regions:
                yield from _launches(plan, inner, in_loop or unit.definition is not control.if_)


def _kernel(plan: Plan, launch: Launch, in_loop: bool, kernel: Kernel) -> KernelSummary:
    items = [item for nest in kernel.nests for item in nest.items]
    in_memory = set(buffers_in(items))
    moved: dict[tuple[Buffer, bool], TensorType] = {}
    for stage in launch.stages():
        for (buffer, _, writes), extents in plan.footprints[stage]:
            if buffer in in_memory and buffer.type.rank and (writes or (buffer, True) not in moved):
                part = TensorType(buffer.dtype, extents)
                known = moved.get((buffer, writes))
                # Several parts of one array count as the whole, which is right for gates and for stencils.
                is_part = known in (None, part) and estimate(product(extents)) < estimate(buffer.type.count)
                moved[buffer, writes] = part if is_part and not known else buffer.type
    reads, writes_ = (tuple(part for (_, writes), part in moved.items() if writes == side) for side in (False, True))
    lanes = max((item.widths[-2] for item in walk(items) if isinstance(item, Loop) and len(item.widths) > 1), default=1)
    lanes = max([lanes, *(item.widths[0] for item in walk(items) if isinstance(item, Loop) and len(item.widths) == 1)])
    threaded = any(nest.most_chunks > 1 for nest in kernel.nests)
    return KernelSummary(tuple(ops_of(plan, launch.stages())), reads, writes_, lanes, threaded, in_loop)


def _place(op: Op) -> str:
    return f"{op.name} at {os.path.basename(op.location.file)}:{op.location.line}" if op.location else op.name


def _refusals(plan: Plan, launch_of: dict[Stage, Launch]) -> Iterator[Refusal]:
    stages = plan.stages
    makers = {result: op for op in stages.survey.position for result in op.results}
    for op in stages.survey.position:
        if _is_called(plan, op):
            for source in dict.fromkeys(source.stored for source in stages.sources[op]):
                if source in makers and not makers[source].regions:
                    yield Refusal(makers[source], op, f"{_place(op)} needs its input in memory")
        elif stage := stages.by_op.get(op):
            for producer, user in _producers(plan, stage, makers, launch_of).items():
                if reason := _reason(plan, producer, stage, launch_of):
                    yield Refusal(producer, op if user.family is Family.VIEW else user, reason)


def _producers(plan: Plan, stage: Stage, makers: dict[Value, Op], launch_of: dict[Stage, Launch]) -> dict[Op, Op]:
    """The stored ops that the stage reads, each with its reader. A kernel sees through the scalar work before it."""
    found: dict[Op, Op] = {}
    pending: list[tuple[Stage, Op | None]] = [(stage, None)]
    seen = {stage}
    while pending:
        current, reader = pending.pop()
        members = dict.fromkeys([*current.inlined, current.op])
        for user in members:
            for producer in (makers[value] for value in user.operands if value in makers):
                before = plan.stages.by_op.get(producer)
                if producer in members or before in seen:
                    continue
                if before and before not in launch_of and stage in launch_of:
                    seen.add(before)
                    pending.append((before, reader or user))
                else:
                    found.setdefault(producer, reader or user)
    return found


def _reason(plan: Plan, producer: Op, consumer: Stage, launch_of: dict[Stage, Launch]) -> str | None:
    if _is_called(plan, producer):
        return f"{_place(producer)} is a library call, which leaves its result in memory"
    stage = plan.stages.by_op.get(producer)
    if stage not in launch_of or not stage or launch_of[stage] is launch_of.get(consumer):
        return None
    if stage.reduced and stage.store.buffer.type.count == 1:
        return (
            f"{_place(producer)} has to see every element before its result is read" if consumer in launch_of else None
        )
    survey = plan.stages.survey
    apart = survey.region[producer] is not survey.region[consumer.op]
    fallback = "a loop or branch stands between them" if apart else "a check, loop or branch stands between them"
    if consumer not in launch_of:
        fallback = "a single element of it is read"
    reasons = [plan.stages.why_stored.get(producer.result), plan.refusals.get((stage, consumer), fallback)]
    return f"{_place(producer)} is stored: {'; '.join(filter(None, reasons))}"
