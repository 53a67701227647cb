"""From a function in tensor IR to native code."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from fuseir.codegen.cpu.program import Code, emit_program
from fuseir.errors import VerifyError
from fuseir.executable import Executable, Image
from fuseir.ir.convention import Convention
from fuseir.ir.core import Function
from fuseir.ir.printer import to_text
from fuseir.loop_ir.nodes import Program
from fuseir.loop_ir.printer import program_to_text
from fuseir.loop_ir.verifier import verify
from fuseir.passes.bufferize import bufferize
from fuseir.passes.cpu.lower import LOOP_PASSES, lower_launch
from fuseir.passes.cpu.tuning import TUNING
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.decompose import decompose
from fuseir.passes.fusion.display import with_kernels
from fuseir.passes.fusion.fuse import Plan, fuse
from fuseir.passes.fusion.printer import trees_to_text
from fuseir.passes.fusion.tuning import Tuning
from fuseir.passes.guard_bounds import guard_bounds
from fuseir.passes.hoist import hoist_invariants
from fuseir.passes.loops.allocate import allocate
from fuseir.passes.loops.loop_pass import LoopPass
from fuseir.passes.loops.lower import LowerLaunch, lower
from fuseir.passes.simplify import simplify
from fuseir.passes.sink_views import sink_views
from fuseir.passes.summarise import summarise
from fuseir.passes.summary import Summary
from fuseir.runtime import cache, host, objects
from fuseir.target import Target

T = TypeVar("T")

PREPARATION: dict[str, Callable[[Function], Function]] = {
    "guard": guard_bounds,
    "decompose": decompose,
    "hoist": hoist_invariants,
    "sink": sink_views,
}


@dataclass(frozen=True)
class Backend:
    """All that depends on the kind of machine."""

    tuning: Tuning
    lower_launch: LowerLaunch
    loop_passes: Mapping[str, LoopPass]  # in order, by the names that the CLI uses
    emit: Callable[[Program, Convention, Target, bool], Code]  # the last argument is `fast_math`


CPU = Backend(TUNING, lower_launch, LOOP_PASSES, emit_program)


@dataclass(frozen=True)
class Options:
    fast_math: bool = False


@dataclass(frozen=True)
class PassRecord:
    name: str
    seconds: float
    render: Callable[[], str]

    @cached_property
    def text(self) -> str:
        return self.render()


class Compilation:
    """Each stage of one compilation, made when it is first asked for."""

    verifies = False  # loop IR, after each pass; the tests and the fuzzer turn it on

    def __init__(
        self,
        function: Function,
        convention: Convention,
        options: Options,
        target: Target | None = None,
        backend: Backend = CPU,
    ) -> None:
        self.function, self.convention, self.options = function, convention, options
        self.target, self.backend = target or host.current_target(), backend
        self._records: list[PassRecord] = []

    def _run(self, name: str, work: Callable[[], T], render: Callable[[T], str]) -> T:
        start = time.perf_counter()
        result = work()
        self._records.append(PassRecord(name, time.perf_counter() - start, lambda: render(result)))
        return result

    def _run_on_loops(self, name: str, work: Callable[[], Program]) -> Program:
        program = self._run(name, work, program_to_text)
        if self.verifies:
            try:
                verify(program)
            except VerifyError as error:  # the compiler's fault, so not an error that callers handle
                raise AssertionError(f"after the pass {name}: {error}") from error
        return program

    def _on_each_kernel(self, loop_pass: LoopPass, program: Program) -> Program:
        return program.map_kernels(lambda kernel: loop_pass(kernel, self.target))

    @cached_property
    def plan(self) -> Plan:
        function = self.function
        for name, tensor_pass in PREPARATION.items():
            function = self._run(name, partial(tensor_pass, function), to_text)
        placement = self._run("bufferize", lambda: bufferize(function, self.convention), lambda p: to_text(p.function))
        return self._run("fuse", lambda: fuse(placement, self.backend.tuning), lambda plan: to_text(with_kernels(plan)))

    @cached_property
    def program(self) -> Program:
        program = self._run_on_loops("nests", partial(lower, self.plan, self.backend.lower_launch))
        for name, loop_pass in self.backend.loop_passes.items():
            program = self._run_on_loops(name, partial(self._on_each_kernel, loop_pass, program))
        return self._run_on_loops("allocate", partial(allocate, program))

    @cached_property
    def code(self) -> Code:
        arguments = (self.program, self.convention, self.target, self.options.fast_math)
        return self._run("emit", lambda: self.backend.emit(*arguments), lambda code: code.llvm)

    @cached_property
    def fused(self) -> Function:
        return with_kernels(self.plan)

    @cached_property
    def trees(self) -> str:
        return trees_to_text(self.plan)

    @cached_property
    def loops(self) -> str:
        return program_to_text(self.program)

    @property
    def llvm(self) -> str:
        return self.code.llvm

    @cached_property
    def asm(self) -> str:
        return objects.assembly(self.llvm, self.target)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.plan, self.program)

    @property
    def history(self) -> list[PassRecord]:
        assert self.code
        return self._records


def build(function: Function, convention: Convention, options: Options) -> Executable:
    """Compile the function, unless the disk cache holds its code."""
    target = host.current_target()
    places = Image.places(function)
    key = [
        to_text(function),
        str([places[op.location] for op in function.body.walk()]),
        repr((convention, options, target)),
    ]
    if payload := cache.load(key):
        return Image.from_bytes(payload).load(convention, list(places), compiled=False)
    # Such a fault in tracing would compile without complaint, to code that reads unwritten memory.
    assert not function.body.captures, "a value is used outside the region that makes it"
    code = Compilation(function, convention, options, target).code
    image = Image.of(objects.compile_object(code.llvm, target), code.checks, code.routines, places)
    cache.store(key, image.to_bytes())
    return image.load(convention, list(places), compiled=True)


def _on_its_own(stage: Callable[[Compilation], Any]) -> Callable[[Function], Function]:
    return lambda function: stage(Compilation(function, Convention.of(function), Options()))


# Passes from tensor IR to tensor IR, by the names that the CLI uses.
TENSOR_PASSES: dict[str, Callable[[Function], Function]] = {
    "simplify": simplify,
    "dce": remove_dead_code,
    **PREPARATION,
    "bufferize": _on_its_own(lambda compilation: compilation.plan.stages.placement.function),
    "fuse": _on_its_own(lambda compilation: compilation.fused),
}
