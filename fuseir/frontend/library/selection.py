"""`x[mask]`, kept as the whole of `x` and the mask. It is packed only when something needs its positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.frontend.arrays import Buffer, Trace, layout
from fuseir.frontend.arrays.array import Array
from fuseir.frontend.arrays.standins import StandIn
from fuseir.frontend.arrays.views import stretch
from fuseir.ir.core import Value
from fuseir.ir.sizes import Shape, Size, maximum, product
from fuseir.ir.types import DType


class Selection(Array):
    def __init__(self, trace: Trace, unpacked: Value, mask: Value, dtype: np.dtype[Any] | None = None) -> None:
        """The mask has the leading axes of `unpacked`. `dtype` gives only the byte order."""
        super().__init__(trace, trace.new_array(unpacked, dtype=dtype).buffer)
        self.mask, self._unpacked = mask, trace.new_buffer(unpacked)
        self._home = trace.graph.scopes[-1]
        self._packed: Value | None = None
        self._row = unpacked.shape[mask.type.rank :]
        self._buffer.order = layout.c_order(self.rank)
        self.weights = layout.weights_of(self._buffer.order)

    @property
    def rank(self) -> int:
        return 1 + len(self._row)

    @property
    def row(self) -> Shape:
        return tuple(map(self.trace.graph.normal, self._row))

    @property
    def dims(self) -> Shape:
        with self.trace.graph.inside(self._home):
            return (count_of(Trace.of(self), self.mask), *self.row)

    @property
    def telling_weights(self) -> layout.Weights:
        return self.weights

    @property
    def buffer(self) -> Buffer:
        if self._packed is None:
            trace, graph = Trace.of(self), self.trace.graph
            with graph.inside(self._home):
                rows = graph.reshape(self.unpacked, (graph.type_of(self.mask).count, *self.row))
                self._packed = self._buffer.value = graph.apply("gather", rows, positions_of(trace, self.mask))
            self._dims = self._packed.shape
        return self._buffer

    def write(self, value: Value) -> None:
        self._dims = self.buffer.value.shape
        super().write(value)

    @property
    def is_lazy(self) -> bool:
        """Whether `unpacked` still tells what it holds."""
        return self._packed is None or self._buffer.value is self._packed

    @property
    def unpacked(self) -> Value:
        return self._unpacked.value

    @property
    def spread_mask(self) -> Value:
        """The mask, in a shape that broadcasts to `unpacked`."""
        graph = self.trace.graph
        return graph.reshape(self.mask, (*graph.shape(self.mask), *(1,) * len(self._row)))

    def take_unpacked(self, source: StandIn, what: str) -> bool:
        """Write another selection by the same mask over this one, if neither has to be packed for that."""
        trace, graph = Trace.of(self), self.trace.graph
        if self._packed is not None or graph.scopes[-1] is not self._home:
            return False
        if not isinstance(source, Selection) or shared_selection([self, source]) is None:
            return False
        trace.ensure_broadcasts(source.row, self.row, what)
        trace.assign(self._unpacked, stretch(graph, graph.cast(source.unpacked, self.element), self.unpacked.shape))
        return True


def shared_selection(operands: Sequence[StandIn]) -> Selection | None:
    """One of the operands, if an elementwise op on them all can work on the unpacked elements."""
    first = next((x for x in operands if isinstance(x, Selection) and x.is_lazy), None)
    if first is None:
        return None
    for x in operands:
        if isinstance(x, Selection):
            if not (x.is_lazy and x.mask is first.mask and x.rank == first.rank):
                return None
        elif x.rank >= first.rank:
            return None
    return first


def unpacked_operands(operands: Sequence[StandIn]) -> list[StandIn]:
    return [Trace.of(x).new_array(x.unpacked) if isinstance(x, Selection) else x for x in operands]


def count_of(trace: Trace, mask: Value) -> Size:
    graph = trace.graph
    # The maximum lets the count be proved nonnegative without a check.
    return maximum(trace.symbol_for(graph.apply("reduce_sum", graph.cast(mask, DType.I64)), "count"), 0)


def positions_of(trace: Trace, mask: Value) -> Value:
    """Where the mask is true, counted in C order."""
    graph, count = trace.graph, count_of(trace, mask)
    return graph.apply("positions", graph.reshape(mask, [product(graph.shape(mask))]), length=count)
