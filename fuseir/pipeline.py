"""From a function in tensor IR to native code."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TypeVar

from fuseir import environment
from fuseir.codegen.cpu.program import Code, emit_program
from fuseir.errors import VerifyError
from fuseir.executable import Executable, Image
from fuseir.ir.convention import Convention
from fuseir.ir.core import Family, Function
from fuseir.ir.cuda_frame import specialised
from fuseir.ir.printer import to_text
from fuseir.labels import labels_of
from fuseir.loop_ir.nodes import Program, walk_steps
from fuseir.loop_ir.printer import program_to_text
from fuseir.loop_ir.steps import is_loop
from fuseir.loop_ir.verifier import verify
from fuseir.ops import library, runs
from fuseir.passes.bufferize import bufferize
from fuseir.passes.cpu.bands import form_bands
from fuseir.passes.cpu.extremes import search_in_one_pass
from fuseir.passes.cpu.interchange import interchange_loops
from fuseir.passes.cpu.lower import LOOP_PASSES, STEP_PASSES, lower_launch
from fuseir.passes.cpu.pack import pack_first
from fuseir.passes.cpu.rolling import roll_stencils
from fuseir.passes.cpu.rows import skip_rows
from fuseir.passes.cpu.stack import stack_products
from fuseir.passes.cpu.stream import cache_rewritten_results
from fuseir.passes.cpu.tuning import TUNING
from fuseir.passes.cpu.zeros import allocate_zeros
from fuseir.passes.dead_code import remove_dead_code
from fuseir.passes.dead_writes import remove_dead_writes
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
from fuseir.runtime import cache, host, objects, perf_map
from fuseir.target import Target

T = TypeVar("T")

PREPARATION: dict[str, Callable[[Function], Function]] = {
    "guard": guard_bounds,
    "decompose": decompose,
    "overwritten": remove_dead_writes,
    "hoist": hoist_invariants,
    "sink": sink_views,
}


@dataclass(frozen=True)
class Backend:
    """All that depends on the kind of machine. Its passes stand in order, by the names that the CLI uses."""

    target: Callable[[], Target]
    tensor_passes: Mapping[str, Callable[[Function], Function]]
    tuning: Tuning
    lower_launch: LowerLaunch
    loop_passes: Mapping[str, LoopPass]
    program_passes: Mapping[str, Callable[[Program, Convention], Program]]
    emit: Callable[[Program, Convention, Target, bool], Code]  # the last argument is `fast_math`
    refine_plan: Callable[[Plan, Target], Plan] = lambda plan, _: plan
    # For the loops that the host runs. They come before `loop_passes`.
    step_passes: Mapping[str, Callable[[Program, Target], Program]] = field(default_factory=dict)


CPU = Backend(
    host.current_target,
    {
        "guard": guard_bounds,
        "stack": stack_products,
        "extremes": search_in_one_pass,
        **PREPARATION,
        "decompose": partial(decompose, kept=[library.positions, runs.repeat]),
        "rows": skip_rows,
        "pack": pack_first,
        "interchange": interchange_loops,
    },
    TUNING,
    lower_launch,
    LOOP_PASSES,
    {
        "zeros": lambda program, _: allocate_zeros(program),
        "cached": lambda program, _: cache_rewritten_results(program),
    },
    emit_program,
    lambda plan, target: roll_stencils(form_bands(plan, target)),
    STEP_PASSES,
)


@functools.cache
def cuda() -> Backend:
    """Loaded on first use, so that `import fuseir` stays quick."""
    from fuseir.codegen.cuda import program
    from fuseir.passes.cuda import coverage, lower, residence, scans, sorting, spread

    return Backend(
        host.gpu_target,
        {
            **PREPARATION,
            "sorts": sorting.expand_sorts,
            "coverage": coverage.require_device_code,
            "scans": scans.split_scans,
            "interchange": interchange_loops,
        },
        lower.TUNING,
        lower.lower_launch,
        lower.LOOP_PASSES,
        {"residence": residence.place_scalars},
        program.emit_program,
        step_passes={"spread": lambda program, _: spread.spread_loops(program)},
    )


@dataclass(frozen=True)
class Options:
    fast_math: bool = False
    device: str | None = None  # None leaves it to FUSEIR_DEVICE, and to where the arrays are

    def __post_init__(self) -> None:
        if self.device is not None:
            environment.gpu_named(self.device)

    @property
    def gpu(self) -> int | None:
        """The number of the GPU that NumPy arrays are copied to, if any."""
        return environment.gpu_named(self.device) if self.device else environment.default_gpu()

    @property
    def backend(self) -> Backend:
        return CPU if self.gpu is None else cuda()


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
        backend: Backend | None = None,
    ) -> None:
        self.function, self.convention, self.options = function, convention, options
        self.backend = backend or options.backend
        self.target = target or self.backend.target()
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
    def prepared(self) -> Function:
        function = self.function
        for name, tensor_pass in self.backend.tensor_passes.items():
            function = self._run(name, partial(tensor_pass, function), to_text)
        return function

    @cached_property
    def plan(self) -> Plan:
        function = self.prepared
        placement = self._run("bufferize", lambda: bufferize(function, self.convention), lambda p: to_text(p.function))

        def fused() -> Plan:
            return self.backend.refine_plan(fuse(placement, self.backend.tuning), self.target)

        return self._run("fuse", fused, lambda plan: to_text(with_kernels(plan)))

    @cached_property
    def program(self) -> Program:
        program = self._run_on_loops("nests", partial(lower, self.plan, self.backend.lower_launch))
        for name, step_pass in self.backend.step_passes.items() if any(map(is_loop, walk_steps(program.steps))) else ():
            program = self._run_on_loops(name, partial(step_pass, program, self.target))
        for name, loop_pass in self.backend.loop_passes.items():
            program = self._run_on_loops(name, partial(self._on_each_kernel, loop_pass, program))
        for name, program_pass in self.backend.program_passes.items():
            program = self._run_on_loops(name, partial(program_pass, program, self.convention))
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
        """For a GPU, the kernels come first, and then the host's module."""
        code = self.code
        return f"{specialised(code.device.llvm, 0)}\n; The host program\n{code.llvm}" if code.device else code.llvm

    @cached_property
    def asm(self) -> str:
        """For a GPU, the PTX of each kernel's usual variant."""
        if device := self.code.device:
            return objects.ptx(specialised(device.llvm, 0), self.target)
        return objects.assembly(self.llvm, self.target)

    def image(self) -> Image:
        code, places = self.code, Image.places(self.function)
        object_code = objects.compile_object(code.llvm, self.target.host or self.target)
        image = Image.of(object_code, code.checks, code.routines, places)
        if perf_map.is_wanted() and not code.device:
            return replace(
                image, labels=labels_of(self.function.name, self.program, self.summary, code.kernel_functions)
            )
        if not code.device:
            return image
        device = {
            "kernels": code.device.kernels,
            "tables": [table.hex() for table in code.device.tables],
            "has_products": any(op.family is Family.LIBRARY for op in self.prepared.body.walk()),
        }
        return replace(image, device=device)

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.plan, self.program)

    @property
    def history(self) -> list[PassRecord]:
        assert self.code
        return self._records


def require_code(function: Function, options: Options) -> None:
    """Raises `UnsupportedError` at an op that the device cannot run. Only a library op can be one."""
    if options.gpu is not None and any(op.family is Family.LIBRARY for op in function.body.walk()):
        assert Compilation(function, Convention.of(function), options).prepared


def build(function: Function, convention: Convention, options: Options) -> Executable:
    """Compile the function, unless the disk cache holds its code."""
    target, gpu, places = options.backend.target(), options.gpu, Image.places(function)
    key = [
        to_text(function),
        str([places[op.location] for op in function.body.walk()]),
        repr((convention, options.fast_math, target)),
    ]
    if payload := not perf_map.is_wanted() and cache.load(key):
        image = Image.from_bytes(payload)
    else:
        # Such a fault in tracing would compile without complaint, to code that reads unwritten memory.
        assert not function.body.captures, "a value is used outside the region that makes it"
        image = Compilation(function, convention, options, target).image()
        cache.store(key, image.to_bytes())
    call = image.load(function, convention) if gpu is None else image.load_for_gpu(function, convention, gpu)
    return Executable(call, compiled=not payload)


def tensor_passes(options: Options) -> dict[str, Callable[[Function], Function]]:
    """Passes from tensor IR to tensor IR, by the names that the CLI uses."""

    def compiled(function: Function) -> Compilation:
        return Compilation(function, Convention.of(function), options)

    return {
        "simplify": simplify,
        "dce": remove_dead_code,
        **PREPARATION,
        "stack": stack_products,
        "extremes": search_in_one_pass,
        "rows": skip_rows,
        "pack": pack_first,
        "interchange": interchange_loops,
        "bufferize": lambda function: compiled(function).plan.stages.placement.function,
        "fuse": lambda function: compiled(function).fused,
    }


TENSOR_PASSES = tensor_passes(Options())
