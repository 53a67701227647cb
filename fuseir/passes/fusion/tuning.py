"""What fusion needs to know about the machine. It decides only what is worthwhile, never what is legal."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from fuseir.ir.sizes import Size


class BlockWidth(Protocol):
    def __call__(self, extent: Size, block: int, inside: int, outermost: bool) -> Size:
        """The trips in each block of a loop of `extent` trips; at least 1.

        A block should cover about `block` elements, and each trip covers about `inside`. The width
        may mention symbols that the back end's host program binds.
        """


@dataclass(frozen=True, kw_only=True)
class Tuning:
    # The most that a value may cost, loads included, and still be computed for each of several
    # reads, or again for each element of a broadcast.
    recompute_for_reads: int
    recompute_for_broadcast: int
    # The innermost loops, until they cover this many elements, stay innermost and in memory order.
    shortest_run: int
    # How many reads one write counts for, when accesses disagree about the order of loops.
    write_weight: int
    # The elements in a block of a reduction down columns, and of a transpose.
    column_block: int
    transpose_block: int
    block_width: BlockWidth
    # An outermost loop with fewer columns is not cut into blocks, and one with fewer trips gives way to another.
    fewest_columns_to_divide: int
    fewest_trips_to_divide: int
    # Work on this many elements is an epilogue of the launch before it, and such an array is copied, not swapped.
    few_elements: int
    # A reshape is not inlined if its index would divide for fewer elements than this.
    shortest_run_per_division: int = 0
    # A stage's reduced and ordered loops stand inside all its others, so that a running value is one scalar.
    reduces_innermost: bool = False
