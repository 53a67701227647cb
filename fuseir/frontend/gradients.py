"""Derivatives of Python functions while they are traced. Their ops go into the graph beside the function's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from fuseir.autodiff import Linearization, new_input
from fuseir.autodiff.activity import active_values, is_differentiable
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import Array, Scalar, StandIn, Trace
from fuseir.frontend.arrays.views import retype
from fuseir.frontend.model.values import DynamicItems, Mixed, Opaque
from fuseir.frontend.regions import packing
from fuseir.ir.core import Function, Region, Value
from fuseir.ir.sizes import symbol
from fuseir.ir.types import tensor
from fuseir.ops import marks
from fuseir.ops.cotangents import zeros_like
from fuseir.passes.dead_code import backward_slice

# Evaluates a call of any callable over stand-ins.
Call = Callable[..., Any]

# How many derivatives are being taken of the code being traced.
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


def as_known_object(call: Call, made: Any) -> Any:
    """Let compiled code return this very object, which has a `__fuseir_stage__`, from each of its calls."""
    return call.__self__.outside.adopt(made)  # type: ignore[attr-defined]


# Nested lists, tuples and dicts. None is an empty one.


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: map_leaves(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        branches = [map_leaves(function, branch) for branch in tree]
        return type(tree)(*branches) if hasattr(tree, "_fields") else type(tree)(branches)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def matched_leaves(model: Any, given: Any, what: str) -> Iterator[tuple[Any, Any]]:
    """Each leaf of `model`, with what `given` has in its place. None stands for any tree of zeros."""
    if given is None or model is None:
        yield from ((leaf, None) for leaf in leaves(model))
    elif isinstance(model, dict | list | tuple):
        keys = list(model) if isinstance(model, dict) else list(range(len(model)))
        if (
            not isinstance(given, dict if isinstance(model, dict) else list | tuple)
            or len(given) != len(keys)
            or (isinstance(given, dict) and given.keys() != set(keys))
        ):
            expected = f"a dict with the keys {keys}" if isinstance(model, dict) else f"a tuple of {len(keys)}"
            raise DTypeError(f"{what} has the wrong structure", help=f"it needs {expected} here")
        for key in keys:
            yield from matched_leaves(model[key], given[key], what)
    else:
        yield model, given


def _stand_in(leaf: Any) -> Any:
    """The stand-in that holds a leaf's numbers."""
    return leaf.shared if isinstance(leaf, Mixed) else leaf.array if isinstance(leaf, DynamicItems) else leaf


def _value(leaf: Any) -> Value:
    value: Value = _stand_in(leaf).value
    return value


def _like(trace: Trace, leaf: Any, value: Value) -> Any:
    if isinstance(leaf, Mixed):
        return packing.numbers(trace, leaf.kinds, value, leaf.tag)
    if isinstance(leaf, DynamicItems):
        return replace(leaf, array=trace.new_array(value), state=dict(leaf.state))
    return trace.like(leaf, value)


def _rebuilt(trace: Trace, tree: Any, values: Sequence[Value]) -> Any:
    """The same structure and kinds of stand-in, holding `values`."""
    remaining = iter(values)
    return map_leaves(lambda leaf: _like(trace, leaf, next(remaining)), tree)


def _is_inexact(leaf: Any) -> bool:
    return isinstance(holder := _stand_in(leaf), StandIn) and holder.element.kind in "fc"


def _lifted(trace: Trace, tree: Any, what: str) -> Any:
    def lift(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray | np.generic | int | float | complex):
            return trace.lift(leaf)
        if isinstance(_stand_in(leaf), StandIn):
            return leaf
        message = f"{what} must be arrays or numbers, in any nesting of lists, tuples and dicts"
        found = leaf.describe() if isinstance(leaf, Opaque) else type(leaf).__name__
        raise DTypeError(f"{message}, not {found}", trace.graph.location)

    return map_leaves(lift, tree)


def _refuse_run_time_lists(trace: Trace, tree: Any) -> None:
    if any(isinstance(leaf, DynamicItems) for leaf in leaves(tree)):
        message = "cannot differentiate a list of run-time length here"
        raise UnsupportedError(message, trace.graph.location, "make an array of it, with np.stack or np.array")


def _cotangent(trace: Trace, model: Any, given: Any, what: str) -> Value | None:
    if given is None or not _is_inexact(model):
        return None
    model, given = _stand_in(model), _stand_in(_lifted(trace, given, what))
    if not isinstance(given, StandIn):
        raise DTypeError(f"{what} has a {type(given).__name__} in the place of an array", trace.graph.location)
    return trace.conform(given.value_as(model.element), model.dims, f"{what} has the wrong shape")


# vjp and grad


class Pullback:
    """Maps cotangents of a traced call's results to cotangents of its arguments."""

    def __init__(self, trace: Trace, linearization: Linearization, primals: tuple[Any, ...], output: Any) -> None:
        self._trace, self._linearization, self._primals, self._output = trace, linearization, primals, output

    def __fuseir_stage__(self, trace: Trace, call: Call, cotangent: Any) -> tuple[Any, ...]:
        if trace is not self._trace:
            self(cotangent)
        return self.pull(cotangent)

    def pull(self, cotangent: Any) -> tuple[Any, ...]:
        trace = self._trace
        given = [
            _cotangent(trace, *pair, "the cotangent")
            for pair in matched_leaves(self._output, cotangent, "the cotangent")
        ]
        found: tuple[Any, ...] = _rebuilt(trace, self._primals, self._linearization.pull_back(given))
        return found

    def as_function(self) -> Function:
        """The whole trace and then the pullback, with a parameter more for each inexact result's cotangent."""
        graph = self._trace.graph
        _refuse_run_time_lists(self._trace, self._primals)

        def cotangent(result: Value) -> Value:
            # A result's extents may depend on data, and then no parameter's shape could name them.
            extents = [symbol(graph.fresh_symbol("extent")) for _ in result.shape]
            return retype(graph, scope.add_param(tensor(result.type.dtype, extents), "cotangent"), graph.shape(result))

        with graph.inside(graph.new_scope()) as scope:
            given = [cotangent(each) if is_differentiable(each) else None for each in self._linearization.results]
            found = self._linearization.pull_back(given)
        (outer,) = graph.scopes
        body = Region((*outer.params, *scope.params), (*outer.ops, *scope.ops), tuple(found))
        return backward_slice(self._trace.guarded(Function("pullback", body)))

    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        help = "call it in the compiled code that made it, or call fuseir.vjp outside jit"
        raise UnsupportedError("a pullback cannot leave compiled code", help=help)


def linearize(
    trace: Trace, evaluate: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, Pullback, Any]:
    """What `evaluate(*primals)` gives, its pullback, and its auxiliary result. It gets copies of the primals."""
    graph, location = trace.graph, trace.graph.location
    primals = _lifted(trace, primals, "the arguments to differentiate by")
    for leaf in leaves(primals):
        if not _is_inexact(leaf):
            help = "convert it to floats, or leave it out of argnums"
            raise DTypeError(f"cannot differentiate by a value of type {_stand_in(leaf).element.numpy}", location, help)
    inputs = [new_input(graph, _value(leaf)) for leaf in leaves(primals)]
    ops, start = graph.scopes[-1].ops, len(graph.scopes[-1].ops)
    trace.has_derivatives = True
    with _order_changed(1):
        output = evaluate(*_rebuilt(trace, primals, inputs))
    graph.location = location
    if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
        raise DTypeError("with has_aux=True, the function must return a pair", location)
    output, aux = output if has_aux else (output, None)
    output = _lifted(trace, output, "the results to differentiate")
    _refuse_run_time_lists(trace, output)
    results = [_value(leaf) for leaf in leaves(output)]
    aux_values = [_value(leaf) for leaf in leaves(aux) if isinstance(_stand_in(leaf), StandIn)]
    linearization = Linearization(graph, ops[start:], inputs, results, aux_values)
    copies = dict(zip(aux_values, linearization.aux, strict=True))

    def copied(leaf: Any) -> Any:
        is_stale = isinstance(_stand_in(leaf), StandIn) and copies[_value(leaf)] is not _value(leaf)
        return _like(trace, leaf, copies[_value(leaf)]) if is_stale else leaf

    pullback = Pullback(trace, linearization, primals, output)
    return _rebuilt(trace, output, linearization.results), pullback, map_leaves(copied, aux)


def value_and_gradients(
    trace: Trace, evaluate: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
) -> tuple[Any, tuple[Any, ...], Any]:
    value, pullback, aux = linearize(trace, evaluate, primals, has_aux)
    if not isinstance(loss := _stand_in(value), StandIn):
        help: str | None = "to return more than the loss, pass has_aux=True"
        raise DTypeError(f"a gradient needs one real scalar, not a {type(value).__name__}", trace.graph.location, help)
    if loss.rank or loss.element.kind != "f":
        found = f"{loss.element.numpy}{f' of shape {trace.describe_dims(loss.dims)}' if loss.rank else ''}"
        help = "sum it first, or use fuseir.vjp" if loss.rank else None
        raise DTypeError(f"a gradient needs one real scalar, not {found}", trace.graph.location, help)
    return value, pullback.pull(1.0), aux


def stop_gradient(trace: Trace, x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        return _like(trace, leaf, trace.graph.apply("stop_gradient", _value(leaf))) if _is_inexact(leaf) else leaf

    return map_leaves(stopped, x)


# custom_vjp


def without_custom_rule(trace: Trace, evaluate: Callable[[], Any]) -> Any:
    """What `evaluate()` gives, marked so that a derivative of the finished module cannot ignore the rule."""
    output = evaluate()
    # A result that is a view of an argument has to stay one, so the mark goes on the buffer under it.
    for buffer in dict.fromkeys(leaf.buffer for leaf in leaves(output) if isinstance(leaf, Array)):
        if is_differentiable(buffer.value):
            trace.assign(buffer, trace.graph.apply("hide_gradient", buffer.value))

    def marked(leaf: Any) -> Any:
        is_scalar = isinstance(leaf, Scalar) and _is_inexact(leaf)
        return trace.like(leaf, trace.graph.apply("hide_gradient", leaf.value)) if is_scalar else leaf

    return map_leaves(marked, output)


def apply_custom_rule(
    trace: Trace, name: str, forward: Callable[..., Any], backward: Callable[[Any, Any], Any], primals: tuple[Any, ...]
) -> Any:
    """The output of `forward(*primals)`, with the derivative that `backward` gives.

    The rule serves one derivative, so both are traced at one order less. That ends the usual recursion, in which
    `forward` calls the function itself.
    """
    graph, location = trace.graph, trace.graph.location
    originals = [leaf for leaf in leaves(primals) if _is_inexact(leaf)]
    inputs = [new_input(graph, _value(leaf)) for leaf in originals]
    copies = [_like(trace, leaf, value) for leaf, value in zip(originals, inputs, strict=True)]
    remaining, ops, start = iter(copies), graph.scopes[-1].ops, len(graph.scopes[-1].ops)
    with _order_changed(-1):
        pair = forward(*map_leaves(lambda leaf: next(remaining) if _is_inexact(leaf) else leaf, primals))
    graph.location = location
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise DTypeError(f"the forward rule of {name} must return a pair: the result and what to save", location)
    if any(isinstance(copy, Array) and copy.value is not value for copy, value in zip(copies, inputs, strict=True)):
        raise UnsupportedError(f"cannot differentiate {name}, which writes to its arguments", location)
    output = _lifted(trace, pair[0], f"the results of {name}")
    results = [_value(leaf) for leaf in leaves(output) if _is_inexact(leaf)]
    body = Region(tuple(inputs), tuple(ops[start:]), tuple(results))
    reaching = active_values(body, body.captures)
    closed_over = [value for value in body.captures if value in reaching and is_differentiable(value)]
    rule = _traced_backward(trace, name, lambda cotangent: backward(pair[1], cotangent), primals, output)
    graph.location = location
    attrs = {"results": [graph.type_of(result) for result in results], "inputs": len(inputs)}
    lenders = iter(graph.emit(marks.custom_rule(name, rule), [*inputs, *closed_over, *rule.captures], attrs))

    def borrowing(leaf: Any) -> Any:
        return (
            _like(trace, leaf, graph.apply("borrow_gradient", _value(leaf), next(lenders)))
            if _is_inexact(leaf)
            else leaf
        )

    return map_leaves(borrowing, output)


def _traced_backward(
    trace: Trace, name: str, backward: Callable[[Any], Any], primals: tuple[Any, ...], output: Any
) -> Region:
    """A region from the cotangents of the inexact results to those of the inexact arguments."""
    graph, location, mark = trace.graph, trace.graph.location, trace.mark()
    with graph.inside(graph.new_scope()) as scope, _order_changed(-1):

        def cotangent(leaf: Any) -> Any:
            return _like(trace, leaf, scope.add_param(graph.type_of(_value(leaf)))) if _is_inexact(leaf) else None

        returned = backward(map_leaves(cotangent, output))
        graph.location = location
        if returned is None:
            raise DTypeError(
                f"the backward rule of {name} must return a tuple, with an item for each argument", location
            )
        what = f"what the backward rule of {name} returns"
        pairs = [pair for pair in matched_leaves(primals, returned, what) if _is_inexact(pair[0])]
        found = [_cotangent(trace, leaf, given, what) or zeros_like(graph, _value(leaf)) for leaf, given in pairs]
        region = scope.close(found)
    trace.rollback(mark)
    return region
