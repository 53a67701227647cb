"""`grad` and its kin. Each works when it is called, and through `__fuseir_stage__` when it is traced."""

from __future__ import annotations

import copy
import functools
import gc
import inspect
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any, TypeVar, overload

import numpy as np

from fuseir import autodiff
from fuseir.dispatch import Jit, clear_variants, jit
from fuseir.dispatch.interpreted import run_interpreted
from fuseir.dispatch.jitted import as_function, unwrapped
from fuseir.errors import DTypeError, Location, ShapeError, UnsupportedError
from fuseir.frontend import gradients
from fuseir.frontend.arrays import Trace
from fuseir.frontend.gradients import Call
from fuseir.frontend.model.outside import is_foreign
from fuseir.frontend.model.values import HOOK, Opaque
from fuseir.ir.convention import written_params
from fuseir.ir.core import Function
from fuseir.ir.printer import Module
from fuseir.pipeline import Options
from fuseir.program import Program
from fuseir.runtime.cuda.libraries import library_of

T = TypeVar("T")
Argnums = int | Sequence[int]


def _traced_as(stage: Callable[..., Any]) -> Callable[[T], T]:
    def attach(function: T) -> T:
        vars(function)[HOOK] = stage
        return function

    return attach


def _name_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", "function"))


def _checked_argnums(argnums: Any, keyword: str = "argnums") -> int | tuple[int, ...]:
    try:
        return (
            tuple(map(operator.index, argnums))
            if isinstance(argnums, list | tuple | range)
            else operator.index(argnums)
        )
    except TypeError:
        raise DTypeError(f"{keyword} must be an integer or a sequence of them, not {argnums!r}") from None


def _positions(argnums: int | tuple[int, ...], count: int, keyword: str = "argnums") -> list[int]:
    listed = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= at < count for at in listed):
        raise DTypeError(
            f"{keyword} is {argnums}, but there {'is' if count == 1 else 'are'} {count} positional arguments"
        )
    positions = [at % count for at in listed]
    if len(set(positions)) != len(positions):
        raise DTypeError(f"{keyword} names an argument twice: {argnums}")
    return positions


def _check_callable(fn: Any) -> None:
    if not (callable(fn) or isinstance(fn, Opaque)):
        help = "for IR text, use fuseir.parse first" if isinstance(fn, str) else None
        raise DTypeError(f"only a function can be differentiated here, not {type(fn).__name__}", help=help)


def _point_at(trace: Trace, fn: Any) -> None:
    """Unless a line of the user's is being traced, let errors and new ops name the line that defines `fn`."""
    if trace.graph.location is None or trace.graph.location.file == as_function.__code__.co_filename:
        code = None if isinstance(fn, Opaque) else getattr(inspect.unwrap(fn), "__code__", None)
        trace.graph.location = Location(code.co_filename, code.co_firstlineno) if code else None


class _Derived:
    """A function that exists only as a trace. `jit` compiles it; where NumPy has to run, its IR is interpreted."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return run_interpreted(self, args, kwargs)
        except UnsupportedError as error:
            error.help = error.help or "a function has to compile whole to be differentiated"
            raise


def _compiled(derived: Any) -> Jit[..., Any]:
    """The same code serves `grad(f)(x)` each time that it is written."""
    if not isinstance(derived.fn, FunctionType | MethodType | Jit | CustomVjp):  # it may not compare by identity
        return _compile(derived)
    plain = unwrapped(derived.fn)[0]
    if isinstance(plain, FunctionType) and "<" not in plain.__qualname__ and not plain.__closure__:
        return _kept_for_good(derived)
    if _let_go not in gc.callbacks:
        gc.callbacks.append(_let_go)
    return _kept_until_collection(derived)


def _compile(derived: Any) -> Jit[..., Any]:
    options = unwrapped(derived.fn)[1]
    return jit(derived, fast_math=options.fast_math, device=options.device)


_kept_for_good = functools.lru_cache(maxsize=32)(_compile)
_kept_until_collection = functools.lru_cache(maxsize=32)(_compile)


def _let_go(phase: str, info: dict[str, int]) -> None:
    """Compiled code holds its function, so a weak key would never free a closure's or an object's data."""
    if phase == "start" and info["generation"] == 2:
        _kept_until_collection.cache_clear()


# grad and value_and_grad


@dataclass(frozen=True)
class _Gradient(_Derived):
    fn: Any
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool

    @property
    def __name__(self) -> str:
        return f"{_name_of(self.fn)}_grad"

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        _point_at(trace, self.fn)
        positions = _positions(self.argnums, len(args))

        def evaluate(*primals: Any) -> Any:
            given = dict(zip(positions, primals, strict=True))
            return call(self.fn, *(given.get(at, each) for at, each in enumerate(args)), **kwargs)

        value, found, aux = gradients.value_and_gradients(
            trace, evaluate, tuple(args[at] for at in positions), self.has_aux
        )
        gradient = found[0] if isinstance(self.argnums, int) else found
        if self.with_value:
            return (value, aux) if self.has_aux else value, gradient
        return (gradient, aux) if self.has_aux else gradient


def _gradient(with_value: bool, fn: Any, argnums: Any = 0, has_aux: Any = False) -> _Gradient:
    _check_callable(fn)
    return _Gradient(fn, _checked_argnums(argnums), bool(has_aux), with_value)


def _differentiate(with_value: bool, fn: Any, argnums: Argnums, has_aux: bool) -> Any:
    if not isinstance(fn, Module):
        return _compiled(_gradient(with_value, fn, argnums, has_aux))
    positions = _positions(_checked_argnums(argnums), len(fn.function.params))
    return Module(autodiff.gradient(fn.function, positions, with_value, has_aux))


@overload
def grad(fn: Module, argnums: Argnums = 0, has_aux: bool = False) -> Module: ...
@overload
def grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Jit[..., Any]: ...
@_traced_as(lambda trace, call, *args, **kwargs: _gradient(False, *args, **kwargs))
def grad(fn: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """A compiled function for the gradient of `fn`, which returns a real scalar, by the arguments in `argnums`.

    With `has_aux`, `fn` returns `(loss, aux)` and the new function `(gradient, aux)`. A `Module` gives a `Module`.
    """
    return _differentiate(False, fn, argnums, has_aux)


@overload
def value_and_grad(fn: Module, argnums: Argnums = 0, has_aux: bool = False) -> Module: ...
@overload
def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Jit[..., Any]: ...
@_traced_as(lambda trace, call, *args, **kwargs: _gradient(True, *args, **kwargs))
def value_and_grad(fn: Any, argnums: Argnums = 0, has_aux: bool = False) -> Any:
    """As `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""
    return _differentiate(True, fn, argnums, has_aux)


# vjp


def _traced_vjp(trace: Trace, call: Call, fn: Any, *primals: Any, has_aux: Any = False) -> tuple[Any, ...]:
    _check_callable(fn)
    _point_at(trace, fn)
    found = gradients.linearize(trace, functools.partial(call, fn), primals, bool(has_aux))
    return found if has_aux else found[:2]


@dataclass(frozen=True)
class _Forward(_Derived):
    """Gives what `vjp` does, but for a pullback a program and copies of all that the function has read."""

    fn: Any
    has_aux: bool

    def __fuseir_stage__(self, trace: Trace, call: Call, primals: tuple[Any, ...]) -> tuple[Any, ...]:
        result, pullback, *aux = _traced_vjp(trace, call, self.fn, *primals, has_aux=self.has_aux)
        saved = [trace.new_array(param) for param in trace.graph.scopes[0].params]
        return result, gradients.as_known_object(call, _Backward(pullback.as_function())), saved, *aux


class _Backward:
    def __init__(self, function: Function) -> None:
        self._function, self._written = function, written_params(function)
        self._programs: dict[str | None, Program] = {}

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any) -> Any:
        raise UnsupportedError("a pullback that was made outside compiled code cannot be compiled")

    def __call__(self, device: str | None, saved: list[Any], primals: Any, result: Any, cotangent: Any) -> Any:
        """`primals` and `result` hold a `_Model` for each leaf."""
        pairs = gradients.matched_leaves(result, cotangent, "the cotangent")
        given = [model.cotangent(each) for model, each in pairs if model.dtype.kind in "fc"]
        if device not in self._programs:
            self._programs[device] = Program(Module(self._function), Options(device=device))
        arguments = [copy.deepcopy(x) if at in self._written else x for at, x in enumerate(saved)]
        found = self._programs[device](*arguments, *given)
        remaining = iter(found if isinstance(found, tuple) else [found])
        return gradients.map_leaves(lambda model: model.holding(next(remaining)), primals)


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


@_traced_as(_traced_vjp)
def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fn(*primals), pullback)`. The pullback maps a cotangent like the result to a tuple like `primals`.

    With `has_aux`, `fn` returns `(result, aux)`, and `aux` comes third.
    """
    _check_callable(fn)
    result, backward, saved, *aux = _compiled(_Forward(fn, bool(has_aux)))(primals)
    models = gradients.map_leaves(_Model, (primals, result))
    return result, functools.partial(backward, unwrapped(fn)[1].device, saved, *models), *aux


@_traced_as(lambda trace, call, x: gradients.stop_gradient(trace, x))
def stop_gradient(x: T) -> T:
    """`x`, an array or number or any nesting of them, with a derivative of zero."""
    return x


# custom_vjp


class CustomVjp:
    """A function with a derivative of its own."""

    def __init__(
        self, fn: Callable[..., Any], nondiff_argnums: Sequence[int] = (), made_in: Trace | None = None
    ) -> None:
        _check_callable(fn)
        self._made_in = made_in
        self._fn, self._nondiff_argnums = fn, _checked_argnums(nondiff_argnums, "nondiff_argnums")
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        if not isinstance(fn, Opaque):
            functools.update_wrapper(self, fn, updated=())

    @_traced_as(lambda trace, call, self, *args, **kwargs: self._define_while_traced(trace, *args, **kwargs))
    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` gives `(result, saved)`, and `bwd(saved, cotangent)` a tuple of the arguments' cotangents."""
        _check_callable(fwd)
        _check_callable(bwd)
        if self._rules:
            clear_variants()  # they may hold the old rules
        self._rules = fwd, bwd

    def _define_while_traced(self, trace: Trace, fwd: Any, bwd: Any) -> None:
        if self._made_in is not trace:
            raise UnsupportedError("a call of defvjp that outlives the compiled function cannot be compiled")
        self._rules = fwd, bwd

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._fn(*args, **kwargs)

    def __fuseir_stage__(self, trace: Trace, call: Call, /, *args: Any, **kwargs: Any) -> Any:
        if not gradients.is_differentiating():
            return gradients.without_custom_rule(trace, lambda: call(self._fn, *args, **kwargs))
        name = _name_of(self._fn)
        if not self._rules:
            raise UnsupportedError(f"cannot differentiate {name}", help="give it a derivative with .defvjp(fwd, bwd)")
        if isinstance(self._fn, FunctionType) and not is_foreign(self._fn):
            bound = inspect.signature(self._fn).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise UnsupportedError(f"cannot differentiate {name} with keyword arguments", help="pass them by position")
        (fwd, bwd), fixed = self._rules, sorted(_positions(self._nondiff_argnums, len(args), "nondiff_argnums"))

        def forward(*primals: Any) -> Any:
            rest = iter(primals)
            return call(fwd, *(each if at in fixed else next(rest) for at, each in enumerate(args)))

        backward = functools.partial(call, bwd, *(args[at] for at in fixed))
        primals = tuple(each for at, each in enumerate(args) if at not in fixed)
        return gradients.apply_custom_rule(trace, name, forward, backward, primals)


@_traced_as(lambda trace, call, fn, nondiff_argnums=(): CustomVjp(fn, nondiff_argnums, trace))
def custom_vjp(fn: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> CustomVjp:
    """`fn`, with the derivative that `.defvjp(fwd, bwd)` gives it. `bwd` gets the `nondiff_argnums` first."""
    return CustomVjp(fn, nondiff_argnums)
