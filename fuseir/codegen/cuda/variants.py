"""What the host has to find true of a grid, for a launch to take a lean variant of its kernel."""

from __future__ import annotations

from collections.abc import Iterator

from fuseir.ir.sizes import Size
from fuseir.loop_ir.nodes import Loop, Nest, OffsetAccess, symbols_bound_in, walk


def vector_loops(nest: Nest) -> Iterator[Loop]:
    return (item for item in walk(nest.body) if isinstance(item, Loop) and item.widths != (1,))


def may_be_wide(access: OffsetAccess, var: str, lanes: int) -> bool:
    """A literal offset that is no whole number of lanes is seldom made up for by the array's own address."""
    return lanes > 1 and access.offset.coefficient(var) == 1 and not access.offset.terms.get((), 0) % lanes


def alignments(nest: Nest) -> dict[OffsetAccess, tuple[int, list[Size]]]:
    """Accesses whose pieces are all aligned if the buffer is, and if these sizes are multiples of the lanes."""
    bound, found = symbols_bound_in(nest.body), {}
    for loop in vector_loops(nest):
        for access in loop.body:
            if isinstance(access, OffsetAccess) and may_be_wide(access, loop.var, loop.widths[0]):
                slopes = [
                    access.offset.coefficient(name) for name in sorted(access.offset.symbols & bound - {loop.var})
                ]
                steps = [slope for slope in slopes if slope is not None and slope.symbols.isdisjoint(bound)]
                if len(steps) == len(slopes):
                    found[access] = loop.widths[0], [*steps, access.offset.substitute(dict.fromkeys(bound, 0))]
    return found
