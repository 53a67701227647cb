"""The state of a host program whose arrays are on a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.cuda_frame import BLOCK, BLOCKS_PER_MULTIPROCESSOR, VARIANTS, LaunchSlot
from fuseir.ir.types import DType, tensor
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Control, Program, walk_steps

_SMALL_BYTES, _ALIGNMENT = 4096, 16
_LAUNCH_EFFORT = 16  # against the budget between polls


class DeviceHost(Host):
    stream: str  # these two are arguments of the program
    handles: str

    def __init__(self, module: ModuleWriter, device: ModuleWriter, program: Program) -> None:
        loops = sum(isinstance(step, Control) for step in walk_steps(program.steps))
        super().__init__(module, program, more_buffers=1 + len(program.outputs) + loops)
        self.device, self.on_device = device, program.on_device
        self.offered: dict[Buffer, str] = {}  # memory for results, or null
        self.kernels: dict[str, int] = {}  # by their text
        self.tables: dict[Buffer, int] = {}

    def call(self, name: str, *arguments: str) -> str:
        return storage.call_runtime(self.out, name, "ptr %frame", f"ptr {self.stream}", *arguments)

    # Buffers

    def take_memory(self, size: str) -> str:
        return self.call("fuseir_cuda_alloc", f"i64 {size}")

    def free_memory(self, block: str) -> None:
        self.call("fuseir_cuda_free", f"ptr {block}")

    def copy_memory(self, target: str, source: str, size: str) -> None:
        self.call("fuseir_cuda_copy", f"ptr {target}", f"ptr {source}", f"i64 {size}")

    def address(self, buffer: Buffer) -> str:
        if buffer.role is Role.CONSTANT:
            return self.read(self.handles, -1 - self.tables.setdefault(buffer, len(self.tables)), "ptr")
        return super().address(buffer)

    def pack(self, buffers: Sequence[Buffer]) -> Buffer:
        """One allocation, which is returned, serves all the small ones of these."""
        offsets, end = {}, 0
        for buffer in buffers:
            if storage.fits_stack(buffer, _SMALL_BYTES):
                offsets[buffer], end = (
                    end,
                    end + max(1, -(-(buffer.type.bytes.constant or 0) // _ALIGNMENT)) * _ALIGNMENT,
                )
        block = Buffer(tensor(DType.U8, [end]))
        if offsets:
            self.allocate_on_heap(block, repeated=False)
            start = self.address(block)
            self.fixed |= {buffer: self.writer.memory.advance(start, DType.U8, at) for buffer, at in offsets.items()}
        return block

    def scratch(self, size: str) -> Buffer:
        """Memory for one loop, which releases it."""
        self.on_heap[buffer := Buffer(tensor(DType.U8, [0]))] = (slot := 2 * len(self.on_heap))
        self.fill(slot, size)
        return buffer

    def allocate(self, buffer: Buffer, repeated: bool, movable: bool) -> None:
        if buffer not in self.on_device:
            super().allocate(buffer, repeated, movable)
        elif buffer in self.offered and not (repeated or movable):
            offered = self.offered[buffer]
            is_missing = self.out.value(f"icmp eq ptr {offered}, null")
            with self.out.when(is_missing):
                self.allocate_on_heap(buffer, repeated)
            self.fixed[buffer] = self.out.value(f"select i1 {is_missing}, ptr {self.address(buffer)}, ptr {offered}")
        elif buffer not in self.fixed:
            self.allocate_on_heap(buffer, repeated)

    # Kernels

    def kernel(self, slots: int, body: str, waits: bool = False) -> int:
        """The number of the kernel with this body, and a `%parameter` of so many i64."""
        bounds = f'"nvvm.maxntid"="{BLOCK}" ' + f'"nvvm.minctasm"="{BLOCKS_PER_MULTIPROCESSOR}" ' * waits
        signature = f"(ptr byval([{slots} x i64]) align 8 %parameter) nounwind convergent {bounds}"
        return self.kernels.setdefault(signature + body, len(self.kernels))

    def launch_record(self, **values: str | int) -> str:
        record = self.out.stack_slot(f"[{len(LaunchSlot)} x i64]")
        for slot in LaunchSlot:
            self.write(record, slot, f"i64 {values.get(slot.name.lower(), 0)}")
        return record

    def launch(self, kernel: int, record: str, parameter: str) -> None:
        handles = slot_address(self.out, self.handles, VARIANTS * kernel)
        self.pass_on(self.call("fuseir_cuda_launch", f"ptr {handles}", f"ptr {record}", f"ptr {parameter}"))
        if self.has_loops:
            self.spend(_LAUNCH_EFFORT)
