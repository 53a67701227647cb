"""Asks for the element that a scatter will reach some trips from now, if its target is too large for the cache."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import maximum, minimum, symbol
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Name, Nest, Prefetch, Statement, Store, cost_of, substitute
from fuseir.passes.cpu.tuning import CACHED_BYTES
from fuseir.passes.loops.straight_line import with_fresh_names, without_dead_code

_TRIPS_AHEAD, _MOST_COST = 32, 8


def look_ahead(nest: Nest) -> Nest:
    """A copy of the loop does so, and the loop itself takes the last trips, or all of them for a small target."""
    if len(nest.body) != 1 or type(loop := nest.body[0]) is not Loop or not (loop.ordered and loop.is_innermost):
        return nest
    stores, names = ([each for each in loop.body if isinstance(each, kind)] for kind in (Store, Name))
    if len(stores) != 1 or len(names) != 1 or loop.start != 0 or loop.before_run or loop.private or loop.stops:
        return nest
    (store,), (name,) = stores, names
    assert isinstance(store, Store) and isinstance(name, Name)
    is_large = minimum(1, maximum(0, store.buffer.type.bytes - CACHED_BYTES))  # 0 or 1
    stop = maximum(0, loop.stop - _TRIPS_AHEAD) * is_large
    if name.symbol not in store.offset.symbols or store.buffer.role is Role.SCRATCH or stop == 0:
        return nest
    ahead = without_dead_code([Prefetch(store.buffer, store.offset) if each is store else each for each in loop.body])
    if cost_of(ahead) > _MOST_COST or any(isinstance(each, Load) and each.buffer is store.buffer for each in ahead):
        return nest
    both = [*substitute(ahead, {loop.var: symbol(loop.var) + _TRIPS_AHEAD}), *loop.body]
    body: list[Item] = [*with_fresh_names(each for each in both if isinstance(each, Statement))]
    return replace(nest, body=[replace(loop, stop=stop, body=body), replace(loop, start=stop)])
