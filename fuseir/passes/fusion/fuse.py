"""Runs fusion over a whole function, and puts the kernels that result in order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from fuseir.ir.core import Family, Op, Region, Value
from fuseir.ir.sizes import Shape, Size, product
from fuseir.ir.types import DType, TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import IndexedLoad, Swap
from fuseir.ops import control, elementwise, library
from fuseir.passes.bufferize import Placement
from fuseir.passes.fusion.dependences import Node
from fuseir.passes.fusion.inline import Stages, split_into_stages
from fuseir.passes.fusion.merged_axes import better_stored
from fuseir.passes.fusion.schedule import schedule
from fuseir.passes.fusion.share import Group, Sharing
from fuseir.passes.fusion.stage import Access, Stage
from fuseir.passes.fusion.tree import Branch, build_tree
from fuseir.passes.fusion.tuning import Tuning
from fuseir.passes.liveness import written_arguments


@dataclass(eq=False)
class Launch:
    """One kernel: independent loop nests."""

    trees: list[Branch] = field(default_factory=list)
    # A few elements' work on what the nests have reduced, such as the division of a mean.
    epilogues: list[Branch] = field(default_factory=list)

    def stages(self) -> list[Stage]:
        return [stage for tree in (*self.trees, *self.epilogues) for stage in tree.stages()]


# A stage alone is scalar work. An op is a library call, a check, a binding or control flow.
Unit = Launch | Swap | Stage | Op


@dataclass
class Plan:
    stages: Stages
    units: dict[Region, list[Unit]] = field(default_factory=dict)
    refusals: dict[tuple[Stage, Stage], str] = field(default_factory=dict)
    work: dict[Stage, Size] = field(default_factory=dict)
    # The extents that each access spans.
    footprints: dict[Stage, list[tuple[Access, Shape]]] = field(default_factory=dict)

    def written(self, tree: Branch) -> list[tuple[Buffer, Shape]]:
        """The extents that each of its stores spans."""
        return [(each.buffer, span) for stage in tree.stages() for each, span in self.footprints[stage] if each.writes]

    def internal_buffers(self, tree: Branch) -> set[Buffer]:
        """Those that nothing outside the tree touches."""
        stages = set(tree.stages())
        return {stage.store.buffer for stage in stages if self._users[stage.store.buffer] <= stages}

    @cached_property
    def _users(self) -> dict[Buffer, set[Stage | None]]:
        """None stands for the host."""
        users: dict[Buffer, set[Stage | None]] = defaultdict(set)
        for stage, footprints in self.footprints.items():
            for access, _ in footprints:
                users[access.buffer].add(stage)
        for value in (*self.stages.placement.homes, *self.stages.needed_by_host):
            users[self.stages.buffers[value]].add(None)
        return users


def fuse(placement: Placement, tuning: Tuning) -> Plan:
    """Only a schedule shows which reshapes are too slow to inline, so a program that has one is planned again."""
    in_c_order: set[Value] = set()
    while True:
        planner = _Planner(split_into_stages(placement, tuning, in_c_order), tuning)
        planner.region(placement.function.body)
        if planner.better_stored <= in_c_order:
            return planner.plan
        in_c_order |= planner.better_stored


def _is_barrier(op: Op) -> bool:
    """What follows may rely on it for its sizes, or it holds kernels of its own."""
    return bool(op.regions or op.family is Family.BIND or op.attrs.get("nonnegative"))


def _as_swap(copy: Stage) -> Swap:
    source, target = copy.accesses()
    return Swap((source.buffer, target.buffer))


def _is_epilogue(group: Group[Any], latest: Sequence[Group[Any]], few: int) -> bool:
    """Whether it is a few elements' work, and all that it waits for last are nests that reduce."""
    is_small = all(not node.work.reduced and _is_at_most(node.work.extents.values(), few) for node in group.members)
    return (
        is_small
        and bool(latest)
        and all(each.leader()[1] and any(node.work.reduced for node in each.members) for each in latest)
    )


def _is_at_most(extents: Iterable[Size], elements: int) -> bool:
    return 0 < (product(extents).constant or 0) <= elements


class _Planner:
    def __init__(self, stages: Stages, tuning: Tuning) -> None:
        self.stages, self.tuning, self.plan = stages, tuning, Plan(stages)
        self.better_stored: set[Value] = set()
        made = [(value, op) for op in stages.survey.position for value in op.results if value in stages.buffers]
        self.defined_in = {stages.buffers[value]: stages.survey.region[op] for value, op in reversed(made)}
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
                plan = schedule(stage, self.tuning)
                run = self.tuning.shortest_run_per_division
                self.better_stored.update(better_stored(stage, list(plan.extents), self.stages.buffers, run))
                self.plan.work[stage] = stage.work
                self.plan.footprints[stage] = [(access, stage.span(access)) for access in plan.accesses]
                nodes.append(Node(stage, plan.accesses, plan))
            elif op.family is Family.LIBRARY or op.definition is control.check:
                nodes.append(Node(op, self.accesses(op)))
        units += self.swap_final_copies(region, list(self.order(nodes)))
        units += map(Swap, self.stages.placement.swaps.get(region, ()))

    def swap_final_copies(self, region: Region, units: list[Unit]) -> list[Unit]:
        """A region ends by copying what it yields to its slots. If a source is dead, the two trade memory instead."""
        later: Counter[Buffer] = Counter()
        result: list[Unit] = []
        for unit in reversed(units):
            if isinstance(unit, Launch):
                later.update(buffer for stage in unit.stages() for buffer in {each.buffer for each in stage.accesses()})
                copies = [tree for tree in unit.trees if self.can_swap(region, tree.stages(), later)]
                result += [_as_swap(*tree.stages()) for tree in copies]
                unit.trees = [tree for tree in unit.trees if tree not in copies]
            elif not isinstance(unit, Swap):
                later.update(each.buffer for each in (self.accesses(unit) if isinstance(unit, Op) else unit.accesses()))
            result += [unit] * (not isinstance(unit, Launch) or bool(unit.trees))
        return result[::-1]

    def can_swap(self, region: Region, stages: Sequence[Stage], users: Counter[Buffer]) -> bool:
        op, (load, *rest), store = stages[0].op, stages[0].body, stages[0].store
        is_final_copy = len(stages) == 1 and op.definition is elementwise.copy and op.result in region.results
        if not (is_final_copy and rest == [store] and isinstance(load, IndexedLoad) and load.index == store.index):
            return False
        source, target = load.buffer, store.buffer
        return (
            region is not self.stages.placement.function.body
            and source.role is Role.TEMPORARY
            and target.role is not Role.ARGUMENT
            and (source.type, source.order) == (target.type, target.order)
            and self.defined_in[source] is region
            and users[source] == 1
            and estimate(source.type.count) > self.tuning.few_elements
        )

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
            node, loop = group.leader()
            at = max((ready[dependency] for dependency in group.dependencies()), default=0)
            latest = [each for each in group.dependencies() if ready[each] == at]
            if isinstance(node.work, Op) and node.work.family is Family.LIBRARY:
                at = floor = max(at, len(rounds) - 1 + bool(rounds and rounds[-1][1].trees))
            elif loop and _is_epilogue(group, latest, self.tuning.few_elements):
                rounds[at - 1][1].epilogues.append(build_tree(group))
                ready[group] = at
                continue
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
