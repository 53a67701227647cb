"""Marks the stores whose buffer the nest never reads back: they need not pass through the cache."""

from __future__ import annotations

from dataclasses import replace

from fuseir.ir.sizes import product, total
from fuseir.loop_ir.buffers import Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Store, walk


def stream_results(nest: Nest) -> Nest:
    accesses = [item for item in walk(nest.body) if isinstance(item, Load | Store)]
    read = {access.buffer for access in accesses if isinstance(access, Load) or access.combiner}
    streamed = {access.buffer for access in accesses if access.buffer.role is not Role.SCRATCH} - read

    def mark(item: Item) -> Item:
        if isinstance(item, Loop):
            return item.map_items(lambda items: list(map(mark, items)))
        return replace(item, streams=True) if isinstance(item, Store) and item.buffer in streamed else item

    size = total(product(span) * buffer.dtype.bytes for buffer, span in nest.written if buffer in streamed)
    return replace(nest, body=list(map(mark, nest.body)), streamed_bytes=size)
