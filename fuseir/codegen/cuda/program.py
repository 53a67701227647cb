"""Emits a whole program for a GPU, as `fuseir.ir.cuda_frame` describes it."""

from __future__ import annotations

from dataclasses import replace

from fuseir.codegen.cpu.program import Code, DeviceCode, ProgramEmitter
from fuseir.codegen.cuda.function import prelude
from fuseir.codegen.cuda.host import DeviceHost
from fuseir.codegen.cuda.launches import emit_kernel
from fuseir.codegen.cuda.products import emit_matmul
from fuseir.codegen.cuda.spread import emit_spread
from fuseir.codegen.llvm.writer import ModuleWriter
from fuseir.ir.convention import Convention
from fuseir.ir.cuda_frame import host_convention, is_on_device
from fuseir.loop_ir.nodes import Allocate, Call, Control, Fetch, Kernel, Program, Step, walk_steps
from fuseir.ops import library
from fuseir.target import Target


def emit_program(program: Program, convention: Convention, target: Target, fast_math: bool) -> Code:
    assert target.host
    host = DeviceHost(ModuleWriter(target.host, fast_math), ModuleWriter(target, fast_math), program)
    code = _DeviceProgramEmitter(program, convention, host).emit()
    entries = [f"define ptx_kernel void @kernel{number}{text}" for text, number in host.kernels.items()]
    alone = [host.device.text(entry) + prelude() for entry in entries]
    whole = "\n".join([host.device.text(), *entries, prelude()])
    return replace(code, device=DeviceCode(whole, alone, [buffer.data.tobytes() for buffer in host.tables]))


class _DeviceProgramEmitter(ProgramEmitter):
    host: DeviceHost

    def __init__(self, program: Program, convention: Convention, host: DeviceHost) -> None:
        super().__init__(program, host_convention(convention), host)
        self.results = list(zip(program.outputs, convention.results, strict=True))
        # The way out on failure needs the stream, so it is read before anything can fail.
        numbers = (host.read("%frame", slot, "ptr") for slot in self.frame.params[len(program.arguments) :])
        host.stream, host.handles, *self.offered = [self.out.value(f"load ptr, ptr {number}") for number in numbers]

    def enter(self) -> None:
        host, program = self.host, self.program
        places = iter(self.frame.results)
        for output, passing in self.results:
            slots = [next(places) for _ in range(1 + passing.rank)]
            if is_on_device(passing):
                host.offered[output.buffer] = self.offered.pop(0)
            else:
                host.fixed[output.buffer] = host.read("%frame", slots[0], "ptr")
        allocated = (step.buffer for step in walk_steps(program.steps) if isinstance(step, Allocate))
        apart = self.swapped | host.offered.keys()
        self.small = host.pack([each for each in allocated if each in program.on_device and each not in apart])

    def leave(self) -> None:
        host, places = self.host, iter(self.frame.results)
        host.release(self.small)
        for output, passing in self.results:
            slots = [next(places) for _ in range(1 + passing.rank)]
            if is_on_device(passing):
                words = [f"ptr {host.address(output.buffer)}", *(f"i64 {host.value(size)}" for size in output.shape)]
                for slot, word in zip(slots, words, strict=True):
                    self.out.do(f"store {word}, ptr {host.read('%frame', slot, 'ptr')}")

    def step(self, step: Step) -> None:
        host = self.host
        match step:
            case Kernel():
                self.kernel_functions.append(emit_kernel(host, step))
            case Control() if step.spread:
                emit_spread(host, self.program, step, lambda thread: self.for_chunk(thread, step).steps)
            case Fetch():
                target, source = (f"ptr {host.address(buffer)}" for buffer in (step.target, step.source))
                host.pass_on(host.call("fuseir_cuda_fetch", target, source, f"i64 {step.source.dtype.bytes}"))
            case Call() if step.outputs:
                assert step.op.definition is library.matmul, "a routine has no device code"
                emit_matmul(host, *step.inputs, *step.outputs)
            case _:
                super().step(step)
