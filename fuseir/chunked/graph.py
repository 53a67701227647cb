"""From a partition to a Dask graph."""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from fuseir.chunked import tasks
from fuseir.chunked.blocks import Window
from fuseir.chunked.partition import Output, Partition, Stage
from fuseir.ir.core import Value

Index = tuple[int, ...]
Key = tuple[Any, ...]
Spans = tuple[tuple[int, int], ...]

_FAN_IN = 8


@dataclass(frozen=True)
class _Blocks:
    """A tensor in the graph: the block at an index has the key `(name, *index)`."""

    name: str
    bounds: tuple[tuple[int, ...], ...]


def lazy_results(partition: Partition, kernels: Sequence[tasks.Kernel], arguments: Sequence[Any]) -> list[Any]:
    """NumPy arguments are copied now, so that later writes to them change nothing."""
    builder = _Builder(partition, kernels, arguments)
    for number, (stage, kernel) in enumerate(zip(partition.stages, kernels, strict=True)):
        builder.add_stage(stage, kernel, builder.name(kernel.__name__, number))
    return builder.results()


def compute(arrays: Sequence[Any]) -> Sequence[Any]:
    return dask.compute(*arrays)  # type: ignore[attr-defined,no-any-return,no-untyped-call]


class _Builder:
    def __init__(self, partition: Partition, kernels: Sequence[tasks.Kernel], arguments: Sequence[Any]) -> None:
        self.partition = partition
        self.inputs: list[Any] = [each for each in arguments if isinstance(each, da.Array)]
        self.tasks: dict[Any, Any] = {}
        self.blocks: dict[Value, _Blocks] = {}
        self.local: dict[Value, Any] = {}
        for param, argument in zip(partition.params, arguments, strict=True):
            if isinstance(argument, da.Array):
                bounds = tuple((0, *itertools.accumulate(chunks)) for chunks in argument.chunks)
                self.blocks[param] = _Blocks(argument.name, bounds)
            else:
                self.local[param] = np.asarray(argument, param.type.dtype.numpy)
        data = [self.blocks[param].name if param in self.blocks else self.local[param] for param in partition.params]
        self.token = tokenize(kernels, partition.fingerprint, data)

    def name(self, prefix: str, *parts: Any) -> str:
        """Equal calls give equal names, so that Dask can share their work."""
        return f"{prefix}-{hashlib.md5(repr((self.token, parts)).encode(), usedforsecurity=False).hexdigest()}"

    def add(self, key: Key, function: Any, *arguments: Any) -> TaskRef:
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def add_stage(self, stage: Stage, kernel: tasks.Kernel, name: str) -> None:
        counts = [len(split.chunks) for split in stage.grid]
        runs: dict[Index, TaskRef] = {}
        for index in _indices(counts):
            sizes = stage.sizes_at(index, self.partition.sizes)
            windows = [self.read(value, window, sizes) for value, window in stage.reads]
            runs[index] = self.add((name, *index), kernel, *windows, *(np.int64(sizes[each]) for each in stage.symbols))

        trees: dict[tuple[int, ...], list[tuple[Output, range]]] = {}
        first = 0
        for output in stage.outputs:
            slots = range(first, first := first + (output.merger.width if output.merger else 1))
            if output.merger:
                trees.setdefault(tuple(sorted(at for at in output.axes if at is not None)), []).append((output, slots))
                continue
            for key, index in self.store(output, self.name("result", name, first), len(counts)):
                self.add(key, operator.getitem, runs[index], slots[0])
        for kept, members in trees.items():
            self.all_reduce(runs, first, kept, members, name)

    def store(self, output: Output, name: str, grid_rank: int) -> Iterator[tuple[Key, Index]]:
        """Each block's key, and its first place in the grid."""
        extents = [extent.evaluate(self.partition.sizes) for extent in output.value.shape]
        bounds = tuple(split.bounds if split else (0, n) for split, n in zip(output.layout, extents, strict=True))
        self.blocks[output.value] = _Blocks(name, bounds)
        for index in _indices([len(each) - 1 for each in bounds]):
            along = dict(zip(output.axes, index, strict=True))
            yield (name, *index), tuple(along.get(axis, 0) for axis in range(grid_rank))

    def all_reduce(
        self, runs: dict[Index, TaskRef], width: int, kept: Index, members: list[tuple[Output, range]], stage: str
    ) -> None:
        """One tree for all the partial results that follow the same axes of the grid."""
        slots = tuple(slot for _, each in members for slot in each)
        mergers = tuple(output.merger for output, _ in members)
        rows: dict[Index, list[TaskRef]] = {}
        for index, run in runs.items():
            # Picked on the spot, so that the blocks beside them are neither sent nor kept.
            state = (
                run
                if len(slots) == width
                else self.add((self.name("partial", stage, kept), *index), tasks.pick, run, slots)
            )
            rows.setdefault(tuple(at if axis in kept else 0 for axis, at in enumerate(index)), []).append(state)
        totals: dict[Index, TaskRef] = {}
        for index, states in rows.items():
            for depth in itertools.takewhile(lambda _: len(states) > 1, itertools.count()):  # noqa: B023
                states = [
                    self.add(
                        (self.name("merge", stage, kept, depth), *index, at),
                        tasks.merge,
                        mergers,
                        *states[at : at + _FAN_IN],
                    )
                    for at in range(0, len(states), _FAN_IN)
                ]
            (totals[index],) = states
        for output, own in members:
            for key, index in self.store(output, self.name("reduced", stage, own[0]), len(next(iter(runs)))):
                self.add(key, tasks.finish, output.merger, totals[index], slots.index(own[0]))

    def read(self, value: Value, window: Window, sizes: dict[str, int]) -> Any:
        spans = tuple((interval.start.evaluate(sizes), interval.end.evaluate(sizes)) for interval in window)
        if value in self.local and not spans:
            return self.local[value][()]
        places, pieces = tuple(zip(*self.pieces(value, spans), strict=True)) or ((), ())
        return Task(None, tasks.window, value.type.dtype, tuple(end - start for start, end in spans), places, *pieces)

    def pieces(self, value: Value, spans: Spans) -> Iterator[tuple[tasks.Slices, Any]]:
        """The parts of blocks that lie in a window, each with its place there."""
        if value in self.partition.joins:
            axis, parts = self.partition.joins[value]
            for part in parts:
                yield from self.pieces(part, spans)
                extent = part.shape[axis].evaluate(self.partition.sizes)
                spans = (*spans[:axis], (spans[axis][0] - extent, spans[axis][1] - extent), *spans[axis + 1 :])
            return
        bounds = [(0, n) for n in self.local[value].shape] if value in self.local else self.blocks[value].bounds
        for overlaps in itertools.product(*map(_overlaps, bounds, spans)):
            index, extents, slices, place = tuple(zip(*overlaps, strict=True)) or ((),) * 4
            yield place, self.send(value, slices) if value in self.local else self.cut(value, index, extents, slices)

    def cut(self, value: Value, index: Index, extents: Index, slices: tasks.Slices) -> Any:
        name = self.blocks[value].name
        if 2 * math.prod(each.stop - each.start for each in slices) > math.prod(extents):
            return Task(None, tasks.cut, TaskRef((name, *index)), extents, slices)
        # A task of its own runs where the chunk is, so that only the halo travels.
        key = (self.name("halo", name), *index, *_ends(slices))
        return self.add(key, tasks.cut, TaskRef((name, *index)), extents, slices, True)

    def send(self, value: Value, slices: tasks.Slices) -> TaskRef:
        """Each part of a NumPy argument goes into the graph once, however many tasks read it."""
        key: Key = (self.name("argument", self.partition.params.index(value)), *_ends(slices))
        if key not in self.tasks:
            self.tasks[key] = DataNode(key, self.local[value][(*slices, ...)].copy())
        return TaskRef(key)

    def results(self) -> list[Any]:
        for value in self.partition.results:
            if value in self.local:
                name, array = self.name("argument", "result", len(self.tasks)), self.local[value].copy()
                key = (name, *[0] * array.ndim)
                self.tasks[key] = DataNode(key, array[()])
                self.blocks[value] = _Blocks(name, tuple((0, n) for n in array.shape))
        work = f"fuseir-{self.token}"
        graph = HighLevelGraph.from_collections(work, self.tasks, self.inputs)
        arrays = []
        for number, value in enumerate(self.partition.results):
            blocks, name = self.blocks[value], self.name(self.partition.name, "result", number)
            indices = _indices([len(each) - 1 for each in blocks.bounds])
            layer = MaterializedLayer({(name, *at): (blocks.name, *at) for at in indices})
            own = HighLevelGraph({**graph.layers, name: layer}, {**graph.dependencies, name: {work}})
            chunks = tuple(tuple(map(operator.sub, each[1:], each)) for each in blocks.bounds)
            meta = np.empty((0,) * len(chunks), value.type.dtype.numpy)
            arrays.append(da.Array(own, name, chunks, meta=meta))  # type: ignore[no-untyped-call]
        return arrays


def _indices(counts: Sequence[int]) -> Iterator[Index]:
    return itertools.product(*map(range, counts))


def _ends(slices: tasks.Slices) -> Index:
    return tuple(end for each in slices for end in (each.start, each.stop))


def _overlaps(bounds: Sequence[int], span: tuple[int, int]) -> list[tuple[int, int, slice, slice]]:
    """For each block that meets the span: its index and length, and where they meet in the block and in the span."""
    (start, end), found = span, []
    for at in range(max(bisect_right(bounds, start) - 1, 0), min(bisect_left(bounds, end), len(bounds) - 1)):
        first, (low, high) = bounds[at], (max(start, bounds[at]), min(end, bounds[at + 1]))
        if low < high:
            found.append(
                (at, bounds[at + 1] - first, slice(low - first, high - first), slice(low - start, high - start))
            )
    return found
