"""Asks for the next row while this one is worked on, where the hardware would not.

The hardware follows one unbroken stream. It loses track when rows lie apart, and it idles
while a row that it has delivered is read a second time.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from fuseir.ir.sizes import Size, maximum, minimum, product
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import Item, Load, Loop, Nest, Prefetch, Store, cost_of
from fuseir.passes.cpu.tuning import CACHED_BYTES

# More than this would be evicted before its turn.
_MOST_BYTES_AHEAD = 128 * 1024
_MOST_STREAMS = 8
_ROWS_AT_ONCE = 4  # a sum down so many rows keeps memory busy, and a prefetch would only compete with its loads


class _Read(NamedTuple):
    path: tuple[Loop, ...]
    offset: Size


def add_prefetches(nest: Nest) -> Nest:
    added: dict[tuple[Loop, ...], list[Item]] = defaultdict(list)
    for buffer, read, depth in _reads_to_prefetch(nest.body):
        added[read.path] += _prefetch(buffer, read, depth)

    def visit(item: Item, around: tuple[Loop, ...]) -> Item:
        if not isinstance(item, Loop):
            return item
        path = (*around, item)
        return replace(item, body=[*(visit(each, path) for each in item.body), *added.get(path, ())])

    return replace(nest, body=[visit(item, ()) for item in nest.body]) if added else nest


def _reads_to_prefetch(items: list[Item]) -> Iterator[tuple[Buffer, _Read, int]]:
    """Each with the depth of the loop whose next trip it should look at."""
    reads: dict[Buffer, list[_Read]] = defaultdict(list)
    for path in _vector_loops(items, ()):
        loads = {(each.buffer, each.offset): None for each in path[-1].body if isinstance(each, Load) and not each.when}
        for buffer, offset in list(loads)[:_MOST_STREAMS]:
            if buffer.role is not Role.SCRATCH and offset.coefficient(path[-1].var) == 1 and len(path) > 1:
                reads[buffer].append(_Read(path, offset))
    for buffer, passes in reads.items():
        apart = [read for read in passes if _has_gaps(read)]
        if len(apart) >= _ROWS_AT_ONCE and all(map(_only_accumulates, apart)):
            continue
        for read in apart:
            yield buffer, read, len(read.path) - 2
        levels = zip(*(read.path for read in passes), strict=False)
        shared = len(list(takewhile(lambda loops: len(set(loops)) == 1, levels)))
        if len(passes) > 1 and shared and not apart and len({read.path[-1].var for read in passes}) > 1:
            yield buffer, max(passes, key=lambda read: cost_of(read.path[-1].body)), shared - 1


def _vector_loops(items: list[Item], path: tuple[Loop, ...]) -> Iterator[tuple[Loop, ...]]:
    for loop in (item for item in items if isinstance(item, Loop)):
        yield from [(*path, loop)] if loop.widths[0] > 1 else _vector_loops(loop.body, (*path, loop))


def _only_accumulates(read: _Read) -> bool:
    return all(item.combiner for item in read.path[-1].body if isinstance(item, Store))


def _has_gaps(read: _Read) -> bool:
    """A stencil's rows, a few elements short, leave no gap that matters."""
    *_, outer, inner = read.path
    stride = read.offset.coefficient(outer.var)
    return (
        stride is not None
        and stride != 0
        and not 0 <= ((stride - inner.stop).constant or (stride != inner.stop) * 99) < 16
    )


def _prefetch(buffer: Buffer, read: _Read, depth: int) -> list[Prefetch]:
    """What the same place will read on the next trip of the loop at `depth`."""
    stride, inside = read.offset.coefficient(read.path[depth].var), read.path[depth + 1 :]
    if stride is None or stride == 0:
        return []
    ahead = product(loop.stop for loop in inside if loop.var in read.offset.symbols) * buffer.dtype.bytes
    pays = minimum(1, maximum(0, minimum(_MOST_BYTES_AHEAD - ahead, buffer.type.bytes - CACHED_BYTES)))  # 0 or 1
    if pays == 0 or not pays.symbols.isdisjoint(loop.var for loop in inside):
        return []
    return [Prefetch(buffer, read.offset + stride * pays)]
