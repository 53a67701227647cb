"""Gives each thread several elements at a time, so that it moves 16 bytes in an access and has more under way."""

from __future__ import annotations

from dataclasses import replace

from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import Fold, Grid
from fuseir.loop_ir.nodes import Item, Load, Loop, Name, OffsetAccess, Store, buffers_in, cost_of, walk
from fuseir.passes.cuda.teams import MOST_UNROLLED_COST
from fuseir.passes.loops.unroll import unrolled, unrolled_cost

_ACCESS_BYTES, _STRIDED_LANES = 16, 4
_LONGEST_UNROLLED = 32
_MOST_LOADED = 48  # elements that a thread holds at once
_MOST_HOISTED = 12


def vectorize(grid: Grid) -> Grid:
    if grid.claim:
        return grid
    shared = set(grid.scratch)
    return replace(grid, body=[_loop(item, shared) if isinstance(item, Loop) else item for item in grid.body])


def _loop(loop: Loop, shared: set[Buffer]) -> Loop:
    inner = [item for item in walk(loop.body) if isinstance(item, Loop)]
    if inner and not _can_unroll(loop, inner):
        return replace(loop, body=[_loop(item, shared) if isinstance(item, Loop) else item for item in loop.body])
    private = {buffer for each in (loop, *inner) for buffer in each.private} - shared
    body = _loads_first(unrolled(loop.body, private))
    is_spread = loop.divided or loop.subdivided
    if not is_spread or not private.isdisjoint(buffers_in(body)):
        return replace(loop, body=body)
    return replace(loop, body=body, widths=(_lanes(loop, body),))


def _can_unroll(loop: Loop, inner: list[Loop]) -> bool:
    is_short = all(each.trips is not None and each.trips <= _LONGEST_UNROLLED for each in inner)
    is_serial = not any(each.divided or each.subdivided for each in inner)
    return is_short and is_serial and unrolled_cost(loop.body) <= MOST_UNROLLED_COST


def _lanes(loop: Loop, body: list[Item]) -> int:
    accesses = [item for item in body if isinstance(item, OffsetAccess)]
    folded = [at for at, item in enumerate(body) if isinstance(item, Fold)]
    in_memory = [each for each in accesses if not (each.buffer.is_scalar and each.buffer.role is Role.SCRATCH)]
    stores = [each for each in in_memory if isinstance(each, Store)]
    # In an empty array, a stride can be zero.
    if any(each.atomic or each.when or loop.var not in each.offset.symbols for each in stores) or not (
        stores or folded
    ):
        return 1
    moving = [each for each in in_memory if loop.var in each.offset.symbols]
    adjacent = [each.buffer.dtype.bytes for each in moving if each.offset.coefficient(loop.var) == 1]
    lanes = _ACCESS_BYTES // max(adjacent) if adjacent else _STRIDED_LANES
    loads = sum(isinstance(each, Load) for each in moving)
    while lanes > 1 and (
        lanes * cost_of(body) > MOST_UNROLLED_COST
        or lanes * loads > _MOST_LOADED
        or (loop.trips is not None and loop.trips % lanes and loop.trips < 8 * lanes)
    ):
        lanes //= 2
    return lanes


def _loads_first(body: list[Item]) -> list[Item]:
    """A thread stalls at the first use of a load, so it should have issued the others by then."""
    stored: set[Buffer] = set()
    named: set[str] = set()
    early: list[Item] = []
    for item in body:
        if isinstance(item, Store):
            stored.add(item.buffer)
        elif isinstance(item, Name):
            named.add(item.symbol)
        elif isinstance(item, Load) and item.buffer not in stored and len(early) < _MOST_HOISTED:
            early += [item] * all(size.symbols.isdisjoint(named) for size in item.sizes)
    return [*early, *(item for item in body if item not in early)]
