"""One derivative of a traced call, in either mode."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fuseir.autodiff import Linearization, new_input, push_forward
from fuseir.autodiff.activity import is_differentiable
from fuseir.autodiff.replay import Replay
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import StandIn, Trace
from fuseir.frontend.arrays.views import retype
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.transforms.leaves import (
    conformed,
    holding,
    is_inexact,
    lifted,
    like,
    refuse_run_time_lists,
    stand_in,
    value_of,
)
from fuseir.frontend.transforms.trees import leaves, map_leaves, with_leaves
from fuseir.ir.core import Function, Region, Value
from fuseir.ir.sizes import symbol
from fuseir.ir.types import tensor
from fuseir.ops.cotangents import zeros_like
from fuseir.passes.dead_code import backward_slice


@contextmanager
def transforming(ev: Evaluation, derivatives: int) -> Iterator[None]:
    """For code of which so many more derivatives are taken."""
    before, location = ev.derivatives, ev.graph.location
    ev.derivatives, ev.trace.has_derivatives = (before or 0) + derivatives, True
    try:
        yield
    finally:
        ev.derivatives = before
    ev.graph.location = location


class TracedCall:
    """`evaluate` of copies of the primals, with the ops that make its `output` and `aux` from them."""

    def __init__(self, ev: Evaluation, evaluate: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> None:
        graph = ev.graph
        self.ev, self.primals = ev, lifted(ev, primals, "the arguments to differentiate by")
        for leaf in leaves(self.primals):
            if not is_inexact(leaf):
                message = f"cannot differentiate by a value of type {stand_in(leaf).element.numpy}"
                raise DTypeError(message, graph.location, "convert it to floats, or leave it out of argnums")
        self.inputs = [new_input(graph, value_of(leaf)) for leaf in leaves(self.primals)]
        ops, start = graph.scopes[-1].ops, len(graph.scopes[-1].ops)
        with transforming(ev, 1):
            output = evaluate(*holding(ev.trace, self.primals, self.inputs))
        if has_aux and not (isinstance(output, tuple | list) and len(output) == 2):
            raise DTypeError("with has_aux=True, the function must return a pair", graph.location)
        self.aux: Any = output[1] if has_aux else None
        output = output[0] if has_aux else output
        self.output = lifted(ev, output, "the results to differentiate")
        refuse_run_time_lists(ev.trace, self.output)
        self.results = [value_of(leaf) for leaf in leaves(self.output)]
        self.aux_values = [value_of(leaf) for leaf in leaves(self.aux) if isinstance(stand_in(leaf), StandIn)]
        self.ops = ops[start:]

    def linearization(self) -> Linearization:
        return Linearization(self.ev.graph, self.ops, self.inputs, self.results, self.aux_values)

    def aux_holding(self, values: Sequence[Value]) -> Any:
        copies = dict(zip(self.aux_values, values, strict=True))

        def copied(leaf: Any) -> Any:
            is_stale = isinstance(stand_in(leaf), StandIn) and copies[value_of(leaf)] is not value_of(leaf)
            return like(self.ev.trace, leaf, copies[value_of(leaf)]) if is_stale else leaf

        return map_leaves(copied, self.aux)


def directional(call: TracedCall, tangents: Any) -> tuple[Any, Any, Any]:
    """The output, its derivative along the primals' `tangents`, and the auxiliary result."""
    ev, count = call.ev, len(call.results)
    given = zip(call.inputs, conformed(ev, call.primals, tangents, "the tangent"), strict=True)
    moving = {value: tangent for value, tangent in given if tangent}
    copies, found = push_forward(ev.graph, call.ops, moving, call.results, call.aux_values)
    output, tangent = (holding(ev.trace, call.output, values) for values in (copies[:count], found))
    return output, tangent, call.aux_holding(copies[count:])


class Pullback:
    """Maps cotangents of a traced call's results to cotangents of its arguments."""

    def __init__(self, call: TracedCall, linearization: Linearization) -> None:
        self._call, self._trace, self._linearization = call, call.ev.trace, linearization

    def __fuseir_stage__(self, trace: Trace, call: Any, cotangent: Any) -> tuple[Any, ...]:
        if trace is not self._trace:
            self(cotangent)
        return self.pull(cotangent)

    def pull(self, cotangent: Any) -> tuple[Any, ...]:
        given = conformed(self._call.ev, self._call.output, cotangent, "the cotangent")
        found: tuple[Any, ...] = holding(self._trace, self._call.primals, self._linearization.pull_back(given))
        return found

    def as_function(self) -> Function:
        """The whole trace and then the pullback, with a parameter more for each inexact result's cotangent."""
        graph = self._trace.graph
        refuse_run_time_lists(self._trace, self._call.primals)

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


def pull_back_again(
    ev: Evaluation, function: Function, saved: Sequence[Any], primals: Any, output: Any, cotangent: Any
) -> Any:
    """Copy into this trace a pullback's `as_function` from another. `saved` were the inputs of that trace."""
    trace, graph, location = ev.trace, ev.graph, ev.graph.location
    pairs = zip(leaves(output), conformed(ev, output, cotangent, "the cotangent"), strict=True)
    args = [value_of(each) for each in saved]
    args += [given or zeros_like(graph, value_of(leaf)) for leaf, given in pairs if is_inexact(leaf)]
    # The call that saved them has passed every check, and made every write.
    copier = Replay(graph, active=())
    copier.sizes = {name: graph.shape(args[at])[axis] for name, (at, axis) in function.dims.items()}
    shapes = [param.type.substitute(copier.sizes).shape for param in function.params]
    found = copier.inline(function.body, [trace.conform(*pair) for pair in zip(args, shapes, strict=True)])
    graph.location = location
    return with_leaves(primals, map(trace.result, found))


def linearize(call: TracedCall) -> tuple[Any, Pullback, Any]:
    """The output, its pullback, and the auxiliary result."""
    linear = call.linearization()
    return holding(call.ev.trace, call.output, linear.results), Pullback(call, linear), call.aux_holding(linear.aux)


def value_and_gradients(call: TracedCall) -> tuple[Any, tuple[Any, ...], Any]:
    trace, (value, pullback, aux) = call.ev.trace, linearize(call)
    if not isinstance(loss := stand_in(value), StandIn):
        help: str | None = "to return more than the loss, pass has_aux=True"
        raise DTypeError(f"a gradient needs one real scalar, not a {type(value).__name__}", trace.graph.location, help)
    if loss.rank or loss.element.kind != "f":
        found = f"{loss.element.numpy}{f' of shape {trace.describe_dims(loss.dims)}' if loss.rank else ''}"
        help = "sum it first, or use fuseir.vjp" if loss.rank else None
        raise DTypeError(f"a gradient needs one real scalar, not {found}", trace.graph.location, help)
    return value, pullback.pull(1.0), aux


def stop_gradient(trace: Trace, x: Any) -> Any:
    def stopped(leaf: Any) -> Any:
        return like(trace, leaf, trace.graph.apply("stop_gradient", value_of(leaf))) if is_inexact(leaf) else leaf

    return map_leaves(stopped, x)
