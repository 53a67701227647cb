"""Places the dataflow graph in layers, box by box, with a lane for each edge that passes a layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from fuseir.report.dataflow import Box, Node

LONGEST_LABEL = 28
_CHARACTER, _DETAIL_CHARACTER, _NODE_HEIGHT = 7.3, 6.1, 34
_GAP, _LAYER_GAP, _MARGIN, _TITLE = 10, 22, 12, 24

Item = Node | Box
Point = tuple[float, float]


@dataclass(eq=False)
class Rect:
    width: float = 0
    height: float = 0
    x: float = 0  # of its centre
    y: float = 0  # of its top


@dataclass
class _Level:
    """The inside of one box."""

    layer: dict[Item, int] = field(default_factory=dict)
    depth: int = 0
    heights: list[float] = field(default_factory=list)
    lanes: dict[tuple[Node, int], Rect] = field(default_factory=dict)  # by the edge's source and the layer


class Layout:
    def __init__(self, graph: Box) -> None:
        self.rects: dict[Item, Rect] = {}
        self._paths: dict[Node, list[Item]] = {}
        self._levels: dict[Item, _Level] = {}
        self._readers: dict[Node, list[Node]] = defaultdict(list)
        for node in graph.nodes():
            for source in node.inputs:
                self._readers[source].append(node)
        self._arrange(graph, [graph])
        self.rects[graph].x = self.rects[graph].width / 2
        self._anchor(graph)

    def route(self, source: Node, reader: Node) -> Iterator[tuple[Point, Point]]:
        """The vertical runs of an edge, from top to bottom. Curves join them."""
        out, into = self._paths[source], self._paths[reader]
        shared = next(at for at, (a, b) in enumerate(zip(out, into, strict=False)) if a is not b) - 1
        start, end = self.rects[source], self.rects[reader]
        x, y = start.x, start.y + start.height
        for at in reversed(range(shared, len(out) - 1)):
            # Go straight down to the end of the layer, past any taller neighbour.
            level, item = self._levels[out[at]], out[at + 1]
            runs = [((x, y), (x, self.rects[item].y + level.heights[level.layer[item]]))]
            runs += self._runs(out[at], source, item, into[at + 1] if at == shared else None)
            yield from runs
            x, y = runs[-1][1]
        for at in range(shared + 1, len(into) - 1):
            yield from self._runs(into[at], source, None, into[at + 1])
        # Edges arrive side by side, each on the side that it comes from.
        order = sorted(reader.inputs, key=lambda each: self.rects[each].x).index(source)
        x = end.x + (order - (len(reader.inputs) - 1) / 2) * min(12, end.width / len(reader.inputs))
        yield (x, end.y - 5), (x, end.y)

    def _runs(self, box: Item, source: Node, after: Item | None, before: Item | None) -> Iterator[tuple[Point, Point]]:
        level = self._levels[box]
        for layer in range(level.layer[after] + 1 if after else 0, level.layer[before] if before else level.depth):
            lane = level.lanes[source, layer]
            yield (lane.x, lane.y), (lane.x, lane.y + lane.height)

    def _arrange(self, box: Box, path: list[Item]) -> None:
        owner: dict[Node, Item] = {}
        for item in box.items:
            if isinstance(item, Box):
                self._arrange(item, [*path, item])
                owner.update(dict.fromkeys(item.nodes(), item))
            else:
                text = max(_CHARACTER * min(len(item.label), LONGEST_LABEL), _DETAIL_CHARACTER * len(item.detail))
                self.rects[item], self._paths[item], owner[item] = Rect(text + 18, _NODE_HEIGHT), [*path, item], item
        level = self._levels[box] = _layers(box, owner)
        rows: list[list[Rect]] = [[] for _ in range(level.depth)]
        for item in box.items:
            rows[level.layer[item]].append(self.rects[item])
        links = self._add_lanes(level, owner, rows)
        _order(rows, links)
        self.rects[box] = _frame(rows, level, _CHARACTER * len(box.label))

    def _add_lanes(self, level: _Level, owner: Mapping[Node, Item], rows: list[list[Rect]]) -> list[tuple[Rect, Rect]]:
        """Edges from one source share their lanes. Gives the pairs in adjacent layers that are joined."""
        links = []
        for source in dict.fromkeys([*(each for node in owner for each in node.inputs), *owner]):
            parent = owner.get(source)
            targets = dict.fromkeys(
                owner[each] for each in self._readers[source] if owner.get(each, parent) is not parent
            )
            leaves = parent is not None and any(each not in owner for each in self._readers[source])
            first = level.layer[parent] if parent else -1
            last = level.depth if leaves else max((level.layer[each] for each in targets), default=0)
            above = {first: self.rects[parent]} if parent else {}
            for layer in range(first + 1, last):
                above[layer] = level.lanes[source, layer] = Rect()
                rows[layer].append(above[layer])
                if layer - 1 in above:
                    links.append((above[layer - 1], above[layer]))
            links += [(above[at], self.rects[each]) for each in targets if (at := level.layer[each] - 1) in above]
        return links

    def _anchor(self, box: Box) -> None:
        """Turn places within the box into places on the page."""
        frame = self.rects[box]
        for rect in (*(self.rects[item] for item in box.items), *self._levels[box].lanes.values()):
            rect.x, rect.y = rect.x + frame.x - frame.width / 2, rect.y + frame.y
        for item in box.items:
            if isinstance(item, Box):
                self._anchor(item)


def _layers(box: Box, owner: Mapping[Node, Item]) -> _Level:
    above: dict[Item, set[Item]] = {item: set() for item in box.items}
    for node, item in owner.items():
        above[item].update(owner[source] for source in node.inputs if owner.get(source, item) is not item)
    layer: dict[Item, int] = {}
    for item in box.items:
        layer[item] = max((layer[each] + 1 for each in above[item]), default=0)
    # An item with no more edges in than out sinks to just above its first reader, which shortens the edges.
    readers: dict[Item, list[int]] = defaultdict(list)
    for item in reversed(box.items):
        if readers[item] and len(above[item]) <= len(readers[item]):
            layer[item] = min(readers[item]) - 1
        for each in above[item]:
            readers[each].append(layer[item])
    return _Level(layer, max(layer.values(), default=-1) + 1)


def _order(rows: list[list[Rect]], links: Sequence[tuple[Rect, Rect]]) -> None:
    """Sweep down and up, moving each rectangle towards its neighbours in the row before."""
    above: dict[Rect, list[Rect]] = defaultdict(list)
    below: dict[Rect, list[Rect]] = defaultdict(list)
    for upper, lower in links:
        above[lower].append(upper)
        below[upper].append(lower)
    for sweep, neighbours in [(rows, above), (rows[::-1], below)] * 2 + [(rows, above)]:
        for row in sweep:
            for rect in row:
                if neighbours[rect]:
                    rect.x = fmean(each.x for each in neighbours[rect])
            row.sort(key=lambda rect: rect.x)
            _separate(row)


def _separate(row: Sequence[Rect]) -> None:
    """Remove overlaps with the least movement: rectangles that collide move as one block."""
    offsets, offset = [], 0.0
    for rect in row:
        offsets.append(offset + rect.width / 2)
        offset += rect.width + _GAP
    blocks: list[tuple[float, int]] = []  # the total of the shifts that the members want, and their count
    for rect, offset in zip(row, offsets, strict=True):
        total, members = rect.x - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / members:
            previous = blocks.pop()
            total, members = total + previous[0], members + previous[1]
        blocks.append((total, members))
    shifts = (total / members for total, members in blocks for _ in range(members))
    for rect, offset, shift in zip(row, offsets, shifts, strict=True):
        rect.x = offset + shift


def _frame(rows: Sequence[Sequence[Rect]], level: _Level, title_width: float) -> Rect:
    rects, lanes = [rect for row in rows for rect in row], set(level.lanes.values())
    left = min((rect.x - rect.width / 2 for rect in rects), default=0)
    right = max((rect.x + rect.width / 2 for rect in rects), default=0)
    y = _TITLE + _MARGIN / 2
    for row in rows:
        height = max((rect.height for rect in row), default=0)
        for rect in row:
            rect.x, rect.y = rect.x - left + _MARGIN, y
            if rect in lanes:
                rect.height = height
        level.heights.append(height)
        y += height + _LAYER_GAP
    return Rect(max(right - left, title_width) + 2 * _MARGIN, y - _LAYER_GAP + _MARGIN if rows else y)
