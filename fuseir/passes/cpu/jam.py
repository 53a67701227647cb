"""Reduces down columns four rows at a time, so that a row of accumulators is loaded and stored a quarter as often."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import symbol
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Compute, Item, Loop, Nest, Register, Statement, Store, cost_of, substitute
from fuseir.passes.loops.straight_line import with_fresh_names

_ROWS = 4
_LIGHT_BODY = 10


def jam_rows(nest: Nest) -> Nest:
    return nest.map_body(_jam_all)


def _jam_all(items: list[Item]) -> list[Item]:
    result: list[Item] = []
    for item in items:
        result += _jam(item.map_items(_jam_all)) if isinstance(item, Loop) else [item]
    return result


def _jam(outer: Loop) -> list[Item]:
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, Loop) or not inner.is_innermost or outer.divided or outer.ordered or inner.before_run:
        return [outer]
    stores = [item for item in inner.body if isinstance(item, Store)]
    is_column_sum = all(
        store.combiner and store.buffer.role is Role.SCRATCH and store.offset.symbols == {inner.var} for store in stores
    )
    is_short = (outer.stop.constant or 4 * _ROWS) < 4 * _ROWS or (inner.stop.constant or 64) < 64
    has_borders = any(isinstance(item, Statement) and item.when for item in inner.body)
    if not is_column_sum or is_short or has_borders or cost_of(inner.body) > _LIGHT_BODY:
        return [outer]
    rows = (substitute(inner.body, {outer.var: symbol(outer.var) * _ROWS + row}) for row in range(_ROWS))
    copies = with_fresh_names(item for row in rows for item in row if isinstance(item, Statement))
    body: list[Item] = [item for item in copies if not isinstance(item, Store)]
    for store in stores:
        assert store.combiner
        terms = [each.operands[0] for each in copies if isinstance(each, Store) and each.buffer is store.buffer]
        while len(terms) > 1:
            body.append(Compute(joined := Register(terms[0].dtype), store.combiner, operands=(terms[0], terms[1])))
            terms = [*terms[2:], joined]
        body.append(replace(store, operands=(terms[0],)))
    jammed = replace(outer, stop=outer.stop // _ROWS, body=[replace(inner, body=body)])
    left = replace(outer, start=jammed.stop * _ROWS)
    return [jammed] if left.start == left.stop else [jammed, left]
