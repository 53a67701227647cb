"""Turns one block's ops into a function of their own.

Block sizes and offsets become run-time values, and every name is replaced. So uneven chunks, the trips
of an unrolled loop and the arrays of a list all get the same text, and share one compilation.
"""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.chunked.blocks import block_symbols
from fuseir.ir.attributes import symbols_in
from fuseir.ir.core import Function, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import ZERO, Size, symbol
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import backward_slice


def close(
    name: str, body: Region, windows: Sequence[Value], facts: Sequence[Size], grid_rank: int
) -> tuple[Function, list[int], list[str]]:
    """The function, the positions of the `windows` that it takes, and the symbols whose values follow them."""
    body = backward_slice(Function(name, body)).body
    captured = set(body.captures)
    used = [at for at, window in enumerate(windows) if window in captured]
    taken = [windows[at] for at in used]

    in_shapes = [each for window in taken for extent in window.shape for each in sorted(extent.symbols)]
    in_ops = [each for op in body.walk() for value in op.attrs.values() for each in sorted(symbols_in({"": value}))]
    free = {*in_shapes, *body.symbols}
    graph, renamed = Graph(), dict[str, Size]()
    for each in dict.fromkeys([*in_shapes, *in_ops, *sorted(free)]):
        if each in free:
            renamed[each] = symbol(graph.fresh_symbol(f"n{len(renamed)}"))
    copier = Rewriter(graph, renamed)

    # A parameter's extent has to be a symbol or a number, so any other gets a symbol that is assumed equal to it.
    stand_ins: dict[Size, Size] = {}
    for window in taken:
        for extent in window.type.substitute(renamed).shape:
            if extent not in stand_ins:
                is_plain = extent.name or extent.constant is not None
                stand_ins[extent] = extent if is_plain else symbol(graph.fresh_symbol(f"d{len(stand_ins)}"))
    shapes = [window.type.substitute(renamed).shape for window in taken]
    params = [
        graph.parameter(TensorType(window.type.dtype, tuple(stand_ins[extent] for extent in shape)))
        for window, shape in zip(taken, shapes, strict=True)
    ]
    symbols = [each for each in renamed if each in free and renamed[each] not in stand_ins]
    for each in symbols:
        graph.emit(control.bind, [graph.parameter(TensorType(DType.I64))], {"name": renamed[each]})

    blocks = [symbol(each) - least for axis in range(grid_rank) for least, each in enumerate(block_symbols(axis))]
    known = [each.substitute(renamed) for each in (*blocks, *facts) if each.symbols <= free]
    for extent, stand_in in stand_ins.items():
        known += [extent, stand_in - extent, extent - stand_in]
    if unproved := [each for each in dict.fromkeys(known) if not graph.facts.proves(each)]:
        graph.emit(control.assume, (), {"nonnegative": unproved})
    for window, param, shape in zip(taken, params, shapes, strict=True):
        copier.values[window] = graph.apply("slice", param, starts=[ZERO] * len(shape), sizes=shape)
    return graph.finish(name, copier.inline(body, ())), used, symbols
