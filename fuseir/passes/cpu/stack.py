"""Makes one matrix product of the products that a loop takes of a matrix with each row of an array.

The loop is cut into blocks of trips, so that the results that wait for their trip take little memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.ir.attributes import substitute
from fuseir.ir.core import Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import Size, ceil_div, maximum, minimum, size, symbol, total
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.products import OWN_DTYPES
from fuseir.ops import control, library, ordered, views
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import remove_dead_code

_SHORTEST_SIDE = 48  # of the matrix; a smaller one is better fused with what reads its product
_MOST_TRIPS, _MOST_ELEMENTS = 256, 1 << 21  # in a block


@dataclass(frozen=True)
class _RowProduct:
    op: Op
    window: Op  # the slice that gives the row
    axis: int  # along which it moves
    matrix: Value  # made before the loop
    is_transposed: bool  # whether the rows meet its transpose


def stack_products(function: Function) -> Function:
    loops = (op for op in function.body.walk() if op.definition is control.for_)
    if not any(any(_row_products(loop)) for loop in loops):
        return function
    return remove_dead_code(_Stacker().function(function))


def _row_products(loop: Op) -> Iterator[_RowProduct]:
    (body,), index = loop.regions, loop.attrs["index"]
    products = [op for op in body.ops if op.definition is library.matmul and op.result.type.dtype in OWN_DTYPES]
    if not products or loop.attrs["step"] != 1 or loop.attrs["until"] is not None:
        return
    inside = {*body.params, *(result for op in body.ops for result in op.results)}
    bound = {name for op in body.ops for name in op.bound_symbols}
    for op in products:
        row, matrix = sorted(op.operands, key=lambda operand: operand.type.rank)
        is_transposed = matrix is op.operands[0]
        if (row.type.rank, matrix.type.rank) != (1, 2) or min(map(estimate, matrix.shape)) < _SHORTEST_SIDE:
            continue
        if (flipped := views.made_by(matrix, views.transpose)) and tuple(flipped.attrs["axes"]) == (1, 0):
            matrix, is_transposed = flipped.operands[0], not is_transposed
        reshaped = views.made_by(row, views.reshape)
        window = reshaped and views.made_by(reshaped.operands[0], views.slice_)
        if not window or matrix in inside or not bound.isdisjoint(window.symbols):
            continue
        starts, sizes, source = window.attrs["starts"], window.attrs["sizes"], window.operands[0]
        moving = [axis for axis, start in enumerate(starts) if index in start.symbols]
        if len(moving) != 1 or any(index in extent.symbols for extent in sizes):
            continue
        (axis,) = moving
        is_one_row = starts[axis].coefficient(index) == 1 and sizes[axis] == 1
        if is_one_row and (source not in inside or _is_written_only_there(loop, source, axis, starts[axis])):
            yield _RowProduct(op, window, axis, matrix, is_transposed)


def _is_written_only_there(loop: Op, carried: Value, axis: int, row: Size) -> bool:
    """Then each trip finds its row as it was before the loop."""
    (body,) = loop.regions
    if carried not in body.params:
        return False
    value = body.results[body.params.index(carried)]
    while value is not carried:
        if committed := views.made_by(value, control.commit):
            value = committed.operands[1]
        elif (write := views.made_by(value, ordered.update)) and write.attrs["starts"][axis] == row:
            value, part = write.operands
            if part.shape[axis] != 1:
                return False
        else:
            return False
    return True


class _Stacker(Rewriter[Graph]):
    def __init__(self) -> None:
        super().__init__(Graph())
        self.stacked: dict[Op, tuple[Value, str, Size]] = {}  # all results, the loop's index, and its first value

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        graph = self.builder
        if op in self.stacked:
            results, index, first = self.stacked[op]
            row = graph.apply("slice", results, starts=[symbol(index) - first, 0], sizes=[1, results.shape[1]])
            return [graph.reshape(row, results.shape[1:])]
        found = list(_row_products(op)) if op.definition is control.for_ else []
        if found:
            # A row that may lie outside its array has to wait for its check.
            with graph.inside(graph.new_scope(control.for_, **attrs)):
                found = [each for each in found if all(map(graph.facts.proves, self.moved(each.window.requirements())))]
        return self.in_blocks(op, operands, attrs, found) if found else super().rewrite(op, operands, attrs)

    def moved(self, sizes: Sequence[Size]) -> Any:
        return substitute(tuple(sizes), self.sizes)

    def in_blocks(
        self, loop: Op, carried: list[Value], attrs: dict[str, Any], found: list[_RowProduct]
    ) -> Sequence[Value]:
        graph, index = self.builder, attrs["index"]
        columns = total(self.moved([each.op.result.shape[0] for each in found]))
        width = maximum(1, minimum(_MOST_TRIPS, size(_MOST_ELEMENTS) // columns))
        blocks = graph.canonical(
            control.for_,
            {"index": graph.fresh_symbol("block"), "stop": ceil_div(attrs["stop"] - attrs["start"], width)},
        )
        with graph.inside(graph.new_scope(control.for_, **blocks)) as scope:
            params = [scope.add_param(value.type, value.name) for value in carried]
            self.values.update(zip(loop.regions[0].params, params, strict=True))
            first = attrs["start"] + symbol(blocks["index"]) * width
            stop = minimum(first + width, attrs["stop"])
            for each in found:
                self.stacked[each.op] = self.multiply(each, {index: first}, stop - first), index, first
            body = scope.close(super().rewrite(loop, params, attrs | {"start": first, "stop": stop}))
        return graph.emit(control.for_, carried, blocks, [body])

    def multiply(self, found: _RowProduct, first_trip: dict[str, Size], rows: Size) -> Value:
        graph, window, axis = self.builder, found.window, found.axis
        graph.location = found.op.location
        starts = [start.substitute(first_trip) for start in self.moved(window.attrs["starts"])]
        sizes, steps = list(self.moved(window.attrs["sizes"])), list(window.attrs["steps"] or [1] * len(starts))
        sizes[axis], steps[axis] = rows, 1
        block = graph.apply("slice", self[window.operands[0]], starts=starts, sizes=sizes, steps=steps)
        block = graph.transpose(block, [axis, *(other for other in range(len(sizes)) if other != axis)])
        matrix = graph.transpose(self[found.matrix], (1, 0) if found.is_transposed else (0, 1))
        return graph.apply("matmul", graph.reshape(block, (rows, matrix.shape[0])), matrix)
