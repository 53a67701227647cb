"""The second move of fusion: stages share loops, outermost first.

Sharing a loop is legal when the extents are equal, every element that one stage writes and another
touches belongs to one trip, and no dependence leaves the loop and comes back. It is worth doing for
a producer and its consumer, and for siblings that read the same elements.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fuseir.ir.sizes import Size, symbol
from fuseir.loop_ir.buffers import Buffer
from fuseir.passes.fusion.dependences import Dependences, Node
from fuseir.passes.fusion.schedule import Candidate
from fuseir.passes.fusion.stage import Access

T = TypeVar("T")
_SHARED = symbol("shared.")
# One huge loop would take LLVM quadratic time.
_MOST_MEMBERS = 256


@dataclass(eq=False)
class Group(Generic[T]):
    members: dict[Node[T], Candidate | None]  # each with the loop of its own that it shares
    first: int
    bits: int  # a bit for each member
    ancestors: int = 0  # the bits of all that must run earlier
    needs: set[Group[T]] = field(default_factory=set)
    touches: dict[Buffer, list[tuple[Node[T], Access]]] = field(default_factory=dict)
    merged_into: Group[T] | None = None

    def current(self) -> Group[T]:
        group = self
        while group.merged_into:
            group = group.merged_into
        return group

    def dependencies(self) -> list[Group[T]]:
        self.needs = {group.current() for group in self.needs} - {self}
        return sorted(self.needs, key=lambda group: group.first)

    def leader(self) -> tuple[Node[T], Candidate | None]:
        return next(iter(self.members.items()))


class Sharing(Generic[T]):
    """Groups nodes by the next loop that they share."""

    def __init__(self, nodes: Sequence[Node[T]], outermost: bool) -> None:
        self.outermost = outermost
        self.refusals: dict[tuple[Node[T], Node[T]], str] = {}
        self._place = {node: at for at, node in enumerate(nodes)}
        self._group: dict[Node[T], Group[T]] = {}
        self._groups: dict[Group[T], None] = {}
        self._dependences = Dependences[T](whole=outermost)
        for node in nodes:
            self._add(node)

    def groups(self) -> list[Group[T]]:
        """In an order that respects dependences, and is otherwise the program's. So are their members."""
        waiting = {group: len(group.dependencies()) for group in self._groups}
        users = defaultdict(list)
        for group in self._groups:
            group.members = dict(sorted(group.members.items(), key=lambda member: self._place[member[0]]))
            for dependency in group.needs:
                users[dependency].append(group)
        ready = [(group.first, group) for group, count in waiting.items() if not count]
        heapq.heapify(ready)
        ordered = []
        while ready:
            ordered.append(heapq.heappop(ready)[1])
            for user in users[ordered[-1]]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready, (user.first, user))
        assert len(ordered) == len(self._groups)
        return ordered

    def _add(self, node: Node[T]) -> None:
        earlier, siblings = self._dependences.add(node)
        candidates = node.schedule.candidates(self.outermost) if node.schedule and node.schedule.extents else []
        at = self._place[node]
        group = self._group[node] = Group({node: candidates[0] if candidates else None}, at, 1 << at)
        self._groups[group] = None
        for access in node.accesses:
            group.touches.setdefault(access.buffer, []).append((node, access))
        for other in earlier:
            dependency = self._group[other].current()
            group.needs.add(dependency)
            group.ancestors |= dependency.ancestors | dependency.bits
        latest_first = sorted(earlier, key=self._place.__getitem__, reverse=True)
        for other in [*latest_first, *siblings] if candidates else ():
            ours, theirs = group.current(), self._group[other].current()
            if ours is not theirs and (reason := self._try_merge(node, candidates, ours, theirs, other not in earlier)):
                self.refusals[other, node] = reason

    def _try_merge(
        self, node: Node[T], candidates: list[Candidate], ours: Group[T], theirs: Group[T], is_sibling: bool
    ) -> str | None:
        """Returns the reason if it does not merge them."""
        leader, loop = theirs.leader()
        if not loop or not leader.schedule or loop.var in leader.schedule.stage.ordered:
            return "it has to finish first"
        if len(ours.members) + len(theirs.members) > _MOST_MEMBERS:
            return "the kernel is already as large as can be compiled quickly"
        if any(
            c.ancestors & a.bits for a, b in ((ours, theirs), (theirs, ours)) for c in b.dependencies() if c is not a
        ):
            return "other work has to run between them"
        reason = "their loops run over different sizes or axes"
        before = ours.members[node]
        for candidate in candidates if len(ours.members) == 1 else [before]:
            assert candidate
            if self._matches(node, candidate, leader.schedule.extents[loop.var], loop):
                ours.members[node] = candidate
                if conflict := next(self._conflicts(ours, theirs), None):
                    reason = conflict
                elif not is_sibling or self._reads_in_step(ours, theirs):
                    self._merge(theirs, ours)
                    return None
        ours.members[node] = before
        return reason

    def _matches(self, node: Node[T], candidate: Candidate, extent: Size, loop: Candidate) -> bool:
        assert node.schedule
        stage, extents = node.schedule.stage, node.schedule.extents
        if bool(candidate.block) != bool(loop.block) or candidate.var in stage.ordered:
            return False
        # Reducing over the threads' loop takes a copy of the result for each chunk, so that must be small.
        if self.outermost and candidate.var in stage.reduced and len(extents.keys() - stage.reduced) > 1:
            return False
        return stage.facts.proves_equal(extents[candidate.var], extent)

    def _pairs(self, a: Group[T], b: Group[T]) -> Iterator[tuple[Node[T], Access, Node[T], Access]]:
        small, large = sorted((a, b), key=lambda group: len(group.touches))
        for buffer, touches in small.touches.items():
            for first in touches:
                for second in large.touches.get(buffer, ()):
                    yield *first, *second

    def _in_step(self, node: Node[T], access: Access, other: Node[T], other_access: Access) -> bool:
        """Whether some axis ties both accesses to the same trip of the shared loop."""
        ours, theirs = self._trip_axes(node, access), self._trip_axes(other, other_access)
        return any(theirs.get(axis) == at for axis, at in ours.items())

    def _trip_axes(self, node: Node[T], access: Access) -> dict[int, Size]:
        candidate = self._group[node].current().members[node]
        assert candidate and node.schedule
        moving = node.schedule.extents.keys()
        return {
            axis: at.substitute({candidate.var: _SHARED})
            for axis, at in enumerate(access.index_)
            if at.symbols & moving == {candidate.var}
            and at.symbols.isdisjoint(node.schedule.gathered)
            and (slope := at.coefficient(candidate.var)) is not None
            and slope.constant
        }

    def _conflicts(self, a: Group[T], b: Group[T]) -> Iterator[str]:
        for node, access, other, other_access in self._pairs(a, b):
            if (access.writes or other_access.writes) and not self._in_step(node, access, other, other_access):
                first, first_access = min((node, access), (other, other_access), key=lambda pair: self._place[pair[0]])
                assert first.schedule
                candidate = self._group[first].current().members[first]
                if not first_access.writes:
                    yield "it overwrites elements that other iterations still read"
                elif candidate and candidate.var in first.schedule.stage.reduced:
                    yield "the reduction has to finish before its result is read"
                else:
                    yield "it reads elements that other iterations compute"

    def _reads_in_step(self, a: Group[T], b: Group[T]) -> bool:
        return any(self._in_step(*pair) for pair in self._pairs(a, b))

    def _merge(self, kept: Group[T], gone: Group[T]) -> None:
        gone.merged_into = kept
        del self._groups[gone]
        bits = kept.bits | gone.bits
        ancestors = (kept.ancestors | gone.ancestors) & ~bits
        if len(gone.members) > 1 or ancestors != kept.ancestors:
            for group in self._groups:
                if group.ancestors & bits:
                    group.ancestors |= ancestors | bits
        kept.bits, kept.ancestors, kept.first = bits, ancestors, min(kept.first, gone.first)
        kept.members.update(gone.members)
        kept.needs |= gone.needs
        for buffer, touches in gone.touches.items():
            kept.touches.setdefault(buffer, []).extend(touches)
