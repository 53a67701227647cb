"""Keeps only a few rows of a value that a stencil reads, in a rolling buffer.

A tree takes in the trees that feed it alone. On each trip, each of them computes one row, as far ahead as its readers
look. Threads take blocks of rows, and a block starts by computing again the rows that it shares with the one before.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fuseir.ir.sizes import ONE, Size, ceil_div, maximum, minimum, product, size, symbol
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.estimates import estimate
from fuseir.loop_ir.nodes import THREADS, IndexedAccess, Statement
from fuseir.passes.cpu.reorder import Task, around, batched, tasks_of
from fuseir.passes.fusion.fuse import Launch, Plan
from fuseir.passes.fusion.tree import Branch

_SHORTEST_ROW = 64
_MOST_REPEATED = 16  # rows, at the start of a block
_ROWS_FOR_EACH_REPEATED = 32
_THREADS_FOR_SUMS = 2
_FARTHEST = 32  # tasks between two that are joined


@dataclass
class _Member:
    """For the last tree's rows `range(a, b)`, this one computes `range(a + low, b + high)`."""

    tree: Branch
    low: int = 0
    high: int = 0
    rings: dict[Buffer, tuple[int, int]] = field(default_factory=dict)  # of its results: the axis, and the rows kept


def roll_stencils(plan: Plan) -> Plan:
    for region, units in plan.units.items():
        if sum(isinstance(unit, Launch) for unit in units) < 2:
            continue
        tasks = [task for unit in units for task in tasks_of(unit)]
        count = len(tasks)
        for task in tasks[::-1]:
            if task in tasks and isinstance(task.work, Branch) and task.batch and _has_long_rows(task.work):
                _take_in_producers(tasks, task, [_Member(task.work)], plan)
        if len(tasks) < count:
            plan.units[region] = batched(tasks)
    return plan


def _has_long_rows(tree: Branch) -> bool:
    """And whether each can be computed alone."""
    paths = tree.paths()
    inner = [[loop.extent for loop in path[1:]] for path in paths.values()]
    if any(tree.var in extent.symbols for extents in inner for extent in extents):
        return False
    is_long = any(estimate(product(extents)) >= _SHORTEST_ROW for extents in inner)
    return is_long and not any(tree.var in stage.ordered for stage in paths)


def _take_in_producers(tasks: list[Task], task: Task, members: list[_Member], plan: Plan) -> None:
    """`members` stand in program order, and `task` for them all."""
    end = tasks.index(task)
    for other in tasks[max(0, end - _FARTHEST) : end][::-1]:
        feeds = not other.written.isdisjoint(task.touched) and other.touched.isdisjoint(task.written)
        if not (feeds and isinstance(other.work, Branch) and other.batch):
            continue
        start, end = tasks.index(other), tasks.index(task)
        if (member := _as_producer(other.work, members, plan)) and (others := around(tasks[start : end + 1])):
            members.insert(0, member)
            task = Task(task.work, [*other.stages, *task.stages], Launch())
            tasks[start : end + 1] = [*others[0], task, *others[1]]
    if len(members) > 1:
        task.work = _build(members, plan)


def _as_producer(tree: Branch, readers: Sequence[_Member], plan: Plan) -> _Member | None:
    internal = plan.internal_buffers(replace(tree, children=[tree, *(reader.tree for reader in readers)]))
    stores = [stage.store for stage in tree.stages()]
    if not all(store.buffer in internal and symbol(tree.var) in store.index for store in stores):
        return None
    axes = {store.buffer: store.index.index(symbol(tree.var)) for store in stores}
    reads: dict[Buffer, list[tuple[_Member, int]]] = defaultdict(list)
    for reader in readers:
        for buffer, index, _ in (access for stage in reader.tree.stages() for access in stage.accesses()):
            if buffer in axes:
                if (ahead := (index[axes[buffer]] - symbol(reader.tree.var)).constant) is None:
                    return None
                reads[buffer].append((reader, ahead))
    every = [read for each in reads.values() for read in each]
    low, high = min(reader.low + ahead for reader, ahead in every), max(reader.high + ahead for reader, ahead in every)
    if high - low > _MOST_REPEATED or not _has_long_rows(tree):
        return None
    oldest = {buffer: min(reader.high + ahead for reader, ahead in each) for buffer, each in reads.items()}
    return _Member(tree, low, high, {buffer: (axes[buffer], high - row + 1) for buffer, row in oldest.items()})


def _build(members: Sequence[_Member], plan: Plan) -> Branch:
    last = members[-1].tree
    block, step, width = (f"{last.var}.{name}" for name in ("block", "step", "rows"))
    repeated = max(member.high - member.low for member in members)
    # The bits of a sum follow the blocks, so those must not follow the threads.
    threads = size(_THREADS_FOR_SUMS) if any(last.var in stage.reduced for stage in last.stages()) else symbol(THREADS)
    blocks = ceil_div(last.extent, threads * (max(1, repeated) * _ROWS_FOR_EACH_REPEATED)) * threads
    widths = {name: value for member in members for name, value in member.tree.widths.items()}
    widths[width] = maximum(max(1, 2 * repeated), ceil_div(last.extent, blocks))
    first, at = symbol(block) * symbol(width), symbol(step) - repeated
    rings = {buffer: _ring(buffer, *kept) for member in members for buffer, kept in member.rings.items()}
    children: list[Branch] = []
    for member in members:
        tree, row = member.tree, first + at + member.high
        own = plan.internal_buffers(tree)
        for stage in tree.stages():
            stage.body = [_at_row(statement, tree.var, row, rings, own) for statement in stage.body]
            stage.reduced |= {block, step} if tree.var in stage.reduced else set()
        is_due = at + member.high - member.low + 1
        trips = minimum(is_due, 1) if tree is last else minimum(minimum(is_due, 1), minimum(row + 1, tree.extent - row))
        children.append(Branch(tree.var, maximum(0, trips), ONE, tree.children, ordered=True))
    rows, count = minimum(symbol(width), last.extent - first) + repeated, ceil_div(last.extent, symbol(width))
    return Branch(block, count, count, [Branch(step, rows, rows, [*children], ordered=True)], widths)


def _ring(whole: Buffer, axis: int, rows: int) -> tuple[Buffer, int]:
    shape = (*whole.type.shape[:axis], size(rows), *whole.type.shape[axis + 1 :])
    return Buffer(TensorType(whole.dtype, shape), Role.SCRATCH, whole.name, whole.order), axis


def _at_row(
    statement: Statement, var: str, row: Size, rings: dict[Buffer, tuple[Buffer, int]], own: set[Buffer]
) -> Statement:
    """`own` never leave one trip of `var`. They keep their index, so that they shrink as they would have."""
    moved = statement.map_sizes(lambda each: each.substitute({var: row}))
    if isinstance(moved, IndexedAccess) and moved.buffer in rings:
        ring, axis = rings[moved.buffer]
        index = (*moved.index[:axis], moved.index[axis] % ring.type.shape[axis], *moved.index[axis + 1 :])
        return replace(moved, buffer=ring, index=index)
    if isinstance(moved, IndexedAccess) and isinstance(statement, IndexedAccess) and moved.buffer in own:
        return replace(moved, index=statement.index)
    return moved
