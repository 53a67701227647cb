"""Emits a loop nest as functions over a context: an array of i64 that the host fills in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.loops import LoopWriter
from fuseir.codegen.cpu.polling import Poller
from fuseir.codegen.llvm.writer import HOT, FunctionWriter, ModuleWriter
from fuseir.ir.frame import ContextSlot, Status
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import (
    CHUNK,
    CHUNKS,
    Item,
    Loop,
    Nest,
    Product,
    Store,
    buffers_in,
    sizes_in,
    symbols_bound_in,
    walk,
)

_ELEMENTS_BETWEEN_POLLS = 1 << 21
_STACK_SCRATCH_BYTES = 32 * 1024


@dataclass(frozen=True)
class Context:
    """The slot of each thing that a nest takes from the host. A scalar stands in two slots itself."""

    symbols: dict[str, int]
    buffers: dict[Buffer, int]
    slots: int
    streams: bool
    polls: bool
    takes_frame: bool
    stops: bool

    @staticmethod
    def of(nest: Nest) -> Context:
        items = nest.items
        buffers = [buffer for buffer in buffers_in(items) if buffer.role is not Role.CONSTANT]
        sizes = [
            *sizes_in(items),
            *(extent for buffer in buffers if buffer.role is Role.SCRATCH for extent in buffer.type.shape),
        ]
        bound = symbols_bound_in(items)
        names = dict.fromkeys(name for size in sizes for name in sorted(size.symbols - bound - {CHUNK, CHUNKS}))
        symbols = {name: at for at, name in enumerate(names, start=len(ContextSlot))}
        slot, slots = len(ContextSlot) + len(symbols), {}
        for buffer in buffers:
            if buffer.role is not Role.SCRATCH:
                slots[buffer], slot = slot, slot + 1 + buffer.is_scalar
        streams = any(isinstance(item, Store) and item.streams for item in walk(items))
        stops = any(isinstance(item, Loop) and item.divided and item.stops for item in walk(items))
        takes_frame = nest.polls or Product in map(type, walk(items))
        return Context(symbols, slots, slot, streams, nest.polls, takes_frame, stops)


def slot_address(out: FunctionWriter, array: str, slot: int) -> str:
    return out.pure(f"getelementptr i64, ptr {array}, i64 {slot}")


def emit_nest_function(module: ModuleWriter, items: Sequence[Item], context: Context) -> str:
    """`i32 (ptr context, i64 chunk)`. Returns its name."""
    out = FunctionWriter(module)
    buffers = buffers_in(items)
    stores = [item for item in walk(items) if isinstance(item, Store)]
    addresses: dict[Buffer, str] = {}
    writer = LoopWriter(out, addresses.__getitem__, set(buffers) - {store.buffer for store in stores})
    integers = writer.integers

    def read(slot: int, type: str = "i64") -> str:
        out.break_long_block()
        return out.value(f"load {type}, ptr {slot_address(out, '%context', slot)}")

    integers.symbols = {name: read(slot) for name, slot in context.symbols.items()}
    integers.symbols |= {CHUNK: "%chunk", CHUNKS: read(ContextSlot.CHUNKS)}
    trips = read(ContextSlot.TRIPS)
    chunk = "%chunk"
    if any(isinstance(item, Loop) and item.subdivided for item in walk(items)):
        exponent = read(ContextSlot.PARTS)
        chunk = integers.op("lshr", "%chunk", exponent)
        writer.part_of = integers.op("sub", "%chunk", integers.op("shl", chunk, exponent)), exponent
    first = integers.op("mul", chunk, trips)
    writer.chunk = first, integers.op("add", first, trips)
    for buffer in buffers:
        if buffer.role is Role.CONSTANT:
            addresses[buffer] = storage.table(module, buffer)
        elif buffer.role is not Role.SCRATCH:
            slot = context.buffers[buffer]
            addresses[buffer] = slot_address(out, "%context", slot) if buffer.is_scalar else read(slot, "ptr")
    heap = _place_scratch(writer, [buffer for buffer in buffers if buffer.role is Role.SCRATCH], addresses)
    if module.target.is_x86 and any(store.streams for store in stores):
        writer.stream_mask = read(ContextSlot.STREAM)

    outcome = out.stack_slot("i32") if context.takes_frame else None

    def leave_unless_ok(status: str) -> None:
        out.do(f"store i32 {status}, ptr {outcome}")
        out.jump_if(out.value(f"icmp ne i32 {status}, {Status.OK}"), "leave")

    if context.stops:
        writer.stopped = slot_address(out, "%context", ContextSlot.STOPPED)
    if context.takes_frame:
        out.do(f"store i32 {Status.OK}, ptr {outcome}")
        writer.frame, writer.pass_on = lambda: read(ContextSlot.FRAME, "ptr"), leave_unless_ok
    if context.polls:
        writer.poller = Poller(out, _ELEMENTS_BETWEEN_POLLS, writer.frame, writer.pass_on)
    writer.items(items)
    out.do("br label %leave")
    out.start_block("leave")
    if heap:
        with out.when(out.value(f"icmp ne ptr {heap}, null"), likely=False):
            storage.call_runtime(out, "fuseir_free", f"ptr {heap}")
    out.do(f"ret i32 {out.value(f'load i32, ptr {outcome}') if outcome else Status.OK}")
    return out.finish("nest", "i32", ["ptr %context", "i64 %chunk"], HOT)


def _place_scratch(writer: LoopWriter, scratch: Sequence[Buffer], addresses: dict[Buffer, str]) -> str | None:
    """Rows of unknown length share one block, which is on the stack if it fits. Returns what to free, or null."""
    out, integers = writer.out, writer.integers
    total, offsets, stack_left = "0", {}, _STACK_SCRATCH_BYTES
    for buffer in scratch:
        if buffer.is_scalar or storage.fits_stack(buffer, stack_left):
            addresses[buffer] = storage.on_stack(out, buffer)
            stack_left -= buffer.type.bytes.constant or 0
            continue
        offsets[buffer], size = total, storage.byte_count(integers, buffer.type)
        # An odd number of cache lines keeps rows from landing on the same cache sets.
        padded = integers.op("or", integers.op("and", integers.op("add", size, "63"), "-64"), "64")
        total = integers.op("or", integers.op("add", total, padded), integers.op("ashr", size, "63"))
    if not offsets:
        return None
    stack, fits = (
        out.stack_slot(f"[{_STACK_SCRATCH_BYTES} x i8]", 64),
        integers.op("icmp ule", total, str(_STACK_SCRATCH_BYTES)),
    )
    heap_slot = out.stack_slot("ptr")
    out.do(f"store ptr null, ptr {heap_slot}")
    with out.when(out.value(f"xor i1 {fits}, true"), likely=False):
        block = storage.call_runtime(out, "fuseir_alloc", f"i64 {total}")
        out.do(f"store ptr {block}, ptr {heap_slot}")
        out.return_if(out.value(f"icmp eq ptr {block}, null"), f"i32 {Status.NO_MEMORY}")
    heap = out.value(f"load ptr, ptr {heap_slot}")
    base = out.value(f"select i1 {fits}, ptr {stack}, ptr {heap}")
    for buffer, offset in offsets.items():
        addresses[buffer] = out.value(f"getelementptr i8, ptr {base}, i64 {offset}")
    return heap
