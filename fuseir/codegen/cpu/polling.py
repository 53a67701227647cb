"""Lets Ctrl-C stop long work: loops spend a budget, and ask the runtime for signals when it runs out."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.codegen.cpu.storage import call_runtime
from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.ir.convention import Packing
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Store
from fuseir.passes.cpu.vectorize import SHORT_LOOP


def needs_polls(nest: Nest) -> bool:
    """The runtime polls between chunks. That is enough if each is a part of a few passes over memory."""
    return nest.most_chunks == 1 or not _is_bounded_by_memory(nest.body, frozenset())


def _is_bounded_by_memory(items: Sequence[Item], around: frozenset[str]) -> bool:
    """Whether each innermost loop meets a new element on every trip of it and of the loops of unknown length around."""
    if loops := [item for item in items if isinstance(item, Loop)]:
        return all(_is_bounded_by_memory(loop.body, around | _unless_short(loop)) for loop in loops)
    accesses = [item for item in items if isinstance(item, Load | Store) and item.buffer.role is not Role.SCRATCH]
    # Any other packing may have a stride of zero.
    dense = (access for access in accesses if access.buffer.packing is Packing.DENSE)
    return not accesses or any(_has_an_axis_for_each(access, around) for access in dense)


def _unless_short(loop: Loop) -> set[str]:
    return set() if ((loop.stop - loop.start).constant or SHORT_LOOP + 1) <= SHORT_LOOP else {loop.var}


def _has_an_axis_for_each(access: Load | Store, variables: frozenset[str]) -> bool:
    """Two that move it alike, as in a sliding window, meet the same elements again."""
    steps = {access.index[0].coefficient(var) for var in variables}
    return len(steps) == len(variables) and all(step is not None and step != 0 for step in steps)


class Poller:
    """`pass_on` leaves the function if the status that it is given is not OK."""

    def __init__(
        self, out: FunctionWriter, budget: int, frame: Callable[[], str], pass_on: Callable[[str], None]
    ) -> None:
        self.out, self.budget, self.frame, self.pass_on = out, budget, frame, pass_on
        self.left = out.stack_slot("i64")
        out.do(f"store i64 {budget}, ptr {self.left}")

    def spend(self, effort: int | str) -> None:
        out = self.out
        left = out.value(f"sub i64 {out.value(f'load i64, ptr {self.left}')}, {effort}")
        out.do(f"store i64 {left}, ptr {self.left}")
        with out.when(out.value(f"icmp slt i64 {left}, 0"), likely=False):
            out.do(f"store i64 {self.budget}, ptr {self.left}")
            self.pass_on(call_runtime(out, "fuseir_poll", f"ptr {self.frame()}"))
