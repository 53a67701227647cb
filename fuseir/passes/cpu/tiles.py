"""Reads a transposed operand through a small tile.

Reading it in place touches a cache line for each element, and with a stride that is a power of two
those lines evict each other before their neighbours are used.
"""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.facts import Facts
from fuseir.ir.sizes import ceil_div, minimum, symbol
from fuseir.ir.types import tensor
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Register, Store, substitute, symbols_named_in, walk
from fuseir.passes.cpu.tuning import TILE

_PITCH = TILE + 8  # keeps a column of the tile off any one cache set


def tile_transposes(nest: Nest) -> Nest:
    stored = {item.buffer for item in walk(nest.body) if isinstance(item, Store)}

    def visit(items: list[Item]) -> list[Item]:
        return [_tile(item.map_items(visit), stored, nest.facts) if isinstance(item, Loop) else item for item in items]

    return nest.map_body(visit)


def _tile(outer: Loop, stored: set[Buffer], facts: Facts) -> Loop:
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, Loop) or not inner.is_innermost or outer.divided or outer.before_run or inner.before_run:
        return outer
    gathered = symbols_named_in(inner.body)

    def is_crossed(item: Item) -> bool:
        if not isinstance(item, Load) or item.when or item.buffer in stored:
            return False
        offset, plain = item.offset, item.offset.symbols.isdisjoint(gathered)
        stride = offset.coefficient(inner.var)
        return plain and stride is not None and abs(estimate(stride)) >= TILE and offset.coefficient(outer.var) == 1

    crossed = [item for item in inner.body if isinstance(item, Load) and is_crossed(item)]
    if not crossed or outer.var in inner.stop.symbols or not facts.proves(TILE - inner.stop):
        return outer
    var = f"{outer.var}.tile"
    first = symbol(var) * TILE
    rows, moved = minimum(TILE, outer.stop - first), {outer.var: first + symbol(outer.var)}
    place = symbol(inner.var) * _PITCH + symbol(outer.var)
    copies: list[Item] = []
    body = substitute(inner.body, moved)
    for load in crossed:
        tile = Buffer(tensor(load.buffer.dtype, [TILE * _PITCH]), Role.SCRATCH, "tile")
        value = Register(load.buffer.dtype)
        copies += [*substitute([replace(load, result=value)], moved), Store(tile, place, operands=(value,))]
        body[inner.body.index(load)] = replace(load, buffer=tile, offset=place)
    fill = Loop(inner.var, inner.stop, [Loop(outer.var, rows, copies)])
    work = replace(outer, stop=rows, body=[replace(inner, body=body)])
    return Loop(var, ceil_div(outer.stop, TILE), [fill, work], ordered=True)
