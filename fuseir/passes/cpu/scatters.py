"""Speeds up the loops whose trips only a store at indices from data keeps in order."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import maximum, minimum, symbol
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import (
    Item,
    Loop,
    Nest,
    Prefetch,
    Scatter,
    Statement,
    Store,
    buffers_in,
    cost_of,
    substitute,
    symbols_named_in,
)
from fuseir.passes.cpu.tuning import CACHED_BYTES
from fuseir.passes.loops.straight_line import with_fresh_names, without_dead_code

_LANES = 16  # whatever the types: with fewer, the stores wait for their addresses
_TRIPS_AHEAD = 32
_LIGHT_BODY = 8  # in additions. A plain store after so little gains nothing from lanes


def vectorize_scatters(nest: Nest) -> Nest:
    """The indices and values are computed in lanes, and stored one by one."""
    return nest.map_loops(_in_lanes)


def _in_lanes(loop: Loop) -> Loop:
    if not (store := _scatter_of(loop)) or (loop.trips is not None and loop.trips < _LANES):
        return loop
    if not store.combiner and cost_of(loop.body[:-1]) <= _LIGHT_BODY:
        return loop
    scatter = Scatter(store.buffer, store.offset, store.combiner, operands=store.operands)
    is_whole = loop.trips is not None and not loop.trips % _LANES
    return replace(loop, body=[*loop.body[:-1], scatter], widths=(_LANES,) if is_whole else (_LANES, 1))


def look_ahead(nest: Nest) -> Nest:
    """A scalar scatter asks for the element that it will reach some trips from now, if its target is large.

    A copy of the loop does so, and the loop itself takes the last trips, or all of them for a small target.
    """
    if len(nest.body) != 1 or not isinstance(loop := nest.body[0], Loop) or not (store := _scatter_of(loop)):
        return nest
    is_large = minimum(1, maximum(0, store.buffer.type.bytes - CACHED_BYTES))  # 0 or 1
    stop = maximum(0, loop.stop - _TRIPS_AHEAD) * is_large
    if loop.start != 0 or store.buffer.role is Role.SCRATCH or stop == 0:
        return nest
    ahead = without_dead_code([*loop.body[:-1], Prefetch(store.buffer, store.offset)])
    both = [*substitute(ahead, {loop.var: symbol(loop.var) + _TRIPS_AHEAD}), *loop.body]
    body: list[Item] = [*with_fresh_names(each for each in both if isinstance(each, Statement))]
    return replace(nest, body=[replace(loop, stop=stop, body=body), replace(loop, start=stop)])


def _scatter_of(loop: Loop) -> Store | None:
    """The last statement of such a loop. No other stores, or reads the target."""
    if not (loop.ordered and loop.is_innermost and loop.body) or loop.before_run or loop.private or loop.stops:
        return None
    *body, store = loop.body
    if type(store) is not Store or store.is_masked or store.offset.symbols.isdisjoint(symbols_named_in(body)):
        return None
    is_alone = store.buffer not in buffers_in(body) and not any(isinstance(item, Store) for item in body)
    return store if is_alone else None
