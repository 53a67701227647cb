"""Has the runtime's threads run a routine."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.products.writer import Argument, Routine
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import Size
from fuseir.ir.types import DType


def pass_on(code: Routine, status: str) -> None:
    code.out.return_if(code.out.value(f"icmp ne i32 {status}, {Status.OK}"), f"i32 {status}")


def record_of(code: Routine, fields: Sequence[Argument]) -> str:
    words = code.typed(fields)
    record = code.out.stack_slot(f"[{len(words)} x i64]")
    for slot, word in enumerate(words):
        code.out.do(f"store {word}, ptr {code.out.value(f'getelementptr i64, ptr {record}, i64 {slot}')}")
    return record


def launch(code: Routine, function: str, context: Sequence[Argument], chunks: Size) -> str:
    """The context starts with the frame. Gives the status."""
    task = record_of(code, [function, record_of(code, context), chunks])
    return storage.call_runtime(code.out, "fuseir_launch", *code.typed([context[0], task, 1]))


class Task(Routine):
    """`i32 (ptr context, i64 chunk)`. What it asks for comes from the context."""

    def __init__(self, module: ModuleWriter, dtype: DType) -> None:
        super().__init__(module, dtype)
        self.params, self.chunk, self._slots = ["ptr %context", "i64 %chunk"], self.named("%chunk"), 0

    def take(self, type: str) -> str:
        place = self.out.value(f"getelementptr i64, ptr %context, i64 {self._slots}")
        self._slots += 1
        return self.out.value(f"load {type}, ptr {place}")
