"""Takes a region's launches apart into tasks that can be moved and joined, and batches those again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fuseir.loop_ir.buffers import Buffer
from fuseir.passes.fusion.fuse import Launch, Unit
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch


@dataclass(eq=False)
class Task:
    work: Unit | Branch
    stages: Sequence[Stage]  # if there are none, nothing moves past it
    batch: Launch | None = None  # the trees of one batch are independent, even if they write one buffer

    def __post_init__(self) -> None:
        accesses = [access for stage in self.stages for access in stage.accesses()]
        self.touched: set[Buffer] = {access.buffer for access in accesses}
        self.written: set[Buffer] = {access.buffer for access in accesses if access.writes}

    def conflicts(self, other: Task) -> bool:
        if self.batch and self.batch is other.batch:
            return False
        are_known = self.stages and other.stages
        return not (are_known and self.written.isdisjoint(other.touched) and other.written.isdisjoint(self.touched))


def tasks_of(unit: Unit) -> Iterator[Task]:
    if isinstance(unit, Launch):
        yield from (Task(tree, tree.stages(), unit) for tree in unit.trees)
        yield from (Task(tree, tree.stages()) for tree in unit.epilogues)
    else:
        yield Task(unit, [unit] if isinstance(unit, Stage) else [])


def around(tasks: Sequence[Task]) -> tuple[list[Task], list[Task]] | None:
    """The tasks between the first and the last that can run before both, and those that can run after both.

    None if some must stay between.
    """
    first, *between, last = tasks
    before, after = list[Task](), list[Task]()
    for task in between:
        (after if any(map(task.conflicts, [first, *after])) else before).append(task)
    return None if any(map(last.conflicts, after)) else (before, after)


def batched(tasks: Iterable[Task]) -> list[Unit]:
    """A tree joins the earliest launch of plain trees that it may. An epilogue follows what it waits for."""
    placed: list[tuple[Unit, list[Task]]] = []
    for task in tasks:
        if not isinstance(task.work, Branch):
            placed.append((task.work, [task]))
            continue
        first = next((at + 1 for at in reversed(range(len(placed))) if any(map(task.conflicts, placed[at][1]))), 0)
        for unit, members in placed[first:] if task.batch else placed[first - 1 : first]:
            if isinstance(unit, Launch) and (not task.batch or isinstance(members[0].work, Branch)):
                (unit.trees if task.batch else unit.epilogues).append(task.work)
                members.append(task)
                break
        else:
            placed.append((Launch([task.work]), [task]))
    return [unit for unit, _ in placed]
