"""Forward mode: each active value gets a tangent beside it, and each loop carries both.

No op has a rule for this. A linear op is its own derivative, an elementwise op multiplies by the same factors in
both modes, and any other op's derivative is the transpose of its `vjp`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from fuseir.autodiff.activity import active_values, is_differentiable
from fuseir.autodiff.backward import cotangents_of
from fuseir.autodiff.replay import Replay, needed_by
from fuseir.autodiff.sums import Sum
from fuseir.autodiff.tapes import is_active
from fuseir.autodiff.transposition import transposed
from fuseir.ir.core import Family, Op, Region, Trait, Value
from fuseir.ops.cotangents import zeros_like
from fuseir.ops.graph import Graph


def push_forward(
    graph: Graph,
    ops: Sequence[Op],
    tangents: Mapping[Value, Value],
    results: Sequence[Value],
    aux: Sequence[Value] = (),
) -> tuple[list[Value], list[Value]]:
    """Copies of `results` and `aux`, and the tangents of `results`. The ops are as for a `Linearization`."""
    location, region = graph.location, Region((), needed_by(ops, (*results, *aux)), tuple(results))
    forward = _Tangents(graph, active_values(region, tangents), tangents)
    for op in region.ops:
        if forward.needs_copy(op) or (op.regions and is_active(op, forward.active)):
            forward.visit(op)
        elif is_active(op, forward.active):
            forward.push(op)
    graph.location = location
    return [forward[value] for value in (*results, *aux)], [forward.tangent(result) for result in results]


def _is_linear(op: Op) -> bool:
    """In all its inexact operands together."""
    if op.family is Family.WRITE:
        return op.attrs.get("combiner", "") in ("", "add", "sub")
    return op.family in (Family.VIEW, Family.GATHER) or op.definition.combiner == "add"


class _Tangents(Replay):
    """Its keys are the original values."""

    def __init__(self, graph: Graph, active: Collection[Value], tangents: Mapping[Value, Value]) -> None:
        super().__init__(graph, active)
        self.tangents = dict(tangents)

    def tangent(self, value: Value) -> Value:
        return self.tangents.get(value) or zeros_like(self.builder, self[value])

    def visit(self, op: Op) -> None:
        if op.regions and is_active(op, self.active):
            self.with_tangents(op)
            return
        super().visit(op)
        if is_active(op, self.active):
            self.push(op)

    def with_tangents(self, op: Op) -> None:
        """Copy a branch or a loop, with one more result for each active one."""
        graph, attrs, count, is_loop = self.builder, self.attrs(op), len(op.results), op.has(Trait.LOOP)
        slots = [at for at, each in enumerate(op.regions[-1].params if is_loop else op.results) if each in self.active]

        def both(values: Sequence[Value]) -> list[Value]:
            return [*(self[each] for each in values), *(self.tangent(values[at]) for at in slots)]

        operands, regions = both(op.operands) if is_loop else [self[op.operands[0]]], []
        for region in op.regions:
            with graph.inside(graph.new_scope(op.definition, **attrs)) as scope:
                params = [scope.add_param(graph.type_of(each)) for each in operands if is_loop]
                self.tangents.update((region.params[at], each) for at, each in zip(slots, params[count:], strict=False))
                results = self.inline(region, params[:count])
                is_test = is_loop and region is not op.regions[-1]
                regions.append(scope.close(results if is_test else both(region.results)))
        graph.location = op.location
        results = list(graph.emit(op.definition, operands, attrs, regions))
        self.values.update(zip(op.results, results, strict=False))
        self.tangents.update((op.results[at], each) for at, each in zip(slots, results[count:], strict=True))

    def push(self, original: Op) -> None:
        """Find the tangents of an op's results, once it has been copied."""
        graph, op = self.builder, self.copy_of(original)
        graph.location = op.location
        moving = {at: self.tangents[x] for at, x in enumerate(original.operands) if x in self.active}
        tangents = [self.tangent(x) if is_differentiable(x) else self[x] for x in original.operands]
        found: Sequence[Value]
        if op.definition.jvp:
            found = op.definition.jvp(graph, op, *(moving.get(at) for at in range(len(op.operands))))
        elif _is_linear(op):
            found = graph.emit(op.definition, tangents, op.attrs)
        elif op.has(Trait.BILINEAR):
            pairs = ([each if at == moved else op.operands[at] for at, each in enumerate(tangents)] for moved in moving)
            found = [self.total([graph.apply(op.name, *pair) for pair in pairs], op.result)]
        elif op.family is Family.ELEMENTWISE and all(op.operands[at].type == op.result.type for at in moving):
            # Its Jacobian is diagonal. For complex numbers each block is symmetric only if the op is holomorphic.
            is_symmetric = op.result.type.dtype.kind == "f"
            found = [self.by_factors(op, moving)] if is_symmetric else self.by_transposing(original, op, moving)
        else:
            found = self.by_transposing(original, op, moving)
        self.tangents.update(pair for pair in zip(original.results, found, strict=True) if pair[0] in self.active)

    def total(self, terms: Sequence[Value], like: Value) -> Value:
        graph = self.builder
        return reduce(lambda x, y: graph.apply("add", x, y), terms) if terms else zeros_like(graph, like)

    def by_factors(self, op: Op, moving: Mapping[int, Value]) -> Value:
        terms = [cotangents_of(self.builder, op, [tangent], [at]).get(at) for at, tangent in moving.items()]
        return self.total([term for term in terms if isinstance(term, Value)], op.result)

    def by_transposing(self, original: Op, op: Op, moving: Mapping[int, Value]) -> list[Value]:
        graph = self.builder
        wanted = [at for at, result in enumerate(original.results) if result in self.active]

        def for_results(values: Sequence[Value]) -> list[Value]:
            given = dict(zip(wanted, values, strict=True))
            return [given.get(at) or zeros_like(graph, result) for at, result in enumerate(op.results)]

        def pull_back(cotangents: Sequence[Value]) -> list[Value]:
            sums = {at: Sum(graph, graph.type_of(op.operands[at]), in_loop=False) for at in moving}
            for at, cotangent in cotangents_of(graph, op, for_results(cotangents), moving).items():
                sums[at].add(cotangent)
            return [each.total() for each in sums.values()]

        types = [graph.type_of(op.results[at]) for at in wanted]
        return for_results(transposed(graph, pull_back, types, list(moving.values())))
