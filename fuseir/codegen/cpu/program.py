"""Emits a whole program as the one function that `fuseir.ir.frame` describes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.growth import Capacities
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.launches import emit_kernel
from fuseir.codegen.cpu.library_calls import emit_matmul, emit_routine
from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cpu.routines import emit_natively
from fuseir.codegen.cpu.spread import emit_spread
from fuseir.codegen.cpu.trips import count_trips, emit_trips
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.convention import Convention, Holder
from fuseir.ir.core import Op, Trait
from fuseir.ir.frame import RUNTIME_SLOTS, SHOWN_SLOTS, FrameLayout, Status
from fuseir.ir.sizes import Size, total
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import (
    THREADS,
    Allocate,
    Call,
    Control,
    Kernel,
    Program,
    Release,
    Scalars,
    Step,
    Swap,
    walk_steps,
)
from fuseir.ops import control, library
from fuseir.target import Target


@dataclass(frozen=True)
class DeviceCode:
    llvm: str  # of all kernels
    kernels: Sequence[str]  # and a module for each alone
    tables: Sequence[bytes]


@dataclass(frozen=True)
class Code:
    llvm: str  # of the host
    checks: Sequence[Op]  # `run` returns 1 if the first fails, and so on
    routines: Sequence[Op]  # by the number that `fuseir_library` gets
    kernel_functions: Sequence[Sequence[str]]  # for each kernel in program order
    device: DeviceCode | None = None


def emit_program(program: Program, convention: Convention, target: Target, fast_math: bool) -> Code:
    return ProgramEmitter(program, convention, Host(ModuleWriter(target, fast_math), program)).emit()


class ProgramEmitter:
    """Sizes, checks and control flow are the host's work on any machine. A subclass changes where the rest is done."""

    def __init__(self, program: Program, convention: Convention, host: Host) -> None:
        steps = list(walk_steps(program.steps))
        self.program, self.convention, self.frame, self.host = program, convention, FrameLayout.of(convention), host
        self.out, self.integers = self.host.out, self.host.integers
        self.swapped = {buffer for step in steps if isinstance(step, Swap) for buffer in step.buffers}
        self.capacities = Capacities(host, program)
        self.live: set[Buffer] = set()  # allocated on every path to this step, and not released
        self.checks: list[Op] = []
        self.routines: list[Op] = []
        self.kernel_functions: list[list[str]] = []

    def emit(self) -> Code:
        self.take_arguments()
        self.enter()
        self.steps(self.program.steps)
        self.leave()
        self.host.finish()
        return Code(self.host.module.text(), self.checks, self.routines, self.kernel_functions)

    def take_arguments(self) -> None:
        host, out, symbols, program = self.host, self.out, self.integers.symbols, self.program
        for name, (position, axis) in program.dims.items():
            symbols[name] = host.read("%frame", self.frame.params[position] + 1 + axis)
        difference = "0"
        for buffer, passing, slot in zip(program.arguments, self.convention.params, self.frame.params, strict=False):
            host.fixed[buffer] = host.read("%frame", slot, "ptr")
            for axis, (extent, stride) in enumerate(zip(buffer.type.shape, buffer.strides, strict=True)):
                if program.dims.get(extent.name or "") != (buffer.position, axis):
                    gap = self.integers.op("xor", host.read("%frame", slot + 1 + axis), host.value(extent))
                    difference = self.integers.op("or", difference, gap)
                if stride.name and stride.name not in symbols:
                    symbols[stride.name] = host.read("%frame", slot + 1 + passing.rank + axis)
        host.fail_if(out.value(f"icmp ne i64 {difference}, 0"), str(Status.REFUSED))

    def enter(self) -> None:
        host, program = self.host, self.program
        for output, passing, slot in zip(program.outputs, self.convention.results, self.frame.results, strict=True):
            if passing.holder is not Holder.ARRAY:
                host.fixed[output.buffer] = host.read("%frame", slot, "ptr")
        if any(isinstance(step, Kernel) for step in walk_steps(program.steps)):
            self.integers.symbols[THREADS] = storage.call_runtime(self.out, "fuseir_threads")

    def leave(self) -> None:
        host = self.host
        for output, passing, slot in zip(
            self.program.outputs, self.convention.results, self.frame.results, strict=True
        ):
            if passing.holder is Holder.ARRAY:
                host.write("%frame", slot, f"ptr {host.address(output.buffer)}")
                for axis, extent in enumerate(output.shape):
                    host.write("%frame", slot + 1 + axis, f"i64 {host.value(extent)}")

    def steps(self, steps: Sequence[Step]) -> None:
        outer, self.live = self.live, set(self.live)
        for step in steps:
            self.capacities.reload()
            self.step(step)
            if isinstance(step, Allocate):
                self.live.add(step.buffer)
            elif isinstance(step, Release):
                self.live.discard(step.buffer)
        self.live = outer

    def step(self, step: Step) -> None:
        match step:
            case Kernel():
                self.kernel_functions.append(emit_kernel(self.host, step))
            case Scalars():
                self.host.writer.items(step.body)
            case Allocate(is_dirty=str(name)):
                self.host.allocate_zeros(step.buffer, name)
            case Allocate():
                self.host.allocate(step.buffer, step.repeated, movable=step.buffer in self.swapped)
            case Release():
                self.host.release(step.buffer)
            case Swap():
                self.host.swap(*step.buffers)
            case Call():
                self.call(step)
            case Control() if step.spread:
                self.spread(step)
            case Control() if step.interior:
                emit_trips(self.host, step, "0", count_trips(self.host, step), self.steps)
            case Control():
                (self.branch if step.op.definition is control.if_ else self.loop)(step)

    def spread(self, loop: Control) -> None:
        assert loop.spread
        is_long = "true"
        if least := loop.spread.least_trips:
            is_long = self.integers.op("icmp sge", count_trips(self.host, loop), str(least))
            with self.out.when(self.out.value(f"xor i1 {is_long}, true")):
                self.loop(loop)
        with self.out.when(is_long):
            emit_spread(self.host, self.program, loop, lambda host: self.for_chunk(host, loop).steps)

    def for_chunk(self, host: Host, loop: Control) -> ProgramEmitter:
        """Writes the loop's steps into another function, and numbers their checks with these."""
        inner = ProgramEmitter(replace(self.program, steps=[loop]), self.convention, host)
        inner.checks, inner.routines, inner.kernel_functions = self.checks, self.routines, self.kernel_functions
        return inner

    def call(self, step: Call) -> None:
        op = step.op
        if op.definition is library.matmul:
            emit_matmul(self.host, *step.inputs, *step.outputs)
        elif op.results:
            self.routine(step)
        elif op.definition is control.bind:
            self.integers.symbols[op.attrs["name"]] = self.host.scalar(step.inputs[0].buffer)
            self.capacities.bind(op.attrs["name"])
        else:
            self.check(step)

    def routine(self, step: Call) -> None:
        emit = emit_natively
        if step.op.has(Trait.ADVANCES):
            from fuseir.codegen.cpu.draws.methods import emit_draw as emit  # few programs need it
        is_left = emit(self.host, step.op, step.inputs, step.outputs)
        if is_left != "false":
            self.routines.append(step.op)
            with self.out.when(is_left):
                self.host.before_python()
                emit_routine(self.host, len(self.routines) - 1, step.inputs, step.outputs)

    def check(self, step: Call) -> None:
        host, out, op = self.host, self.out, step.op
        passed = self.holds(op.attrs["nonnegative"])
        for condition in step.inputs:
            passed = out.value(f"and i1 {passed}, {host.scalar(condition.buffer)}")
        failed = out.value(f"xor i1 {passed}, true")
        if op.definition is control.assume:
            host.fail_if(failed, str(Status.REFUSED))
            return
        if op.attrs["grows"] is not None:
            with out.when(failed, likely=False):
                self.capacities.grow(op, self.live)
            return
        self.checks.append(op)
        with out.when(failed, likely=False):
            for at, size in enumerate(op.attrs["shown"][:SHOWN_SLOTS]):
                out.do(f"store i64 {host.value(size)}, ptr {slot_address(out, '%frame', RUNTIME_SLOTS + at)}")
            host.fail_if("true", str(len(self.checks)))

    def holds(self, nonnegative: Sequence[Size]) -> str:
        """One unsigned comparison keeps an index within both ends of an axis."""
        if len(nonnegative) == 2 and (extent := total(nonnegative) + 1).name in self.program.dims:
            return self.integers.op("icmp ult", self.host.value(nonnegative[0]), self.host.value(extent))
        return self.integers.holds(nonnegative)

    def branch(self, step: Control) -> None:
        out = self.out
        assert step.condition
        labels, joined = [out.fresh("then"), out.fresh("else")], out.fresh("joined")
        out.branch(self.host.scalar(step.condition), labels[0], labels[1])
        for label, region in zip(labels, step.regions, strict=True):
            out.start_block(label)
            with out.scope():
                self.steps(region)
            out.do(f"br label %{joined}")
        out.start_block(joined)

    def loop(self, step: Control) -> None:
        host, out, attrs = self.host, self.out, step.op.attrs
        head, body, done = out.fresh("head"), out.fresh("body"), out.fresh("done")
        is_counted, counter = step.op.definition is control.for_, out.stack_slot("i64")
        if is_counted:
            stop = host.value(attrs["stop"])
            out.do(f"store i64 {host.value(attrs['start'])}, ptr {counter}")
        out.do(f"br label %{head}")
        out.start_block(head)
        with out.scope():
            if is_counted:
                index = self.integers.symbols[attrs["index"]] = out.value(f"load i64, ptr {counter}")
                going = out.value(f"icmp {'slt' if attrs['step'] > 0 else 'sgt'} i64 {index}, {stop}")
                if step.condition:
                    going = out.value(f"select i1 {host.scalar(step.condition)}, i1 false, i1 {going}")
                out.do(f"store i64 {self.integers.op('add', index, str(attrs['step']))}, ptr {counter}")
            else:
                assert step.condition
                self.steps(step.regions[0])
                going = host.scalar(step.condition)
            out.branch(going, body, done)
            out.start_block(body)
            self.steps(step.regions[-1])
            host.spend(1)
        out.do(f"br label %{head}")
        out.start_block(done)
