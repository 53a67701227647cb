"""A function that runs some of the host's steps elsewhere, and takes what they need from a context of i64."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.llvm.writer import FunctionWriter
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Control, Program


class Outlined(Host):
    """`context` is its parameter. The first `slots` are the subclass's own."""

    def __init__(self, out: FunctionWriter, program: Program, loop: Control, context: str, slots: int) -> None:
        super().__init__(out.module, replace(program, steps=[loop]), out=out)
        self.loop, self.context, self.slots = loop, context, slots
        self.symbols: dict[str, int] = {}
        self.pointers: dict[Buffer, int] = {}
        self.scalars: dict[Buffer, int] = {}  # these stand in the context themselves
        self.integers.symbols = _Imported(self)

    def new_slot(self, count: int = 1) -> int:
        self.slots += count
        return self.slots - count

    def place(self, slot: int) -> str:
        return slot_address(self.out, self.context, slot)

    def take_scalar(self, buffer: Buffer) -> None:
        self.scalars[buffer] = self.new_slot(2)
        self.fixed[buffer] = self.out.stack_slot("[2 x i64]")
        self.copy_scalar(buffer, self.place(self.scalars[buffer]), self.fixed[buffer])

    def fill_context(self, host: Host, context: str) -> None:
        """Call it once the function is written."""
        for name, slot in self.symbols.items():
            host.write(context, slot, f"i64 {host.integers.symbols[name]}")
        for buffer, slot in self.pointers.items():
            host.write(context, slot, f"ptr {host.address(buffer)}")
        for buffer, slot in self.scalars.items():
            host.copy_scalar(buffer, host.address(buffer), slot_address(host.out, context, slot))


class _Imported(dict[str, str]):
    """A symbol that the function does not bind gets a slot in the context, when it is first used."""

    def __init__(self, function: Outlined) -> None:
        super().__init__()
        self.function = function

    def __missing__(self, name: str) -> str:
        function, out = self.function, self.function.out
        slot = function.symbols[name] = function.new_slot()
        place = out.on_entry(f"getelementptr i64, ptr {function.context}, i64 {slot}")
        self[name] = out.on_entry(f"load i64, ptr {place}")
        return self[name]


class Backup:
    """Copies of the arrays that a loop has to restore before it runs again, end to end in a block of `size` bytes."""

    def __init__(self, host: Host, saved: Sequence[Buffer]) -> None:
        self.host, self.size = host, "0"
        self.places: dict[Buffer, tuple[str, str]] = {}
        for buffer in saved:
            self.places[buffer] = self.size, (size := host.value(buffer.type.bytes))
            self.size = host.integers.op("add", self.size, size)

    def copy(self, block: str, back: bool) -> None:
        for buffer, (start, size) in self.places.items():
            copy, array = self.host.out.value(f"getelementptr i8, ptr {block}, i64 {start}"), self.host.address(buffer)
            self.host.copy_memory(array if back else copy, copy if back else array, size)
