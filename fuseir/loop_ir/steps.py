"""Questions about a list of host steps, and ways to rewrite one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from fuseir.ir import attributes
from fuseir.ir.core import Family, Op, Trait
from fuseir.ir.sizes import Size, range_length
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    Allocate,
    Call,
    Control,
    Fetch,
    Item,
    Kernel,
    Load,
    Scalars,
    SizeMap,
    Step,
    Store,
    Swap,
    buffers_in,
    map_sizes,
    symbols_named_in,
    walk,
    walk_steps,
)


def is_loop(step: Step) -> bool:
    return isinstance(step, Control) and step.op.has(Trait.LOOP)


def is_check(step: Step) -> bool:
    return isinstance(step, Call) and step.op.family is Family.EFFECT


def is_flat(loop: Control) -> bool:
    """Whether it holds no other loop."""
    return not any(map(is_loop, inside(loop)))


def is_scalar_code(steps: Iterable[Step]) -> bool:
    """Whether they work on one element at a time, in arrays that stay where they are."""
    return all(
        isinstance(step, Scalars | Control)
        or (isinstance(step, Call) and not step.outputs and step.op.attrs.get("grows") is None)
        or (isinstance(step, Allocate) and step.buffer.is_scalar)
        for step in walk_steps(steps)
    )


def trips_of(loop: Op) -> Size:
    """Of a counted loop. An empty range may give less than zero."""
    return range_length(loop.attrs["start"], loop.attrs["stop"], loop.attrs["step"])


def inside(control: Control) -> Iterator[Step]:
    return (step for region in control.regions for step in walk_steps(region))


def perfect_nest(loop: Control) -> list[Control]:
    """An independent loop and, while each holds only another such with a range of its own, those inside it."""
    nest = [loop]
    while len(body := nest[-1].regions[-1]) == 1 and isinstance(inner := body[0], Control) and inner.independence:
        bounds = inner.op.attrs["start"].symbols | inner.op.attrs["stop"].symbols
        if any(each.op.attrs["index"] in bounds for each in nest):
            break
        nest.append(inner)
    return nest


def items_of(step: Step) -> Iterable[Item]:
    """Of the step itself, not of those inside it."""
    if isinstance(step, Kernel):
        return walk(item for nest in step.nests for item in nest.items)
    return step.body if isinstance(step, Scalars) else ()


def symbols_bound_by(steps: Iterable[Step]) -> set[str]:
    """By these steps themselves, to indices or to data."""
    return {
        name
        for step in steps
        for name in (step.op.bound_symbols if isinstance(step, Call | Control) else symbols_named_in(items_of(step)))
    }


def touched(step: Step) -> Iterable[Buffer]:
    """By the step itself, not by those inside it."""
    match step:
        case Kernel():
            return [buffer for nest in step.nests for buffer in (*nest.partials, *buffers_in(nest.items))]
        case Scalars():
            return buffers_in(step.body)
        case Call():
            return [view.buffer for view in (*step.inputs, *step.outputs)]
        case Control():
            inputs = step.spread.inputs if step.spread else ()
            return [*step.slots, *([step.condition] if step.condition else []), *inputs]
        case Swap():
            return step.buffers
        case Fetch():
            return step.source, step.target
    return [step.buffer]


def loaded_by(steps: Iterable[Step]) -> set[Buffer]:
    """By these steps themselves. Pass `walk_steps` for those inside them too."""
    found: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Call):
            found.update(view.buffer for view in step.inputs)
        elif isinstance(step, Control) and step.condition:
            found.add(step.condition)
        for item in items_of(step):
            if isinstance(item, Load) or (isinstance(item, Store) and item.combiner):
                found.add(item.buffer)
    return found


def stored_by(steps: Iterable[Step]) -> set[Buffer]:
    """Likewise."""
    found: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Call):
            found.update(view.buffer for view in step.outputs)
        elif isinstance(step, Swap):
            found.update(step.buffers)
        found.update(item.buffer for item in items_of(step) if isinstance(item, Store))
    return found


def map_regions(control: Control, change: Callable[[list[Step]], list[Step]]) -> Control:
    return replace(control, regions=list(map(change, control.regions)))


def map_scalars(steps: Iterable[Step], change: Callable[[list[Item]], list[Item]]) -> list[Step]:
    """Change each list of statements that the host runs itself."""
    return [
        Scalars(change(step.body))
        if isinstance(step, Scalars)
        else map_regions(step, lambda region: map_scalars(region, change))
        if isinstance(step, Control)
        else step
        for step in steps
    ]


def with_sizes(step: Step, change: SizeMap) -> Step:
    """For scalar code. It changes the sizes of the step itself, not of those inside it."""
    if isinstance(step, Scalars):
        return Scalars(map_sizes(step.body, change))
    assert isinstance(step, Call | Control)
    attrs = dict(step.op.attrs)
    for key, spec in step.op.definition.attributes.items():
        if spec.kind is attributes.Kind.SIZES:
            attrs[key] = tuple(map(change, attrs[key]))
        elif spec.kind is attributes.Kind.SIZE and attrs[key] is not None:
            attrs[key] = change(attrs[key])
    return replace(step, op=replace(step.op, attrs=attrs))
