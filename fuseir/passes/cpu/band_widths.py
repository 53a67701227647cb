"""How many trips a band's block takes."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.ir.sizes import Size, ceil_div, maximum, minimum, product, size, symbol, total
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import THREADS
from fuseir.passes.cpu.contractions import ProductTree

# Each block packs the right operand anew, which costs about as much as multiplying it by five rows.
_ROWS, _ROWS_FOR_SMALL_MATRICES, _SMALL_MATRIX = 192, 96, 4096
_TILE_ROWS = 6
_PACKING_COST = 4  # of an element, in additions
# Where each product has a matrix of its own, nothing is gained from a block that outgrows the first-level cache.
_ELEMENTS_OF_STACKS = 512
_THREADS_FOR_SUMS = 2


def width_around_products(products: Sequence[ProductTree], depth: int, other_work: Size, is_summed: bool) -> Size:
    """`is_summed` says that a reduction crosses the blocks. Their width must not follow the threads then."""
    *outer, loop = products[0].loops[: depth + 1]
    sharing = [each for each in products if each.shares_right(depth)]
    if not sharing:
        results = max(estimate(product(inner.extent for inner in each.loops[depth + 1 : -1])) for each in products)
        return size(max(1, _ELEMENTS_OF_STACKS // max(1, results)))
    packed = total(each.loops[-2].extent * each.loops[-1].extent for each in sharing)
    rows = max(1, estimate(sharing[0].rows_in_trip(depth)))
    most = max(1, (_ROWS if estimate(packed) > _SMALL_MATRIX else _ROWS_FOR_SMALL_MATRICES) // rows)
    threads = size(1) if outer else size(_THREADS_FOR_SUMS) if is_summed else symbol(THREADS)
    blocks, granule = ceil_div(loop.extent, threads * most) * threads, _TILE_ROWS if rows == 1 else 1
    width = ceil_div(loop.extent, blocks * granule) * granule
    if not outer:
        # With few rows, one block is quicker: its products are then shared by columns, and pack each only once.
        width = maximum(width, loop.extent * minimum(1, maximum(0, packed * _PACKING_COST - other_work)))
    return maximum(1, width)
