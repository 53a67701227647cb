"""Loops over the matrices of a stack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from fuseir.codegen.llvm.integers import Integers
from fuseir.ir.sizes import symbol
from fuseir.loop_ir.buffers import View


def for_each_product(
    integers: Integers, a: View, b: View, c: View, rank: int, emit: Callable[[View, View, View], None]
) -> None:
    """Loop over the leading axes, until what is left has at most `rank`."""
    shares_right = len(c.shape) > 2 and b.strides[-3] == 0
    gaps = [view.strides[-3] - view.strides[-2] * view.shape[-2] for view in (a, c)] if shares_right else []
    if gaps == [0, 0]:
        # One matrix on the right for a whole stack on the left: that is one tall product.
        for_each_product(integers, _stacked(a), _without_axis(b, len(b.shape) - 3), _stacked(c), rank, emit)
    elif len(c.shape) <= rank:
        emit(a, b, c)
    else:
        name, count = f"batch.{len(c.shape)}", integers.value(c.shape[0])
        if len(c.shape) == 3 and shares_right:
            # The rows may yet prove evenly spaced.
            are_even, rows = integers.holds([*gaps, *(-gap for gap in gaps)]), c.shape[1]
            integers.symbols["rows."] = integers.select(
                are_even, integers.value(c.shape[0] * rows), integers.value(rows)
            )
            count = integers.select(are_even, integers.op("min", count, "1"), count)
            a, c = (replace(view, shape=(view.shape[0], symbol("rows."), view.shape[2])) for view in (a, c))
        with (
            integers.out.when(integers.op("icmp slt", "0", count)),
            integers.counting("0", count, 1) as integers.symbols[name],
        ):
            moved = (View(v.buffer, v.offset + v.strides[0] * symbol(name), v.shape, v.strides) for v in (a, b, c))
            a, b, c = (_without_axis(view, 0) for view in moved)
            for_each_product(integers, a, b, c, rank, emit)


def _without_axis(view: View, axis: int) -> View:
    shape, strides = (sizes[:axis] + sizes[axis + 1 :] for sizes in (view.shape, view.strides))
    return View(view.buffer, view.offset, shape, strides)


def _stacked(view: View) -> View:
    *batch, stack, rows, columns = view.shape
    return View(view.buffer, view.offset, (*batch, stack * rows, columns), view.strides[:-3] + view.strides[-2:])
