"""A stage: one stored tensor, as a scalar body over a domain."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from fuseir.ir.core import Op
from fuseir.ir.facts import Facts
from fuseir.ir.sizes import Shape, Size, product, symbol
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import IndexedAccess, IndexedStore, Statement, cost_of


class Access(NamedTuple):
    buffer: Buffer
    index_: Shape
    writes: bool


@dataclass(eq=False)
class Stage:
    op: Op  # makes the tensor
    facts: Facts
    extents: dict[str, Size] = field(default_factory=dict)  # of its loop variables, outermost first
    reduced: set[str] = field(default_factory=set)
    ordered: set[str] = field(default_factory=set)
    body: list[Statement] = field(default_factory=list)  # ends with its one store
    inlined: list[Op] = field(default_factory=list)

    @property
    def store(self) -> IndexedStore:
        last = self.body[-1]
        assert isinstance(last, IndexedStore)
        return last

    @property
    def work(self) -> Size:
        return product(self.extents.values()) * cost_of(self.body)

    def accesses(self) -> list[Access]:
        found = (
            Access(each.buffer, each.index, each is self.store) for each in self.body if isinstance(each, IndexedAccess)
        )
        return list(dict.fromkeys(found))

    def span(self, access: Access) -> Shape:
        return tuple(extent for var, extent in self.extents.items() if any(var in at.symbols for at in access.index_))

    def written_range(self, axis: int) -> tuple[Size, Size] | None:
        """The start and stop of what it stores along an axis, if that is a plain slice."""
        at = self.store.index[axis]
        moving = [var for var in self.extents if var in at.symbols]
        if self.ordered or len(moving) > 1 or any(at.coefficient(var) != 1 for var in moving):
            return None
        start = at.substitute(dict.fromkeys(moving, 0))
        return start, start + product(self.extents[var] for var in moving)

    def domain_facts(self) -> Facts:
        facts = self.facts.child()
        for var, extent in self.extents.items():
            facts.declare(var, 0, extent - 1)
        return facts

    def split(self, var: str, outer: str, outer_extent: Size, inner: str, inner_extent: Size) -> None:
        """Replace a variable by two, whose extents multiply to its own."""
        pair = {outer: outer_extent, inner: inner_extent}
        self.extents = {
            k: v for old in self.extents for k, v in (pair if old == var else {old: self.extents[old]}).items()
        }
        for marked in (self.reduced, self.ordered):
            if var in marked:
                marked.symmetric_difference_update((var, outer, inner))
        facts, value = self.domain_facts(), {var: symbol(outer) * inner_extent + symbol(inner)}
        self.body = [each.map_sizes(lambda size: facts.simplify(size.substitute(value))) for each in self.body]


def reads_ahead_safely(stage: Stage, read: Shape) -> bool:
    """Whether a load from the stage's own target never sees what another iteration has stored."""
    written, variables = stage.store.index, set(stage.extents)
    pairs = list(zip(written, read, strict=True))
    pinned = {var for w, r in pairs if w == r for var in w.symbols if w.coefficient(var) is not None}
    if not stage.ordered and (written == read or variables <= pinned):
        return True
    facts = stage.domain_facts()
    if not stage.ordered and written == tuple(map(facts.simplify, read)):  # as through a reshape and back
        return True
    other = {var: symbol(f"{var}'") for var in variables}
    for var, extent in stage.extents.items():
        facts.declare(f"{var}'", 0, extent - 1)
    gaps = (w - r.substitute(other) for w, r in pairs)
    return any(facts.proves(gap - 1) or facts.proves(-gap - 1) for gap in gaps)
