"""Traces a function with a derivative of the user's own.

A rule serves one derivative, so it is traced at one order less. That ends the usual recursion, in which the rule
calls the function itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuseir.autodiff import CustomRule, new_input
from fuseir.autodiff.activity import active_values, is_differentiable
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import Array, Scalar, StandIn, Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.transforms.gradients import transforming
from fuseir.frontend.transforms.leaves import conformed, holding, is_inexact, lifted, like, value_of
from fuseir.frontend.transforms.trees import leaves, map_leaves, opened
from fuseir.ir.core import Function, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops.cotangents import zeros_like
from fuseir.passes.dead_code import backward_slice


def without_rule(trace: Trace, output: Any) -> Any:
    """The function's own output, marked so that a derivative of the finished module cannot ignore the rule."""
    # A result that is a view of an argument has to stay one, so the mark goes on the buffer under it.
    for buffer in dict.fromkeys(leaf.buffer for leaf in leaves(output) if isinstance(leaf, Array)):
        if is_differentiable(buffer.value):
            trace.assign(buffer, trace.graph.apply("hide_gradient", buffer.value))

    def marked(leaf: Any) -> Any:
        is_scalar = isinstance(leaf, Scalar) and is_inexact(leaf)
        return trace.like(leaf, trace.graph.apply("hide_gradient", leaf.value)) if is_scalar else leaf

    return map_leaves(marked, output)


def with_reverse_rule(
    ev: Evaluation,
    name: str,
    forward: Callable[..., Any],
    backward: Callable[[Any, Any], Any],
    primals: tuple[Any, ...],
) -> Any:
    """The output of `forward(*primals)`, with the derivative that `backward` gives."""
    trace, graph, call = ev.trace, ev.graph, _Call(ev, name, primals)
    with transforming(ev, -1):
        pair = forward(*call.copies)
    output, saved = call.unpack(pair, f"the forward rule of {name} must return a pair: the result and what to save")
    also_read, mark = call.also_read(output), trace.mark()
    with graph.inside(graph.new_scope()) as scope:

        def cotangent(leaf: Any) -> Any:
            return like(trace, leaf, scope.add_param(graph.type_of(value_of(leaf)))) if is_inexact(leaf) else None

        with transforming(ev, -1):
            returned = backward(saved, map_leaves(cotangent, output))
        if returned is None:
            message = f"the backward rule of {name} must return a tuple, with an item for each argument"
            raise DTypeError(message, graph.location)
        linear = scope.close(_inexact_values(ev, call.copies, returned, f"what the backward rule of {name} returns"))
    trace.rollback(mark)
    return call.borrowing(output, CustomRule(name, linear, is_forward=False), also_read)


def with_forward_rule(ev: Evaluation, name: str, rule: Callable[[Any, Any], Any], primals: tuple[Any, ...]) -> Any:
    """The output that `rule(primals, tangents)` gives first, with the derivative that it gives second."""
    trace, graph, mark = ev.trace, ev.graph, ev.trace.mark()
    call = _Call(ev, name, map_leaves(lambda leaf: trace.lift(leaf) if type(leaf) is float else leaf, primals))
    with graph.inside(graph.new_scope()) as scope:

        def tangent(leaf: Any) -> Any:
            if is_inexact(leaf):
                return like(trace, leaf, scope.add_param(graph.type_of(value_of(leaf))))
            return trace.like(leaf, zeros_like(graph, leaf.value)) if isinstance(leaf, StandIn) else 0

        with transforming(ev, -1):
            pair = rule(call.copies, map_leaves(tangent, call.copies))
        output, moved = call.unpack(pair, f"the rule of {name} must return a pair: the result and its tangent")
        tangents = _inexact_values(ev, output, moved, f"the tangent that the rule of {name} returns")
        values = [value_of(leaf) for leaf in leaves(output)]
    trace.rollback(mark)
    location, zeros = graph.location, [zeros_like(graph, each) for each in call.inputs]
    primal, linear = (backward_slice(Function("", scope.close(each))).body for each in (values, tangents))
    output = holding(trace, output, Rewriter(graph).inline(primal, zeros))
    graph.location = location
    return call.borrowing(output, CustomRule(name, linear, is_forward=True), call.also_read(output))


def _inexact_values(ev: Evaluation, model: Any, given: Any, what: str) -> list[Value]:
    pairs = zip(leaves(model), conformed(ev, model, given, what), strict=True)
    return [value or zeros_like(ev.graph, value_of(leaf)) for leaf, value in pairs if is_inexact(leaf)]


class _Call:
    """A rule gets `copies` of the arguments, so that whatever else its result depends on can be told from them."""

    def __init__(self, ev: Evaluation, name: str, primals: tuple[Any, ...]) -> None:
        self.ev, self.name = ev, name
        self.inputs: list[Value] = []
        self._copied: list[Any] = []
        self.copies = map_leaves(self._copy, opened(ev, primals))
        self._ops, self._start = ev.graph.scopes[-1].ops, len(ev.graph.scopes[-1].ops)

    def _copy(self, leaf: Any) -> Any:
        if not is_inexact(leaf):
            return leaf
        self.inputs.append(new_input(self.ev.graph, value_of(leaf)))
        self._copied.append(like(self.ev.trace, leaf, self.inputs[-1]))
        return self._copied[-1]

    def unpack(self, pair: Any, complaint: str) -> tuple[Any, Any]:
        location = self.ev.graph.location
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise DTypeError(complaint, location)
        if any(
            isinstance(x, Array) and x.value is not value for x, value in zip(self._copied, self.inputs, strict=True)
        ):
            raise UnsupportedError(f"cannot differentiate {self.name}, which writes to its arguments", location)
        return lifted(self.ev, pair[0], f"the results of {self.name}"), pair[1]

    def also_read(self, output: Any) -> list[Value]:
        results = tuple(value_of(leaf) for leaf in leaves(output) if is_inexact(leaf))
        body = Region(tuple(self.inputs), tuple(self._ops[self._start :]), results)
        reaching = active_values(body, body.captures)
        return [value for value in body.captures if value in reaching and is_differentiable(value)]

    def borrowing(self, output: Any, rule: CustomRule, also_read: Sequence[Value]) -> Any:
        graph = self.ev.graph
        types = [graph.type_of(value_of(leaf)) for leaf in leaves(output) if is_inexact(leaf)]
        lenders = iter(rule.emit(graph, self.inputs, also_read, types))

        def borrow(leaf: Any) -> Any:
            if not is_inexact(leaf):
                return leaf
            return like(self.ev.trace, leaf, graph.apply("borrow_gradient", value_of(leaf), next(lenders)))

        return map_leaves(borrow, output)
