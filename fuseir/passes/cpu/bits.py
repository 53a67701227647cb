"""Reduces `bool`s as bits: counts them, finds the first, and stops once the answer is known."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import Size
from fuseir.ir.types import DType
from fuseir.loop_ir.nodes import (
    Compute,
    Definition,
    First,
    Loop,
    Nest,
    Register,
    Store,
    Tally,
    symbols_bound_in,
    walk,
)
from fuseir.ops import elementwise
from fuseir.passes.cpu.tuning import SHORT_LOOP
from fuseir.passes.loops.straight_line import Makers, as_size, without_dead_code

_NOWHERE = 2**63 - 1
_SHORTEST_STOPPED = 1024  # a loop of fewer trips runs to its end
_SETTLING = (elementwise.or_, elementwise.and_, elementwise.maximum, elementwise.minimum)


def reduce_masks(nest: Nest) -> Nest:
    return nest.map_loops(_in_loop)


def _in_loop(loop: Loop) -> Loop:
    if not loop.is_innermost:
        return replace(loop, stops=True) if _settles(loop) else loop
    trips = (loop.stop - loop.start).constant
    if loop.ordered or loop.is_edge or (trips is not None and trips <= SHORT_LOOP):
        return loop
    makers = {item.result: item for item in loop.body if isinstance(item, Definition)}
    body = [_as_bits(item, loop, makers) if isinstance(item, Store) else item for item in loop.body]
    loop = loop if body == loop.body else replace(loop, body=without_dead_code(body))
    return replace(loop, stops=True) if (trips is None or trips >= _SHORTEST_STOPPED) and _settles(loop) else loop


def _as_bits(store: Store, loop: Loop, makers: Makers) -> Store:
    if not store.combiner or not _is_fixed(store, loop):
        return store
    if store.buffer.dtype is DType.BOOL and store.combiner in _SETTLING:
        return Tally(store.buffer, store.offset, store.combiner, operands=store.operands)
    maker = makers.get(store.operands[0])
    if not isinstance(maker, Compute) or store.buffer.dtype.kind not in "iu":
        return store
    mask = maker.operands[:1]
    if store.combiner is elementwise.add and maker.op is elementwise.cast and _is_worth_packing(mask[0], makers):
        return Tally(store.buffer, store.offset, store.combiner, operands=mask)
    if store.combiner is elementwise.minimum and maker.op is elementwise.where:
        position, otherwise = (as_size(each, makers) for each in maker.operands[1:])
        if otherwise == _NOWHERE and position is not None and _counts_trips(position, loop):
            return First(store.buffer, store.offset, store.combiner, position=position, operands=mask)
    return store


def _is_worth_packing(mask: Register, makers: Makers) -> bool:
    """A comparison of 8-byte numbers leaves lanes that are as good to add as they are."""
    maker = makers.get(mask)
    return mask.dtype is DType.BOOL and not (maker and any(each.dtype.bytes >= 8 for each in maker.operands))


def _is_fixed(store: Store, loop: Loop) -> bool:
    return store.offset.symbols.isdisjoint(symbols_bound_in([loop]))


def _counts_trips(position: Size, loop: Loop) -> bool:
    """Whether it is the loop's index plus sizes, whose sum cannot wrap around."""
    is_small = all(0 <= coefficient < 2**31 for coefficient in position.terms.values())
    return is_small and position.coefficient(loop.var) == 1 and position.symbols.isdisjoint(symbols_bound_in(loop.body))


def _settles(loop: Loop) -> bool:
    """Whether all that it does is to join `bool`s into totals that, once changed, no later trip changes again."""
    stores = [item for item in walk([loop]) if isinstance(item, Store)]
    return bool(stores) and all(
        _is_fixed(store, loop)
        and (loop.is_innermost if isinstance(store, First) else store.buffer.dtype is DType.BOOL)
        and store.combiner in _SETTLING
        for store in stores
    )
