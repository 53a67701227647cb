"""Emits the host's side of a kernel: fills each nest's context, and has the runtime run it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.nests import Context, emit_nest_function, slot_address
from fuseir.ir.frame import ContextSlot
from fuseir.ir.sizes import ZERO, Size, total
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import CHUNKS, Kernel, Loop, Nest, Store, buffers_in, walk

# In additions. Less work than the first is done before another thread could start; less than the second is not cut.
_WORK_FOR_THREADS, _WORK_FOR_CHUNK = 3 << 15, 1 << 16
_TASK_SLOTS = 3
# Results this large would only push everything else out of the cache.
_STREAM_BYTES = 8 * 1024 * 1024
_MOST_CHUNKS, _MOST_PARTS_LOG2 = 256, 4
_MOST_INLINED_FINISHES = 2


@dataclass(frozen=True)
class _Job:
    """A function that the runtime calls for each chunk."""

    function: str
    memory: str  # of its context
    extent: Size
    work: Size
    granule: int = 1
    most_chunks: int = _MOST_CHUNKS
    is_subdivided: bool = False
    stops: bool = False


@dataclass(frozen=True)
class _Task:
    nest: Nest
    context: Context
    memory: str  # of the context
    function: str

    @property
    def job(self) -> _Job:
        nest = self.nest
        division = _granule(nest), nest.most_chunks, nest.is_subdivided, self.context.stops
        return _Job(self.function, self.memory, nest.extent, nest.work, *division)


def run_function(host: Host, function: str, context: str, extent: Size, work: Size) -> None:
    """Run what is no nest, but is called as one."""
    _run(host, [_Job(function, context, extent, work)])


def work_for_threads() -> int:
    return _WORK_FOR_THREADS


def launch_function(host: Host, function: str, context: str, trips: str, work: Size, granule: int) -> str:
    """Likewise, for a caller that has something to do before it passes the status on."""
    return _launch(host, [_Job(function, context, ZERO, work, granule)], [trips])


def emit_kernel(host: Host, kernel: Kernel) -> list[str]:
    """Returns the names of the functions that hold its loops."""
    functions = []
    for nests in (kernel.batch, *([nest] for nest in kernel.epilogues)):
        tasks = [_prepare(host, nest) for nest in nests]
        _allow_streaming(host, tasks)
        _run(host, [task.job for task in tasks])
        for task in tasks:
            _collect(host, task, is_one_of_few=len(tasks) <= _MOST_INLINED_FINISHES)
            functions.append(task.function)
    return functions


def _allow_streaming(host: Host, tasks: Sequence[_Task]) -> None:
    if streaming := [task for task in tasks if task.context.streams]:
        large = host.integers.holds([total(task.nest.streamed_bytes for task in streaming) - _STREAM_BYTES])
        mask = host.integers.select(large, str(host.module.target.vector_bytes - 1), "-1")
        for task in streaming:
            host.write(task.memory, ContextSlot.STREAM, f"i64 {mask}")


def _fill(host: Host, job: _Job, **values: str | int) -> None:
    for name, value in values.items():
        host.write(job.memory, ContextSlot[name.upper()], f"i64 {value}")


def _run(host: Host, jobs: Sequence[_Job]) -> None:
    work = total(job.work for job in jobs).constant
    (_run_alone if work is not None and work < _WORK_FOR_THREADS else _run_by_size)(host, jobs)


def _run_alone(host: Host, jobs: Sequence[_Job]) -> None:
    for job in jobs:
        _fill(host, job, trips=host.value(job.extent), chunks=1, parts=0)
        host.pass_on(host.out.value(f"call i32 {job.function}(ptr {job.memory}, i64 0)"))


def _run_by_size(host: Host, jobs: Sequence[_Job]) -> None:
    host.pass_on(_launch(host, jobs, [host.value(job.extent) for job in jobs]))


def _launch(host: Host, jobs: Sequence[_Job], trips: Sequence[str]) -> str:
    table = host.out.stack_slot(f"[{_TASK_SLOTS * len(jobs)} x i64]")
    for position, job in enumerate(jobs):
        _fill(host, job, trips=trips[position], work=host.value(job.work), granule=job.granule)
        _fill(host, job, chunks=job.most_chunks.bit_length() - 1, parts=_MOST_PARTS_LOG2 * job.is_subdivided)
        host.write(table, _TASK_SLOTS * position, f"ptr {job.function}")
        host.write(table, _TASK_SLOTS * position + 1, f"ptr {job.memory}")
    numbers = (f"i64 {each}" for each in (len(jobs), _WORK_FOR_THREADS, _WORK_FOR_CHUNK.bit_length() - 1))
    runner = "fuseir_run_until_settled" if len(jobs) == 1 and jobs[0].stops else "fuseir_run_nests"
    return storage.call_runtime(host.out, runner, "ptr %frame", f"ptr {table}", *numbers)


def _prepare(host: Host, nest: Nest) -> _Task:
    context = Context.of(nest)
    for name, size in nest.given.items():
        host.integers.symbols[name] = host.value(size)
    memory = host.out.stack_slot(f"[{context.slots} x i64]")
    stored = {item.buffer for item in walk(nest.finish) if isinstance(item, Store)}
    if context.takes_frame:
        host.write(memory, ContextSlot.FRAME, "ptr %frame")
    if context.stops:
        host.write(memory, ContextSlot.STOPPED, "i64 -1")
    for name, slot in context.symbols.items():
        host.write(memory, slot, f"i64 {host.integers.symbols[name]}")
    for buffer, slot in context.buffers.items():
        if not buffer.is_scalar:
            host.write(memory, slot, f"ptr {host.address(buffer)}")
        elif buffer not in stored:
            host.copy_scalar(buffer, host.address(buffer), slot_address(host.out, memory, slot))
    return _Task(nest, context, memory, emit_nest_function(host.module, nest.body, context))


def _collect(host: Host, task: _Task, is_one_of_few: bool) -> None:
    """A function of its own costs LLVM a millisecond or two, unless a batch can share it."""
    out, nest, finish = host.out, task.nest, task.nest.finish
    scratch = [buffer for buffer in buffers_in(finish) if buffer.role is Role.SCRATCH]
    is_inlined = is_one_of_few and all(buffer.is_scalar for buffer in scratch)
    if finish and not is_inlined:
        function = emit_nest_function(host.module, finish, task.context)
        host.pass_on(out.value(f"call i32 {function}(ptr {task.memory}, i64 0)"))
    stores = (item for item in walk(nest.body if is_inlined else nest.items) if isinstance(item, Store))
    for buffer in dict.fromkeys(store.buffer for store in stores):
        if buffer.is_scalar and buffer in task.context.buffers:
            host.copy_scalar(buffer, slot_address(out, task.memory, task.context.buffers[buffer]), host.address(buffer))
    if finish and is_inlined:
        host.integers.symbols[CHUNKS] = host.read(task.memory, ContextSlot.CHUNKS)
        host.fixed |= {buffer: storage.on_stack(out, buffer) for buffer in scratch}
        host.writer.items(finish)


def _granule(nest: Nest) -> int:
    """Chunks of a vector loop start at whole vectors and whole cache lines."""
    widest = max((item.widths[0] for item in nest.body if isinstance(item, Loop) and item.divided), default=1)
    return max(64, widest) if widest > 1 else 1
