"""How a tensor is cut into blocks, and the windows through which one task sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from fuseir.errors import Location, UnsupportedError
from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import ONE, ZERO, Shape, Size, symbol
from fuseir.ops.graph import Graph


@dataclass(frozen=True)
class Split:
    """An axis in two or more blocks, none of them empty."""

    bounds: tuple[int, ...]  # from 0 to the extent
    unit: Size = ONE  # divides every bound, so that a reshape can cancel it

    @staticmethod
    def at(cuts: Iterable[int], extent: int, unit: Size = ONE) -> Split | None:
        inner = sorted({cut for cut in cuts if 0 < cut < extent})
        return Split((0, *inner, extent), unit) if inner else None

    @cached_property
    def chunks(self) -> tuple[int, ...]:
        return tuple(end - start for start, end in pairwise(self.bounds))

    @cached_property
    def largest(self) -> int:
        return max(self.chunks)


Layout = tuple[Split | None, ...]
Grid = tuple[Split, ...]  # there is one task for each combination of blocks


class Interval(NamedTuple):
    """Part of an axis. It may reach past either end, and the elements there are unspecified.

    So a halo needs no clamping, and the first block runs the same code as any other.
    """

    start: Size
    length: Size

    @property
    def end(self) -> Size:
        return self.start + self.length


Window = tuple[Interval, ...]


@dataclass(frozen=True)
class Part:
    """Part of an op's work: the windows that it reads, and the ops that make its results from those."""

    needs: Sequence[tuple[Value, Window]]
    build: Callable[[Graph, list[Value]], Sequence[Value]]
    location: Location | None = None


class RigidError(Exception):
    """The value cannot be computed on this window alone. It has to be stored, and the window read from there."""

    def __init__(self, value: Value) -> None:
        self.value = value


def whole(shape: Shape) -> Window:
    return tuple(Interval(ZERO, extent) for extent in shape)


def lengths(window: Window) -> Shape:
    return tuple(interval.length for interval in window)


def grid_of(layout: Layout) -> Grid:
    return tuple(split for split in layout if split)


def block_symbols(axis: int) -> tuple[str, str]:
    """The names of a block's start and length on this axis of the grid, in units. No dim starts with `_`."""
    return f"_start{axis}", f"_length{axis}"


def grid_axes(layout: Layout, grid: Grid | None = None) -> tuple[int | None, ...]:
    """For each axis of a tensor, the axis of the grid that it is cut along. The default is its own grid."""
    own = iter(range(len(layout)))
    return tuple(None if not split else next(own) if grid is None else grid.index(split) for split in layout)


def block_window(shape: Shape, layout: Layout, grid: Grid | None = None) -> Window:
    return tuple(
        Interval(*(symbol(name) * split.unit for name in block_symbols(axis)))
        if split and axis is not None
        else Interval(ZERO, extent)
        for extent, split, axis in zip(shape, layout, grid_axes(layout, grid), strict=True)
    )


def positions(graph: Graph, window: Window, axis: int) -> Value:
    """Each element's position in the whole axis, in a shape that broadcasts to the window's."""
    return graph.apply("add", graph.iota(lengths(window), axis), graph.size(window[axis].start))


def refusal(op: Op, reason: str) -> UnsupportedError:
    help = "rechunk so that this axis is one chunk, or leave the step to Dask"
    return UnsupportedError(f"cannot partition {op.attrs.get('name', op.name)}: {reason}", op.location, help)
