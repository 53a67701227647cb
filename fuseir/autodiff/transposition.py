"""Turns a linear map around. It makes forward mode of a reverse rule, and reverse mode of a forward one."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fuseir.autodiff.linearization import Linearization, new_input
from fuseir.errors import UnsupportedError
from fuseir.ir.core import Function, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ir.types import TensorType
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import backward_slice


def transposed(
    graph: Graph,
    linear: Callable[[list[Value]], Sequence[Value]],
    types: Sequence[TensorType],
    given: Sequence[Value | None],
    users_rule: str | None = None,
) -> list[Value]:
    """Apply the transpose of `linear`, which takes values of `types`, to `given`, which are like its results.

    That is its pullback, at any point. A rule that a user wrote is refused if the point turns out to matter.
    """
    location = graph.location
    with graph.inside(graph.new_scope()) as scope:
        point = [new_input(graph, graph.full(each.shape, 1, each.dtype)) for each in types]
        start = len(scope.ops)
        results = linear(point)
        found = Linearization(graph, scope.ops[start:], point, results).transpose(given)
    region = backward_slice(Function("", scope.close(found))).body
    if users_rule and any(result in point for op in region.ops for result in op.results):
        help = "a custom_vjp rule serves reverse mode as it is, and a custom_jvp rule forward mode"
        raise UnsupportedError(
            f"cannot differentiate {users_rule} in this mode: its rule is not linear", location, help
        )
    found = Rewriter(graph).inline(region, ())
    graph.location = location
    return found
