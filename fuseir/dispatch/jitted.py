"""What `fuseir.jit` returns."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from fuseir.chunked import forget_kernels
from fuseir.dispatch.shared import SharedState
from fuseir.dispatch.variants import Variants
from fuseir.errors import DTypeError, Location, UnsupportedError, is_ours, place_of_caller
from fuseir.frontend.model.outside import hook_of, is_foreign
from fuseir.frontend.syntax import source
from fuseir.pipeline import Options

P = ParamSpec("P")
R = TypeVar("R")

_every: weakref.WeakSet[Jit[..., Any]] = weakref.WeakSet()


class CacheInfo(NamedTuple):
    compiles: int  # native compilations in this process; a load from disk is not one


def as_function(target: Callable[..., Any]) -> FunctionType:
    """A plain function that calls `target`, unless it is one."""
    if isinstance(target, FunctionType) and not hook_of(target) and not is_foreign(target):
        return target

    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    call.__name__ = getattr(target, "__name__", type(target).__name__)
    call.__qualname__ = getattr(target, "__qualname__", call.__name__)
    assert isinstance(call, FunctionType)
    definition, call.__code__ = source.definition_of(call.__code__, globals()), call.__code__.replace()
    source.remember(call.__code__, definition.at(_place_for(target)))
    return call


def _place_for(target: Any) -> Location | None:
    """Where messages point: at the user's function inside the callable, or else at the line that is decorating it."""
    inner = inspect.unwrap(target)
    if isinstance(inner, functools.partial):
        return _place_for(inner.func)
    if hook_of(inner) and hasattr(inner, "fn"):  # a derivative
        return _place_for(inner.fn)
    for function in (inner.__func__ if isinstance(inner, MethodType) else inner, type(inner).__call__):
        if isinstance(function, FunctionType) and not (is_foreign(function) or is_ours(function.__globals__)):
            return source.place_of(function)
    return place_of_caller()


class Jit(Variants, Generic[P, R]):
    """A function that compiles itself for the kinds of arguments that it is called with."""

    __call__: Callable[P, R]
    __wrapped__: Callable[P, R]

    def __init__(self, target: Callable[P, R], shared: SharedState) -> None:
        super().__init__(as_function(target), shared)
        self._plain = target
        functools.update_wrapper(self, target, updated=())
        if isinstance(target, FunctionType):
            vars(self).update({name: value for name, value in vars(target).items() if not hasattr(self, name)})
        _every.add(self)

    def cache_info(self) -> CacheInfo:
        return CacheInfo(self.shared.compiles)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __fuseir_stage__(self, trace: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return call(self.__wrapped__, *args, **kwargs)

    def __repr__(self) -> str:
        return f"<fuseir.jit of {self.__wrapped__!r}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Jit[P, R]:
        target = copy.deepcopy(self.__wrapped__, memo)
        return self if target is self.__wrapped__ else Jit(target, SharedState(self.shared.options, self.shared.strict))

    @functools.cached_property
    def _portable(self) -> Any:
        """A decorated function's name leads to this object, so pickle could not find the function by it.

        This copy's name leads to the copy. cloudpickle still takes it by value where it would the original.
        """
        plain = self.__wrapped__
        if not isinstance(plain, FunctionType) or _find(plain.__module__, plain.__qualname__) is not self:
            return plain
        twin = FunctionType(plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__)
        twin.__kwdefaults__, twin.__doc__, twin.__module__ = plain.__kwdefaults__, plain.__doc__, plain.__module__
        vars(twin).update(vars(plain))
        twin.__qualname__ = f"{plain.__qualname__}._portable"
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._portable, self.shared.options, self.shared.strict, _syntax_of(self.__wrapped__))


def _find(module: str, name: str) -> Any:
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _syntax_of(root: Any) -> list[tuple[Any, ...]]:
    """Of a function and the helpers near it. cloudpickle takes those by value, and drops their files' names."""
    pending, seen, found = [root], set(), []
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType) and (each.__module__ == "__main__" or "<" in each.__qualname__):
            code, codes = each.__code__, [each.__code__]
            with contextlib.suppress(UnsupportedError):
                definition = source.definition_of(code, each.__globals__)
                found.append((code.co_qualname, code.co_firstlineno, definition.node, definition.file))
            for inner in codes:
                codes += [constant for constant in inner.co_consts if isinstance(constant, CodeType)]
                pending += [each.__globals__.get(name) for name in inner.co_names]
            with contextlib.suppress(ValueError):
                pending += [cell.cell_contents for cell in each.__closure__ or ()]
        elif isinstance(each, (Jit, staticmethod, classmethod)):
            pending.append(each.__wrapped__)
        elif isinstance(each, MethodType):
            pending += [each.__func__, each.__self__]
        elif isinstance(each, type) and (each.__module__ == "__main__" or "<" in each.__qualname__):
            pending += [*vars(each).values(), *each.__bases__]
        elif not isinstance(each, type):
            pending += [each.fget] if isinstance(each, property) else [type(each)]
    return found


def _restore(target: Any, options: Options, strict: bool, syntax: list[tuple[Any, ...]]) -> Jit[..., Any]:
    for each in syntax:
        source.receive(*each)
    if isinstance(target, FunctionType) and target.__qualname__.endswith("._portable"):
        name = target.__qualname__.removesuffix("._portable")
        if isinstance(owner := _find(target.__module__, name), Jit) and owner._portable is target:
            return owner
        target.__qualname__ = name
    return Jit(target, SharedState(options, strict))


@overload
def jit(
    fn: Callable[P, R], *, strict: bool = False, fast_math: bool = False, device: str | None = None
) -> Jit[P, R]: ...
@overload
def jit(
    *, strict: bool = False, fast_math: bool = False, device: str | None = None
) -> Callable[[Callable[P, R]], Jit[P, R]]: ...
def jit(fn: Any = None, *, strict: bool = False, fast_math: bool = False, device: str | None = None) -> Any:
    """Compile a NumPy function when it is called. It does what it did before, faster.

    What cannot be compiled runs in Python, or raises `UnsupportedError` if `strict` is set.
    `fast_math` allows fused multiply-adds and reciprocals, which change the last bits.
    Arrays of CuPy or torch run on their GPU. With `device="cuda"`, NumPy arrays are copied to one and back.
    """
    options = Options(fast_math, device)
    if fn is None:
        return functools.partial(jit, strict=strict, fast_math=fast_math, device=device)
    if isinstance(fn, (staticmethod, classmethod)):
        return type(fn)(jit(fn.__func__, strict=strict, fast_math=fast_math, device=device))
    if not callable(fn):
        raise DTypeError(f"jit takes a function, not {type(fn).__name__}", help="for IR text, use fuseir.compile")
    return Jit(fn.__wrapped__ if isinstance(fn, Jit) else fn, SharedState(options, strict))


# Inside a compiled function, `jit` has nothing to add.
vars(jit)["__fuseir_stage__"] = lambda trace, call, fn, **options: fn


def clear_variants() -> None:
    """Drop the compiled code of every jitted function."""
    forget_kernels()
    for each in list(_every):
        each.forget()


def assert_matches_numpy(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Call it compiled, on copies of the arguments, and raise `MismatchError` where FUSEIR_CHECK would."""
    target, options = unwrapped(fn)
    args, kwargs = copied((args, kwargs))
    Variants(as_function(target), SharedState(options, check=True))(*args, **kwargs)


def unwrapped(fn: Callable[..., Any]) -> tuple[Callable[..., Any], Options]:
    if isinstance(fn, MethodType) and isinstance(fn.__func__, Jit):
        return MethodType(fn.__func__.__wrapped__, fn.__self__), fn.__func__.shared.options
    return (fn.__wrapped__, fn.shared.options) if isinstance(fn, Jit) else (fn, Options())


def copied(tree: Any) -> Any:
    """A deep copy, but for what cannot be copied, such as an open file."""
    try:
        return copy.deepcopy(tree)
    except Exception:
        if type(tree) is dict:
            return {key: copied(item) for key, item in tree.items()}
        return type(tree)(map(copied, tree)) if type(tree) in (list, tuple) else tree
