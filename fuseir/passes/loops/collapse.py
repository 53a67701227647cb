"""Merges nested loops that walk memory as one, so that vectors and chunks span rows."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import ZERO, Size
from fuseir.loop_ir.nodes import Item, Loop, Nest, sizes_in, substitute


def collapse(nest: Nest) -> Nest:
    nest = nest.map_items(_collapse_all)
    divided = (item.stop for item in nest.body if isinstance(item, Loop) and item.divided)
    return replace(nest, extent=next(divided, nest.extent))


def _collapse_all(items: list[Item]) -> list[Item]:
    return [_collapse(item.map_items(_collapse_all)) if isinstance(item, Loop) else item for item in items]


def _collapse(outer: Loop) -> Loop:
    inner = outer.body[0] if len(outer.body) == 1 else None
    if not isinstance(inner, Loop) or outer.ordered or inner.ordered or outer.var in inner.stop.symbols:
        return outer
    hooked = inner if inner.before_run else outer
    if inner.before_run and (outer.before_run or any(outer.var in size.symbols for size in sizes_in(inner.after_run))):
        return outer

    def is_contiguous(size: Size) -> bool:
        along, across = size.coefficient(inner.var), size.coefficient(outer.var)
        return along is not None and outer.var not in along.symbols and across == along * inner.stop

    if not all(map(is_contiguous, sizes_in(inner.body))):
        return outer
    return replace(
        hooked,
        var=inner.var,
        stop=outer.stop * inner.stop,
        body=substitute(inner.body, {outer.var: ZERO}),
        divided=outer.divided,
        private=inner.private,
    )
