"""Finds how far the rows of a time loop's kernels reach for each other's results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from fuseir.ir.core import Op
from fuseir.ir.sizes import symbol
from fuseir.loop_ir.buffers import Buffer
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.fusion.stage import Stage


def reach_of(loop: Op, plan: Plan) -> int | None:
    """The greatest distance between two trips of its kernels' outer loops that meet at an element which one writes.

    None unless the body is only kernels and arithmetic on the index, and there is such a bound.
    """
    units = plan.units[loop.regions[-1]]
    launches = [unit for unit in units if isinstance(unit, Launch) and not unit.epilogues]
    scalars = [unit for unit in units if isinstance(unit, Stage)]
    if not (loop.has_known_trips and launches and len(launches) + len(scalars) == len(units)):
        return None
    carried = {plan.stages.buffers[result] for result in loop.results}
    changing = carried.union(stage.store.buffer for launch in launches for stage in launch.stages())
    if any(access.buffer in changing for stage in scalars for access in stage.accesses()):
        return None
    if not all(stage.store.buffer.is_scalar for stage in scalars):
        return None
    shifts: dict[Buffer, list[tuple[bool, Sequence[int | None]]]] = defaultdict(list)
    for tree in (tree for launch in launches for tree in launch.trees):
        for buffer, index, writes in (access for stage in tree.stages() for access in stage.accesses()):
            shifts[buffer].append((writes, [(at - symbol(tree.var)).constant for at in index]))
    reach = 0
    for accesses in (each for each in shifts.values() if any(writes for writes, _ in each)):
        axes = zip(*(by_axis for _, by_axis in accesses), strict=True)
        if (along := next((axis for axis in axes if None not in axis), None)) is None:
            return None
        written = [shift for (writes, _), shift in zip(accesses, along, strict=True) if writes]
        reach = max(reach, *(abs(a - b) for a in written for b in along))
    return reach
