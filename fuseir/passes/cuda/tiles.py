"""Arranges the threads of a transpose in tiles, so that a warp uses whole sectors of memory along both axes."""

from __future__ import annotations

from dataclasses import replace

from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.grids import TILE, Grid
from fuseir.loop_ir.nodes import OffsetAccess


def tile_transpose(grid: Grid) -> Grid:
    *outer, innermost = grid.rows
    if grid.claim or not innermost.is_innermost or estimate(innermost.stop) < TILE // 2:
        return grid
    for access in (item for item in innermost.body if isinstance(item, OffsetAccess)):
        step = access.offset.coefficient(innermost.var)
        if step is not None and abs(estimate(step)) >= TILE // 2:
            for loop in outer:
                if access.offset.coefficient(loop.var) == 1 and estimate(loop.stop) >= TILE // 2:
                    return replace(grid, across=loop.var)
    return grid
