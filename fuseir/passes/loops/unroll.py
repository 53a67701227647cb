"""Turns loops of literal length into straight-line statements."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from fuseir.ir.facts import Facts
from fuseir.loop_ir.buffers import Buffer
from fuseir.loop_ir.nodes import Item, Loop, Statement, cost_of, substitute
from fuseir.passes.loops.straight_line import forward_stores, resolve, with_fresh_names


def unrolled(items: list[Item], private: Collection[Buffer]) -> list[Item]:
    """What passes through the `private` buffers stays in registers where it can."""
    statements = resolve(with_fresh_names(_repeated(items)), Facts())
    return forward_stores([item for item in statements if isinstance(item, Statement)], private)


def unrolled_cost(items: list[Item]) -> int:
    return sum(
        (item.trips or 0) * unrolled_cost(item.body) if isinstance(item, Loop) else cost_of([item]) for item in items
    )


def _repeated(items: list[Item]) -> Iterator[Statement]:
    for item in items:
        if isinstance(item, Statement):
            yield item
            continue
        for trip in range(item.trips or 0):
            yield from _repeated(substitute(item.body, {item.var: item.start + trip}))
