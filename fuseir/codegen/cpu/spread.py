"""Emits a loop whose trips threads share: a function for a chunk of them, and the host code that launches it.

Trips then run out of order, so a check that fails in one chunk cannot raise. The host undoes the writes instead, and
runs all trips again in order.
"""

from __future__ import annotations

from collections.abc import Callable

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.launches import launch_function, work_for_threads
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.outlined import Backup, Outlined
from fuseir.codegen.cpu.trips import EmitSteps, count_trips, emit_trips
from fuseir.codegen.llvm.writer import HOT, FunctionWriter
from fuseir.ir.core import OpDef
from fuseir.ir.frame import ContextSlot, Status
from fuseir.ir.sizes import total
from fuseir.ir.types import DType
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Control, Program
from fuseir.ops import elementwise
from fuseir.ops.reductions import identity_of

_WORK_TO_SAVE = 16  # an element is saved only if the loop does at least this many additions for it
_TRIPS_PER_THREAD = 4  # with fewer, the threads are better left to the kernels inside


class _Chunk(Outlined):
    """The function `i32 (ptr context, i64 chunk)`, which is a host to the steps of its trips."""

    def __init__(self, host: Host, program: Program, loop: Control) -> None:
        assert loop.spread and loop.independence
        super().__init__(FunctionWriter(host.module), program, loop, "%context", len(ContextSlot))
        self.out.do(f"%frame = load ptr, ptr {self.place(ContextSlot.FRAME)}")
        self.stopped = self.place(ContextSlot.STOPPED)
        for buffer in loop.spread.inputs:
            if buffer.is_scalar:
                self.take_scalar(buffer)
            else:
                self.pointers[buffer] = self.new_slot()
                self.fixed[buffer] = self.read(self.context, self.pointers[buffer], "ptr")
        self.totals = {each: join for each, join in loop.independence.totals.items() if each in self.scalars}
        self.latches = loop.independence.latches
        for buffer, combiner in self.totals.items():
            identity = self.writer.vectors.constant(identity_of(combiner.name, buffer.dtype), buffer.dtype, 1)
            self.writer.memory.store_each(identity, [self.address(buffer)])

    def is_one_of_many(self) -> str:
        return self.integers.op("icmp sgt", self.read(self.context, ContextSlot.CHUNKS), "1")

    def before_python(self) -> None:
        """It may raise, and only the calling thread may run it. So it counts as a check that fails."""
        self.fail_if(self.is_one_of_many(), "1")

    def after_poll(self, status: str) -> None:
        """Python might never have reached this trip, and it might never end."""
        super().after_poll(status)
        stopped = self.out.value(f"load atomic i64, ptr {self.stopped} monotonic, align 8")
        self.fail_if(self.integers.op("icmp ne", stopped, "-1"), str(Status.OK))

    def emit(self, emit_steps: EmitSteps) -> str:
        out, op = self.out, self.integers.op
        trips, count = self.read("%context", ContextSlot.TRIPS), count_trips(self, self.loop)
        first = op("mul", "%chunk", trips)
        emit_trips(self, self.loop, first, op("add", first, op("min", trips, op("sub", count, first))), emit_steps)
        for buffer, combiner in self.totals.items():
            self.join(buffer, combiner)
        self.free_all()
        out.do(f"ret i32 {Status.OK}")
        status = self.start_failure()
        is_out_of_order = out.value(f"and i1 {self.is_one_of_many()}, {out.value(f'icmp sgt i32 {status}, 0')}")
        with out.when(is_out_of_order):
            out.do(f"store atomic i64 %chunk, ptr {self.stopped} monotonic, align 8")
        out.do(f"ret i32 {out.value(f'select i1 {is_out_of_order}, i32 {Status.OK}, i32 {status}')}")
        return out.finish("trips", "i32", ["ptr %context", "i64 %chunk"], HOT)

    def join(self, buffer: Buffer, combiner: OpDef) -> None:
        """A bool is a byte that holds 0 or 1, and `+` is its `or`."""
        sign, word = "" if buffer.dtype.kind == "i" else "u", f"i{8 * buffer.dtype.bytes}"
        names = {elementwise.minimum: f"{sign}min", elementwise.maximum: f"{sign}max"}
        names |= {elementwise.add: "or"} if buffer.dtype is DType.BOOL else {}
        name = names.get(combiner, combiner.name)
        own = self.out.value(f"load {word}, ptr {self.address(buffer)}")
        is_set, place = "true", self.place(self.scalars[buffer])
        if buffer in self.latches:
            name, is_set = "xchg", self.out.value(f"icmp ne {word} {own}, {identity_of(combiner.name, buffer.dtype)}")
        with self.out.when(is_set):
            self.out.value(f"atomicrmw {name} ptr {place}, {word} {own} monotonic")


def emit_spread(host: Host, program: Program, loop: Control, steps_of: Callable[[Host], EmitSteps]) -> None:
    assert loop.spread
    out, op, spread, chunk = host.out, host.integers.op, loop.spread, _Chunk(host, program, loop)
    function = chunk.emit(steps_of(chunk))
    context, trips, work = out.stack_slot(f"[{chunk.slots} x i64]"), count_trips(host, loop), host.value(spread.work)

    def fill() -> None:
        host.write(context, ContextSlot.FRAME, "ptr %frame")
        host.write(context, ContextSlot.STOPPED, "i64 -1")
        chunk.fill_context(host, context)

    done = out.fresh("done")
    least_work = host.value(total(buffer.type.count for buffer in spread.saved) * _WORK_TO_SAVE + work_for_threads())
    with out.when(op("icmp sge", work, least_work)):
        threads = storage.call_runtime(out, "fuseir_threads")
        least_trips = op("mul", threads, str(_TRIPS_PER_THREAD)) if spread.has_kernels else "2"
        with out.when(out.value(f"and i1 {op('icmp sgt', threads, '1')}, {op('icmp sge', trips, least_trips)}")):
            fill()
            _launch(host, loop, function, context, trips, done)
    with out.scope():
        fill()
        host.write(context, ContextSlot.TRIPS, f"i64 {trips}")
        host.write(context, ContextSlot.CHUNKS, "i64 1")
        host.pass_on(out.value(f"call i32 {function}(ptr {context}, i64 0)"))
    out.do(f"br label %{done}")
    out.start_block(done)
    for buffer in chunk.totals:
        host.copy_scalar(buffer, slot_address(out, context, chunk.scalars[buffer]), host.address(buffer))


def _launch(host: Host, loop: Control, function: str, context: str, trips: str, done: str) -> None:
    """Jumps to `done` if all went well. Otherwise the arrays are as they were."""
    assert loop.spread
    out, saved, backup = host.out, loop.spread.saved, Backup(host, loop.spread.saved)
    block = host.take_memory(backup.size) if saved else ""
    with out.when(out.value(f"icmp ne ptr {block}, null") if saved else "true"):
        backup.copy(block, back=False)
        granule = loop.interior.granule if loop.interior else 1
        status = launch_function(host, function, context, trips, loop.spread.work, granule)
        has_failed = host.integers.op("icmp ne", host.read(context, ContextSlot.STOPPED), "-1")
        if saved:
            with out.when(has_failed, likely=False):
                backup.copy(block, back=True)
            host.free_memory(block)
        host.pass_on(status)
        out.jump_if(out.value(f"xor i1 {has_failed}, true"), done)
