"""What the transforms share: a function made from another, and the checks of their arguments."""

from __future__ import annotations

import functools
import gc
import inspect
import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, TypeVar

from fuseir.dispatch import Jit, jit
from fuseir.dispatch.interpreted import run_interpreted
from fuseir.dispatch.jitted import unwrapped
from fuseir.errors import DTypeError, Location, UnsupportedError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.values import HOOK, Opaque
from fuseir.frontend.transforms import gradients
from fuseir.pipeline import Options

T = TypeVar("T")
Argnums = int | Sequence[int]
# Evaluates a call of any callable over stand-ins.
Call = Callable[..., Any]


def evaluation_of(call: Call) -> Evaluation:
    return call.__self__  # type: ignore[attr-defined, no-any-return]


def traced_as(stage: Callable[..., Any]) -> Callable[[T], T]:
    def attach(function: T) -> T:
        vars(function)[HOOK] = stage
        return function

    return attach


def name_of(fn: Any) -> str:
    return str(getattr(fn, "__name__", "function"))


def checked_argnums(argnums: Any, keyword: str = "argnums") -> int | tuple[int, ...]:
    try:
        return (
            tuple(map(operator.index, argnums))
            if isinstance(argnums, list | tuple | range)
            else operator.index(argnums)
        )
    except TypeError:
        raise DTypeError(f"{keyword} must be an integer or a sequence of them, not {argnums!r}") from None


def positions_of(argnums: int | tuple[int, ...], count: int, keyword: str = "argnums") -> list[int]:
    listed = [argnums] if isinstance(argnums, int) else argnums
    if not all(-count <= at < count for at in listed):
        raise DTypeError(
            f"{keyword} is {argnums}, but there {'is' if count == 1 else 'are'} {count} positional arguments"
        )
    positions = [at % count for at in listed]
    if len(set(positions)) != len(positions):
        raise DTypeError(f"{keyword} names an argument twice: {argnums}")
    return positions


def check_callable(fn: Any) -> None:
    if not (callable(fn) or isinstance(fn, Opaque)):
        help = "for IR text, use fuseir.parse first" if isinstance(fn, str) else None
        raise DTypeError(f"a function is needed here, not {type(fn).__name__}", help=help)


def _innermost(fn: Any) -> tuple[Any, Options]:
    """The function under all transforms, and the options of the outermost `jit` around it."""
    plain, options = unwrapped(fn)
    if not isinstance(plain, Derived):
        return plain, options
    inner = _innermost(plain.fn)
    return inner if fn is plain else (inner[0], options)


def point_at(trace: Trace, fn: Any) -> None:
    """Unless a line of the user's is being traced, let errors and new ops name the line that defines `fn`."""
    if trace.graph.location is None:
        fn = _innermost(fn)[0]
        code = None if isinstance(fn, Opaque) else getattr(inspect.unwrap(fn), "__code__", None)
        trace.graph.location = Location(code.co_filename, code.co_firstlineno) if code else None


class ComparesByIdentity:
    """A callable of our own that stands for the same code as long as it lives."""


class Derived:
    """A function that exists only as a trace. `jit` compiles it; where NumPy has to run, its IR is interpreted."""

    fn: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return run_interpreted(self, args, kwargs)
        except UnsupportedError as error:
            error.help = error.help or "a function has to compile whole to be differentiated or mapped"
            raise


def compiled(derived: Any) -> Jit[..., Any]:
    """The same code serves `grad(f)(x)` each time that it is written."""
    if not _is_a_key(derived):
        return _compile(derived)
    plain = _innermost(derived)[0]
    if isinstance(plain, FunctionType) and "<" not in plain.__qualname__ and not plain.__closure__:
        return _kept_for_good(derived)
    if _let_go not in gc.callbacks:
        gc.callbacks.append(_let_go)
    return _kept_until_collection(derived)


def _is_a_key(value: Any) -> bool:
    """Whether it can be hashed, and whatever equals it means the same."""
    if isinstance(value, Derived | tuple):
        return all(map(_is_a_key, value if isinstance(value, tuple) else vars(value).values()))
    return isinstance(value, FunctionType | MethodType | Jit | ComparesByIdentity | int | None)


def _compile(derived: Any) -> Jit[..., Any]:
    options = _innermost(derived)[1]
    return jit(derived, fast_math=options.fast_math, device=options.device)


_kept_for_good = functools.lru_cache(maxsize=32)(_compile)
_kept_until_collection = functools.lru_cache(maxsize=32)(_compile)


def _let_go(phase: str, info: dict[str, int]) -> None:
    """Compiled code holds its function, so a weak key would never free a closure's or an object's data."""
    if phase == "start" and info["generation"] == 2:
        _kept_until_collection.cache_clear()


def traced_call(
    call: Call, fn: Any, argnums: int | tuple[int, ...], args: Sequence[Any], kwargs: dict[str, Any], has_aux: bool
) -> gradients.TracedCall:
    """A call of `fn`, to differentiate by the arguments in `argnums`."""
    ev = evaluation_of(call)
    point_at(ev.trace, fn)
    positions = positions_of(argnums, len(args))

    def evaluate(*primals: Any) -> Any:
        given = dict(zip(positions, primals, strict=True))
        return call(fn, *(given.get(at, each) for at, each in enumerate(args)), **kwargs)

    return gradients.TracedCall(ev, evaluate, tuple(args[at] for at in positions), has_aux)
