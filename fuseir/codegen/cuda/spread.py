"""Emits an independent loop of scalar code as one kernel, in which each thread takes trips of its own.

If a check fails, the host restores the arrays, and one thread runs the trips in order to find the first failure.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial, reduce

from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.outlined import Backup, Outlined
from fuseir.codegen.cpu.trips import EmitSteps, count_trips
from fuseir.codegen.cuda.function import DeviceFunction
from fuseir.codegen.cuda.host import DeviceHost
from fuseir.ir.cuda_frame import BLOCK, ParameterSlot
from fuseir.ir.frame import RUNTIME_SLOTS, SHOWN_SLOTS, Status
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Control, Program
from fuseir.loop_ir.steps import inside, is_check, perfect_nest, touched

_MOST_BLOCKS = 1 << 16
_RECORD_SLOTS = RUNTIME_SLOTS + SHOWN_SLOTS  # of a frame on the device, whose first slot holds the status


class _Slot(IntEnum):
    TRIPS = len(ParameterSlot)
    THREADS = TRIPS + 1  # with none, the kernel only clears the record
    RECORD = TRIPS + 2


class _Function(DeviceFunction):
    def break_long_block(self) -> None:
        """PTX has no way to say it."""


class _Thread(Outlined):
    out: DeviceFunction

    def __init__(self, host: DeviceHost, program: Program, loop: Control) -> None:
        assert loop.spread
        super().__init__(_Function(host.device), program, loop, "%parameter", max(_Slot) + 1)
        self.may_fail, self.spend = any(map(is_check, inside(loop))), self.leave_if_failed
        self.out.do(f"%frame = call ptr @gpu.global(i64 {self.out.word(self.context, _Slot.RECORD)})")
        tables = [each for step in inside(loop) for each in touched(step) if each.role is Role.CONSTANT]
        for buffer in dict.fromkeys([*loop.spread.inputs, *tables]):
            if buffer in host.on_device or buffer in tables:
                self.pointers[buffer] = self.new_slot()
                self.fixed[buffer] = self.out.in_global_memory(self.out.word(self.context, self.pointers[buffer]))
            else:
                self.take_scalar(buffer)

    def address(self, buffer: Buffer) -> str:
        return self.fixed[buffer]

    def leave_if_failed(self, effort: int | str) -> None:
        """Python might never have reached this trip, and it might never end."""
        if self.may_fail:
            self.out.jump_if(self.out.value(f"icmp ne i32 {self.out.value('load volatile i32, ptr %frame')}, 0"), "end")

    def emit(self, emit_steps: EmitSteps) -> str:
        out, op, nest = self.out, self.integers.op, perfect_nest(self.loop)
        trips, threads = (out.word(self.context, slot) for slot in (_Slot.TRIPS, _Slot.THREADS))
        with out.when(op("icmp eq", threads, "0")):
            out.do(f"store i32 {Status.OK}, ptr %frame")
            out.jump_if("true", "end")
        first = op("add", op("mul", out.value("call i64 @gpu.block()"), str(BLOCK)), out.thread)
        counts = [count_trips(self, each) for each in nest]
        with out.loop(first, trips, threads) as left:
            for loop, count in reversed(list(zip(nest, counts, strict=True))):
                trip, left = (left, "0") if loop is nest[0] else (op("urem", left, count), op("udiv", left, count))
                offset = op("mul", trip, str(loop.op.attrs["step"]))
                self.integers.symbols[loop.op.attrs["index"]] = op("add", self.value(loop.op.attrs["start"]), offset)
            emit_steps(nest[-1].regions[-1])
        out.do("br label %end")
        out.do(f"store volatile i32 {self.start_failure()}, ptr %frame")
        out.do("br label %end")
        out.start_block("end")
        out.do("ret void")
        return out.body()


def emit_spread(host: DeviceHost, program: Program, loop: Control, steps_of: Callable[[Host], EmitSteps]) -> None:
    assert loop.spread
    out, op, thread = host.out, host.integers.op, _Thread(host, program, loop)
    body = thread.emit(steps_of(thread))
    kernel, parameter = host.kernel(thread.slots, body), out.stack_slot(f"[{thread.slots} x i64]")
    trips = reduce(partial(op, "mul"), (count_trips(host, each) for each in perfect_nest(loop)))
    last_block = op("ashr", op("sub", trips, "1"), str(BLOCK.bit_length() - 1))
    blocks = op("min", op("add", last_block, "1"), str(_MOST_BLOCKS))
    thread.fill_context(host, parameter)
    host.write(parameter, _Slot.TRIPS, f"i64 {trips}")

    def launch(blocks: str, block: int, threads: str) -> None:
        host.write(parameter, _Slot.THREADS, f"i64 {threads}")
        host.launch(kernel, host.launch_record(blocks=blocks, threads=block), parameter)

    if not thread.may_fail:
        return launch(blocks, BLOCK, op("mul", blocks, str(BLOCK)))
    backup, copy = Backup(host, loop.spread.saved), out.stack_slot(f"[{_RECORD_SLOTS} x i64]")
    memory = host.scratch(op("add", backup.size, str(8 * _RECORD_SLOTS)))
    record = host.address(memory)
    block = slot_address(out, record, _RECORD_SLOTS)
    host.write(parameter, _Slot.RECORD, f"ptr {record}")

    def attempt(blocks: str, block: int) -> str:
        launch("1", 1, "0")
        launch(blocks, block, op("mul", blocks, str(block)))
        host.pass_on(host.call("fuseir_cuda_fetch", f"ptr {copy}", f"ptr {record}", f"i64 {8 * _RECORD_SLOTS}"))
        return out.value(f"load i32, ptr {copy}")

    backup.copy(block, back=False)
    with out.when(out.value(f"icmp ne i32 {attempt(blocks, BLOCK)}, {Status.OK}"), likely=False):
        backup.copy(block, back=True)
        status = attempt("1", 1)
        for slot in range(RUNTIME_SLOTS, _RECORD_SLOTS):
            out.do(f"store i64 {host.read(copy, slot)}, ptr {slot_address(out, '%frame', slot)}")
        host.pass_on(status)
    return host.release(memory)
