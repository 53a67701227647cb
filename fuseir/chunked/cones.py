"""All the work behind some windows, back to the values that are read from elsewhere.

A pass from the last op to the first finds the windows of each value that its readers need, and merges
those that nearly coincide: that is where halos come from. A pass forwards then builds them.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Mapping, Sequence

from fuseir.chunked.blocks import Interval, Part, RigidError, Window, lengths, whole
from fuseir.chunked.layouts import Layouts
from fuseir.errors import Location
from fuseir.ir.core import Op, Value
from fuseir.ir.sizes import maximum, minimum
from fuseir.ops.graph import Graph

# Windows that lie further apart than this are computed each on its own.
_WIDEST_HALO = 64

# (op, a result, a window of it) -> the part that makes it, and the windows that the part gives.
Rule = Callable[[Op, Value, Window], tuple[Part, Sequence[tuple[Value, Window]]]]


class Cone:
    def __init__(
        self,
        tips: Sequence[Part],
        places: Mapping[Value, tuple[int, Op]],
        is_read: Callable[[Value], bool],
        rule: Rule,
        layouts: Layouts,
        effects: Sequence[tuple[int, Op, Part]] = (),
    ) -> None:
        """`places` gives each computed value's op and that op's position. `effects` are built whatever is needed."""
        self.tips, self.layouts, self._places, self._is_read = tips, layouts, places, is_read
        self.windows: dict[Value, list[Window]] = {}
        self._pending: list[tuple[int, int, Value]] = []
        self._steps: list[tuple[int, Op, Part, Sequence[tuple[Value, Window]]]] = [(*each, ()) for each in effects]
        for part in (*tips, *(part for _, _, part in effects)):
            self._demand(part)
        self.made: set[tuple[Value, Window]] = set()
        while self._pending:
            value = heapq.heappop(self._pending)[-1]
            place, op = places[value]
            for window in self.windows[value]:
                if not any(
                    each is value and _contains(have, window)
                    for each, have in self.made
                    if op.regions or len(op.results) > 1
                ):
                    part, given = rule(op, value, window)
                    self._steps.append((place, op, part, given))
                    self.made.update(given)
                    self._demand(part)

    @property
    def reads(self) -> list[tuple[Value, Window]]:
        return [(value, window) for value, each in self.windows.items() if self._reads(value) for window in each]

    def _reads(self, value: Value) -> bool:
        return value not in self._places or self._is_read(value)

    def _demand(self, part: Part) -> None:
        for value, asked in part.needs:
            if value not in self.windows and not self._reads(value):
                heapq.heappush(self._pending, (-self._places[value][0], len(self.windows), value))
            window, windows = self._essential(value, asked), self.windows.setdefault(value, [])
            at = next((at for at, other in enumerate(windows) if _are_near(other, window)), len(windows))
            windows[at : at + 1] = [_hull(window, *windows[at : at + 1])]

    def _essential(self, value: Value, window: Window) -> Window:
        """Only one element of a window on an axis of length 1 lies inside it, so any may be a copy of that."""
        return tuple(
            full if self.layouts.number(full.length) == 1 else asked
            for asked, full in zip(window, whole(value.shape), strict=True)
        )

    def build(self, graph: Graph, reads: Mapping[tuple[Value, Window], Value]) -> list[Sequence[Value]]:
        """The results of each tip."""
        built: dict[Value, dict[Window, Value]] = {}
        for (value, window), local in reads.items():
            built.setdefault(value, {})[window] = local

        def run(part: Part, location: Location | None) -> Sequence[Value]:
            graph.location = location
            return part.build(graph, [self._crop(graph, value, window, built[value]) for value, window in part.needs])

        for _, op, part, given in sorted(self._steps, key=lambda step: step[0]):
            for (value, window), local in zip(given, run(part, op.location), strict=True):
                built.setdefault(value, {})[window] = fitted(graph, local, window)
        return [run(tip, tip.location) for tip in self.tips]

    def _crop(self, graph: Graph, value: Value, asked: Window, built: Mapping[Window, Value]) -> Value:
        window = self._essential(value, asked)
        have = window if window in built else next((each for each in built if _contains(each, window)), None)
        if have is None:
            raise RigidError(value)
        starts = [inner.start - outer.start for inner, outer in zip(window, have, strict=True)]
        local = graph.apply("slice", built[have], starts=starts, sizes=lengths(window))
        if window == asked:
            return local
        single = [a.length if a == b else 1 for a, b in zip(window, asked, strict=True)]
        return graph.broadcast(graph.reshape(local, single), lengths(asked))


def fitted(graph: Graph, value: Value, window: Window) -> Value:
    """The same elements, with extents that are written as the window's are."""
    return graph.reshape(value, lengths(window))


def _gaps(a: Window, b: Window) -> list[tuple[int | None, int | None]]:
    return [((y.start - x.start).constant, (x.end - y.end).constant) for x, y in zip(a, b, strict=True)]


def _are_near(a: Window, b: Window) -> bool:
    return all(gap is not None and abs(gap) <= _WIDEST_HALO for pair in _gaps(a, b) for gap in pair)


def _contains(outer: Window, inner: Window) -> bool:
    return all(gap is not None and gap >= 0 for pair in _gaps(outer, inner) for gap in pair)


def _hull(window: Window, other: Window | None = None) -> Window:
    ends = [(minimum(a.start, b.start), maximum(a.end, b.end)) for a, b in zip(window, other or window, strict=True)]
    return tuple(Interval(start, end - start) for start, end in ends)
