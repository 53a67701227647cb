"""`grad`, `value_and_grad`, `vjp` and `stop_gradient`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

import numpy as np

from fuseir import autodiff
from fuseir.dispatch import Jit
from fuseir.dispatch.jitted import unwrapped
from fuseir.errors import DTypeError, ShapeError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.transforms import gradients, trees
from fuseir.ir.convention import written_params
from fuseir.ir.core import Function
from fuseir.ir.printer import Module
from fuseir.pipeline import Options
from fuseir.program import Program
from fuseir.runtime.cuda.libraries import library_of
from fuseir.transforms.derived import (
    Argnums,
    Call,
    Derived,
    check_callable,
    checked_argnums,
    compiled,
    evaluation_of,
    name_of,
    point_at,
    positions_of,
    traced_as,
    traced_call,
)

T = TypeVar("T")


# grad and value_and_grad


@dataclass(frozen=True)
class _Gradient(Derived):
    fn: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool

    @property
    def __name__(self) -> str:
        return f"{name_of(self.fn)}_grad"

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        value, found, aux = gradients.value_and_gradients(
            traced_call(call, self.fn, self.argnums, args, kwargs, self.has_aux)
        )
        gradient = found[0] if isinstance(self.argnums, int) else found
        if self.with_value:
            return (value, aux) if self.has_aux else value, gradient
        return (gradient, aux) if self.has_aux else gradient


def _gradient(with_value: bool, fn: Any, argnums: Any = 0, has_aux: Any = False) -> _Gradient:
    check_callable(fn)
    return _Gradient(fn, checked_argnums(argnums), bool(has_aux), with_value)


def _differentiate(with_value: bool, fn: Any, argnums: Argnums, has_aux: bool) -> Any:
    if not isinstance(fn, Module):
        return compiled(_gradient(with_value, fn, argnums, has_aux))
    positions = positions_of(checked_argnums(argnums), len(fn.function.params))
    return Module(autodiff.gradient(fn.function, positions, with_value, has_aux))


@overload
def grad(fn: Module, argnums: Argnums = 0, has_aux: bool = False) -> Module: ...
@overload
def grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Jit[..., Any]: ...
@traced_as(lambda trace, call, *args, **kwargs: _gradient(False, *args, **kwargs))
def grad(fn: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """A compiled function for the gradient of `fn`, which returns a real scalar, by the arguments in `argnums`.

    With `has_aux`, `fn` returns `(loss, aux)` and the new function `(gradient, aux)`. A `Module` gives a `Module`.
    """
    return _differentiate(False, fn, argnums, has_aux)


@overload
def value_and_grad(fn: Module, argnums: Argnums = 0, has_aux: bool = False) -> Module: ...
@overload
def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Jit[..., Any]: ...
@traced_as(lambda trace, call, *args, **kwargs: _gradient(True, *args, **kwargs))
def value_and_grad(fn: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """As `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _differentiate(True, fn, argnums, has_aux)


# vjp


def _traced_vjp(trace: Trace, call: Call, fn: Any, *primals: Any, has_aux: Any = False) -> tuple[Any, ...]:
    check_callable(fn)
    point_at(trace, fn)
    found = gradients.linearize(
        gradients.TracedCall(evaluation_of(call), functools.partial(call, fn), primals, bool(has_aux))
    )
    return found if has_aux else found[:2]


@dataclass(frozen=True)
class _Forward(Derived):
    """Gives what `vjp` does, but for a pullback a program and copies of all that the function has read."""

    fn: Any
    has_aux: bool

    def __fuseir_stage__(self, trace: Trace, call: Call, primals: tuple[Any, ...]) -> tuple[Any, ...]:
        result, pullback, *aux = _traced_vjp(trace, call, self.fn, *primals, has_aux=self.has_aux)
        saved = [trace.new_array(param) for param in trace.graph.scopes[0].params]
        return result, evaluation_of(call).outside.adopt(_Backward(pullback.as_function())), saved, *aux


class _Backward:
    def __init__(self, function: Function) -> None:
        self._function, self._written = function, written_params(function)
        self._programs: dict[str | None, Program] = {}

    def __fuseir_stage__(
        self, trace: Trace, call: Call, device: str | None, saved: list[Any], primals: Any, result: Any, cotangent: Any
    ) -> Any:
        ev = evaluation_of(call)

        def example(model: Any) -> Any:
            return call(np.empty, ev.look_up(model, "shape"), ev.look_up(model, "dtype"))

        primals, result = (trees.map_leaves(example, trees.opened(ev, each)) for each in (primals, result))
        return gradients.pull_back_again(ev, self._function, saved, primals, result, cotangent)

    def __call__(self, device: str | None, saved: list[Any], primals: Any, result: Any, cotangent: Any) -> Any:
        """`primals` and `result` hold a `_Model` for each leaf."""
        pairs = trees.matched_leaves(result, cotangent, "the cotangent")
        given = [model.cotangent(each) for model, each in pairs if model.dtype.kind in "fc"]
        if device not in self._programs:
            self._programs[device] = Program(Module(self._function), Options(device=device))
        arguments = [copy.deepcopy(x) if at in self._written else x for at, x in enumerate(saved)]
        found = self._programs[device](*arguments, *given)
        remaining = iter(found if isinstance(found, tuple) else [found])
        return trees.map_leaves(lambda model: model.holding(next(remaining)), primals)


class _Model:
    """The type of an array or number."""

    def __init__(self, leaf: Any) -> None:
        self.library = library_of(leaf)
        leaf = self.library.proxy(leaf) if self.library else leaf
        self.holder, self.shape, self.dtype = type(leaf), np.shape(leaf), np.result_type(leaf).newbyteorder("=")

    def cotangent(self, given: Any) -> Any:
        if library_of(given):  # the program checks its type
            return given
        if given is None and self.library:
            return self.library.zeros(self.shape, self.dtype)
        array = np.zeros(self.shape, self.dtype) if given is None else np.asarray(given)
        if array.shape != self.shape:
            raise ShapeError(f"the cotangent has the wrong shape: {array.shape} for a result of {self.shape}")
        if not np.can_cast(array.dtype, self.dtype, "same_kind"):
            raise DTypeError(f"the cotangent has the wrong dtype: {array.dtype} for a result of {self.dtype}")
        return array.astype(self.dtype, copy=False)

    def holding(self, found: Any) -> Any:
        if library_of(found):
            return found
        return np.asarray(found) if self.holder is np.ndarray else self.holder(found)


@traced_as(_traced_vjp)
def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fn(*primals), pullback)`. The pullback maps a cotangent like the result to a tuple like `primals`.

    With `has_aux`, `fn` returns `(result, aux)`, and `aux` comes third.
    """
    check_callable(fn)
    result, backward, saved, *aux = compiled(_Forward(fn, bool(has_aux)))(primals)
    models = trees.map_leaves(_Model, (primals, result))
    return result, functools.partial(backward, unwrapped(fn)[1].device, saved, *models), *aux


@traced_as(lambda trace, call, x: gradients.stop_gradient(trace, x))
def stop_gradient(x: T) -> T:
    """`x`, an array or number or any nesting of them, with a derivative of zero."""
    return x
