"""Emits the host's side of a kernel: fills each nest's context, cuts it into chunks, and runs them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.codegen import storage
from fuseir.codegen.host import Host
from fuseir.codegen.integers import Integers
from fuseir.codegen.nests import (
    CHUNKS_SLOT,
    FRAME_SLOT,
    PARTS_SLOT,
    STREAM_SLOT,
    TRIPS_SLOT,
    Context,
    emit_nest_function,
    slot_address,
)
from fuseir.codegen.writer import COLD, FunctionWriter, ModuleWriter
from fuseir.ir.sizes import ZERO
from fuseir.passes.loops.ir import Kernel, Loop, Nest, Store, walk

# In additions. Less work than the first is done before another thread could start; less than the second is not cut.
_WORK_FOR_THREADS, _WORK_FOR_CHUNK = 3 << 15, 1 << 16
_TASK_SLOTS = 3
# Results this large would only push everything else out of the cache.
_STREAM_BYTES = 8 * 1024 * 1024
_MOST_PARTS_LOG2 = 4


@dataclass(frozen=True)
class _Task:
    nest: Nest
    context: Context
    memory: str  # of the context
    function: str


def emit_kernel(host: Host, kernel: Kernel) -> list[str]:
    """Returns the names of the functions that hold its loops."""
    functions = []
    for nests in (kernel.batch, *([nest] for nest in kernel.epilogues)):
        large = host.integers.holds([sum((nest.streamed_bytes for nest in nests), ZERO) - _STREAM_BYTES])
        stream_mask = host.integers.select(large, str(host.module.target.vector_bytes - 1), "-1")
        tasks = [_prepare(host, nest, stream_mask) for nest in nests]
        work = sum((nest.work for nest in nests), ZERO).constant
        (_run_alone if work is not None and work < _WORK_FOR_THREADS else _run_by_size)(host, tasks)
        for task in tasks:
            _collect(host, task)
            functions.append(task.function)
    return functions


def _run_alone(host: Host, tasks: Sequence[_Task]) -> None:
    for task in tasks:
        host.write(task.memory, TRIPS_SLOT, f"i64 {host.value(task.nest.extent)}")
        host.write(task.memory, CHUNKS_SLOT, "i64 1")
        host.write(task.memory, PARTS_SLOT, "i64 0")
        host.pass_on(host.out.value(f"call i32 {task.function}(ptr {task.memory}, i64 0)"))


def _run_by_size(host: Host, tasks: Sequence[_Task]) -> None:
    out, integers = host.out, host.integers
    table = out.stack_slot(f"[{_TASK_SLOTS * len(tasks)} x i64]")
    total = "0"
    for task in tasks:
        total = integers.op("add", total, host.value(task.nest.work))
    threaded, alone, done = out.fresh("threaded"), out.fresh("alone"), out.fresh("ran")
    out.branch(integers.op("icmp uge", total, str(_WORK_FOR_THREADS)), threaded, alone)

    out.start_block(threaded)
    with out.scope():
        for position, task in enumerate(tasks):
            nest = task.nest
            sizes = (
                host.value(nest.work),
                host.value(nest.extent),
                _granule(nest),
                nest.most_chunks.bit_length() - 1,
                _MOST_PARTS_LOG2 * nest.is_subdivided,
            )
            pointers = (slot_address(out, table, _TASK_SLOTS * position), task.function, task.memory)
            arguments = [*(f"ptr {each}" for each in pointers), *(f"i64 {each}" for each in sizes)]
            out.do(f"call void {_divider(host.module)}({', '.join(arguments)})")
        host.pass_on(storage.call_runtime(out, "fuseir_launch", "ptr %frame", f"ptr {table}", f"i64 {len(tasks)}"))
    out.do(f"br label %{done}")

    out.start_block(alone)
    with out.scope():
        _run_alone(host, tasks)
    out.do(f"br label %{done}")
    out.start_block(done)


def _prepare(host: Host, nest: Nest, stream_mask: str) -> _Task:
    context = Context.of(nest)
    for name, size in nest.given.items():
        host.integers.symbols[name] = host.value(size)
    memory = host.out.stack_slot(f"[{context.slots} x i64]")
    stored = {item.buffer for item in walk(nest.finish) if isinstance(item, Store)}
    host.write(memory, FRAME_SLOT, "ptr %frame")
    host.write(memory, STREAM_SLOT, f"i64 {stream_mask}")
    for name, slot in context.symbols.items():
        host.write(memory, slot, f"i64 {host.integers.symbols[name]}")
    for buffer, slot in context.buffers.items():
        if not buffer.is_scalar:
            host.write(memory, slot, f"ptr {host.address(buffer)}")
        elif buffer not in stored:
            host.copy_scalar(buffer, host.address(buffer), slot_address(host.out, memory, slot))
    return _Task(nest, context, memory, emit_nest_function(host.module, nest.body, context))


def _collect(host: Host, task: _Task) -> None:
    out, nest = host.out, task.nest
    if nest.finish:
        function = emit_nest_function(host.module, nest.finish, task.context)
        host.pass_on(out.value(f"call i32 {function}(ptr {task.memory}, i64 0)"))
    for buffer in dict.fromkeys(item.buffer for item in walk(nest.items) if isinstance(item, Store)):
        if buffer.is_scalar and buffer in task.context.buffers:
            host.copy_scalar(buffer, slot_address(out, task.memory, task.context.buffers[buffer]), host.address(buffer))


def _granule(nest: Nest) -> int:
    """Chunks of a vector loop start at whole vectors and whole cache lines."""
    widest = max((item.widths[0] for item in nest.body if isinstance(item, Loop) and item.divided), default=1)
    return max(64, widest) if widest > 1 else 1


def _divider(module: ModuleWriter) -> str:
    """A function that fills in a task."""
    out = FunctionWriter(module)
    integers = Integers(out)
    module.declare("declare i64 @llvm.ctlz.i64(i64, i1)")
    shares = integers.op("lshr", "%work", str(_WORK_FOR_CHUNK.bit_length() - 1))
    wanted = integers.op("sub", "64", out.value(f"call i64 @llvm.ctlz.i64(i64 {shares}, i1 false)"))
    # More work gives both more chunks and longer ones: the count grows as its two-thirds power.
    wanted = integers.op("lshr", integers.op("mul", integers.op("add", wanted, "1"), "43"), "6")
    exponent = integers.op("min", wanted, "%most")
    trips = integers.op("add", integers.op("ashr", integers.op("sub", "%extent", "1"), exponent), "%granule")
    trips = integers.op("max", integers.op("and", trips, integers.op("sub", "0", "%granule")), "1")
    chunks = integers.op(
        "add", integers.op("udiv", integers.op("max", integers.op("sub", "%extent", "1"), "0"), trips), "1"
    )
    # What the divided loop is too short to give, the subdivided one makes up.
    given = integers.op("sub", "63", out.value(f"call i64 @llvm.ctlz.i64(i64 {chunks}, i1 false)"))
    parts = integers.op("max", integers.op("sub", integers.op("min", exponent, "%parts"), given), "0")
    chunks = integers.op("shl", chunks, parts)
    fields = [
        ("%context", slot, f"i64 {value}")
        for slot, value in ((TRIPS_SLOT, trips), (CHUNKS_SLOT, chunks), (PARTS_SLOT, parts))
    ]
    fields += [("%task", 0, "ptr %function"), ("%task", 1, "ptr %context"), ("%task", 2, f"i64 {chunks}")]
    for array, slot, value in fields:
        out.do(f"store {value}, ptr {slot_address(out, array, slot)}")
    out.do("ret void")
    params = [
        "ptr %task",
        "ptr %function",
        "ptr %context",
        "i64 %work",
        "i64 %extent",
        "i64 %granule",
        "i64 %most",
        "i64 %parts",
    ]
    return out.finish("divide", "void", params, COLD)
