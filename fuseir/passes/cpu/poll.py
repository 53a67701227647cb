"""Marks the nests that have to look for Ctrl-C themselves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.ir.convention import Packing
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Product, Store
from fuseir.passes.cpu.tuning import SHORT_LOOP


def mark_polls(nest: Nest) -> Nest:
    """The runtime polls between chunks. That is enough if each is a part of a few passes over memory."""
    return replace(nest, polls=nest.most_chunks == 1 or not _is_bounded_by_memory(nest.body, frozenset()))


def _is_bounded_by_memory(items: Sequence[Item], around: frozenset[str]) -> bool:
    """Whether each innermost loop meets a new element on every trip of it and of the loops of unknown length around."""
    if loops := [item for item in items if isinstance(item, Loop)]:
        plain = (loop for loop in loops if not isinstance(loop, Product))  # its routine polls
        return all(_is_bounded_by_memory(loop.body, around | _unless_short(loop)) for loop in plain)
    accesses = [item for item in items if isinstance(item, Load | Store) and item.buffer.role is not Role.SCRATCH]
    # Any other packing may have a stride of zero.
    dense = (access for access in accesses if access.buffer.packing is Packing.DENSE)
    return not accesses or any(_has_an_axis_for_each(access, around) for access in dense)


def _unless_short(loop: Loop) -> set[str]:
    return set() if ((loop.stop - loop.start).constant or SHORT_LOOP + 1) <= SHORT_LOOP else {loop.var}


def _has_an_axis_for_each(access: Load | Store, variables: frozenset[str]) -> bool:
    """Two that move it alike, as in a sliding window, meet the same elements again."""
    steps = {access.offset.coefficient(var) for var in variables}
    return len(steps) == len(variables) and all(step is not None and step != 0 for step in steps)
