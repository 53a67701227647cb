"""Multiplies four rows by a vector at once: memory delivers four streams faster than one."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import Size, ceil_div, minimum, symbol
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Statement, Store, cost_of, substitute, symbols_named_in, walk
from fuseir.passes.loops.straight_line import forward_stores, with_fresh_names

_ROWS = 4
_FEWEST_ROWS, _SHORTEST_ROW, _LIGHT_BODY, _LIGHT_EPILOGUE = 64, 64, 4, 16


def reduce_rows_abreast(nest: Nest) -> Nest:
    """Each stream takes a quarter of the rows, which lie end to end. Past the end, it repeats the last row."""
    if len(nest.body) != 1 or type(outer := nest.body[0]) is not Loop or not (inner := _product_in(outer)):
        return nest
    trips, at = ceil_div(outer.stop, _ROWS), outer.body.index(inner)
    rows = [minimum(symbol(outer.var) + k * trips, outer.stop - 1) for k in range(_ROWS)]
    scalars = [{buffer: replace(buffer) for buffer in outer.private} for _ in rows]

    def abreast(items: list[Item]) -> list[Item]:
        copies = (_for_row(items, outer.var, row, own) for row, own in zip(rows, scalars, strict=True))
        return forward_stores(with_fresh_names(each for copy in copies for each in copy), ())

    body = [*abreast(outer.body[:at]), inner.map_items(abreast), *abreast(outer.body[at + 1 :])]
    private = [buffer for own in scalars for buffer in own.values()]
    return replace(nest, body=[replace(outer, stop=trips, body=body, private=private)], extent=trips)


def _for_row(items: list[Item], var: str, row: Size, own: dict[Buffer, Buffer]) -> list[Statement]:
    return [
        replace(each, buffer=own.get(each.buffer, each.buffer)) if isinstance(each, Load | Store) else each
        for each in substitute(items, {var: row})
        if isinstance(each, Statement)
    ]


def _product_in(outer: Loop) -> Loop | None:
    """Its one inner loop, if that reduces a row with a vector, and a trip of `outer` can safely be repeated."""
    loops = [item for item in walk(outer.body) if isinstance(item, Loop)]
    if len(loops) != 1 or type(inner := loops[0]) is not Loop or not inner.before_run or inner.private:
        return None
    if not outer.divided or outer.start != 0 or outer.before_run or inner.ordered or symbols_named_in([outer]):
        return None
    if outer.var in inner.stop.symbols | inner.start.symbols or cost_of(inner.body) > _LIGHT_BODY:
        return None
    if estimate(outer.stop) < _FEWEST_ROWS or estimate(inner.stop) < _SHORTEST_ROW:
        return None
    loads = [each for each in inner.body if isinstance(each, Load)]
    streams = [each.offset for each in loads if not each.when and each.offset.coefficient(inner.var) == 1]
    if sorted(outer.var in offset.symbols for offset in streams) != [False, True]:
        return None
    accesses = [each for each in walk([outer]) if isinstance(each, Load | Store) and each.buffer not in outer.private]
    read = {each.buffer for each in accesses if isinstance(each, Load) or each.combiner}
    is_repeatable = all(
        each in outer.body and each.buffer not in read and each.buffer.role is not Role.SCRATCH
        for each in accesses
        if isinstance(each, Store)
    )
    is_light = cost_of(each for each in outer.body if each is not inner) <= _LIGHT_EPILOGUE
    return inner if is_repeatable and is_light and all(buffer.is_scalar for buffer in outer.private) else None
