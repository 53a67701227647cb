"""`jvp`, Jacobians and Hessians."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fuseir.dispatch import Jit
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.transforms import gradients, jacobians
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
    traced_as,
    traced_call,
)


@dataclass(frozen=True)
class _Directional(Derived):
    fn: Any
    has_aux: bool

    def __fuseir_stage__(self, trace: Trace, call: Call, primals: Any, tangents: Any) -> tuple[Any, ...]:
        point_at(trace, self.fn)
        if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
            raise DTypeError("jvp takes its primals and its tangents as tuples", trace.graph.location)
        traced = gradients.TracedCall(
            evaluation_of(call), functools.partial(call, self.fn), tuple(primals), self.has_aux
        )
        found = gradients.directional(traced, tangents)
        return found if self.has_aux else found[:2]


def _traced_jvp(trace: Trace, call: Call, fun: Any, primals: Any, tangents: Any, has_aux: Any = False) -> Any:
    check_callable(fun)
    return call(_Directional(fun, bool(has_aux)), primals, tangents)


@traced_as(_traced_jvp)
def jvp(fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fun(*primals)`, and its derivative along `tangents`, which are like the primals.

    With `has_aux`, `fun` returns `(result, aux)`, and `aux` comes third.
    """
    check_callable(fun)
    return compiled(_Directional(fun, bool(has_aux)))(primals, tangents)


@dataclass(frozen=True)
class _Jacobian(Derived):
    fn: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    holomorphic: bool
    is_forward: bool

    @property
    def __name__(self) -> str:
        return f"{name_of(self.fn)}_jacobian"

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        traced = traced_call(call, self.fn, self.argnums, args, kwargs, self.has_aux)
        primals = traced.primals[0] if isinstance(self.argnums, int) else traced.primals
        found = (jacobians.by_columns if self.is_forward else jacobians.by_rows)(traced, primals, self.holomorphic)
        return found if self.has_aux else found[0]


def _forward(fun: Any, argnums: Any = 0, has_aux: Any = False, holomorphic: Any = False) -> _Jacobian:
    check_callable(fun)
    return _Jacobian(fun, checked_argnums(argnums), bool(has_aux), bool(holomorphic), is_forward=True)


def _reverse(
    fun: Any, argnums: Any = 0, has_aux: Any = False, holomorphic: Any = False, allow_int: Any = False
) -> _Jacobian:
    check_callable(fun)
    if allow_int:
        raise UnsupportedError("cannot differentiate by integers", help="convert them, or leave them out of argnums")
    return _Jacobian(fun, checked_argnums(argnums), bool(has_aux), bool(holomorphic), is_forward=False)


def _second(fun: Any, argnums: Any = 0, has_aux: Any = False, holomorphic: Any = False) -> _Jacobian:
    return _forward(_reverse(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)


@traced_as(lambda trace, call, *args, **kwargs: _forward(*args, **kwargs))
def jacfwd(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jit[..., Any]:
    """A compiled function for the Jacobian of `fun`, with the result's axes first. It suits small arguments."""
    return compiled(_forward(fun, argnums, has_aux, holomorphic))


@traced_as(lambda trace, call, *args, **kwargs: _reverse(*args, **kwargs))
def jacrev(
    fun: Callable[..., Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Jit[..., Any]:
    """As `jacfwd`, in reverse mode. It suits small results."""
    return compiled(_reverse(fun, argnums, has_aux, holomorphic, allow_int))


jacobian = jacrev


@traced_as(lambda trace, call, *args, **kwargs: _second(*args, **kwargs))
def hessian(
    fun: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Jit[..., Any]:
    """A compiled function for the second derivatives of `fun`: `jacfwd` of `jacrev`."""
    return compiled(_second(fun, argnums, has_aux, holomorphic))
