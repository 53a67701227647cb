"""Keeps a scan's running value in a register. Loading what the last trip stored would double each trip's latency."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import ZERO, symbol
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Register, Statement, Store, cost_of, private_in
from fuseir.passes.cpu.tuning import LONG_CHAIN, SHORT_LOOP
from fuseir.passes.loops.straight_line import with_fresh_names
from fuseir.passes.loops.unroll import unrolled

_MOST_COLUMNS = 7


def carry_in_registers(nest: Nest) -> Nest:
    return nest.map_body(_carry_all)


def _carry_all(items: list[Item]) -> list[Item]:
    result: list[Item] = []
    for item in items:
        result += _carry(item.map_items(_carry_all)) if isinstance(item, Loop) else [item]
    return result


def _carry(loop: Loop) -> list[Item]:
    body = _straight_body(loop) if loop.ordered and estimate(loop.stop) > SHORT_LOOP else []
    stores = [item for item in body if isinstance(item, Store)]
    stores = [store for store in stores if store.buffer is stores[-1].buffer]
    if not stores or any(store.combiner for store in stores):
        return [loop]
    buffer, earlier = stores[0].buffer, {loop.var: symbol(loop.var) - 1}
    loads = [item for item in body if isinstance(item, Load) and item.buffer is buffer]
    if [(load.offset, load.when) for load in loads] != [(store.offset.substitute(earlier), ()) for store in stores]:
        return [loop]
    before: list[Item] = []
    for load, store in zip(loads, stores, strict=True):
        carried, first = Buffer(TensorType(buffer.dtype), Role.SCRATCH, "carried"), Register(buffer.dtype)
        start = load.offset.substitute({loop.var: loop.start})
        before += [
            Load(first, buffer, start, when=(loop.stop - loop.start - 1,)),
            Store(carried, ZERO, operands=(first,)),
        ]
        body[body.index(load)] = Load(load.result, carried, ZERO)
        body.append(Store(carried, ZERO, operands=store.operands))
    return [*before, replace(loop, body=body)]


def _straight_body(loop: Loop) -> list[Item]:
    """With a row that is too short for a vector unrolled, so that each column has a register."""
    if loop.is_innermost:
        return [*with_fresh_names(item for item in loop.body if isinstance(item, Statement))]
    row = loop.body[0]
    is_short = (
        len(loop.body) == 1 and isinstance(row, Loop) and row.is_innermost and 0 < (row.trips or 0) <= _MOST_COLUMNS
    )
    return unrolled(loop.body, ()) if is_short and not private_in([loop]) and cost_of(loop.body) < LONG_CHAIN else []
