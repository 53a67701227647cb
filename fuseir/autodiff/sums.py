"""Adds up the cotangents that reach one value.

Slices that cover much of it become pads and concatenations, which fuse with their readers. Small ones are added
in place, so that a trip of a loop costs only what it touches.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fuseir.ir.core import Op, Trait, Value
from fuseir.ir.sizes import ZERO, Shape
from fuseir.ir.types import TensorType
from fuseir.ops.cotangents import Rearranged, Scattered, Sparse, Window, flip, replaced
from fuseir.ops.graph import Graph

# Each pad costs a pass over the whole tensor.
_MOST_SMALL_PADS = 4


def covers_most(part: Shape, whole: Shape) -> bool:
    """Whether a slice is taken to be about as large as its tensor."""
    share = 1.0
    for length, extent in zip(part, whole, strict=True):
        if length.constant is not None and extent.constant is not None:
            share *= length.constant / max(1, extent.constant)
        elif (extent - length).constant is None:
            return False
    return share > 0.5


@dataclass
class Sum:
    graph: Graph
    type: TensorType
    in_loop: bool
    dense: Value | None = None
    sparse: list[Sparse] = field(default_factory=list)

    def add(self, term: Value | Sparse) -> None:
        if isinstance(term, Value):
            self.dense = self.graph.apply("add", self.dense, term) if self.dense else term
        else:
            self.sparse.append(term)

    def total(self) -> Value:
        graph, shape = self.graph, self.type.shape
        windows = _joined(graph, [term for term in self.sparse if isinstance(term, Window)])
        in_place: list[Sparse] = [term for term in self.sparse if not isinstance(term, Window)]
        few = not self.in_loop and len(windows) <= _MOST_SMALL_PADS
        for window in windows:
            padded = (few or covers_most(graph.shape(window.part), shape)) and _as_pad(graph, window, shape)
            if padded:
                self.add(padded)
            else:
                in_place.append(window)
        total = self.dense or graph.full(shape, 0, self.type.dtype)
        for term in in_place:
            total = _add_in_place(graph, total, term)
        self.dense, self.sparse = total, []
        return total

    def pass_through(self, view: Op) -> list[Sparse]:
        """Take out the terms that can reach the operand of `view`, whose result this sums, and stay sparse."""
        sparse_vjp = view.definition.sparse_vjp
        if not (self.in_loop and sparse_vjp) or (self.dense and view.has(Trait.WINDOWED)):
            return []
        moved = [sparse_vjp(self.graph, view, term) for term in self.sparse]
        self.sparse = [term for term, new in zip(self.sparse, moved, strict=True) if new is None]
        return [term for term in moved if term]


def _add_in_place(graph: Graph, total: Value, term: Sparse) -> Value:
    if isinstance(term, Scattered):
        return graph.apply("scatter", total, term.values, *term.indices, combiner="add")
    if isinstance(term, Rearranged):
        view = term.view
        (seen,) = graph.emit(view.definition, [total], view.attrs)
        assert view.definition.vjp
        back: Value = view.definition.vjp(graph, view, _add_in_place(graph, seen, term.inner))[0]
        return back
    place = {"starts": term.starts, "steps": None if set(term.steps) <= {1} else term.steps}
    part = term.part
    if graph.scalar_constant(total) != 0:
        part = graph.apply("add", graph.apply("slice", total, sizes=graph.shape(part), **place), part)
    return graph.apply("update", total, part, **place)


def _as_pad(graph: Graph, window: Window, shape: Shape) -> Value | None:
    part, low = window.part, window.starts
    for axis, step in enumerate(window.steps):
        length = graph.shape(part)[axis]
        if step == -1:
            part, low = flip(graph, part, axis), replaced(low, axis, low[axis] - length + 1)
        elif step != 1 and length != 1:
            return None
    high = [extent - start - length for extent, start, length in zip(shape, low, graph.shape(part), strict=True)]
    # Only an empty slice may start outside its tensor.
    not_empty = all(graph.facts.proves(length - 1) for length in graph.shape(part))
    if not_empty or all(graph.facts.proves(width) for width in (*low, *high)):
        return graph.apply("pad", part, 0, low=low, high=high)
    return None


def _joined(graph: Graph, windows: Sequence[Window]) -> list[Window]:
    """Add the windows that have one place, and concatenate those that adjoin."""
    by_place: dict[tuple[Shape, Shape, tuple[int, ...]], Value] = {}
    for window in windows:
        place = (window.starts, graph.shape(window.part), window.steps)
        by_place[place] = graph.apply("add", by_place[place], window.part) if place in by_place else window.part
    joined = [Window(part, starts, steps) for (starts, _, steps), part in by_place.items()]
    for axis in range(len(joined[0].starts) if len(joined) > 1 else 0):
        joined = _joined_along(graph, joined, axis)
    return joined


def _joined_along(graph: Graph, windows: Sequence[Window], axis: int) -> list[Window]:
    def edge(window: Window, far: bool) -> object:
        shape = graph.shape(window.part)
        start = window.starts[axis] + (shape[axis] if far else ZERO)
        return replaced(window.starts, axis, start), replaced(shape, axis, ZERO), window.steps

    def can_join(window: Window) -> bool:
        return window.steps[axis] == 1

    ends = {edge(window, True) for window in windows if can_join(window)}
    by_start = {edge(window, False): window for window in windows if can_join(window)}
    left, joined = dict.fromkeys(windows), []
    for first in sorted(windows, key=lambda window: edge(window, False) in ends):
        run: list[Value] = []
        window: Window | None = first
        while window and window in left:
            del left[window]
            run.append(window.part)
            window = by_start.get(edge(window, True)) if can_join(window) else None
        if run:
            joined.append(Window(graph.apply("concatenate", *run, axis=axis), first.starts, first.steps))
    return joined
