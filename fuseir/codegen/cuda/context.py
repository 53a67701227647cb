"""What a nest takes from the host: a run of i64 in its kernel's parameter."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from enum import IntEnum

from fuseir.ir.sizes import Size
from fuseir.loop_ir import grids
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.grids import Grid, joins_in
from fuseir.loop_ir.nodes import Nest, buffers_in, sizes_in, symbols_bound_in


class GridSlot(IntEnum):
    FIRST_BLOCK = 0
    WORKSPACE = 1  # where its part starts, in bytes


@dataclass(frozen=True)
class Context:
    """The slot of each symbol and buffer. A scalar that lives on the host stands there itself."""

    symbols: dict[str, int]
    buffers: dict[Buffer, int]
    slots: int

    @staticmethod
    def of(nest: Nest, on_device: Set[Buffer]) -> Context:
        sizes: list[Size] = list(sizes_in(nest.items))
        given: list[str] = []
        if isinstance(nest, Grid):
            sizes += [nest.members, nest.team_bytes]
            given = [grids.BLOCKS] * bool(nest.has_teams or nest.finish or nest.claim)
            given += [
                grids.SPAN if nest.has_teams else grids.TURNS,
                *[grids.SHARED_BYTES, grids.PARTIAL_BYTES] * bool(nest.scratch),
            ]
        bound = symbols_bound_in(nest.items)
        names = [name for size in sizes for name in sorted(size.symbols - bound)]
        names += [name for name in given if nest.given[name].constant is None]
        first = len(GridSlot) if uses_workspace(nest) else int(isinstance(nest, Grid))
        symbols = {name: at for at, name in enumerate(dict.fromkeys(names), first)}
        slot, buffers = first + len(symbols), {}
        for buffer in buffers_in(nest.items):
            if buffer.role is not Role.SCRATCH:
                buffers[buffer] = slot
                slot += 1 + (buffer not in on_device and buffer.dtype.bytes > 8)
        return Context(symbols, buffers, slot)


def uses_workspace(nest: Nest) -> bool:
    return isinstance(nest, Grid) and bool(nest.scratch or joins_in(nest.items))
