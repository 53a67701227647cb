"""Joins neighbouring loops over one range, such as those that set up and finish rows of accumulators."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import symbol
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Store, substitute


def merge_neighbours(nest: Nest) -> Nest:
    return nest.map_items(_merge_all)


def _merge_all(items: list[Item]) -> list[Item]:
    result: list[Item] = []
    for item in items:
        if isinstance(item, Loop):
            item = item.map_items(_merge_all)
            if result and isinstance(result[-1], Loop) and (merged := _merged(result[-1], item)):
                result[-1] = merged
                continue
        result.append(item)
    return result


def _merged(first: Loop, second: Loop) -> Loop | None:
    is_plain = all(
        loop.is_innermost and not (loop.ordered or loop.divided or loop.before_run) for loop in (first, second)
    )
    if not is_plain or (first.start, first.stop) != (second.start, second.stop):
        return None
    body = [*first.body, *substitute(second.body, {second.var: symbol(first.var)})]
    accesses = [item for item in body if isinstance(item, Load | Store)]
    written = {item.buffer: item.offset for item in accesses if isinstance(item, Store)}
    # Each trip must keep to one element of its own in whatever is written.
    if all(at.coefficient(first.var) == 1 for at in written.values()) and all(
        item.offset == written[item.buffer] for item in accesses if item.buffer in written
    ):
        return replace(first, body=body, private=first.private + second.private)
    return None
