"""Chooses the size of a grid and of its teams, as formulas that the host evaluates for each launch.

They decide the order of a sum, so they follow from the sizes alone. The one exception is a team whose
blocks wait for each other, which must fit the GPU at once.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from fuseir.ir.cuda_frame import BLOCK, WARP
from fuseir.ir.sizes import ONE, ZERO, Size, SizeLike, ceil_div, maximum, minimum, size, symbol, total
from fuseir.loop_ir import grids
from fuseir.loop_ir.grids import JOIN_BYTES, MOST_SPLIT_ROWS, Grid, chain, joins_in, trips_of
from fuseir.loop_ir.nodes import Loop

_BUSY_THREADS = 1 << 17  # about as many as keep a large GPU's memory busy
# Blocks, which then take several turns: in any grid, and in one where each block has its own part of the workspace.
_MOST_BLOCKS, _MOST_BLOCKS_WITH_WORKSPACE = 1 << 22, 2048
_TRIPS_BEFORE_A_JOIN = 4  # for each thread. With fewer, joining would cost more than it spreads
_TRIPS_IN_A_WARP, _TRIPS_IN_A_BLOCK = 2, 8  # for each member, past which its team grows
_ADJACENT_MEMBERS = 8  # they cover a cache line
_LONGEST_UNSPLIT_ROW = 1024  # a literal one of no more trips gets no code for a team of several blocks
_BLOCK_BITS = BLOCK.bit_length() - 1
_MOST_SHARED_BYTES = 40 << 10
_MOST_CLAIMING_BLOCKS, _CLAIMS_IN_A_BLOCK = 256, 64


def choose_geometry(grid: Grid) -> Grid:
    given = _Given()
    rows = given.name("grid.rows", grid.row_trips)
    members, span, turns, shared, scratch, partials = ONE, ONE, ONE, ZERO, ZERO, ZERO
    most = size(_MOST_BLOCKS_WITH_WORKSPACE if grid.finish else _MOST_BLOCKS)
    if grid.claim:
        most = minimum(_MOST_CLAIMING_BLOCKS, symbol(grids.RESIDENT))  # each has to look at every row
        members, blocks = size(WARP), minimum(ceil_div(rows, _CLAIMS_IN_A_BLOCK), most)
    elif grid.has_teams:
        chains = (chain(item) for item in grid.row if isinstance(item, Loop))
        inner = given.name("grid.inner", reduce(maximum, map(trips_of, chains)))
        members = given.power_of_two("grid.members", _members(grid, rows, inner))
        teams = given.name("grid.teams", size(BLOCK) // members)  # in a block
        groups = given.name("grid.groups", maximum(1, ceil_div(rows, teams)))  # of teams, a block's worth in each
        span = given.name(grids.SPAN, _span(grid, groups, inner, members))
        if grid.scratch:
            each = given.name("grid.each", teams * grid.team_bytes)
            fits = given.name("grid.fits", minimum(2 - minimum(span, 2), size(_MOST_SHARED_BYTES) // maximum(each, 1)))
            most = maximum(most * fits, _MOST_BLOCKS_WITH_WORKSPACE)
            shared, scratch = fits * each, (1 - fits) * each * minimum(groups, most)
        blocks = minimum(groups, most) * span
        turns = ceil_div(groups, most)
        partials = minimum(span - 1, 1) * teams * joins_in(grid.row)
    else:
        least = _TRIPS_BEFORE_A_JOIN if grid.finish else 1
        turns = given.name(grids.TURNS, maximum(least, ceil_div(rows, most * BLOCK)))
        blocks = ceil_div(rows, turns * BLOCK)
    given[grids.TURNS] = given.get(grids.TURNS, turns)
    given[grids.SPAN] = given.get(grids.SPAN, span)
    given[grids.BLOCKS] = maximum(blocks, 1) if grid.finish else blocks
    given[grids.PARTIAL_BYTES] = (partials + joins_in(grid.finish)) * symbol(grids.BLOCKS) * JOIN_BYTES
    given[grids.SHARED_BYTES], given[grids.SCRATCH_BYTES] = shared, scratch
    return replace(grid, given=given, members=members)


def _members(grid: Grid, rows: Size, inner: Size) -> Size:
    """The fewest that are wanted. With few rows, more of them keep the GPU busy."""
    is_short = inner.constant is not None and inner.constant <= _ADJACENT_MEMBERS and not grid.is_down_columns
    if is_short:
        return inner
    for_parallelism = minimum(inner, size(_BUSY_THREADS) // maximum(rows, 1))
    if grid.is_down_columns:
        return minimum(for_parallelism, maximum(BLOCK // WARP, size(BLOCK // 2) // maximum(rows, 1)))
    in_a_warp = minimum(WARP, maximum(inner // _TRIPS_IN_A_WARP, minimum(inner, _ADJACENT_MEMBERS)))
    return maximum(maximum(in_a_warp, inner // _TRIPS_IN_A_BLOCK), for_parallelism)


def _span(grid: Grid, groups: Size, inner: Size, members: Size) -> Size:
    if inner.constant is not None and inner.constant <= _LONGEST_UNSPLIT_ROW:
        return ONE
    most = minimum(MOST_SPLIT_ROWS, symbol(grids.RESIDENT)) if grid.waits else size(MOST_SPLIT_ROWS)
    span = minimum(most // groups, inner // (members * _TRIPS_BEFORE_A_JOIN))
    # Each member then joins its share of the blocks' results one after another.
    return maximum(1, minimum(span, members * 16) if joins_in(grid.row) else span)


class _Given(dict[str, Size]):
    def name(self, name: str, value: SizeLike) -> Size:
        self[name] = value = size(value)
        return symbol(name) if value.constant is None else value

    def power_of_two(self, name: str, least: Size) -> Size:
        """The smallest that is at least `least`, or a block."""
        below = self.name(f"{name}.below", maximum(least, 1) - 1)
        return self.name(name, 1 + total(minimum(1, below // (1 << bit)) * (1 << bit) for bit in range(_BLOCK_BITS)))
