"""Runs fusion over a whole function, and puts the kernels that result in order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from fuseir.ir.core import Family, Op, Region
from fuseir.ir.sizes import Shape, Size
from fuseir.ir.types import DType, TensorType
from fuseir.ops import control, library
from fuseir.passes.buffers import Buffer, Role
from fuseir.passes.fusion.inline import Stages
from fuseir.passes.fusion.schedule import schedule
from fuseir.passes.fusion.share import Group, Node, Sharing
from fuseir.passes.fusion.stage import Access, Stage
from fuseir.passes.fusion.tree import Branch, build_tree
from fuseir.passes.liveness import written_arguments


@dataclass(eq=False)
class Launch:
    """One kernel: independent loop nests."""

    trees: list[Branch] = field(default_factory=list)

    def stages(self) -> list[Stage]:
        return [stage for tree in self.trees for stage in tree.stages()]


# A stage alone is scalar work. An op is a library call, a check, a binding or control flow.
Unit = Launch | Stage | Op


@dataclass
class Plan:
    stages: Stages
    units: dict[Region, list[Unit]] = field(default_factory=dict)
    refusals: dict[tuple[Stage, Stage], str] = field(default_factory=dict)
    work: dict[Stage, Size] = field(default_factory=dict)
    footprints: dict[Stage, list[tuple[Access, Shape]]] = field(
        default_factory=dict
    )  # the extents that each access spans


def fuse(stages: Stages) -> Plan:
    planner = _Planner(stages)
    planner.region(stages.placement.function.body)
    return planner.plan


def _is_barrier(op: Op) -> bool:
    """What follows may rely on it for its sizes, or it holds kernels of its own."""
    return bool(op.regions or op.family is Family.BIND or op.attrs.get("nonnegative"))


class _Planner:
    def __init__(self, stages: Stages) -> None:
        self.stages, self.plan = stages, Plan(stages)
        written = written_arguments(stages.placement.function.body)
        # An op that may raise keeps its order with others that may, and with writes that the caller sees.
        self.raising = [
            Access(Buffer(TensorType(DType.BOOL), Role.ARGUMENT), (), True),
            *(
                Access(stages.buffers[param], (), False)
                for param in stages.placement.function.params
                if param in written
            ),
        ]

    def region(self, region: Region) -> None:
        units = self.plan.units[region] = []
        nodes: list[Node[Any]] = []
        for op in region.ops:
            if _is_barrier(op):
                units += [*self.order(nodes), op]
                nodes = []
                for inner in op.regions:
                    self.region(inner)
            elif stage := self.stages.by_op.get(op):
                plan = schedule(stage)
                self.plan.work[stage] = stage.work
                self.plan.footprints[stage] = [(access, stage.span(access)) for access in plan.accesses]
                nodes.append(Node(stage, plan.accesses, plan))
            elif op.family is Family.LIBRARY or op.definition is control.check:
                nodes.append(Node(op, self.accesses(op)))
        units += self.order(nodes)

    def accesses(self, op: Op) -> list[Access]:
        read = [source.stored for source in self.stages.sources[op]] if op.results else op.operands
        return [
            *(Access(self.stages.buffers[value], (), False) for value in read),
            *(Access(self.stages.buffers[value], (), True) for value in op.results),
            *(() if op.definition is library.matmul else self.raising),
        ]

    def order(self, nodes: Sequence[Node[Any]]) -> Iterator[Unit]:
        """Each nest joins the earliest launch that it may, but none moves above a library call."""
        sharing = Sharing(nodes, outermost=True)
        self.plan.refusals.update({(a.work, b.work): reason for (a, b), reason in sharing.refusals.items()})
        rounds: list[tuple[list[Unit], Launch]] = []  # what runs before each launch, and the launch
        ready: dict[Group[Any], int] = {}  # the first round that may use the group's results
        floor = 0
        for group in sharing.groups():
            node, loop = group.lead()
            at = max((ready[dependency] for dependency in group.dependencies()), default=0)
            if isinstance(node.work, Op) and node.work.family is Family.LIBRARY:
                at = floor = max(at, len(rounds) - 1 + bool(rounds and rounds[-1][1].trees))
            elif loop:
                at = max(at, floor)
            rounds += [([], Launch()) for _ in range(at + 1 - len(rounds))]
            if loop:
                rounds[at][1].trees.append(build_tree(group))
            else:
                rounds[at][0].append(node.work)
            ready[group] = at + bool(loop)
        for before, launch in rounds:
            yield from [*before, launch] if launch.trees else before
