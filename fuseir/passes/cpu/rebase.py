"""Moves a nest's offsets and lengths out to the host, so that nests which differ only in those share their code."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from fuseir.ir.sizes import Size, symbol
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Item, Kernel, Load, Loop, Nest, Store, symbols_bound_in, walk

_SMALL_BATCH = 4


def rebase(kernel: Kernel) -> Kernel:
    return replace(kernel, batch=list(map(_rebase, kernel.batch))) if len(kernel.batch) > _SMALL_BATCH else kernel


def _rebase(nest: Nest) -> Nest:
    bound = symbols_bound_in(nest.items)
    given = dict(nest.given)

    def start_of(access: Load | Store) -> Size:
        return access.offset.substitute(dict.fromkeys(bound, 0))

    def named(size: Size) -> Size:
        given[name := f"given.{len(given)}"] = size
        return symbol(name)

    starts: dict[Buffer, set[Size]] = defaultdict(set)
    for item in walk(nest.body):
        if isinstance(item, Load | Store) and item.buffer.role is not Role.SCRATCH and item.buffer not in nest.partials:
            starts[item.buffer].add(start_of(item))
    # Accesses at several places keep their distances, which interleaving relies on.
    shifts = {buffer: named(start) - start for buffer, (start, *others) in starts.items() if not others and start != 0}

    def move(items: list[Item]) -> list[Item]:
        result: list[Item] = []
        for item in items:
            if isinstance(item, Loop):
                is_given = item.stop.symbols and item.stop.symbols.isdisjoint(bound) and not item.stop.name
                item = replace(item.map_items(move), stop=named(item.stop) if is_given else item.stop)
            elif isinstance(item, Load | Store) and item.buffer in shifts:
                item = replace(item, offset=item.offset + shifts[item.buffer])
            result.append(item)
        return result

    return replace(nest, body=move(nest.body), given=given)
