"""Emits a kernel: the function that hands each block to its grid, and the host code that sizes and launches it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cuda.context import Context, GridSlot
from fuseir.codegen.cuda.function import DeviceFunction, Variable
from fuseir.codegen.cuda.host import DeviceHost
from fuseir.codegen.cuda.nests import COUNTERS_PER_GRID, emit_grid, emit_serial
from fuseir.codegen.cuda.sizing import emit_sizing
from fuseir.codegen.llvm.vectors import Vec
from fuseir.ir.cuda_frame import BLOCK, COUNTERS, EXCHANGE_BYTES, ParameterSlot, StreamSlot
from fuseir.ir.types import DType
from fuseir.loop_ir import grids
from fuseir.loop_ir.grids import Grid
from fuseir.loop_ir.nodes import Kernel, Nest, Store, walk

_MOST_PARAMETER_SLOTS = 4096 // 8  # the driver's limit
_MOST_GRIDS = (COUNTERS - 1) // COUNTERS_PER_GRID


@dataclass
class _Part:
    nest: Nest
    context: Context
    function: str
    start: int = 0  # of its context, in the parameter


def emit_kernel(host: DeviceHost, kernel: Kernel) -> list[str]:
    """Returns the names of the functions that the GPU runs for it. That is one, unless the grids do not fit one."""
    written = {item.buffer for nest in kernel.nests for item in walk(nest.items) if isinstance(item, Store)}
    parts, epilogues = [], []
    for nest in kernel.nests:
        context = Context.of(nest, host.on_device)
        if isinstance(nest, Grid):
            parts.append(_Part(nest, context, emit_grid(host.device, nest, context, host.on_device, written)))
        else:
            epilogues.append(_Part(nest, context, emit_serial(host.device, nest, context, host.on_device, written)))
    parts.sort(key=lambda part: part.function)
    return [f"@kernel{_emit_launch(host, batch)}" for batch in _batches([*parts, *epilogues])]


def _waits(part: _Part) -> bool:
    return isinstance(part.nest, Grid) and part.nest.may_cooperate


def _batches(parts: Sequence[_Part]) -> Iterator[list[_Part]]:
    """A grid whose blocks wait for each other needs the GPU to itself."""
    batch: list[_Part] = []
    for part in parts:
        end = batch[-1].start + batch[-1].context.slots if batch else 0
        is_grid = isinstance(part.nest, Grid)
        is_crowded = is_grid and (len(batch) == _MOST_GRIDS or any(map(_waits, [*batch, part])))
        if batch and (is_crowded or end + part.context.slots > _MOST_PARAMETER_SLOTS):
            yield batch
            batch = []
        part.start = end if batch else len(ParameterSlot)
        batch.append(part)
    yield batch


def _emit_launch(host: DeviceHost, batch: Sequence[_Part]) -> int:
    slots = batch[-1].start + batch[-1].context.slots
    spread = [(part, part.nest) for part in batch if isinstance(part.nest, Grid)]
    kernel = host.kernel(slots, _entry(host, batch[: len(spread)], batch[len(spread) :]), any(map(_waits, batch)))
    shares = any(grid.has_teams or grid.finish for _, grid in spread)
    record = host.launch_record(blocks=int(not spread), threads=BLOCK if spread else 1, shared=EXCHANGE_BYTES * shares)
    parameter, symbols = host.out.stack_slot(f"[{slots} x i64]"), host.integers.symbols
    symbols[grids.RESIDENT] = host.read(host.stream, StreamSlot.RESIDENT)
    for part in batch:
        for name, slot in part.context.symbols.items():
            if name not in part.nest.given:
                host.write(parameter, part.start + slot, f"i64 {symbols[name]}")
        for buffer, slot in part.context.buffers.items():
            if buffer in host.on_device:
                host.write(parameter, part.start + slot, f"ptr {host.address(buffer)}")
            else:
                host.copy_scalar(buffer, host.address(buffer), slot_address(host.out, parameter, part.start + slot))
    for part, grid in spread:
        context = slot_address(host.out, parameter, part.start)
        emit_sizing(host, grid, part.context, record, context, is_alone=len(spread) == 1)
    host.launch(kernel, record, parameter)
    return kernel


def _entry(host: DeviceHost, spread: Sequence[_Part], epilogues: Sequence[_Part]) -> str:
    """The epilogues run on one thread of the block that finishes last."""
    out = DeviceFunction(host.device)
    op, block = out.op, out.value("call i64 @gpu.block()")
    counters = out.in_global_memory(out.word("%parameter", ParameterSlot.COUNTERS))
    is_last = Variable(out, Vec(DType.BOOL, 1, ("false" if spread else "true",)))
    position, passed = Variable(out, Vec(DType.I64, 1, ("0",))), 0
    groups = [list(group) for _, group in groupby(spread, key=lambda part: part.function)]
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        inside = op("icmp sge", block, out.word("%parameter", group[0].start)) if passed else "true"
        if following:
            inside = out.both(inside, op("icmp slt", block, out.word("%parameter", following[0].start)))
        with out.when(inside):
            number, context = _find_grid(out, group, block)
            number = op("add", number, str(passed))
            position.set(Vec(DType.I64, 1, (number,)))
            own = out.byte(counters, op("mul", number, str(4 * COUNTERS_PER_GRID)))
            call = f"call i1 {group[0].function}(ptr %parameter, ptr {context}, ptr {own})"
            is_last.set(Vec(DType.BOOL, 1, (out.value(call),)))
        passed += len(group)
    if epilogues and len(spread) > 1:
        with out.when(is_last.get().parts[0]):
            counter, is_first = out.byte(counters, str(4 * (COUNTERS - 1))), op("icmp eq", position.get().parts[0], "0")
            is_last.set(Vec(DType.BOOL, 1, (out.arrive(counter, str(len(spread)), is_first),)))
    if epilogues:
        with out.when(out.both(is_last.get().parts[0], op("icmp eq", out.thread, "0"))):
            for part in epilogues:
                out.do(f"call void {part.function}(ptr {out.byte('%parameter', str(8 * part.start))})")
    out.do("ret void")
    return out.body()


def _find_grid(out: DeviceFunction, group: Sequence[_Part], block: str) -> tuple[str, str]:
    """The number and the context of the last of these like grids that starts at or before the block."""
    op, found = out.op, "0"

    def context(number: str) -> str:
        return out.byte(
            "%parameter", op("add", op("mul", number, str(8 * group[0].context.slots)), str(8 * group[0].start))
        )

    for bit in reversed(range((len(group) - 1).bit_length())):
        further = op("min", op("add", found, str(1 << bit)), str(len(group) - 1))
        has_started = op("icmp sle", out.word(context(further), GridSlot.FIRST_BLOCK), block)
        found = out.pure(f"select i1 {has_started}, i64 {further}, i64 {found}")
    return found, context(found)
