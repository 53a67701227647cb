"""Emits a program's side of a product."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.codegen.cpu.products.small import LONGEST_SIDE, multiply_small
from fuseir.codegen.cpu.products.stacks import for_each_product
from fuseir.codegen.cpu.products.writer import Argument, Matrix, MatrixWriter
from fuseir.codegen.cpu.statements import StatementWriter
from fuseir.ir.sizes import Size
from fuseir.loop_ir.buffers import View
from fuseir.loop_ir.products import OWN_DTYPES

ROUTINE_NAMES = {dtype: f"fuseir_product_{dtype}" for dtype in OWN_DTYPES}


def emit_product(
    writer: StatementWriter,
    views: Sequence[View],
    all_rows: Size,
    frame: str,
    has_threads: Size,
    pass_on: Callable[[str], None],
) -> None:
    """`views` and `all_rows` are as in `Product`. `has_threads` is above 0 if no other chunk runs beside this."""
    dtype, is_stack = views[2].buffer.dtype, len(views[2].shape) > 2
    code, name = MatrixWriter(writer.out, writer.integers, dtype), f"@{ROUTINE_NAMES[dtype]}"
    sides = [extent.constant or 0 for extent in (*views[2].shape[-2:], views[0].shape[-1])]
    is_small = is_stack and all(0 < side <= LONGEST_SIDE for side in sides)

    def emit_one(*parts: View) -> None:
        extents = (*parts[2].shape, parts[0].shape[1])
        a, b, c = (Matrix(writer.pointer(each.buffer, each.offset), *each.strides[:2]) for each in parts)
        if is_small and extents[0] == sides[0]:
            multiply_small(code, sides, a, b, c)
            return
        arguments: list[Argument] = [frame, has_threads, all_rows, *extents, a, b, c]
        types = ", ".join(word.split()[0] for word in code.typed(arguments))
        writer.out.module.declare(f"declare i32 {name}({types}) nounwind")
        pass_on(code.status_of(name, *arguments))

    for_each_product(writer.integers, views[0], views[1], views[2], 2, emit_one)
