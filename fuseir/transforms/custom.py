"""`custom_vjp` and `custom_jvp`."""

from __future__ import annotations

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeVar

from fuseir.dispatch import clear_variants
from fuseir.errors import DTypeError, UnsupportedError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.model.outside import is_foreign
from fuseir.frontend.model.values import Closure, Opaque
from fuseir.frontend.transforms import custom_rules
from fuseir.frontend.transforms.trees import leaves, with_leaves
from fuseir.transforms.derived import (
    Call,
    ComparesByIdentity,
    check_callable,
    checked_argnums,
    evaluation_of,
    name_of,
    positions_of,
    traced_as,
)

F = TypeVar("F", bound=Callable[..., Any])


class _Custom(ComparesByIdentity, ABC):
    """A function with a derivative of its own."""

    _usage: str

    def __init__(
        self, fn: Callable[..., Any], nondiff_argnums: Sequence[int] = (), made_in: Trace | None = None
    ) -> None:
        check_callable(fn)
        self._made_in = made_in
        self._fn, self._nondiff_argnums = fn, checked_argnums(nondiff_argnums, "nondiff_argnums")
        self._rules: tuple[Any, ...] = ()
        if not isinstance(fn, Opaque):
            functools.update_wrapper(self, fn, updated=())

    def _define(self, trace: Trace | None, *rules: Any) -> None:
        if trace and self._made_in is not trace:
            raise UnsupportedError("a derivative's rule that outlives the compiled function cannot be compiled")
        if self._rules and not trace:
            clear_variants()  # they may hold the old rules
        self._rules = rules

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fn(*args, **kwargs)

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if not evaluation_of(call).derivatives:
            return custom_rules.without_rule(trace, call(self._fn, *args, **kwargs))
        name = name_of(self._fn)
        if not self._rules:
            raise UnsupportedError(f"cannot differentiate {name}", help=f"give it a derivative with {self._usage}")
        if isinstance(self._fn, FunctionType) and not is_foreign(self._fn):
            bound = inspect.signature(self._fn).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise UnsupportedError(f"cannot differentiate {name} with keyword arguments", help="pass them by position")
        fixed = {at: args[at] for at in sorted(positions_of(self._nondiff_argnums, len(args), "nondiff_argnums"))}
        return self._with_rule(call, name, fixed, tuple(each for at, each in enumerate(args) if at not in fixed))

    @abstractmethod
    def _with_rule(self, call: Call, name: str, fixed: Mapping[int, Any], primals: tuple[Any, ...]) -> Any:
        """`fixed` has the arguments in `nondiff_argnums`, by position."""


def _in_place(fixed: Mapping[int, Any], primals: Sequence[Any]) -> list[Any]:
    rest = iter(primals)
    return [fixed[at] if at in fixed else next(rest) for at in range(len(fixed) + len(primals))]


class CustomVjp(_Custom):
    _usage = ".defvjp(fwd, bwd)"

    @traced_as(lambda trace, call, self, fwd, bwd: self._define(trace, fwd, bwd))
    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives `(result, saved)`, and `bwd(saved, cotangent)` a tuple of the arguments' cotangents."""
        check_callable(fwd)
        check_callable(bwd)
        self._define(None, fwd, bwd)

    def _with_rule(self, call: Call, name: str, fixed: Mapping[int, Any], primals: tuple[Any, ...]) -> Any:
        fwd, bwd = self._rules

        def forward(*primals: Any) -> Any:
            return call(fwd, *_in_place(fixed, primals))

        backward = functools.partial(call, bwd, *fixed.values())
        return custom_rules.with_reverse_rule(evaluation_of(call), name, forward, backward, primals)


class CustomJvp(_Custom):
    _usage = ".defjvp(rule)"
    _is_by_argument = False

    @traced_as(lambda trace, call, self, jvp: self._define_whole(trace, jvp))
    def defjvp(self, jvp: F) -> F:
        """`jvp(primals, tangents)` gives the result and its tangent. This works as a decorator too."""
        return self._define_whole(None, jvp)

    @traced_as(lambda trace, call, self, *jvps: self._define_by_argument(trace, jvps))
    def defjvps(self, *jvps: Callable[..., Any] | None) -> None:
        """For each argument, `jvp(tangent, result, *primals)` gives what it adds to the result's tangent."""
        self._define_by_argument(None, jvps)

    def _define_whole(self, trace: Trace | None, jvp: F) -> F:
        check_callable(jvp)
        self._define(trace, jvp)
        self._is_by_argument = False
        return jvp

    def _define_by_argument(self, trace: Trace | None, jvps: Sequence[Callable[..., Any] | Closure | None]) -> None:
        if self._nondiff_argnums != ():
            raise DTypeError("defjvps cannot be used with nondiff_argnums", help="use defjvp")
        self._define(trace, *jvps)
        self._is_by_argument = True

    def _with_rule(self, call: Call, name: str, fixed: Mapping[int, Any], primals: tuple[Any, ...]) -> Any:
        def by_argument(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
            if len(self._rules) != len(primals):
                raise DTypeError(f"{name} has {len(self._rules)} rules, for {len(primals)} arguments")
            result, pairs = call(self, *primals), zip(self._rules, tangents, strict=True)
            terms = [leaves(call(rule, tangent, result, *primals)) for rule, tangent in pairs if rule is not None]
            totals = [call(sum, each[1:], each[0]) for each in zip(*terms, strict=True)]
            return result, with_leaves(result, totals) if terms else None

        rule = by_argument if self._is_by_argument else functools.partial(call, self._rules[0], *fixed.values())
        return custom_rules.with_forward_rule(evaluation_of(call), name, rule, primals)


@traced_as(lambda trace, call, fn, nondiff_argnums=(): CustomVjp(fn, nondiff_argnums, trace))
def custom_vjp(fn: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> CustomVjp:
    """`fn`, with the derivative that `.defvjp(fwd, bwd)` gives it. `bwd` gets the `nondiff_argnums` first."""
    return CustomVjp(fn, nondiff_argnums)


@traced_as(lambda trace, call, fun, nondiff_argnums=(): CustomJvp(fun, nondiff_argnums, trace))
def custom_jvp(fun: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> CustomJvp:
    """`fun`, with the derivative that `.defjvp(rule)` gives it. `rule` gets the `nondiff_argnums` first."""
    return CustomJvp(fun, nondiff_argnums)
