"""Leaves a long copy into an argument to `memcpy`, which need not read the cache lines that it overwrites."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu.statements import StatementWriter
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Prefetch, Store

_LEAST_BYTES = 2048


def as_copy(loop: Loop, body: Sequence[Item]) -> tuple[Load, Store] | None:
    """`body` is the loop's, without its invariants. Any other target is fresh memory, which a long loop streams to."""
    match [item for item in body if not isinstance(item, Prefetch)]:
        case [Load(when=()) as load, Store(combiner=None) as store] if store.operands == (load.result,):
            is_to_argument = store.buffer.role is Role.ARGUMENT and store.buffer is not load.buffer
            are_dense = all(each.offset.coefficient(loop.var) == 1 for each in (load, store))
            return (load, store) if is_to_argument and are_dense and loop.trips is None else None
    return None


def copy_if_long(writer: StatementWriter, var: str, load: Load, store: Store, start: str, stop: str) -> str:
    """Gives the trip at which the loop has to start."""
    integers = writer.integers
    size = integers.op("mul", integers.op("sub", stop, start), str(load.buffer.dtype.bytes))
    with writer.out.when(is_long := integers.op("icmp sge", size, str(_LEAST_BYTES))):
        integers.symbols[var] = start
        target, source = (writer.pointer(each.buffer, each.offset) for each in (store, load))
        writer.out.copy_memory(target, source, size)
    return integers.select(is_long, stop, start)
