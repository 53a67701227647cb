"""Derivatives of whole functions."""

from __future__ import annotations

from collections.abc import Sequence

from fuseir.autodiff.activity import is_differentiable
from fuseir.autodiff.linearization import Linearization
from fuseir.errors import DTypeError, ShapeError
from fuseir.ir.core import Function, Value
from fuseir.ops.graph import Graph
from fuseir.passes.simplify import Simplifier, simplify


def gradient(function: Function, argnums: Sequence[int], with_value: bool = False, has_aux: bool = False) -> Function:
    """The gradient of the first result, a real scalar, by the given parameters.

    With `with_value`, the function's own results come first. Otherwise, with `has_aux`, all but the first follow.
    """
    if not _is_loss(function.results[:1] if has_aux else function.results):
        found = ", ".join(str(result.type) for result in function.results) or "nothing"
        raise DTypeError(f"a gradient needs one real scalar, but @{function.name} gives {found}", help="sum it first")
    graph, results, linear = _linearize(function, argnums, 1)
    found_gradients = linear.pull_back([graph.constant(1, results[0].type.dtype)])
    returned = [*linear.results, *linear.aux, *found_gradients] if with_value else [*found_gradients, *linear.aux]
    return simplify(graph.finish(f"{function.name}_grad", returned))


def backward_program(function: Function, argnums: Sequence[int] | None = None) -> Function:
    """The cotangents of the given parameters, or of all inexact ones.

    Unless the function gives one real scalar, there is one more parameter for each inexact result: its cotangent.
    """
    if argnums is None:
        argnums = [at for at, param in enumerate(function.params) if is_differentiable(param)]
    if _is_loss(function.results):
        return gradient(function, argnums)
    graph, results, linear = _linearize(function, argnums, len(function.results))
    for result in results:
        if is_differentiable(result) and not result.type.symbols <= function.dims.keys():
            raise ShapeError(f"no parameter can hold a cotangent of {result.type}", help="sum the result first")
    cotangents = [graph.parameter(each.type, "cotangent") if is_differentiable(each) else None for each in results]
    return simplify(graph.finish(f"{function.name}_vjp", linear.pull_back(cotangents)))


def _is_loss(results: Sequence[Value]) -> bool:
    return len(results) == 1 and not results[0].shape and results[0].type.dtype.kind == "f"


def _linearize(function: Function, argnums: Sequence[int], count: int) -> tuple[Graph, list[Value], Linearization]:
    """Copy the function to a new graph, and linearize its first `count` results there."""
    for at in argnums:
        if not 0 <= at < len(function.params):
            raise DTypeError(f"@{function.name} has no parameter {at}", help=f"it takes {len(function.params)}")
        if not is_differentiable(param := function.params[at]):
            raise DTypeError(f"cannot differentiate by {param}", help="it must be a float or complex tensor")
    graph = Graph()
    copy = Simplifier(graph).function(function)
    inputs = [copy.params[at] for at in argnums]
    return (
        graph,
        list(copy.results),
        Linearization(graph, copy.body.ops, inputs, copy.results[:count], copy.results[count:]),
    )
