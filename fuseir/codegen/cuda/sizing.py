"""The host's work for each grid of a launch: its geometry, its part of the workspace, and the variant it needs."""

from __future__ import annotations

from functools import partial, reduce

from fuseir.codegen.cpu.nests import slot_address
from fuseir.codegen.cuda.context import Context, GridSlot, uses_workspace
from fuseir.codegen.cuda.host import DeviceHost
from fuseir.codegen.cuda.variants import alignments, vector_loops
from fuseir.codegen.llvm.integers import Integers
from fuseir.codegen.llvm.writer import COLD, HOT, FunctionWriter
from fuseir.ir.cuda_frame import EXCHANGE_BYTES, MEMBERS_UNIT, LaunchSlot, Need
from fuseir.ir.sizes import symbol
from fuseir.loop_ir import grids
from fuseir.loop_ir.grids import Grid


def emit_sizing(host: DeviceHost, grid: Grid, context: Context, launch: str, address: str, is_alone: bool) -> None:
    """`address` is that of the context, whose other slots are filled. Like grids share the function that does it."""
    known = dict.fromkeys([*(name for size in grid.given.values() for name in sorted(size.symbols)), *context.symbols])
    inputs = [name for name in known if name not in grid.given]
    out = FunctionWriter(host.module)
    integers = Integers(out)
    symbols = integers.symbols = {name: f"%input{at}" for at, name in enumerate(inputs)}
    for name, size in grid.given.items():
        symbols[name] = integers.value(size)
        if name in context.symbols:
            out.do(f"store i64 {symbols[name]}, ptr {slot_address(out, '%context', context.symbols[name])}")

    def grow(slot: LaunchSlot, how: str, amount: str, told: GridSlot | None = None) -> None:
        place = slot_address(out, "%launch", slot)
        before = out.value(f"load i64, ptr {place}")
        out.do(f"store i64 {integers.op(how, before, amount)}, ptr {place}")
        if told is not None:
            out.do(f"store i64 {before}, ptr {slot_address(out, '%context', told)}")

    grow(LaunchSlot.BLOCKS, "add", symbols[grids.BLOCKS], GridSlot.FIRST_BLOCK)
    if uses_workspace(grid):
        needed = symbol(grids.PARTIAL_BYTES) + symbol(grids.SCRATCH_BYTES)
        grow(LaunchSlot.WORKSPACE, "add", integers.value(needed), GridSlot.WORKSPACE)
        grow(LaunchSlot.SHARED, "max", integers.value(symbol(grids.SHARED_BYTES) + EXCHANGE_BYTES))
    if grid.may_cooperate:
        grow(LaunchSlot.COOPERATIVE, "max", integers.value(symbol(grids.SPAN) - 1))
    grow(LaunchSlot.VARIANT, "or", _variant(integers, grid, context, is_alone))
    out.do("ret void")
    params = ["ptr %launch", "ptr %context", *(f"i64 {symbols[name]}" for name in inputs)]
    function = out.finish("size", "void", params, HOT if host.has_loops else COLD)
    arguments = [f"ptr {launch}", f"ptr {address}", *(f"i64 {host.integers.symbols[name]}" for name in inputs)]
    host.out.do(f"call void {function}({', '.join(arguments)})")


def _variant(integers: Integers, grid: Grid, context: Context, is_alone: bool) -> str:
    out, op, value = integers.out, integers.op, integers.value
    # A need is there if any of its numbers is not 0.
    signs: dict[Need, list[str]] = {
        Need.MISALIGNED: [],
        Need.RAGGED: [op("and", value(loop.stop), str(loop.widths[0] - 1)) for loop in vector_loops(grid)],
        Need.SPANNING: [value(symbol(grids.SPAN) - 1)],
        Need.TURNS: [value(symbol(grids.TURNS) - 1)],
        Need.FAR_SCRATCH: [value(symbol(grids.SCRATCH_BYTES))],
    }
    for access, (lanes, steps) in alignments(grid).items():
        signs[Need.MISALIGNED] += [op("and", value(step), str(lanes - 1)) for step in steps]
        if access.buffer in context.buffers:  # scratch is always aligned
            start = out.pure(f"load i64, ptr {slot_address(out, '%context', context.buffers[access.buffer])}")
            signs[Need.MISALIGNED].append(op("and", start, str(lanes * access.buffer.dtype.bytes - 1)))
    variant = "0"
    if is_alone and grid.members.constant is None:
        bits = op("add", out.value(f"call i64 @llvm.cttz.i64(i64 {value(grid.members)}, i1 true)"), "1")
        variant = op("mul", bits, str(MEMBERS_UNIT))
    for need, numbers in signs.items():
        if (sign := reduce(partial(op, "or"), dict.fromkeys(numbers), "0")) != "0":
            variant = op("or", variant, integers.select(op("icmp ne", sign, "0"), str(need.value), "0"))
    return variant
