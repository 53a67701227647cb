"""Lets Ctrl-C stop long work: loops spend a budget, and ask the runtime for signals when it runs out."""

from __future__ import annotations

from collections.abc import Callable

from fuseir.codegen.cpu.storage import call_runtime
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.writer import FunctionWriter

LONGEST_STRIP = 1 << 16  # of the trips that a flat loop makes without spending


def effort_of(integers: Integers, first: str, stop: str) -> str:
    """Of a strip. Its trips are cheaper than those that spend one by one."""
    return integers.op("add", integers.op("lshr", integers.op("sub", stop, first), "4"), "1")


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
