"""Marks the stores whose buffer the nest never reads back: they need not pass through the cache."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial

from fuseir.ir.sizes import ONE, Size, minimum, product, total
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Item, Kernel, Load, Loop, Nest, Program, Step, Store, walk, walk_steps
from fuseir.loop_ir.steps import stored_by

_VECTOR_BYTES = 32


def stream_results(nest: Nest) -> Nest:
    accesses = [item for item in walk(nest.body) if isinstance(item, Load | Store)]
    read = {access.buffer for access in accesses if isinstance(access, Load) or access.combiner}
    streamed = (
        {access.buffer for access in accesses if access.buffer.role is not Role.SCRATCH} - read - _overwritten(nest)
    )

    def mark(item: Item) -> Item:
        if isinstance(item, Loop):
            return item.map_items(lambda items: list(map(mark, items)))
        return replace(item, streams=True) if isinstance(item, Store) and item.buffer in streamed else item

    has_rows = any(isinstance(item, Loop) and not item.is_innermost for item in nest.body)
    size = total(
        product(span) * buffer.dtype.bytes * (_are_rows_aligned(buffer) if has_rows else 1)
        for buffer, span in nest.written
        if buffer in streamed
    )
    # A nest that reads little leaves the whole cache to its results, so only larger ones stream.
    rank = max((buffer.type.rank for buffer in streamed), default=0)
    reads_little = all(buffer.role is Role.SCRATCH or buffer.type.rank < rank for buffer in read)
    return replace(nest, body=list(map(mark, nest.body)), streamed_bytes=size // 3 if reads_little else size)


def cache_rewritten_results(program: Program) -> Program:
    """What a later step writes again has to come back from memory first, so only a much larger result streams."""
    steps: list[Step] = []
    later: set[Buffer] = set()
    for step in reversed(program.steps):
        steps.append(step.map_nests(partial(_with_less_streaming, later)) if isinstance(step, Kernel) else step)
        later |= stored_by(walk_steps([step]))
    return replace(program, steps=steps[::-1])


def _with_less_streaming(rewritten: set[Buffer], nest: Nest) -> Nest:
    is_rewritten = any(buffer in rewritten for buffer, _ in nest.written)
    return replace(nest, streamed_bytes=nest.streamed_bytes // 4) if is_rewritten else nest


def _are_rows_aligned(buffer: Buffer) -> Size:
    """1 or 0. Only a row that starts on a whole vector can stream, and a mix of both kinds is slower than neither."""
    if buffer.type.rank < 2 or (row := buffer.type.shape[buffer.settle()[-1]]).constant is not None:
        return ONE
    return 1 - minimum(1, row * buffer.dtype.bytes % _VECTOR_BYTES)


def _overwritten(nest: Nest) -> set[Buffer]:
    """A plain store to a cache line that is being streamed costs a trip to memory."""
    counts = Counter(buffer for buffer, _ in nest.written)
    wholes = {buffer for buffer, span in nest.written if counts[buffer] > 1 and product(span) == buffer.type.count}
    bodies = [item.body for item in walk(nest.body) if isinstance(item, Loop)] if wholes else []
    return {buffer for buffer in wholes if not _is_written_once(buffer, bodies)}


def _is_written_once(buffer: Buffer, bodies: list[list[Item]]) -> bool:
    """Whether unrolling has left the stores side by side in one loop, with the dead ones gone."""
    offsets = ([each.offset for each in body if isinstance(each, Store) and each.buffer is buffer] for body in bodies)
    groups = list(filter(None, offsets))
    return len(groups) == 1 and all((offset - groups[0][0]).constant for offset in groups[0][1:])
