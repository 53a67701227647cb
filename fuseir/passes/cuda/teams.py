"""Turns a tree of stages into a grid: which loops are rows, which a team shares, and how reductions are joined."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from fuseir.ir.sizes import ONE, ZERO, product, total
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.grids import Fold, Grid, Join
from fuseir.loop_ir.nodes import IndexedAccess, IndexedStore, Item, Load, Loop, Register, Statement, Store, cost_of
from fuseir.ops import elementwise
from fuseir.passes.fusion.fuse import Plan
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch
from fuseir.passes.loops.nests import flatten
from fuseir.passes.loops.reductions import SHORT_SUM, Accumulator, Code
from fuseir.passes.loops.storage import shrink_storage
from fuseir.passes.loops.straight_line import resolve

# One thread takes a whole row of so few elements. Down a column, its neighbours' loads are beside its own.
_SHORT_ROW, _SHORT_COLUMN = 8, 32
MOST_UNROLLED_COST = 800
_MOST_PRIVATE_BYTES = 256


def empty_grid(root: Branch, plan: Plan) -> Grid:
    stages = root.stages()
    return Grid(
        [],
        root.extent,
        total(plan.work[stage] for stage in stages),
        1,
        stages[0].facts.child(),
        written=plan.written(root),
    )


def single_row(body: list[Item]) -> Loop:
    return Loop("i.row", ONE, body, divided=True)


def build_grid(root: Branch, plan: Plan) -> Grid:
    return _GridBuilder(root, plan).build()


@dataclass
class _Reduction:
    total: Accumulator
    store: IndexedStore
    is_joined: bool  # several threads hold a part of it


class _GridBuilder:
    def __init__(self, root: Branch, plan: Plan) -> None:
        self.root, self.grid, self.paths = root, empty_grid(root, plan), root.paths()
        self.ordered = {var for stage in self.paths for var in stage.ordered}
        self.rows = self.parallel_chain(root)
        inner = [child for child in (self.rows[-1].children if self.rows else [root]) if isinstance(child, Branch)]
        self.grid.is_down_columns = self.is_down_columns()
        shared = [branch for head in inner for branch in self.parallel_chain(head)]
        self.shared = set() if self.are_short(inner) else set(shared)
        self.bodies, self.private = shrink_storage(self.paths, plan.internal_buffers(root), self.can_hold)
        self.carried: dict[Branch, list[Buffer]] = defaultdict(list)  # of the scans that run along each loop
        self.reductions: dict[Branch, list[_Reduction]] = defaultdict(list)  # by their outermost reduced loop

    def parallel_chain(self, head: Branch) -> list[Branch]:
        """It ends before a scan, and before a reduction that starts afresh on each of its trips."""
        found: list[Branch] = []
        branch: Branch | Stage = head
        while isinstance(branch, Branch) and branch.var not in self.ordered:
            starts = (self.first_reduced(stage) is branch for stage in branch.stages())
            if found and any(starts):
                break
            found.append(branch)
            if len(branch.children) > 1:
                break
            branch = branch.children[0]
        return found

    def first_reduced(self, stage: Stage) -> Branch | None:
        return next((branch for branch in self.paths[stage] if branch.var in stage.reduced), None)

    def is_down_columns(self) -> bool:
        """Whether more of the memory that the inner loops touch is contiguous along the rows than along those."""
        rows, votes = {branch.var for branch in self.rows}, 0
        for stage, path in self.paths.items():
            for access in (each for each in stage.body if isinstance(each, IndexedAccess)):
                offset = access.buffer.offset(access.index)
                moving = [branch for branch in path if branch.var in offset.symbols]
                if any(branch.var not in rows for branch in moving):
                    slopes = {branch.var: offset.coefficient(branch.var) for branch in moving}
                    steps = {var: 1 if slope is None else abs(estimate(slope)) for var, slope in slopes.items()}
                    is_along_rows = min(steps, key=steps.__getitem__) in rows
                    votes += estimate(product(branch.extent for branch in moving)) * (1 if is_along_rows else -1)
        return votes > 0

    def are_short(self, inner: list[Branch]) -> bool:
        cost, longest = 0, _SHORT_COLUMN if self.grid.is_down_columns else _SHORT_ROW
        for stage in (stage for head in inner for stage in head.stages()):
            trips = product(branch.extent for branch in self.paths[stage][len(self.rows) :]).constant
            if trips is None or trips > longest:
                return False
            cost += trips * cost_of(stage.body)
        return cost <= MOST_UNROLLED_COST

    def is_team_scratch(self, loop: Branch, scratch: Buffer) -> bool:
        return bool(self.shared) and loop in self.rows and not scratch.is_scalar

    def can_hold(self, loop: Branch, scratch: Buffer) -> bool:
        """A whole array is better than a long row for each thread, which its neighbours would not touch."""
        if self.is_team_scratch(loop, scratch):
            return not self.grid.is_down_columns
        size = scratch.type.bytes.constant
        return size is not None and size <= _MOST_PRIVATE_BYTES

    def build(self) -> Grid:
        grid = self.grid
        loop = self.loop(self.root)
        totals = self.reductions[self.root]
        if self.rows:
            grid.body, grid.finish = [*_resets(totals), loop], _finishes(totals)
            grid.scratch = [each for each in self.private[self.rows[-1]] if self.is_team_scratch(self.rows[-1], each)]
        else:
            grid.body = [single_row([*self.start_scans(self.root), loop])]
        return grid

    def loop(self, branch: Branch) -> Loop:
        body: list[Item] = []
        for child in branch.children:
            if isinstance(child, Stage):
                body += self.statements(child)
                continue
            inner, reductions = self.loop(child), self.reductions[child]
            own = [buffer for each in reductions for buffer in each.total.buffers]
            self.private[branch] += [*own, *self.carried[child]]
            items: list[Item] = [*self.start_scans(child), inner]
            if self.shared and branch is self.rows[-1] and child not in self.shared:
                items = [Loop(f"{child.var}.once", ONE, items, subdivided=True)]  # one member runs it
            body += [*_resets(reductions), *items, *_finishes(reductions)]
        return Loop(
            branch.var,
            branch.extent,
            body,
            ordered=branch.var in self.ordered,
            divided=branch in self.rows,
            subdivided=branch in self.shared,
            private=self.private[branch],
        )

    def statements(self, stage: Stage) -> list[Item]:
        *body, store = self.bodies[stage]
        assert isinstance(store, IndexedStore)
        facts, items = stage.facts.child(), list(map(flatten, body))
        for branch in self.paths[stage]:
            facts.declare(branch.var, 0, branch.extent - 1)
        if stage.ordered:
            return resolve(self.scan(self.paths[stage][-1], items, store), facts)
        *resolved, last = resolve([*items, store], facts)
        assert isinstance(last, IndexedStore)
        store = last
        if not (first := self.first_reduced(stage)):
            return [*resolved, flatten(store)]
        assert store.combiner
        dtype, code, term = store.buffer.dtype, Code(), store.operands[0]
        terms = product(branch.extent for branch in self.paths[stage] if branch.var in stage.reduced).constant
        precise = store.combiner is elementwise.add and dtype.kind in "fc" and (terms or SHORT_SUM + 1) > SHORT_SUM
        reduction = _Reduction(
            Accumulator(store.combiner, dtype, [], precise), store, first in self.shared or first in self.rows
        )
        self.reductions[first].append(reduction)
        if reduction.is_joined:
            code.items.append(Fold(folded := Register(dtype), store.combiner, operands=(term,)))
            term = folded
        reduction.total.add(code, term)
        return [*resolved, *code.items]

    def scan(self, along: Branch, items: list[Statement], store: IndexedStore) -> list[Item]:
        """The running value stays in a register. A load of what was just stored would wait for memory."""
        carried = Buffer(TensorType(store.buffer.dtype), Role.SCRATCH, "carried")
        self.carried[along].append(carried)
        at = max(at for at, item in enumerate(items) if isinstance(item, Load) and item.buffer is store.buffer)
        previous = items[at]
        assert isinstance(previous, Load)
        items[at] = replace(previous, buffer=carried, offset=ZERO, when=())
        return [*items, flatten(store), Store(carried, ZERO, operands=store.operands)]

    def start_scans(self, along: Branch) -> list[Item]:
        code = Code()
        for carried in self.carried[along]:
            code.store(carried, (), code.constant(0, carried.dtype))
        return code.items


def _resets(reductions: list[_Reduction]) -> list[Item]:
    return [item for each in reductions for item in each.total.reset()]


def _finishes(reductions: list[_Reduction]) -> list[Item]:
    """A join is a tree, and so as accurate as pairwise summation in the result's own type."""
    code = Code()
    values = [code.cast(each.total.read(code), each.store.buffer.dtype) for each in reductions]
    for at, each in enumerate(reductions):
        if each.is_joined:
            code.items.append(Join(joined := Register(values[at].dtype), each.total.combiner, operands=(values[at],)))
            values[at] = joined
    for each, value in zip(reductions, values, strict=True):
        code.store(each.store.buffer, each.store.index, value)
    return code.items
