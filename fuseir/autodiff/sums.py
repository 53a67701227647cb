"""Adds up the cotangents that reach one value.

Slices that cover much of it become pads and concatenations, which fuse with their readers. Small ones are added
in place, so that a trip of a loop costs only what it touches.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fuseir.autodiff.elementwise import elementwise_vjp
from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import ONE, ZERO, Shape
from fuseir.ir.types import TensorType
from fuseir.ops import elementwise, views
from fuseir.ops.cotangents import Scattered, Window, flip, inverse_permutation, replaced
from fuseir.ops.graph import Graph

# Each pad costs a pass over the whole tensor.
_MOST_SMALL_PADS = 4


@dataclass(frozen=True)
class Rearranged:
    """A sparse cotangent of `view`, a reshape or transpose, seen as a cotangent of the view's operand."""

    view: Op
    inner: Sparse


Sparse = Window | Scattered | Rearranged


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
        if not self.in_loop or (self.dense and view.definition is views.slice_):
            return []
        moved = [_through(self.graph, view, term) for term in self.sparse]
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


def _through(graph: Graph, view: Op, term: Sparse) -> Sparse | None:
    definition = view.definition
    if definition is elementwise.copy:
        return term
    if isinstance(term, Scattered) and definition is views.slice_:
        return _scattered_in_source(graph, view, term)
    if isinstance(term, Window):
        if definition in (elementwise.real, elementwise.imag):
            (part,) = elementwise_vjp(graph, view, term.part)
            assert isinstance(part, Value)
            return Window(part, term.starts, term.steps)
        if definition is views.slice_:
            steps = views.steps_of(view.attrs["steps"], len(term.steps))
            combined = tuple(outer * inner for outer, inner in zip(steps, term.steps, strict=True))
            return Window(term.part, views.window_position(view, term.starts), combined)
        if definition is views.transpose:
            back = inverse_permutation(view.attrs["axes"])
            starts, steps = tuple(term.starts[at] for at in back), tuple(term.steps[at] for at in back)
            return Window(graph.transpose(term.part, back), starts, steps)
        if definition is views.reshape and (moved := _without_unit_axes(graph, view, term)):
            return moved
    return Rearranged(view, term) if definition in (views.reshape, views.transpose) else None


def _scattered_in_source(graph: Graph, view: Op, term: Scattered) -> Scattered | None:
    """The same elements in the operand of a slice, if it cuts only the indexed axes."""
    source, starts, sizes = graph.shape(view.operands[0]), view.attrs["starts"], view.attrs["sizes"]
    steps, count = views.steps_of(view.attrs["steps"], len(source)), len(term.indices)
    if not views.is_whole(source[count:], starts[count:], sizes[count:], steps[count:]):
        return None
    indices = []
    for index, start, length, step in zip(term.indices, starts, sizes, steps, strict=False):
        clamped = graph.term(index).op("minimum", graph.term(graph.size(length - 1))).op("maximum", 0)
        indices.append((clamped * step + graph.term(graph.size(start))).value)
    return Scattered(term.values, tuple(indices))


def _without_unit_axes(graph: Graph, view: Op, window: Window) -> Window | None:
    """The window in the operand of a reshape that only adds and drops axes of length 1."""
    source, result, lengths = graph.shape(view.operands[0]), graph.shape(view.result), graph.shape(window.part)
    kept = [axis for axis, extent in enumerate(result) if extent != 1]
    if [result[axis] for axis in kept] != [extent for extent in source if extent != 1]:
        return None
    if any(extent == 1 and length != 1 for extent, length in zip(result, lengths, strict=True)):
        return None
    axes = iter((window.starts[axis], lengths[axis], window.steps[axis]) for axis in kept)
    spans = [(ZERO, ONE, 1) if extent == 1 else next(axes) for extent in source]
    part = graph.reshape(window.part, [length for _, length, _ in spans])
    return Window(part, tuple(start for start, _, _ in spans), tuple(step for _, _, step in spans))
