"""Makes a team's members wait wherever one touches memory that another has just written, or may still read."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fuseir.ir.sizes import symbol
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import Barrier, Grid, chain
from fuseir.loop_ir.nodes import Item, Loop, OffsetAccess, Store, symbols_bound_in, walk


class _Touch(NamedTuple):
    buffer: Buffer
    writes: bool
    member: Hashable  # touches that agree in this, unless it is None, give each element to the same member


def add_barriers(grid: Grid) -> Grid:
    if not grid.has_teams or grid.claim:
        return grid
    row: list[Item] = []
    pending: set[_Touch] = set()
    for item in grid.row:
        touches = {
            each for each in _touches(item) if each.buffer.role is not Role.SCRATCH or each.buffer in grid.scratch
        }
        if any(_collide(earlier, later) for earlier in pending for later in touches):
            row.append(Barrier())
            pending = set()
        row.append(item)
        pending |= touches
    if grid.scratch and len(row) > len(grid.row) and grid.row_trips != 1:
        row.append(Barrier())  # the team's next row uses the same scratch
    for loop in reversed(grid.rows):
        row = [replace(loop, body=row)]
    return replace(grid, body=[*grid.body[:-1], *row])


def _collide(a: _Touch, b: _Touch) -> bool:
    return a.buffer is b.buffer and (a.writes or b.writes) and (a.member is None or a.member != b.member)


def _touches(item: Item) -> Iterator[_Touch]:
    if isinstance(item, OffsetAccess):
        yield _Touch(item.buffer, isinstance(item, Store), None)
    elif isinstance(item, Loop):
        loops = chain(item)
        shape = tuple((loop.stop, loop.widths) for loop in loops)
        neutral = {loop.var: symbol(f"axis.{at}") for at, loop in enumerate(loops)}
        inner = symbols_bound_in(loops[-1].body)
        for access in (each for each in walk(item.body) if isinstance(each, OffsetAccess)):
            is_plain = access.offset.symbols.isdisjoint(inner) and access.offset.symbols >= neutral.keys()
            member = (shape, access.offset.substitute(neutral)) if is_plain else None
            yield _Touch(access.buffer, isinstance(access, Store), member)
