"""Which earlier work each piece of work has to follow."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fuseir.loop_ir.buffers import Buffer
from fuseir.passes.fusion.schedule import Schedule
from fuseir.passes.fusion.stage import Access

T = TypeVar("T")
_MOST_SIBLINGS = 4


@dataclass(eq=False)
class Node(Generic[T]):
    """Work in program order. One without a schedule, or with no loop left, shares nothing."""

    work: T
    accesses: list[Access]
    schedule: Schedule | None = None


@dataclass
class _History(Generic[T]):
    writers: list[Node[T]] = field(default_factory=list)  # of slices that follow each other along `axes`
    axes: list[int] = field(default_factory=list)
    before_writers: list[Node[T]] = field(default_factory=list)
    readers: list[Node[T]] = field(default_factory=list)


class Dependences(Generic[T]):
    """`whole` says that the nodes are whole stages, with none of their loops placed yet."""

    def __init__(self, whole: bool) -> None:
        self._whole = whole
        self._history: dict[Buffer, _History[T]] = defaultdict(_History)

    def add(self, node: Node[T]) -> tuple[set[Node[T]], list[Node[T]]]:
        """The nodes that this one must follow, and a few others that touch the same buffers."""
        earlier: set[Node[T]] = set()
        siblings: list[Node[T]] = []
        for buffer in dict.fromkeys(access.buffer for access in node.accesses if not access.writes):
            history = self._history[buffer]
            earlier.update(history.writers)
            siblings += history.readers[-_MOST_SIBLINGS:] if buffer.type.rank else []
            history.readers.append(node)
        for buffer in dict.fromkeys(access.buffer for access in node.accesses if access.writes):
            history = self._history[buffer]
            if not buffer.is_scalar and (axes := self._continues(history, node)):
                siblings.append(history.writers[-1])
                history.writers.append(node)
                history.axes = axes
            else:
                before = [other for other in (*history.writers, *history.readers) if other is not node]
                history = self._history[buffer] = _History([node], list(range(buffer.type.rank)), before)
            earlier.update(history.before_writers)
        return earlier, siblings

    def _continues(self, history: _History[T], node: Node[T]) -> list[int]:
        """The axes along which the node's slice lies past those of all the writers, if nothing has read them."""
        last = history.writers[-1].schedule if history.writers else None
        if not (self._whole and last and node.schedule) or history.readers:
            return []
        pairs = {axis: (last.written[axis], node.schedule.written[axis]) for axis in history.axes}
        return [axis for axis, (a, b) in pairs.items() if a and b and node.schedule.stage.facts.proves(b[0] - a[1])]
