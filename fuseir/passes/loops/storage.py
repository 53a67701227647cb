"""Shrinks a value that stays inside one tree of loops to what a single trip needs of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from fuseir.ir.sizes import ZERO, Size
from fuseir.ir.types import TensorType
from fuseir.loop_ir.buffers import Buffer, Role
from fuseir.loop_ir.nodes import IndexedAccess, IndexedLoad, Statement
from fuseir.passes.fusion.stage import Stage
from fuseir.passes.fusion.tree import Branch


def shrink_storage(
    paths: Mapping[Stage, list[Branch]],
    internal: Collection[Buffer],
    can_hold: Callable[[Branch, Buffer], bool] = lambda loop, scratch: True,
) -> tuple[dict[Stage, list[Statement]], dict[Branch, list[Buffer]]]:
    """A value keeps only the axes that are not bound by the loops which it shares with all its readers.

    Returns new bodies for the stages, which belong to the plan, and the scratch that is private to each loop.
    """
    bodies = {stage: stage.body for stage in paths}
    private: dict[Branch, list[Buffer]] = defaultdict(list)
    readers: dict[Buffer, list[Stage]] = defaultdict(list)
    for stage in paths:
        for statement in stage.body:
            if isinstance(statement, IndexedLoad) and statement.buffer in internal:
                readers[statement.buffer].append(stage)
    for writer, path in paths.items():
        whole = writer.store.buffer
        if whole not in internal or whole.role is Role.SCRATCH or not readers[whole]:
            continue
        users = list(dict.fromkeys([writer, *readers[whole]]))
        shared = [b for at, b in enumerate(path) if all(paths[user][at : at + 1] == [b] for user in users)]
        shared = shared[: next((at for at, b in enumerate(shared) if b.var in writer.ordered), len(shared))]
        if not shared:
            continue
        bound = {branch.var: ZERO for branch in shared}
        most = {branch.var: branch.capacity - 1 for branch in path[len(shared) :]}
        shape = tuple(
            extent if at.symbols.isdisjoint(bound) else at.substitute(bound).substitute(most) + 1
            for at, extent in zip(writer.store.index, whole.type.shape, strict=True)
        )
        scratch = Buffer(TensorType(whole.dtype, shape), Role.SCRATCH, whole.name, whole.order)
        if can_hold(shared[-1], scratch):
            private[shared[-1]].append(scratch)
            moved = [axis for axis, at in enumerate(writer.store.index) if not at.symbols.isdisjoint(bound)]
            for user in users:
                bodies[user] = [_redirect(each, whole, scratch, moved, bound) for each in bodies[user]]
    return bodies, private


def _redirect(
    statement: Statement, whole: Buffer, scratch: Buffer, moved: list[int], bound: dict[str, Size]
) -> Statement:
    if not isinstance(statement, IndexedAccess) or statement.buffer is not whole:
        return statement
    index = tuple(at.substitute(bound) if axis in moved else at for axis, at in enumerate(statement.index))
    return replace(statement, buffer=scratch, index=index)
