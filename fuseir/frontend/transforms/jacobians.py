"""A Jacobian is one derivative, batched over the unit vectors: those of an argument, or those of a result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fuseir.autodiff import push_forward
from fuseir.errors import DTypeError
from fuseir.frontend.transforms.batches import permuted
from fuseir.frontend.transforms.gradients import TracedCall
from fuseir.frontend.transforms.leaves import refuse_run_time_lists
from fuseir.frontend.transforms.trees import with_leaves
from fuseir.ir.core import Function, Value
from fuseir.ops.graph import Graph
from fuseir.ops.lanes import Batched, Lanes
from fuseir.passes.batching import batch_region
from fuseir.passes.dead_code import backward_slice


def by_columns(call: TracedCall, primals: Any, holomorphic: bool) -> tuple[Any, Any]:
    """In forward mode. The result is like the output, with a tree like `primals` for each leaf; and then the aux."""
    graph, trace = call.ev.graph, call.ev.trace
    _check_types(call, call.inputs, holomorphic, "jacfwd", "arguments")

    def column(moved: Value, tangent: Value) -> list[Value]:
        return push_forward(graph, call.ops, {moved: tangent}, call.results)[1]

    def block(found: Value, moved: Value) -> Any:
        return permuted(trace, found, [*range(moved.type.rank, found.type.rank), *range(moved.type.rank)])

    columns = [[block(each, x) for each in _on_unit_vectors(graph, x, partial(column, x))] for x in call.inputs]
    rows = [with_leaves(primals, [each[at] for each in columns]) for at in range(len(call.results))]
    return with_leaves(call.output, rows), call.aux


def by_rows(call: TracedCall, primals: Any, holomorphic: bool) -> tuple[Any, Any]:
    """The same, in reverse mode."""
    graph, trace = call.ev.graph, call.ev.trace
    _check_types(call, call.results, holomorphic, "jacrev", "results")
    linear = call.linearization()

    def row(at: int, cotangent: Value) -> list[Value]:
        return linear.pull_back([cotangent if other == at else None for other in range(len(call.results))])

    rows = [_on_unit_vectors(graph, result, partial(row, at)) for at, result in enumerate(linear.results)]
    trees = [with_leaves(primals, map(trace.result, each)) for each in rows]
    return with_leaves(call.output, trees), call.aux_holding(linear.aux)


def _check_types(call: TracedCall, seeded: Sequence[Value], holomorphic: bool, name: str, side: str) -> None:
    refuse_run_time_lists(call.ev.trace, call.primals)
    for value in (*call.inputs, *call.results) if holomorphic else seeded:
        if value.type.dtype.kind != ("c" if holomorphic else "f"):
            needed = "complex arguments and results with holomorphic=True" if holomorphic else f"real {side}"
            help = "for a holomorphic function, pass holomorphic=True" if value.type.dtype.kind == "c" else None
            raise DTypeError(f"{name} needs {needed}, not {value.type.dtype.numpy}", call.ev.graph.location, help)


def _on_unit_vectors(graph: Graph, like: Value, linear: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """What `linear` gives for a one at each place of `like`, whose axes lead in every result."""
    type = graph.type_of(like)
    if not type.shape:
        return list(linear(graph.constant(1, type.dtype)))
    with graph.inside(graph.new_scope()) as scope:
        region = scope.close(linear(scope.add_param(type)))
    lanes = Lanes(graph, type.count)
    places = graph.reshape(graph.apply("iota", length=type.count), type.shape)
    units = graph.apply("eq", lanes.column(graph.apply("iota", length=type.count), type.rank), places)
    given = Batched(lanes, graph.apply("where", units, graph.constant(1, type.dtype), 0), True)
    found = batch_region(lanes, backward_slice(Function("", region)).body, [given])
    return [graph.reshape(each.stacked, (*type.shape, *each.shape)) for each in found]
