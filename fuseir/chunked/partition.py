"""The partitioning pass: from a function and its arguments' chunks to stages, each with one task for each block.

A stage computes all that it can from what earlier stages stored. Little is stored: merged partial
results, what an unrolled loop carries, and what `keeping` chooses.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from fuseir.chunked import rules
from fuseir.chunked.blocks import (
    Grid,
    Layout,
    Part,
    RigidError,
    Window,
    block_symbols,
    block_window,
    grid_axes,
    grid_of,
)
from fuseir.chunked.checks import checks_part
from fuseir.chunked.closing import close
from fuseir.chunked.cones import Cone
from fuseir.chunked.flatten import Flat, flatten
from fuseir.chunked.keeping import worth_keeping
from fuseir.chunked.partials import Merger, partial_of
from fuseir.chunked.signatures import signature_of
from fuseir.ir.core import Family, Function, Op, Trait, Value
from fuseir.ir.types import TensorType
from fuseir.ops.graph import Graph

# A task that concatenates along a cut axis computes every part and chooses, so many parts are joined by the graph.
_MOST_CHOICES = 3
# How many of a chunk's latest readers may store values for the next; an unrolled loop has very many.
_MOST_EARLIER_READERS = 4


@dataclass(frozen=True)
class Output:
    """A tensor that a stage stores."""

    value: Value
    layout: Layout
    axes: tuple[int | None, ...]  # for each of its axes, the axis of the grid that cuts it
    merger: Merger | None = None  # if set, it joins the blocks along the grid's other axes; else those are all alike


@dataclass(frozen=True)
class Stage:
    """`function` takes a window for each of `reads`, then an `i64[]` for each of `symbols`."""

    grid: Grid
    function: Function
    reads: Sequence[tuple[Value, Window]]
    symbols: Sequence[str]
    outputs: Sequence[Output]

    def sizes_at(self, index: Sequence[int], sizes: Mapping[str, int]) -> dict[str, int]:
        """The symbols' values for one block."""
        found = {name: sizes[name] for name in self._needed if name in sizes}
        for axis, (split, at) in enumerate(zip(self.grid, index, strict=True)):
            unit = split.unit.evaluate(sizes)
            found.update(zip(block_symbols(axis), (split.bounds[at] // unit, split.chunks[at] // unit), strict=True))
        return found

    @cached_property
    def _needed(self) -> set[str]:
        bounds = [each for _, window in self.reads for interval in window for each in interval]
        return {*self.symbols, *(name for each in bounds for name in each.symbols)}


class Join(NamedTuple):
    """A concatenation that no task computes: a window of it is read from its parts."""

    axis: int
    parts: Sequence[Value]


@dataclass(frozen=True)
class Partition:
    name: str
    params: Sequence[Value]
    stages: Sequence[Stage]  # each reads only parameters and the outputs of those before it
    joins: Mapping[Value, Join]
    results: Sequence[Value]
    sizes: Mapping[str, int]

    @cached_property
    def fingerprint(self) -> str:
        """With the stages' functions, all that decides what is computed."""
        stored = [*self.params, *(output.value for stage in self.stages for output in stage.outputs), *self.joins]
        numbers = {value: number for number, value in enumerate(stored)}
        stages = [
            (
                stage.grid,
                [(numbers[value], window) for value, window in stage.reads],
                stage.symbols,
                [(output.axes, output.merger) for output in stage.outputs],
            )
            for stage in self.stages
        ]
        joins = [(axis, [numbers.get(part) for part in parts]) for axis, parts in self.joins.values()]
        description = stages, joins, [numbers[value] for value in self.results], self.sizes
        return hashlib.sha256(repr(description).encode()).hexdigest()


def partition(function: Function, arguments: Mapping[int, Layout], sizes: Mapping[str, int]) -> Partition:
    """`arguments` has the layout of each parameter that is a Dask array. Raises `UnsupportedError` with a reason."""
    flat, rigid = flatten(function, arguments, sizes), set[Value]()
    while True:
        try:
            return _Planner(flat, rigid).plan()
        except RigidError as error:
            assert error.value not in rigid, error.value
            rigid.add(error.value)


@dataclass(eq=False)
class _Root:
    """Work whose results are stored."""

    grid: Grid
    tip: Part
    outputs: list[Output]
    reads: list[Value] = field(default_factory=list)
    phase: int = 0


class _Planner:
    def __init__(self, flat: Flat, rigid: set[Value]) -> None:
        self.flat, self.layouts = flat, flat.layouts
        ops = flat.function.body.ops
        self.places = {result: (at, op) for at, op in enumerate(ops) for result in op.results}
        self.joins = {
            op.result: Join(op.attrs["axis"], [part for part in op.operands if not self.layouts.is_empty(part)])
            for op in ops
            if op.has(Trait.JOINS) and len(op.operands) > _MOST_CHOICES
            if self.layouts[op.result][op.attrs["axis"]]
        }
        self.stored = {*rigid, *flat.carried, *self.joins}
        self.roots: dict[Value, _Root] = {}
        self.kept: dict[Value, int] = {}  # stored for the phases after this one
        self._contracts: dict[Op, bool] = {}

    def plan(self) -> Partition:
        function = self.flat.function
        results = [self._result(value) for value in function.results]
        pending = list(results)
        while pending:
            value = pending.pop()
            if value in self.places and value not in self.roots:
                self._add(self._root(self.places[value][1]))
            if (root := self.roots.get(value)) and not root.reads:
                root.reads = [each for read, _ in self._cone([root]).reads for each in self._sources(read)]
                pending += [read for read in root.reads if read not in self.roots]
        groups = self._groups()
        readers: dict[Value, list[int]] = {}
        for at, group in enumerate(groups):
            chunked = dict.fromkeys(read for root in group for read in root.reads if any(self.layouts[read]))
            for earlier in sorted(
                {first for read in chunked for first in readers.get(read, [])[-_MOST_EARLIER_READERS:]}
            ):
                if groups[earlier][0].grid and groups[earlier][0].phase < group[0].phase:
                    self._store_for_later(groups[earlier], group)
            for read in chunked:
                readers.setdefault(read, []).append(at)
        stages = [self._stage(group) for group in groups]
        return Partition(function.name, function.params, stages, self.joins, results, self.layouts.sizes)

    def _sources(self, value: Value) -> list[Value]:
        if value not in self.joins:
            return [value]
        return [source for part in self.joins[value].parts for source in self._sources(part)]

    def _add(self, root: _Root) -> None:
        self.roots |= {output.value: root for output in root.outputs}

    # What is stored

    def _is_partial(self, op: Op) -> bool:
        if op not in self._contracts:
            self._contracts[op] = rules.contracts(op, self.layouts)
        return self._contracts[op]

    def _is_read(self, value: Value, grid: Grid) -> bool:
        op, layouts = self.places[value][1], self.layouts
        if layouts.is_empty(value) and not op.regions:
            return False
        if value in self.stored or op.regions or len(op.results) > 1 or self._is_partial(op):
            return True
        if any(layouts[value]) or any(layouts.borrowed(value)):
            return False
        # It is the same for every block, so it is computed once unless that costs more than it saves.
        is_remote_scalar = value in layouts.remote and layouts.number(value.type.count) == 1
        if op.family in (Family.SOURCE, Family.VIEW, Family.ELEMENTWISE):
            return bool(grid) and is_remote_scalar and op.family is Family.ELEMENTWISE
        return bool(grid) or is_remote_scalar

    def _root(self, op: Op) -> _Root:
        grid, tip, outputs = self._work(op)
        return _Root(grid, replace(tip, location=op.location), outputs)

    def _work(self, op: Op) -> tuple[Grid, Part, list[Output]]:
        layouts, value = self.layouts, op.results[0]
        if op.regions:
            grid = rules.region_grid(op, layouts)
            outputs = [Output(each, layouts[each], grid_axes(layouts[each], grid)) for each in op.results]
            return grid, rules.region_part(op, layouts, grid)[0], outputs
        if self._is_partial(op):
            signature = signature_of(op, layouts)
            loops = signature.loop_layout(layouts)
            tip, merger = partial_of(signature, block_window(signature.extents, loops))
            axes = tuple(None if loop is None else grid_axes(loops)[loop] for loop in signature.result)
            return grid_of(loops), tip, [Output(value, layouts[value], axes, merger)]
        tip, given = rules.part_of(op, value, block_window(value.shape, layouts[value]), layouts)
        outputs = [Output(each, layouts[each], grid_axes(layouts[each])) for each, _ in given]
        return grid_of(layouts[value]), tip, outputs

    def _result(self, value: Value) -> Value:
        """The stored tensor that is this result. Its tasks also make the program's checks."""
        is_stored = value not in self.places or self._is_read(value, ())
        layout = self.layouts[value] if is_stored or any(self.layouts[value]) else self.layouts.borrowed(value)
        if layout == self.layouts[value] and not self.flat.checks and value not in self.joins:
            return value
        grid, result = grid_of(layout), Value(value.type)
        checks = checks_part(self.flat.checks, grid, self.layouts)
        needs = [(value, block_window(value.shape, layout)), *checks.needs]
        tip = Part(needs, lambda graph, xs: [xs[0], *checks.build(graph, xs[1:])])
        self._add(_Root(grid, tip, [Output(result, layout, grid_axes(layout))]))
        return result

    # Stages

    def _cone(self, roots: Sequence[_Root]) -> Cone:
        grid, phase = roots[0].grid, roots[0].phase

        def is_read(value: Value) -> bool:
            return self.kept.get(value, phase) < phase or self._is_read(value, grid)

        def rule(op: Op, value: Value, window: Window) -> tuple[Part, rules.Given]:
            return rules.part_of(op, value, window, self.layouts)

        return Cone([root.tip for root in roots], self.places, is_read, rule, self.layouts)

    def _groups(self) -> list[list[_Root]]:
        """Roots share a stage if they have one phase and one grid, and read some of the same data."""
        last = len(self.flat.function.body.ops)
        roots = sorted(
            dict.fromkeys(self.roots.values()), key=lambda root: self.places.get(root.outputs[0].value, (last,))[0]
        )
        for root in roots:
            root.phase = max((self.roots[read].phase + 1 for read in root.reads if read in self.roots), default=0)
        groups: dict[tuple[int, Grid], list[tuple[list[_Root], set[object]]]] = {}
        for root in roots:
            others, members, data = groups.setdefault((root.phase, root.grid), []), [root], self._data(root)
            for other in [other for other in others if not data.isdisjoint(other[1])]:
                others.remove(other)
                members, data = [*other[0], *members], data | other[1]
            others.append((members, data))
        return sorted((members for each in groups.values() for members, _ in each), key=lambda each: each[0].phase)

    def _data(self, root: _Root) -> set[object]:
        """What ties a root's tasks to a place. Merged results are small, and all count as one."""
        reads = [read for read in root.reads if read in self.layouts.remote]
        if root.grid:
            return {read for read in reads if any(self.layouts[read])}
        return {Merger if read in self.roots and self.roots[read].outputs[0].merger else read for read in reads}

    def _store_for_later(self, group: list[_Root], later: list[_Root]) -> None:
        """Let `group` store what `later` would else compute from the same chunks."""
        grid, phase, layouts = group[0].grid, group[0].phase, self.layouts
        cone, own = self._cone(later), {value for value, _ in self._cone(group).reads}
        available = {
            value
            for value, _ in cone.reads
            if value in own or not (any(layouts[value]) or value in self.joins or value in self.roots)
        }
        early, wanted = [], {value for root in later for value, _ in root.tip.needs}
        for value in sorted({value for value, _ in cone.made}, key=lambda value: self.places[value][0]):
            op = self.places[value][1]
            if available.issuperset(operands := [each for each in op.operands if each in cone.windows]):
                available.add(value)
                early.append((value, op))
            else:
                wanted.update(operands)
        chosen = worth_keeping(early, wanted, lambda value: grid_of(layouts[value]) == grid, layouts)
        for value, op in early:
            if value in chosen and value not in self.roots:
                self._add(root := self._root(op))
                root.phase = phase
                group.append(root)
            if value in chosen:
                self.kept[value] = self.roots[value].phase

    def _stage(self, group: Sequence[_Root]) -> Stage:
        graph, cone = Graph(), self._cone(group)
        reads = cone.reads
        windows = [
            Value(TensorType(value.type.dtype, tuple(each.length for each in window))) for value, window in reads
        ]
        results = [value for each in cone.build(graph, dict(zip(reads, windows, strict=True))) for value in each]
        assumed = [op for op in self.flat.function.body.ops if op.has(Trait.PRECONDITION)]
        facts = [condition for op in assumed for condition in op.attrs["nonnegative"]]
        name, body = self.flat.function.name, graph.scopes[0].close(results)
        function, used, symbols = close(name, body, windows, facts, len(group[0].grid))
        outputs = [output for root in group for output in root.outputs]
        return Stage(group[0].grid, function, [reads[at] for at in used], symbols, outputs)
