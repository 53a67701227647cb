"""One function of device code: its threads' identity, its loops, and values that pass through its branches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import resources

from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.vectors import Vec
from fuseir.codegen.llvm.writer import FunctionWriter, ModuleWriter
from fuseir.ir.cuda_frame import FLAG_OFFSET, Need

INLINED = "alwaysinline convergent"


@cache
def prelude() -> str:
    text = resources.files(__package__).joinpath("prelude.ll").read_text(encoding="ascii")
    return text.replace("$FLAG_OFFSET", str(FLAG_OFFSET))


class DeviceFunction(FunctionWriter):
    def __init__(self, module: ModuleWriter) -> None:
        super().__init__(module)
        self.op = Integers(self).op
        self.thread = self.value("call i64 @gpu.thread()")
        self.shared = self.value("call ptr @gpu.shared()")

    def word(self, array: str, slot: int) -> str:
        return self.pure(f"load i64, ptr {self.byte(array, str(8 * slot))}")

    def byte(self, pointer: str, offset: str) -> str:
        return pointer if offset == "0" else self.pure(f"getelementptr i8, ptr {pointer}, i64 {offset}")

    def in_global_memory(self, address: str) -> str:
        return self.pure(f"call ptr @gpu.global(i64 {address})")

    def both(self, a: str, b: str) -> str:
        return b if a == "true" else a if b == "true" else self.pure(f"and i1 {a}, {b}")

    def if_needed(self, need: Need, general: str, usual: str, type: str = "i64") -> str:
        """A value that is `usual`, unless the variant has this need."""
        return self.pure(f"select i1 ${need.name}, {type} {general}, {type} {usual}") if general != usual else usual

    def barrier(self) -> None:
        self.do("call void @gpu.barrier()")

    def arrive(self, counter: str, count: str, is_first: str, waits: bool = False) -> str:
        return self.value(f"call i1 @arrive(ptr {counter}, i64 {count}, i1 {is_first}, i1 {int(waits)})")

    @contextmanager
    def loop(self, start: str, stop: str, step: str = "1", repeats: str = "true") -> Iterator[str]:
        """Yields its counter. It may run no trip, and runs at most one unless it `repeats`."""
        head, body, latch, done, following = (self.fresh(stem) for stem in ("loop", "body", "latch", "done", "next"))
        entry = self.block
        self.do(f"br label %{head}")
        self.start_block(head)
        counter = self.value(f"phi i64 [{start}, %{entry}], [%{following}, %{latch}]")
        self.branch(self.value(f"icmp slt i64 {counter}, {stop}"), body, done)
        self.start_block(body)
        with self.scope():
            yield counter
        self.do(f"br label %{latch}")
        self.start_block(latch)
        self.do(f"%{following} = add i64 {counter}, {step}")
        self.branch(repeats, head, done)
        self.start_block(done)


class Variable:
    """A value that branches and loops may change. LLVM turns it into registers."""

    def __init__(self, out: FunctionWriter, initial: Vec) -> None:
        self.out, self.like = out, initial
        self.slots = [out.stack_slot(initial.type) for _ in initial.parts]
        self.set(initial)

    def set(self, vec: Vec) -> None:
        for part, slot in zip(vec.parts, self.slots, strict=True):
            self.out.do(f"store {vec.type} {part}, ptr {slot}, align 8")

    def get(self) -> Vec:
        parts = (self.out.value(f"load {self.like.type}, ptr {slot}, align 8") for slot in self.slots)
        return self.like._replace(parts=tuple(parts))
