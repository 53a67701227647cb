"""Fusion's costs and block widths on a CPU."""

from __future__ import annotations

from fuseir.ir.sizes import Size, ceil_div, maximum, minimum, symbol
from fuseir.loop_ir.nodes import THREADS
from fuseir.passes.fusion.tuning import Tuning

TILE = 64  # the lines that a transpose crosses stay in L1
SHORT_LOOP = 16  # a loop of no more trips may be unrolled
CACHED_BYTES = 4 * 1024 * 1024  # a smaller array is likely in the cache already
LONG_CHAIN = 20  # an op of this cost, such as `exp`, is a long chain of dependent steps
TYPICAL_TRIPS = 16  # of a loop whose length only the data tells
_CACHE_LINE = 16  # elements, if they are f32


def _block_width(extent: Size, block: int, inside: int, outermost: bool) -> Size:
    """Blocks are independent, so their width may follow the number of threads without changing any result."""
    if outermost:
        line = max(1, _CACHE_LINE // inside)
        extent = ceil_div(ceil_div(extent, symbol(THREADS)), line) * line
    return maximum(1, minimum(max(1, block // inside), extent))


TUNING = Tuning(
    recompute_for_reads=7,
    recompute_for_broadcast=4,
    shortest_run=64,
    write_weight=32,  # a strided read goes through a tile, and a write cannot
    column_block=1024,  # a row of accumulators stays in L1
    transpose_block=TILE,
    block_width=_block_width,
    fewest_columns_to_divide=128,
    fewest_trips_to_divide=4,
    few_elements=127,
    shortest_run_per_division=16,
)
