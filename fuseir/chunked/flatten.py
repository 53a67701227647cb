"""Rewrites a function in ops that can each run on blocks, and finds every value's layout on the way.

Composite ops are decomposed. A loop whose trips exchange data between blocks is unrolled, and a branch
that does becomes a choice between both sides.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseir.chunked import partials, rules
from fuseir.chunked.blocks import Layout, RigidError, refusal
from fuseir.chunked.layouts import Layouts
from fuseir.errors import UnsupportedError, failed_check
from fuseir.interpreter import call_reference, invalid_op_error
from fuseir.ir.core import Family, Function, Op, OpDef, Region, Trait, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.sizes import symbol
from fuseir.ir.types import TensorType
from fuseir.ops import control, reductions, views
from fuseir.ops.cotangents import flip, replaced
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import backward_slice

MOST_UNROLLED_TRIPS = 1000


@dataclass(frozen=True)
class Flat:
    function: Function
    layouts: Layouts
    checks: list[Op]  # those that depend on data, and so are made by tasks
    carried: set[Value]  # from one trip of an unrolled loop to the next


def flatten(function: Function, arguments: Mapping[int, Layout], sizes: Mapping[str, int]) -> Flat:
    graph = _LaidOutGraph(Layouts(sizes))
    params = [graph.parameter(param.type, param.name) for param in function.params]
    for name in sizes:
        graph.fresh_symbol(name)
    for position, layout in arguments.items():
        graph.layouts.add_argument(params[position], layout)
    flattener = _Flattener(graph)
    results = flattener.inline(backward_slice(function).body, params)
    for value in (*results, *(condition for check in flattener.checks for condition in check.operands)):
        if value in graph.refused:
            raise graph.refused[value]
    return Flat(graph.finish(function.name, results), graph.layouts, flattener.checks, flattener.carried)


class _LaidOutGraph(Graph):
    def __init__(self, layouts: Layouts) -> None:
        super().__init__()
        self.layouts = layouts
        self.refused: dict[Value, UnsupportedError] = {}  # it matters only if a result needs the value
        self.scalars: dict[Value, Any] = {}  # those that follow from sizes

    def emit(
        self,
        definition: OpDef,
        operands: Sequence[Value] = (),
        attrs: Mapping[str, Any] | None = None,
        regions: Sequence[Region] = (),
    ) -> tuple[Value, ...]:
        attrs = self.canonical(definition, attrs or {})
        if definition.decompose and not self._is_streamed(definition, operands, attrs):
            if simpler := definition.decompose(self, *operands, **attrs):
                return (simpler,)
        elif (
            definition.family is Family.WRITE and Trait.WINDOWED in definition.traits and min(attrs["steps"] or [1]) < 0
        ):
            return (self._update_forwards(*operands, **attrs),)
        return super().emit(definition, operands, attrs, regions)

    def _is_streamed(self, definition: OpDef, operands: Sequence[Value], attrs: Mapping[str, Any]) -> bool:
        if not partials.is_streamed(definition):
            return False
        layout = self.layouts[operands[0]]
        return any(layout[axis] for axis in reductions.axes_of(attrs["axes"], len(layout)))

    def _update_forwards(self, x: Value, part: Value, *, starts: Any, steps: Sequence[int]) -> Value:
        for axis, step in enumerate(steps):
            if step < 0:
                starts = replaced(starts, axis, starts[axis] + (part.shape[axis] - 1) * step)
                part = flip(self, part, axis)
        return self.apply("update", x, part, starts=starts, steps=map(abs, steps))

    def _append(
        self,
        definition: OpDef,
        operands: Sequence[Value],
        attrs: Mapping[str, Any],
        regions: Sequence[Region],
        types: Sequence[TensorType],
    ) -> tuple[Value, ...]:
        results = super()._append(definition, operands, attrs, regions, types)
        if len(self.scopes) == 1:
            self._study(self.scopes[0].ops[-1])
        return results

    def _study(self, op: Op) -> None:
        sizes = self.layouts.sizes
        is_scalar = op.family in (Family.ELEMENTWISE, Family.SOURCE) and not op.result.shape and op.definition.exact
        if is_scalar and all(operand in self.scalars for operand in op.operands):
            with np.errstate(all="ignore"):
                (self.scalars[op.result],) = call_reference(op, [self.scalars[each] for each in op.operands], sizes)
        try:
            if earlier := next((self.refused[value] for value in op.inputs if value in self.refused), None):
                raise earlier
            # A window may reach past its tensor, so tasks could not tell.
            if any(condition.evaluate(sizes) < 0 for condition in op.requirements()):
                raise refusal(op, invalid_op_error(op).message)
            rules.infer(op, self.layouts)
            if op.regions:
                rules.region_part(op, self.layouts, rules.region_grid(op, self.layouts))
        except RigidError as error:
            reason = refusal(op, f"its body needs the whole of {error.value.type}")
            self.refused |= dict.fromkeys(op.results, reason)
        except UnsupportedError as error:
            self.refused |= dict.fromkeys(op.results, error)


class _Flattener(Rewriter[_LaidOutGraph]):
    def __init__(self, graph: _LaidOutGraph) -> None:
        super().__init__(graph)
        self.checks: list[Op] = []
        self.carried: set[Value] = set()
        self.skipped: list[Value] = []  # where one is true, this point is not reached
        self.trips = 0

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        graph = self.builder
        if op.regions and not op.is_control_flow:
            return self.inline(op.regions[0], operands)
        if len(graph.scopes) > 1:
            return super().rewrite(op, operands, attrs)
        if op.family is Family.BIND:
            return self._bind(op, operands[0], attrs["name"])
        if op.family is Family.EFFECT and not op.has(Trait.PRECONDITION):
            return self._check(op, operands, attrs)
        if op.regions:
            return self._control_flow(op, operands, attrs)
        results = super().rewrite(op, operands, attrs)
        if "combiner" in attrs and (made := views.made_by(results[0], op.definition)):
            return results if results[0] in graph.refused else [self._scatter(made)]
        return results

    def _bind(self, op: Op, value: Value, name: str) -> Sequence[Value]:
        if value not in self.builder.scalars:
            raise UnsupportedError("cannot partition a size or an index that depends on chunked data", op.location)
        self.builder.layouts.sizes[name] = int(self.builder.scalars[value])
        return ()

    def _check(self, op: Op, conditions: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        graph, sizes = self.builder, self.builder.layouts.sizes
        if any(each.evaluate(sizes) < 0 for each in attrs["nonnegative"]):
            conditions = [graph.constant(False)]
        conditions = [each for each in conditions if not graph.scalars.get(each)]
        for skipped in self.skipped:
            conditions = [skipped if each in graph.scalars else graph.apply("or", skipped, each) for each in conditions]
        if any(each in graph.scalars for each in conditions):
            shown = [each.evaluate(sizes) for each in attrs["shown"]]
            raise failed_check(attrs["error"], attrs["message"], shown, op.location)
        if conditions:
            graph.emit(control.check, conditions, {**attrs, "nonnegative": ()})
            self.checks.append(graph.scopes[0].ops[-1])
        return ()

    def _scatter(self, op: Op) -> Value:
        """Where blocks write to the same elements, each starts from nothing, and the old contents join in once."""
        graph, (x, *others), combiner = self.builder, op.operands, op.attrs["combiner"]
        if not rules.contracts(op, graph.layouts):
            return op.result
        joining, dtype = "add" if combiner == "sub" else combiner, x.type.dtype
        identity = -0.0 if joining == "add" and dtype.kind == "f" else reductions.identity_of(joining, dtype)
        total = graph.apply("scatter", graph.full(x.shape, identity, dtype), *others, combiner=joining)
        return graph.apply(combiner, x, total)

    def _control_flow(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        graph = self.builder
        if op.has(Trait.BRANCH) and operands[0] in graph.scalars:
            return self.inline(op.regions[0 if graph.scalars[operands[0]] else 1], ())
        if op.results and not (op.has_effect and self.skipped):
            results = super().rewrite(op, operands, attrs)
            if results[0] not in graph.refused:
                return results
            reason = graph.refused[results[0]]
        else:
            reason = refusal(op, "it checks chunked data")
        if op.has(Trait.BRANCH):
            return self._choose(op, operands[0])
        if not op.has_known_trips:
            raise UnsupportedError(f"{reason.message}, and only the data can tell how many trips it makes", op.location)
        start, stop = (attrs[key].evaluate(graph.layouts.sizes) for key in ("start", "stop"))
        trips = range(start, stop, attrs["step"])
        self.trips += len(trips)
        if self.trips > MOST_UNROLLED_TRIPS:
            raise UnsupportedError(f"{reason.message}, and it makes more than {MOST_UNROLLED_TRIPS} trips", op.location)
        return self._unroll(op, operands, trips)

    def _choose(self, op: Op, condition: Value) -> list[Value]:
        graph, sides = self.builder, []
        for region, skipped in zip(op.regions, (graph.apply("not", condition), condition), strict=True):
            self.skipped.append(skipped)
            sides.append(self.inline(region, ()))
            self.skipped.pop()
        return [graph.apply("where", condition, *pair) for pair in zip(*sides, strict=True)]

    def _unroll(self, op: Op, carried: list[Value], trips: range) -> list[Value]:
        """The index stays a symbol, so that the trips share their code."""
        graph = self.builder
        for index in trips:
            name = graph.fresh_symbol(op.attrs["index"])
            graph.layouts.sizes[name], self.sizes[op.attrs["index"]] = index, symbol(name)
            carried = self.inline(op.regions[0], carried)
            self.carried.update(graph.layouts.remote.intersection(carried))
        return carried
