"""What an op's batching rule is written against, and pieces that several rules share.

To *batch* an op is to do it for many *lanes* at once. A value that *varies* between lanes gets a leading axis with
an entry for each. Any other is *uniform*, and stays as it is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from fuseir.ir.core import OpDef, Value
from fuseir.ir.sizes import ONE, Compound, Shape, Size
from fuseir.ops.builder import OpBuilder
from fuseir.ops.term import Term

_COMPOUNDS = {"div": "floordiv", "min": "minimum", "max": "maximum"}


@dataclass
class Lanes:
    graph: OpBuilder
    count: Size
    mask: Value | None = None  # the lanes that are active, unless all are
    symbols: dict[str, Term] = field(default_factory=dict)  # those that vary, each as a vector

    def vary(self, *sizes: Size) -> bool:
        return any(not self.symbols.keys().isdisjoint(each.symbols) for each in sizes)

    def size(self, size: Size) -> Term:
        """An `i64` vector if it varies, and else a scalar."""
        uniform = Size({monomial: c for monomial, c in size.terms.items() if not self.vary(Size({monomial: c}))})
        terms = []
        for monomial, c in (size - uniform).terms.items():
            product = reduce(Term.__mul__, map(self._atom, monomial))
            terms.append(product if c == 1 else product * c)
        if uniform != 0 or not terms:
            terms.append(self.graph.term(self.graph.size(uniform)))
        return reduce(Term.__add__, terms)

    def _atom(self, atom: str) -> Term:
        if not self.vary(alone := Size({(atom,): 1})):
            return self.size(alone)
        if isinstance(atom, Compound):
            return self.size(atom.left).op(_COMPOUNDS[atom.kind], self.size(atom.right))
        return self.symbols[atom]

    def column(self, each: Value, rank: int) -> Value:
        """A number for each lane, made to broadcast against a varying value that has `rank` axes in a lane."""
        return self.graph.reshape(each, (self.count, *[ONE] * rank)) if each.shape else each

    def select(self, mask: Value, chosen: Value, otherwise: Value | complex) -> Value:
        """`chosen`, which varies, in the lanes of the mask."""
        return self.graph.apply("where", self.column(mask, chosen.type.rank - 1), chosen, otherwise)

    def positions(self, start: Size, step: int, shape: Shape, axis: int) -> Value:
        """`start + step * index` along an axis of `shape`, for each lane."""
        graph, whole = self.graph, (self.count, *shape)
        found = graph.term(self.column(self.size(start).value, len(shape)))
        if shape[axis] != 1:
            found += graph.term(graph.iota(whole, axis + 1)) * step
        return graph.broadcast(found.value, whole)

    def own_lane(self, shape: Shape) -> Value:
        """The first index of a gather or scatter that keeps each lane to itself."""
        return self.graph.broadcast(self.graph.iota(shape, 0), shape)


@dataclass(frozen=True)
class Batched:
    """An operand of a batching rule."""

    lanes: Lanes
    value: Value
    varies: bool

    @property
    def shape(self) -> Shape:
        """Within one lane."""
        return self.lanes.graph.shape(self.value)[self.varies :]

    @property
    def stacked(self) -> Value:
        """With a leading axis, even if it is uniform."""
        return self.lanes.graph.broadcast(self.value, (self.lanes.count, *self.shape))

    def with_rank(self, rank: int) -> Value:
        """Made to broadcast against a varying value that has `rank` axes in a lane."""
        ones = [ONE] * (rank - len(self.shape))
        return (
            self.lanes.graph.reshape(self.value, (self.lanes.count, *ones, *self.shape)) if self.varies else self.value
        )


def with_leading_loop(definition: OpDef, operands: Sequence[Batched], attrs: Mapping[str, Any]) -> Sequence[Value]:
    """The rule of an op that treats alike all axes but those that it names: the lanes are one more such axis."""
    moved = dict(attrs)
    if "axis" in attrs:
        moved["axis"] += 1
    if "axes" in attrs:
        moved["axes"] = [
            axis + 1 for axis in (range(len(operands[0].shape)) if attrs["axes"] is None else attrs["axes"])
        ]
    return operands[0].lanes.graph.emit(definition, [each.stacked for each in operands], moved)
