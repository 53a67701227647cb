"""Places the stages of one group in a tree of loops, by sharing at each depth in turn."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import methodcaller

from fuseir.ir.sizes import Size, ceil_div, minimum, product, symbol
from fuseir.loop_ir.estimates import estimate
from fuseir.passes.fusion.dependences import Node
from fuseir.passes.fusion.schedule import Candidate, Schedule
from fuseir.passes.fusion.share import Group, Sharing
from fuseir.passes.fusion.stage import Access, Stage


@dataclass(eq=False)
class Branch:
    var: str
    extent: Size
    capacity: Size  # the most that the extent can be; it mentions no loop variable
    children: list[Branch | Stage]
    widths: dict[str, Size] = field(default_factory=dict)  # at the root: the symbols for the widths of blocks
    ordered: bool = False  # whatever its stages say

    def stages(self) -> list[Stage]:
        return [
            stage for child in self.children for stage in (child.stages() if isinstance(child, Branch) else [child])
        ]

    def paths(self) -> dict[Stage, list[Branch]]:
        """The loops around each stage, from this one inward."""
        found: dict[Stage, list[Branch]] = {}
        for child in self.children:
            inner = child.paths() if isinstance(child, Branch) else {child: []}
            found |= {stage: [self, *path] for stage, path in inner.items()}
        return found


class Contraction(Branch):
    """The loops of a matrix product, one inside the other: any stack, then rows, columns and terms."""


def build_tree(group: Group[Stage]) -> Branch:
    """Rewrites the stages in the variables of the loops that they end up in."""
    builder = _TreeBuilder()
    root = builder.branch(group, outermost=True)
    root.widths = builder.widths
    for stage, renaming in builder.renamings.items():
        stage.body = [statement.map_sizes(methodcaller("substitute", renaming)) for statement in stage.body]
    return root


class _TreeBuilder:
    def __init__(self) -> None:
        self.renamings: dict[Stage, dict[str, Size]] = {}
        self.capacities: dict[str, Size] = {}
        self.widths: dict[str, Size] = {}

    def branch(self, group: Group[Stage], outermost: bool) -> Branch:
        members = [(node, node.schedule, own) for node, own in group.members.items() if node.schedule and own]
        _, leader, loop = members[0]
        var, extent = loop.var, leader.extents[loop.var]
        if loop.block:
            width = _block_width(leader, loop, outermost)
            if width.constant is None:
                self.widths[f"{var}.width"], width = width, symbol(f"{var}.width")
            var, count = f"{var}.block", ceil_div(extent, width)
            for _, schedule, own in members:
                self.enter_block(schedule, own.var, symbol(var) * width, width, extent)
            extent = count
        else:
            for _, schedule, own in members:
                self.enter_loop(schedule, own.var, var)
        nodes = [Node(node.work, schedule.accesses, schedule) for node, schedule, _ in members]
        children = [
            self.branch(inner, outermost=False) if inner.leader()[1] else inner.leader()[0].work
            for inner in Sharing(nodes, outermost=False).groups()
        ]
        return Branch(var, extent, self.capacities.get(var, extent), children)

    def enter_loop(self, schedule: Schedule, own: str, shared: str) -> None:
        del schedule.extents[own]
        if own != shared:
            self.rename(schedule, {own: symbol(shared)})
            if own in schedule.stage.reduced:
                schedule.stage.reduced ^= {own, shared}

    def enter_block(self, schedule: Schedule, own: str, first: Size, width: Size, extent: Size) -> None:
        """The variable stays, and now counts from the start of the block."""
        self.rename(schedule, {own: first + symbol(own)})
        schedule.extents[own], schedule.is_blocked = minimum(width, extent - first), True
        self.capacities[own] = width

    def rename(self, schedule: Schedule, values: Mapping[str, Size]) -> None:
        renaming = self.renamings.get(schedule.stage, {})
        self.renamings[schedule.stage] = {**values, **{name: old.substitute(values) for name, old in renaming.items()}}
        schedule.accesses = [
            Access(buffer, tuple(at.substitute(values) for at in index), writes)
            for buffer, index, writes in schedule.accesses
        ]


def _block_width(leader: Schedule, loop: Candidate, outermost: bool) -> Size:
    inside = estimate(
        product(extent for var, extent in leader.extents.items() if var in leader.run and var != loop.var)
    )
    return leader.tuning.block_width(leader.extents[loop.var], loop.block, max(1, inside), outermost)
