"""Carries out a `check` that `grows` a symbol: raises it, and moves each array whose shape holds it to more room."""

from __future__ import annotations

from collections.abc import Set

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.ir.core import Op
from fuseir.ir.frame import Status
from fuseir.ir.sizes import product, symbol
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Call, Program, walk_steps


class Capacities:
    """The symbols that grow. Unlike others, they live in stack slots."""

    def __init__(self, host: Host, program: Program) -> None:
        checks = (step.op for step in walk_steps(program.steps) if isinstance(step, Call))
        self.host, self.names = host, {op.attrs["grows"].name for op in checks if op.attrs.get("grows") is not None}
        self.slots: dict[str, str] = {}

    def bind(self, name: str) -> None:
        if name in self.names:
            self.slots[name] = self.host.out.stack_slot("i64")
            self._store(name)

    def _store(self, name: str) -> None:
        self.host.out.do(f"store i64 {self.host.integers.symbols[name]}, ptr {self.slots[name]}")

    def reload(self) -> None:
        for name, slot in self.slots.items():
            self.host.integers.symbols[name] = self.host.out.value(f"load i64, ptr {slot}")

    def grow(self, check: Op, live: Set[Buffer]) -> None:
        """To twice its value or more, so that the moves take linear time in all."""
        host, integers, name = self.host, self.host.integers, check.attrs["grows"].name
        (spare,) = check.attrs["nonnegative"]
        arrays = [each for each in host.on_heap if each in live and any(name in x.symbols for x in each.type.shape)]
        before = [storage.byte_count(integers, _block(each, name)) for each in arrays]
        integers.symbols[name] = integers.op("max", host.value(symbol(name) - spare), host.value(2 * symbol(name)))
        self._store(name)
        for buffer, old_bytes in zip(arrays, before, strict=True):
            self._move(buffer, name, old_bytes)

    def _move(self, buffer: Buffer, name: str, old_bytes: str) -> None:
        host, integers, block = self.host, self.host.integers, _block(buffer, name)
        size, new_bytes = storage.byte_count(integers, buffer.type), storage.byte_count(integers, block)
        old, new = host.address(buffer), host.take_memory(size)
        host.fail_if(host.out.value(f"icmp eq ptr {new}, null"), str(Status.NO_MEMORY))
        count = host.value(product(buffer.type.shape[axis] for axis in buffer.settle()[: -block.rank]))
        with host.writer.unless_empty("0", count), integers.counting("0", count, 1) as at:
            target, source = (
                host.out.value(f"getelementptr i8, ptr {start}, i64 {integers.op('mul', at, step)}")
                for start, step in ((new, new_bytes), (old, old_bytes))
            )
            host.copy_memory(target, source, old_bytes)
        host.free_memory(old)
        host.hold(host.on_heap[buffer], new, size)


def _block(buffer: Buffer, name: str) -> TensorType:
    """The axis that grows and those inside it. Each such block keeps its bytes, at the start of a longer one."""
    extents = [buffer.type.shape[axis] for axis in buffer.settle()]
    first = next(at for at, extent in enumerate(extents) if name in extent.symbols)
    return TensorType(buffer.dtype, tuple(extents[first:]))
