"""Emits calls to BLAS and to NumPy's routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.ir.frame import DTYPE_CODES
from fuseir.ir.sizes import symbol
from fuseir.loop_ir.buffers import View

# Against the budget between polls, of which a loop's trip spends 1.
_EFFORT = 256


def emit_matmul(host: Host, a: View, b: View, c: View) -> None:
    def emit_one(a: View, b: View, c: View) -> None:
        a_sizes = [f"i64 {host.value(size)}" for size in a.strides]
        b_sizes = [f"i64 {host.value(size)}" for size in b.strides]
        extents = [f"i64 {host.value(size)}" for size in (*c.shape, a.shape[1])]
        operands = [f"ptr {host.start_of(a)}", *a_sizes, f"ptr {host.start_of(b)}", *b_sizes, f"ptr {host.start_of(c)}"]
        code = f"i64 {DTYPE_CODES[c.buffer.dtype]}"
        host.pass_on(storage.call_runtime(host.out, "fuseir_matmul", "ptr %frame", code, *extents, *operands))
        host.spend(_EFFORT)

    for_each_product(host, a, b, c, 2, emit_one)


def for_each_product(
    host: Host, a: View, b: View, c: View, rank: int, emit: Callable[[View, View, View], None]
) -> None:
    """Loop over the leading axes, until what is left has at most `rank`."""
    if len(c.shape) > 2 and b.strides[-3] == 0 and a.strides[-3] == a.strides[-2] * a.shape[-2]:
        # One matrix on the right for a whole stack on the left: that is one tall product.
        for_each_product(host, _stacked(a), _without_axis(b, len(b.shape) - 3), _stacked(c), rank, emit)
    elif len(c.shape) <= rank:
        emit(a, b, c)
    else:
        name, count = f"batch.{len(c.shape)}", host.value(c.shape[0])
        with host.writer.unless_empty("0", count), host.integers.counting("0", count, 1) as host.integers.symbols[name]:
            moved = (View(v.buffer, v.offset + v.strides[0] * symbol(name), v.shape, v.strides) for v in (a, b, c))
            a, b, c = (_without_axis(view, 0) for view in moved)
            for_each_product(host, a, b, c, rank, emit)


def _without_axis(view: View, axis: int) -> View:
    shape, strides = (sizes[:axis] + sizes[axis + 1 :] for sizes in (view.shape, view.strides))
    return View(view.buffer, view.offset, shape, strides)


def _stacked(view: View) -> View:
    *batch, stack, rows, columns = view.shape
    return View(view.buffer, view.offset, (*batch, stack * rows, columns), view.strides[:-3] + view.strides[-2:])


def emit_routine(host: Host, number: int, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    words = [f"i64 {len(inputs)}", f"i64 {len(outputs)}"]
    for view in (*inputs, *outputs):
        words += [f"i64 {DTYPE_CODES[view.buffer.dtype]}", f"i64 {len(view.shape)}", f"ptr {host.start_of(view)}"]
        words += [f"i64 {host.value(size)}" for size in (*view.shape, *view.strides)]
    descriptors = host.out.stack_slot(f"[{len(words)} x i64]")
    for slot, word in enumerate(words):
        host.write(descriptors, slot, word)
    host.pass_on(storage.call_runtime(host.out, "fuseir_library", "ptr %frame", f"i64 {number}", f"ptr {descriptors}"))
    host.spend(_EFFORT)
