"""How many trips of each shared loop a band's block takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

from fuseir.ir.sizes import ONE, Size, ceil_div, maximum, minimum, product, size, symbol, total
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import THREADS
from fuseir.passes.cpu.contractions import ProductTree

# Each block packs the right operand anew, which costs about as much as multiplying it by five rows.
_ROWS, _ROWS_FOR_SMALL_MATRICES, _SMALL_MATRIX = 252, 96, 4096
_MOST_ROWS = 512
_TILE_ROWS = 2  # tiles of 6 and 4 rows fill any even number
_ELEMENTS_PACKED_FOR_ADDITION = 4  # in the time that one thread takes for an addition, and for moving its result
# Where each product has a matrix of its own, nothing is gained from a block that outgrows the first-level cache.
_ELEMENTS_OF_STACKS = 512
_THREADS_FOR_SUMS = 2


def widths_around_products(
    products: Sequence[ProductTree], depth: int, other_work: Size, is_summed: bool, named: Callable[[Size], Size]
) -> list[Size]:
    """`is_summed` says that a reduction crosses the blocks. Their widths must not follow the threads then.

    `named` gives a symbol for a size of at least 1, which the host computes.
    """
    extents = [loop.extent for loop in products[0].loops[: depth + 1]]
    first = next((at for at in range(depth + 1) if any(each.shares_right(at) for each in products)), None)
    if first is None:
        results = max(estimate(product(inner.extent for inner in each.loops[depth + 1 : -1])) for each in products)
        return [*[ONE] * depth, size(max(1, _ELEMENTS_OF_STACKS // max(1, results)))]
    sharing = [each for each in products if each.shares_right(first)]
    packed = total(each.loops[-2].extent * each.loops[-1].extent for each in sharing)
    most = size(_ROWS_FOR_SMALL_MATRICES)
    if estimate(packed) > _SMALL_MATRIX:
        # Beside a matrix that is large both ways, the other members count for little, and packing for more.
        sides = dict.fromkeys(minimum(each.loops[-2].extent, each.loops[-1].extent) for each in sharing)
        most = named(minimum(_MOST_ROWS, reduce(maximum, sides, size(_ROWS))))
    rows = sharing[0].rows_in_trip(first) * extents[first]
    threads = size(_THREADS_FOR_SUMS) if is_summed else symbol(THREADS)
    sharers = named(ceil_div(threads, product(extents[:first]))) if first else threads
    blocks = named(ceil_div(rows, sharers * most) * sharers)
    # With few rows, one block is quicker: its products are then shared by columns, and pack each only once.
    fewest = 1 if first else rows * minimum(1, packed * threads - _ELEMENTS_PACKED_FOR_ADDITION * other_work)
    target = named(maximum(fewest, ceil_div(rows, blocks * _TILE_ROWS) * _TILE_ROWS))
    if first == depth and sharing[0].rows_in_trip(depth) == 1:
        return [*[ONE] * depth, target]
    counts = {at: ceil_div(sharing[0].rows_in_trip(at) * extents[at], target) for at in range(first, depth + 1)}
    return [*[ONE] * first, *(named(ceil_div(extents[at], maximum(1, count))) for at, count in counts.items())]
