"""Derivatives of Python functions while they are traced. Their ops go into the graph beside the function's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from fuseir.autodiff import Linearization, new_input
from fuseir.autodiff.activity import active_values, is_differentiable
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import Array, StandIn, Trace
from fuseir.ir.core import Region, Value
from fuseir.ops import marks

# Evaluates a call of any callable over stand-ins.
Call = Callable[..., Any]

# How many derivatives are being taken of the code at hand.
_order: ContextVar[int] = ContextVar("order", default=0)


@contextmanager
def _order_changed(change: int) -> Iterator[None]:
    token = _order.set(_order.get() + change)
    try:
        yield
    finally:
        _order.reset(token)


def is_differentiating() -> bool:
    return _order.get() > 0


# Nested lists, tuples and dicts. None is an empty one.


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [map_leaves(function, branch) for branch in tree]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    return None if tree is None else function(tree)


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def _rebuilt(trace: Trace, tree: Any, values: Sequence[Value]) -> Any:
    """The same structure and kinds of stand-in, holding `values`."""
    remaining = iter(values)
    return map_leaves(lambda leaf: trace.like(leaf, next(remaining)), tree)


def _is_number(leaf: Any) -> bool:
    return isinstance(leaf, StandIn | np.ndarray | np.generic | int | float | complex)


def _is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, StandIn) and leaf.element.kind in "fc"


def _lifted(trace: Trace, tree: Any, what: str) -> Any:
    def lift(leaf: Any) -> StandIn:
        if not _is_number(leaf):
            message = f"{what} must be arrays or numbers, in any nesting of lists, tuples and dicts"
            raise DTypeError(f"{message}, not {type(leaf).__name__}", trace.graph.location)
        return trace.lift(leaf)

    return map_leaves(lift, tree)


def _cotangents(trace: Trace, model: Any, given: Any, what: str) -> Iterator[Value | None]:
    """For each leaf of `model`, the cotangent that `given` has in its place. None stands for zeros."""
    if given is None or not isinstance(model, dict | list | tuple | StandIn):
        yield from [None] * len(_leaves(model))
    elif isinstance(model, StandIn):
        if _is_inexact(model) and not _is_number(given):
            raise DTypeError(f"{what} has a {type(given).__name__} in the place of an array", trace.graph.location)
        wrong_shape = f"{what} has the wrong shape"
        yield (
            trace.conform(trace.lift(given).value_as(model.element), model.dims, wrong_shape)
            if _is_inexact(model)
            else None
        )
    else:
        keys = list(model) if isinstance(model, dict) else range(len(model))
        fits = (
            isinstance(given, dict) and given.keys() == set(keys)
            if isinstance(model, dict)
            else isinstance(given, list | tuple)
        )
        if not fits or len(given) != len(model):
            expected = f"a dict with the keys {keys}" if isinstance(model, dict) else f"a tuple of {len(model)}"
            raise DTypeError(f"{what} has the wrong structure", trace.graph.location, f"it needs {expected} here")
        for key in keys:
            yield from _cotangents(trace, model[key], given[key], what)


# vjp and grad


class Pullback:
    """Maps cotangents of a traced call's results to cotangents of its arguments."""

    def __init__(self, trace: Trace, linearization: Linearization, primals: tuple[Any, ...], output: Any) -> None:
        self._trace, self._linearization, self._primals, self._output = trace, linearization, primals, output

    def __fuseir_stage__(self, trace: Trace, call: Call, cotangent: Any) -> tuple[Any, ...]:
        if trace is not self._trace:
            self(cotangent)
        given = list(_cotangents(trace, self._output, cotangent, "the cotangent"))
        found: tuple[Any, ...] = _rebuilt(trace, self._primals, self._linearization.pull_back(given))
        return found

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        help = "call it in the compiled code that made it, or call fuseir.vjp outside jit"
        raise UnsupportedError("a pullback cannot leave compiled code", help=help)


def linearize(
    trace: Trace, evaluate: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, Pullback, Any]:
    """What `evaluate(*primals)` gives, its pullback, and its auxiliary result. It gets copies of the primals."""
    graph, location = trace.graph, trace.graph.location
    primals = _lifted(trace, primals, "the arguments to differentiate by")
    for leaf in _leaves(primals):
        if not _is_inexact(leaf):
            help = "convert it to floats, or leave it out of argnums"
            raise DTypeError(f"cannot differentiate by a value of type {leaf.element.numpy}", location, help)
    inputs = [new_input(graph, leaf.value) for leaf in _leaves(primals)]
    ops, start = graph.scopes[-1].ops, len(graph.scopes[-1].ops)
    with _order_changed(1):
        output = evaluate(*_rebuilt(trace, primals, inputs))
    graph.location = location
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise DTypeError("with has_aux=True, the function must return a pair", location)
    output, aux = output if has_aux else (output, None)
    output = _lifted(trace, output, "the results to differentiate")
    results = [leaf.value for leaf in _leaves(output)]
    aux_values = [leaf.value for leaf in _leaves(aux) if isinstance(leaf, StandIn)]
    linearization = Linearization(graph, ops[start:], inputs, results, aux_values)
    copies = dict(zip(aux_values, linearization.aux, strict=True))

    def copied(leaf: Any) -> Any:
        is_stale = isinstance(leaf, StandIn) and copies[leaf.value] is not leaf.value
        return trace.like(leaf, copies[leaf.value]) if is_stale else leaf

    pullback = Pullback(trace, linearization, primals, output)
    return _rebuilt(trace, output, linearization.results), pullback, map_leaves(copied, aux)


def value_and_gradients(
    trace: Trace, call: Call, evaluate: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, tuple[Any, ...], Any]:
    value, pullback, aux = linearize(trace, evaluate, primals, has_aux)
    if not isinstance(value, StandIn):
        help = "to return more than the loss, pass has_aux=True"
        raise DTypeError(f"a gradient needs one real scalar, not a {type(value).__name__}", trace.graph.location, help)
    if value.rank or value.element.kind != "f":
        found = f"{value.element.numpy}{f' of shape {trace.describe_dims(value.dims)}' if value.rank else ''}"
        help = "sum it first, or use fuseir.vjp" if value.rank else None
        raise DTypeError(f"a gradient needs one real scalar, not {found}", trace.graph.location, help)
    return value, pullback.__fuseir_stage__(trace, call, 1.0), aux


def stop_gradient(trace: Trace, call: Call, x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        return trace.like(leaf, trace.graph.apply("stop_gradient", leaf.value)) if _is_inexact(leaf) else leaf

    return map_leaves(stopped, x)


# custom_vjp


def apply_custom_rule(
    trace: Trace, name: str, forward: Callable[..., Any], backward: Callable[[Any, Any], Any], primals: tuple[Any, ...]
) -> Any:
    """The output of `forward(*primals)`, with the derivative that `backward` gives.

    The rule serves one derivative, so both are traced at one order less. That ends the usual recursion, in which
    `forward` calls the function itself.
    """
    graph, location = trace.graph, trace.graph.location
    originals = [leaf for leaf in _leaves(primals) if _is_inexact(leaf)]
    inputs = [new_input(graph, leaf.value) for leaf in originals]
    copies = [trace.like(leaf, value) for leaf, value in zip(originals, inputs, strict=True)]
    remaining, ops, start = iter(copies), graph.scopes[-1].ops, len(graph.scopes[-1].ops)
    with _order_changed(-1):
        pair = forward(*map_leaves(lambda leaf: next(remaining) if _is_inexact(leaf) else leaf, primals))
    graph.location = location
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise DTypeError(f"the forward rule of {name} must return a pair: the result and what to save", location)
    if any(isinstance(copy, Array) and copy.value is not value for copy, value in zip(copies, inputs, strict=True)):
        raise UnsupportedError(f"cannot differentiate {name}, which writes to its arguments", location)
    output = _lifted(trace, pair[0], f"the results of {name}")
    results = [leaf.value for leaf in _leaves(output) if _is_inexact(leaf)]
    body = Region(tuple(inputs), tuple(ops[start:]), tuple(results))
    reaching = active_values(body, body.captures)
    closed_over = [value for value in body.captures if value in reaching and is_differentiable(value)]
    rule = _traced_backward(trace, name, lambda cotangent: backward(pair[1], cotangent), primals, output)
    graph.location = location
    attrs = {"results": [graph.type_of(result) for result in results], "inputs": len(inputs)}
    lenders = iter(graph.emit(marks.custom_rule(name, rule), [*inputs, *closed_over, *rule.captures], attrs))

    def borrowing(leaf: StandIn) -> StandIn:
        return (
            trace.like(leaf, graph.apply("borrow_gradient", leaf.value, next(lenders))) if _is_inexact(leaf) else leaf
        )

    return map_leaves(borrowing, output)


def _traced_backward(
    trace: Trace, name: str, backward: Callable[[Any], Any], primals: tuple[Any, ...], output: Any
) -> Region:
    """A region from the cotangents of the inexact results to those of the inexact arguments."""
    graph, location, mark = trace.graph, trace.graph.location, trace.mark()
    with graph.inside(graph.new_scope()) as scope, _order_changed(-1):

        def cotangent(leaf: StandIn) -> StandIn | None:
            return trace.like(leaf, scope.add_param(graph.type_of(leaf.value))) if _is_inexact(leaf) else None

        returned = backward(map_leaves(cotangent, output))
        graph.location = location
        if returned is None:
            raise DTypeError(
                f"the backward rule of {name} must return a tuple, with an item for each argument", location
            )
        found = _cotangents(trace, primals, returned, f"what the backward rule of {name} returns")
        pairs = [(leaf, value) for leaf, value in zip(_leaves(primals), found, strict=True) if _is_inexact(leaf)]
        region = scope.close([value or graph.full(leaf.dims, 0, leaf.element) for leaf, value in pairs])
    trace.rollback(mark)
    return region
