"""Keeps a scan's running value in a register. Loading what the last trip stored would double each trip's latency."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import ZERO, symbol
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Register, Store
from fuseir.passes.cpu.tuning import SHORT_LOOP


def carry_in_registers(nest: Nest) -> Nest:
    return nest.map_body(_carry_all)


def _carry_all(items: list[Item]) -> list[Item]:
    result: list[Item] = []
    for item in items:
        result += _carry(item.map_items(_carry_all)) if isinstance(item, Loop) else [item]
    return result


def _carry(loop: Loop) -> list[Item]:
    store = loop.body[-1] if loop.ordered and loop.is_innermost and loop.body else None
    if not isinstance(store, Store) or store.combiner or estimate(loop.stop) <= SHORT_LOOP:
        return [loop]
    previous = store.offset.substitute({loop.var: symbol(loop.var) - 1})
    loads = [item for item in loop.body if isinstance(item, Load) and item.buffer is store.buffer]
    if [(load.offset, load.when) for load in loads] != [(previous, ())]:
        return [loop]
    carried, first = Buffer(TensorType(store.buffer.dtype), Role.SCRATCH, "carried"), Register(store.buffer.dtype)
    body = [Load(loads[0].result, carried, ZERO) if item is loads[0] else item for item in loop.body]
    return [
        Load(first, store.buffer, previous.substitute({loop.var: loop.start}), when=(loop.stop - loop.start - 1,)),
        Store(carried, ZERO, operands=(first,)),
        replace(loop, body=[*body, Store(carried, ZERO, operands=store.operands)]),
    ]
