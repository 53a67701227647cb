"""The state of the `run` function: its frame, its buffers' memory, and its way out on failure."""

from __future__ import annotations

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.loops import LoopWriter
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.polling import Poller
from fuseir.codegen.llvm.writer import COLD, HOT, FunctionWriter, ModuleWriter
from fuseir.ir.frame import Status
from fuseir.ir.sizes import Size
from fuseir.loop_ir.buffers import Buffer, Role, View
from fuseir.loop_ir.nodes import Allocate, Control, Program, walk_steps

_STACK_BYTES, _MOST_STACK_BYTES = 2048, 64 * 1024  # for one temporary, and for all
_TRIPS_BETWEEN_POLLS = 4096


class Host:
    def __init__(
        self, module: ModuleWriter, program: Program, more_buffers: int = 0, out: FunctionWriter | None = None
    ) -> None:
        """`more_buffers` may be on the heap beside the program's own. `out` is for another function than `run`."""
        steps = list(walk_steps(program.steps))
        heap_slots = more_buffers + sum(isinstance(step, Allocate) and not step.buffer.is_scalar for step in steps)
        has_loops = out is not None or any(isinstance(step, Control) and not step.spread for step in program.steps)
        self.module, self.out = module, out or FunctionWriter(module)
        self.writer = LoopWriter(self.out, self.address)
        self.integers = self.writer.integers
        self.has_loops, self.writer.memory.volatile = has_loops, not has_loops
        self.fixed: dict[Buffer, str] = {}  # addresses that never change
        self.on_heap: dict[Buffer, int] = {}  # a pointer and a capacity in `self.heap`
        self.stack_left = _MOST_STACK_BYTES
        out = self.out
        self.heap = out.stack_slot(f"[{2 * heap_slots} x i64]")
        self.status = out.stack_slot("i32")
        module.declare("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        out.do(f"call void @llvm.memset.p0.i64(ptr {self.heap}, i8 0, i64 {16 * heap_slots}, i1 false)")
        self.spend = Poller(out, _TRIPS_BETWEEN_POLLS, lambda: "%frame", self.after_poll).spend

    def value(self, size: Size) -> str:
        return self.integers.value(size)

    def read(self, array: str, slot: int, type: str = "i64") -> str:
        self.out.break_long_block()
        return self.out.value(f"load {type}, ptr {slot_address(self.out, array, slot)}")

    def write(self, array: str, slot: int, typed_value: str) -> None:
        self.out.break_long_block()
        self.out.do(f"store {typed_value}, ptr {slot_address(self.out, array, slot)}")

    # Buffers

    def address(self, buffer: Buffer) -> str:
        if buffer.role is Role.CONSTANT:
            return storage.table(self.module, buffer)
        return self.fixed.get(buffer) or self.read(self.heap, self.on_heap[buffer], "ptr")

    def start_of(self, view: View) -> str:
        return self.writer.pointer(view.buffer, view.offset)

    def scalar(self, buffer: Buffer) -> str:
        return self.writer.memory.load_each(buffer.dtype, [self.address(buffer)]).parts[0]

    def copy_scalar(self, buffer: Buffer, source: str, target: str) -> None:
        memory = self.writer.memory
        memory.store_each(memory.load_each(buffer.dtype, [source]), [target])

    def take_memory(self, size: str) -> str:
        return storage.call_runtime(self.out, "fuseir_alloc", f"i64 {size}")

    def free_memory(self, block: str) -> None:
        storage.call_runtime(self.out, "fuseir_free", f"ptr {block}")

    def copy_memory(self, target: str, source: str, size: str) -> None:
        self.out.copy_memory(target, source, size)

    def allocate(self, buffer: Buffer, repeated: bool, movable: bool) -> None:
        if buffer in self.fixed:
            return
        small = (
            buffer.role is Role.TEMPORARY
            and not movable
            and storage.fits_stack(buffer, min(_STACK_BYTES, self.stack_left))
        )
        if buffer.is_scalar or small:
            self.fixed[buffer] = storage.on_stack(self.out, buffer)
            self.stack_left -= 0 if buffer.is_scalar else buffer.type.bytes.constant or 0
        else:
            self.allocate_on_heap(buffer, repeated)

    def allocate_on_heap(self, buffer: Buffer, repeated: bool) -> None:
        slot = self.on_heap[buffer] = 2 * len(self.on_heap)
        size = storage.byte_count(self.integers, buffer.type)
        if not repeated:
            self.fill(slot, size)
            return
        with self.out.when(self.integers.op("icmp uge", size, self.read(self.heap, slot + 1)), likely=False):
            self.release(buffer)
            # With spare capacity, a slice that grows on each trip is seldom moved.
            self.fill(
                slot, self.integers.op("add", self.integers.op("or", size, "63"), self.integers.op("ashr", size, "2"))
            )

    def allocate_zeros(self, buffer: Buffer, is_dirty: str) -> None:
        slot = self.on_heap[buffer] = 2 * len(self.on_heap)
        size, flag = storage.byte_count(self.integers, buffer.type), self.out.stack_slot("i64")
        self.hold(slot, storage.call_runtime(self.out, "fuseir_alloc_zeros", f"i64 {size}", f"ptr {flag}"), size)
        self.integers.symbols[is_dirty] = self.read(flag, 0)

    def fill(self, slot: int, size: str) -> None:
        self.hold(slot, self.take_memory(size), size)

    def hold(self, slot: int, block: str, size: str) -> None:
        self.write(self.heap, slot, f"ptr {block}")
        self.write(self.heap, slot + 1, f"i64 {size}")
        self.fail_if(self.out.value(f"icmp eq ptr {block}, null"), str(Status.NO_MEMORY))

    def release(self, buffer: Buffer) -> None:
        if buffer in self.on_heap:
            self.free_memory(self.address(buffer))
            self.write(self.heap, self.on_heap[buffer], "ptr null")

    def swap(self, a: Buffer, b: Buffer) -> None:
        for field in range(2):
            slots = [self.on_heap[buffer] + field for buffer in (a, b)]
            values = [self.read(self.heap, slot) for slot in slots]
            for slot, value in zip(slots, reversed(values), strict=True):
                self.write(self.heap, slot, f"i64 {value}")

    # Failure

    def fail_if(self, condition: str, status: str) -> None:
        self.out.do(f"store i32 {status}, ptr {self.status}")
        self.out.jump_if(condition, "failed")

    def pass_on(self, status: str) -> None:
        self.fail_if(self.out.value(f"icmp ne i32 {status}, {Status.OK}"), status)

    def before_python(self) -> None:
        """Precedes each call of a routine that Python runs."""

    def after_poll(self, status: str) -> None:
        self.pass_on(status)

    def free_all(self) -> None:
        if self.on_heap:
            with self.integers.counting("0", str(2 * len(self.on_heap)), 2) as slot:
                place = self.out.value(f"getelementptr i64, ptr {self.heap}, i64 {slot}")
                self.free_memory(self.out.value(f"load ptr, ptr {place}"))

    def start_failure(self) -> str:
        """Starts the way out that `fail_if` takes, and gives the status there."""
        self.out.start_block("failed")
        self.free_all()
        return self.out.value(f"load i32, ptr {self.status}")

    def finish(self) -> None:
        out = self.out
        out.do(f"ret i32 {Status.OK}")
        out.do(f"ret i32 {self.start_failure()}")
        self.module.declare(f"define i32 @run(ptr %frame) nounwind {HOT if self.has_loops else COLD} {out.body()}")
