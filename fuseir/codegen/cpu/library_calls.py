"""Emits calls for products, and to NumPy's routines."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.codegen.cpu import storage
from fuseir.codegen.cpu.host import Host
from fuseir.codegen.cpu.products.calls import emit_product
from fuseir.codegen.cpu.products.stacks import for_each_product
from fuseir.ir.frame import DTYPE_CODES
from fuseir.ir.sizes import ONE, product
from fuseir.loop_ir.buffers import View
from fuseir.loop_ir.products import is_left_to_blas

# Against the budget between polls, of which a loop's trip spends 1.
_EFFORT = 256


def emit_matmul(host: Host, a: View, b: View, c: View) -> None:
    def emit_one(a: View, b: View, c: View) -> None:
        a_sizes = [f"i64 {host.value(size)}" for size in a.strides]
        b_sizes = [f"i64 {host.value(size)}" for size in b.strides]
        extents = [f"i64 {host.value(size)}" for size in (*c.shape, a.shape[1])]
        operands = [f"ptr {host.start_of(a)}", *a_sizes, f"ptr {host.start_of(b)}", *b_sizes, f"ptr {host.start_of(c)}"]
        code = f"i64 {DTYPE_CODES[c.buffer.dtype]}"
        pass_on(storage.call_runtime(host.out, "fuseir_matmul", "ptr %frame", code, *extents, *operands))

    def pass_on(status: str) -> None:
        host.pass_on(status)
        host.spend(_EFFORT)

    if is_left_to_blas(c.buffer.dtype, host.module.target):
        for_each_product(host.integers, a, b, c, 2, emit_one)
    else:
        rows = product(n for n, step in zip(c.shape[:-1], (*b.strides[:-2], 0), strict=True) if step == 0)
        emit_product(host.writer, (a, b, c), rows, "%frame", ONE, pass_on)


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
