"""Decides which scalars live on the device, and moves their work there.

Arrays do, and so does whatever is computed from them. The host keeps the rest, such as counters and the
numbers that it was called with, and waits for the device only where it has to see a value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fuseir.ir.convention import Convention, Holder
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import ONE, ZERO
from fuseir.loop_ir.buffers import Buffer, Output, Role, View
from fuseir.loop_ir.nodes import (
    Call,
    Control,
    Fetch,
    Item,
    Kernel,
    Nest,
    Program,
    Scalars,
    Step,
    Store,
    buffers_in,
    walk,
    walk_steps,
)
from fuseir.loop_ir.steps import touched
from fuseir.ops import control


def place_scalars(program: Program, convention: Convention) -> Program:
    on_device = _on_device(program, convention)
    steps, outputs = list(_Placer(on_device).region(program.steps)), list(program.outputs)
    for at, (output, passing) in enumerate(zip(outputs, convention.results, strict=True)):
        if passing.holder is Holder.PYTHON and output.buffer in on_device:
            outputs[at] = Output(Buffer(output.buffer.type, Role.RESULT, output.buffer.name), output.shape)
            steps.append(Fetch(output.buffer, outputs[at].buffer))
    return replace(program, steps=steps, outputs=outputs, on_device=on_device)


def _stored(items: Iterable[Item]) -> set[Buffer]:
    return {item.buffer for item in walk(items) if isinstance(item, Store)}


def _on_device(program: Program, convention: Convention) -> set[Buffer]:
    steps = list(walk_steps(program.steps))
    arguments = zip(program.arguments, convention.params, strict=True)
    results = zip(program.outputs, convention.results, strict=True)
    found = {buffer for buffer, passing in arguments if passing.holder is Holder.ARRAY}
    found |= {output.buffer for output, passing in results if passing.holder is not Holder.PYTHON}
    for step in steps:
        found.update(each for each in touched(step) if each.type.rank and not each.is_scalar)
        if isinstance(step, Kernel):
            found.update(*(_stored(nest.items) for nest in step.nests))
        elif isinstance(step, Call) and step.outputs:
            found.update(touched(step))
    scalars = [(set(buffers_in(step.body)), _stored(step.body)) for step in steps if isinstance(step, Scalars)]
    count = -1
    while count < len(found):  # a loop may carry a value back to an earlier step
        count = len(found)
        for buffers, stored in scalars:
            found.update(() if found.isdisjoint(buffers) else stored)
    return {buffer for buffer in found if buffer.role is not Role.SCRATCH}


class _Placer:
    def __init__(self, on_device: set[Buffer]) -> None:
        self.on_device = on_device

    def region(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Scalar work on the device joins the kernel before it where it can, since each launch takes microseconds."""
        growing: Kernel | None = None
        for step in steps:
            if isinstance(step, Scalars) and not self.on_device.isdisjoint(buffers_in(step.body)):
                growing = growing or Kernel([], [])
                growing = replace(growing, epilogues=[*growing.epilogues, Nest(step.body, ONE, ZERO, 1, Facts())])
                continue
            if growing and not (isinstance(step, Scalars) and _stored(step.body).isdisjoint(touched(growing))):
                yield growing
                growing = None
            # Only the blocks of a total over all rows learn which of them is the last.
            if isinstance(step, Kernel) and all(nest.finish for nest in step.batch):
                growing = step
            else:
                yield from self.step(step)
        yield from [growing] if growing else []

    def step(self, step: Step) -> list[Step]:
        if isinstance(step, Call) and not step.outputs:
            fetches = [self.fetch(view.buffer) for view in step.inputs]
            inputs = [View.of(buffer) for buffer, _ in fetches]
            return [*(each for _, steps in fetches for each in steps), replace(step, inputs=inputs)]
        if not isinstance(step, Control) or step.spread:
            return [step]
        regions = [list(self.region(region)) for region in step.regions]
        condition, fetch = self.fetch(step.condition) if step.condition else (None, [])
        if step.op.definition is not control.if_:
            regions[0] += fetch  # after a `while`'s test, or after each trip of a `for`
        before = [] if step.op.definition is control.while_ else fetch
        return [*before, replace(step, condition=condition, regions=regions)]

    def fetch(self, buffer: Buffer) -> tuple[Buffer, list[Step]]:
        """Where the host finds the scalar, and the steps that put it there."""
        if buffer not in self.on_device:
            return buffer, []
        copy = Buffer(buffer.type, name=buffer.name)
        return copy, [Fetch(buffer, copy)]
