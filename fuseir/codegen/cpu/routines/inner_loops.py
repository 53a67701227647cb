"""Calls a ufunc's own inner loop, once for each row. It stays on the calling thread, where it can raise and warn."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.routines.procedure import flattened
from fuseir.ir.core import Op
from fuseir.ir.frame import Status, inner_loop_symbol
from fuseir.ir.sizes import ZERO, product, symbol
from fuseir.loop_ir.buffers import View

_MOST_WITH_GIL = 500  # elements, as in NumPy
_EFFORT = 16  # against the budget between polls


def ufunc(host: Host, op: Op, views: Sequence[View]) -> str:
    """Returns an i1 that tells whether the loop was not found, so that NumPy has to make the call."""
    out, name = host.out, f'@"{inner_loop_symbol(**op.attrs)}"'
    host.module.declare(f"{name} = external global [2 x ptr]")
    host.module.declare("declare ptr @PyErr_Occurred() nounwind")
    function, data = (host.read(name, slot, "ptr") for slot in range(2))
    count = product(views[0].shape)
    has_work = out.value(f"icmp sgt i64 {host.value(count)}, 0")
    with out.when(out.value(f"and i1 {has_work}, {out.value(f'icmp ne ptr {function}, null')}")):
        with out.when(host.integers.holds([count - _MOST_WITH_GIL])):
            storage.call_runtime(out, "fuseir_drop_gil", "ptr %frame")
        flat = [view for view in map(flattened, views) if view]
        _for_each_row(host, function, data, flat if len(flat) == len(views) else views)
        storage.call_runtime(out, "fuseir_take_gil", "ptr %frame")
        error = out.value("call ptr @PyErr_Occurred()")
        host.fail_if(out.value(f"icmp ne ptr {error}, null"), str(Status.RAISED))
    host.spend(_EFFORT)
    return out.value(f"icmp eq ptr {function}, null")


def _for_each_row(host: Host, function: str, data: str, views: Sequence[View]) -> None:
    out, (*outer, length) = host.out, views[0].shape
    pointers, steps = (out.stack_slot(f"[{len(views)} x i64]") for _ in range(2))
    dimensions = out.stack_slot("i64")
    indices = [out.fresh("row.") for _ in outer]
    with ExitStack() as loops:
        for index, extent in zip(indices, outer, strict=True):
            host.integers.symbols[index] = loops.enter_context(host.integers.counting("0", host.value(extent), 1))
        # A loop may move its pointers, so they are written for each row.
        for slot, view in enumerate(views):
            offset = sum((symbol(index) * stride for index, stride in zip(indices, view.strides, strict=False)), ZERO)
            host.write(pointers, slot, f"ptr {host.writer.pointer(view.buffer, view.offset + offset)}")
            host.write(steps, slot, f"i64 {host.value(view.strides[-1] * view.buffer.dtype.bytes)}")
        host.write(dimensions, 0, f"i64 {host.value(length)}")
        out.do(f"call void {function}(ptr {pointers}, ptr {dimensions}, ptr {steps}, ptr {data})")
