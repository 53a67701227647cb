"""Chooses the loops that run in vector lanes, and their widths.

A vector loop has a straight-line body. Where the innermost loops are too short to fill a vector,
they are unrolled, and the loop around them takes the lanes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fuseir.ir.types import DType
from fuseir.loop_ir.nodes import (
    Compute,
    Definition,
    First,
    Item,
    Kernel,
    Load,
    Loop,
    Name,
    Product,
    Register,
    Store,
    Tail,
    buffers_in,
    cost_of,
    private_in,
    walk,
)
from fuseir.ops import elementwise
from fuseir.passes.cpu.tuning import LONG_CHAIN, SHORT_LOOP
from fuseir.passes.loops.unroll import unrolled, unrolled_cost
from fuseir.target import Target

_MOST_UNROLLED_COST = 700
# A step waits about four cycles for the last, so a light reduction needs as many independent vectors.
_ACCUMULATORS, _LIGHT_BODY = 4, 16
# Costs in additions. A costly body is emitted only once, since each copy takes LLVM milliseconds.
_COSTLY_BODY, _BUSY_BODY = 21, 100


def vectorize(kernel: Kernel, target: Target) -> Kernel:
    return kernel.map_nests(lambda nest: nest.map_items(lambda items: _vectorize_all(items, target)))


def _vectorize_all(items: list[Item], target: Target) -> list[Item]:
    return [_loop(item, target) if isinstance(item, Loop) else item for item in items]


def _loop(loop: Loop, target: Target) -> Loop:
    inner = loop.map_items(lambda items: _vectorize_all(items, target))
    lanes = _lanes(loop, target.vector_bytes)
    if not (loop.is_innermost or _is_worth_unrolling(loop, lanes)):
        return inner
    private = private_in([loop])
    body = unrolled(loop.body, private)
    # In an empty array, a stride can be zero.
    collides = any(isinstance(s, Store) and not s.combiner and loop.var not in s.offset.symbols for s in body)
    if loop.ordered or loop.is_edge or collides or not set(private).isdisjoint(buffers_in(body)):
        return replace(inner, body=body) if loop.is_innermost else inner
    cost, trips = cost_of(body), loop.trips
    # A long chain of dependent steps, as in `exp`, leaves the CPU idle unless another runs beside it.
    has_chain = any(isinstance(item, Compute) and item.op.cost >= LONG_CHAIN for item in body)
    wide = lanes * 2 if has_chain and cost <= _BUSY_BODY else lanes
    is_contiguous = all(_moves_by_one(item, loop.var) for item in body)
    can_mask = target.has_masks and is_contiguous
    if cost > _COSTLY_BODY:
        if trips and not trips % wide and not (loop.divided and loop.start != 0):
            return replace(inner, body=body, widths=(wide,))
        # In a short row, the copying would weigh more than a second body.
        can_pad = is_contiguous and not any(isinstance(s, Store) and s.is_masked for s in body)
        if can_pad and (trips is None or trips >= (2 * wide if can_mask else wide)):
            return replace(inner, body=body, widths=(wide,), tail=Tail.PADDED)
    widths = _widths(loop, body, lanes, target)
    # A load waits long for a masked store, and a short row of accumulators or of a scan is soon loaded again.
    stores = [s for s in body if isinstance(s, Store) and loop.var in s.offset.symbols]
    loads = [s for s in body if isinstance(s, Load)]
    accumulates = any(s.combiner or any(x.buffer is s.buffer and x.offset != s.offset for x in loads) for s in stores)
    if can_mask and len(widths) > 1 and not (accumulates and trips):
        return replace(inner, body=body, widths=widths[:1], tail=Tail.MASKED)
    return replace(inner, body=body, widths=widths)


def _moves_by_one(item: Item, var: str) -> bool:
    """Or not at all."""
    if isinstance(item, Load | Store):
        return all(size.coefficient(var) == 0 for size in (item.offset, *item.when)) or (
            not item.when and item.offset.coefficient(var) == 1
        )
    return not isinstance(item, Name)


def _lanes(loop: Loop, vector_bytes: int) -> int:
    """The floats set the width where there are any: an index beside them takes two registers."""
    dtypes = {item.result.dtype.real for item in walk(loop.body) if isinstance(item, Definition)}
    floats = [max(dtype.bytes, DType.F32.bytes) for dtype in dtypes if dtype.kind == "f"]
    return vector_bytes // max(floats or [dtype.bytes for dtype in _types_in_lanes(loop)] or [8])


def _types_in_lanes(loop: Loop) -> Iterator[DType]:
    """What no trip changes, such as the index of a gathered row, stays a scalar."""
    moving: set[str | Register] = {loop.var, *(item.var for item in walk(loop.body) if isinstance(item, Loop))}
    stored = {item.buffer for item in walk(loop.body) if isinstance(item, Store)}
    for item in (item for item in walk(loop.body) if not isinstance(item, Loop)):
        moves = not moving.isdisjoint([*item.operands, *(name for size in item.sizes for name in size.symbols)])
        if isinstance(item, Store):
            yield item.operands[0].dtype
        elif isinstance(item, Name) and moves:
            moving.add(item.symbol)
        elif isinstance(item, Definition) and (moves or (isinstance(item, Load) and item.buffer in stored)):
            moving.add(item.result)
            yield item.result.dtype


def _is_worth_unrolling(loop: Loop, lanes: int) -> bool:
    inner = [item for item in walk(loop.body) if isinstance(item, Loop)]
    if Product in map(type, [loop, *inner]):
        return False
    trips = [each.trips for each in inner]
    if any(count is None or count > SHORT_LOOP for count in trips) or any(each.before_run for each in inner):
        return False
    fills_vectors = all(not (each.trips or 0) % lanes and not each.ordered for each in inner if each.is_innermost)
    is_long_enough = loop.trips is None or (loop.trips or 0) >= lanes
    return is_long_enough and not fills_vectors and not loop.ordered and unrolled_cost(loop.body) <= _MOST_UNROLLED_COST


def _widths(loop: Loop, body: list[Item], lanes: int, target: Target) -> tuple[int, ...]:
    totals = [s.combiner for s in body if isinstance(s, Store) and loop.var not in s.offset.symbols]
    combiners = set(totals)
    # Two of the widest vectors add as fast as the second-level cache delivers, and compile sooner.
    accumulators = 2 if combiners == {elementwise.add} and target.vector_bytes == 64 else _ACCUMULATORS
    accumulators //= 2 if len(totals) >= _ACCUMULATORS else 1  # or they would not fit in the registers
    widths = [lanes * accumulators] * (bool(combiners) and accumulators > 1 and cost_of(body) <= _LIGHT_BODY) + [lanes]
    if (
        not target.has_masks
        and cost_of(body) <= _LIGHT_BODY
        and any(isinstance(s, Store) and s.is_masked for s in body)
    ):
        widths = [min(4 * lanes, 64), lanes]  # such a store branches on its mask, and wider ones do so less often
    if not target.has_masks and target.vector_bytes // lanes >= 4 and any(isinstance(s, First) for s in body):
        widths = [lanes]  # packing the comparisons of several vectors takes longer than testing each
    left = loop.trips
    if left is None or (loop.divided and loop.start != 0):
        return (*widths, 1)
    # What is left of a short loop still fills a half vector, or a quarter.
    used: list[int] = []
    if cost_of(body) <= _LIGHT_BODY and not left % (2 * lanes):
        widths.insert(-1, 2 * lanes)
    for width in dict.fromkeys([*widths, *(lanes // part for part in (2, 4) if lanes >= 2 * part), 1]):
        if left >= width:
            used.append(width)
            left %= width
    return tuple(used) or (1,)
