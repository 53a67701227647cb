"""What the derivative of a routine is written against."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import reduce
from typing import Any

from fuseir.ir.core import Op
from fuseir.ir.sizes import Size
from fuseir.ir.types import TensorType
from fuseir.ops.builder import OpBuilder
from fuseir.ops.cotangents import Cotangent, pad_along, slice_along, swap_last_axes
from fuseir.ops.term import Term

Cotangents = Sequence[Cotangent | Term]


class Call:
    """One `routine` op, and a small matrix algebra to write its derivative in."""

    def __init__(self, graph: OpBuilder, op: Op) -> None:
        self.graph, self.definition, self.name = graph, op.definition, op.attrs["name"]
        self.options: dict[str, Any] = ast.literal_eval(op.attrs["options"])
        self.operands, self.results = ([graph.term(value) for value in side] for side in (op.operands, op.results))

    def shape(self, x: Term) -> tuple[Size, ...]:
        return self.graph.shape(x.value)

    def type(self, x: Term) -> TensorType:
        return self.graph.type_of(x.value)

    def routine(self, name: str, operands: Sequence[Term], results: Sequence[TensorType], **options: Any) -> list[Term]:
        attrs = {"name": name, "results": results, "options": repr(options)}
        return list(map(self.graph.term, self.graph.emit(self.definition, [x.value for x in operands], attrs)))

    def t(self, x: Term) -> Term:
        return self.graph.term(swap_last_axes(self.graph, x.value))

    def dot(self, *factors: Term) -> Term:
        return reduce(lambda a, b: a.op("matmul", b), factors)

    def inverse(self, x: Term) -> Term:
        return self.routine("linalg.inv", [x], [self.type(x)])[0]

    def as_column(self, x: Term) -> Term:
        return x.op("reshape", shape=(*self.shape(x), 1))

    def as_row(self, x: Term) -> Term:
        return self.t(self.as_column(x))

    def below_diagonal(self, order: Size) -> Term:
        """Row minus column."""
        rows, columns = (self.graph.term(self.graph.iota((order, order), axis)) for axis in (0, 1))
        return rows - columns

    def diagonal(self, x: Term) -> Term:
        return self.below_diagonal(self.shape(x)[-1]).eq(0).where(self.as_row(x), 0)

    def lower(self, x: Term) -> Term:
        """The lower triangle, with half the diagonal."""
        depth = self.below_diagonal(self.shape(x)[-1])
        return (depth > 0).where(x, depth.eq(0).where(0.5 * x, 0))

    def over_gaps(self, x: Term, values: Term) -> Term:
        """`x[i, j] / (values[j] - values[i])`, and zero on the diagonal."""
        off_diagonal = self.below_diagonal(self.shape(values)[-1]).ne(0).where(x, 0)
        return off_diagonal.op("scale", 1 / (self.as_row(values) - self.as_column(values)))

    def is_zero(self, x: Term) -> bool:
        return bool(self.graph.scalar_constant(x.value) == 0)

    def one_triangle(self, by_symmetric: Term) -> Term:
        """A routine reads one triangle of a symmetric matrix, so that triangle takes the whole cotangent."""
        triangle = self.lower(by_symmetric + self.t(by_symmetric))
        return self.t(triangle) if self.is_upper else triangle

    @property
    def is_upper(self) -> bool:
        options = self.options
        return bool(options.get("upper") or options.get("UPLO", "L").upper() == "U" or not options.get("lower", True))

    def resized(self, x: Term, axis: int, length: Size) -> Term:
        """Cut off, or filled up with zeros."""
        graph, extent = self.graph, self.shape(x)[axis]
        if graph.facts.proves(extent - length):
            return graph.term(slice_along(graph, x.value, axis, 0, length))
        if graph.facts.proves(length - extent):
            return graph.term(pad_along(graph, x.value, axis, 0, length - extent))
        return graph.term(slice_along(graph, pad_along(graph, x.value, axis, 0, length), axis, 0, length))
