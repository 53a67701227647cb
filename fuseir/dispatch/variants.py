"""A function's variants, as a chain: each passes the calls that it cannot take to the next, and the last compiles."""

from __future__ import annotations

import functools
import gc
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from types import CodeType, FunctionType, MethodType
from typing import Any

from fuseir import environment, pipeline
from fuseir.chunked import with_numpy_rules
from fuseir.dispatch import causes, checking, devices, lazy, shortcuts, signals
from fuseir.errors import FuseIRError, Location, UnsupportedError
from fuseir.executable import Executable
from fuseir.frontend import entry
from fuseir.frontend.breaks import frames, segments
from fuseir.frontend.capture import Capture, Failure, as_unsupported
from fuseir.frontend.model.budget import Budget
from fuseir.frontend.model.failures import BudgetError
from fuseir.frontend.model.guards import Guards
from fuseir.frontend.model.outside import hook_of, is_foreign

MOST_VARIANTS = 32

_compiling = threading.RLock()
# A child would otherwise inherit the lock from a thread that it does not have.
os.register_at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release)


class FallbackWarning(UserWarning):
    """A function under `jit` runs as plain Python."""


@contextmanager
def _without_collections() -> Iterator[None]:
    """A compilation's many small objects would set off a walk of the whole heap, which takes as long as it does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            gc.collect(0)  # the trace holds the arguments, and a generator among them ends when it is let go


def _is_called_from_deep() -> bool:
    """If so, a later call may well find room to compile."""
    return sum(1 for _ in traceback.walk_stack(sys._getframe())) > sys.getrecursionlimit() // 2


@dataclass(eq=False)
class SharedState:
    """What a jitted function shares with the segments and helpers that it is split into."""

    options: pipeline.Options
    strict: bool = False
    check: bool = False
    on_capture: Callable[[Capture], None] | None = None  # if set, nothing is compiled
    budget: Budget = field(default_factory=Budget)
    compiles: int = 0
    programs: int = 0  # compiled, or loaded from disk
    breaks: dict[tuple[Location | None, str], None] = field(default_factory=dict)
    causes: list[str] = field(default_factory=list)
    callees: dict[CodeType, Variants | None] = field(default_factory=dict)
    warned: set[str] = field(default_factory=set)

    def count(self) -> None:
        """A task has compiled one of its kernels in this process."""
        self.compiles += 1

    def warn(self, topic: str, message: str, function: FunctionType) -> None:
        if topic not in self.warned and not self.on_capture:
            self.warned.add(topic)
            code = function.__code__
            warnings.warn_explicit(message, FallbackWarning, code.co_filename, code.co_firstlineno)

    def callee(self, function: Any) -> Any:
        """What residual Python calls in place of a helper that holds a break."""
        if isinstance(function, MethodType):
            return MethodType(self.callee(function.__func__), function.__self__)
        if type(function) is functools.partial:
            return functools.partial(self.callee(function.func), *function.args, **function.keywords)
        if hook_of(function) or isinstance(function, type):
            return function
        if not isinstance(function, FunctionType):
            call = vars(type(function)).get("__call__")
            return MethodType(self.callee(call), function) if isinstance(call, FunctionType) else function
        if is_foreign(function):
            return function
        if function.__code__ not in self.callees:
            is_direct = frames.looks_at_its_caller(function)
            self.callees[function.__code__] = None if is_direct else Variants(function, self, is_part=True)
        # A closure that is made anew for each call is not worth compiling each time.
        known = self.callees[function.__code__]
        return known if known and known.function is function else function


class Variants:
    # Calling an instance goes straight to the function in this slot, with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: FunctionType, shared: SharedState, is_part: bool = False) -> None:
        self.function, self.shared, self._is_part = function, shared, is_part
        self.forget()

    def forget(self) -> None:
        with _compiling:
            self._chain: list[Callable[..., Any]] = []
            self._extend: Callable[[Callable[..., Any]], None] = functools.partial(setattr, self, "__call__")
            self._signature: entry.Signature | None = None
            self._latest: causes.Conditions | None = None
            self._extend(functools.partial(self._miss, self._chain, 0))

    @property
    def signature(self) -> entry.Signature:
        self._signature = self._signature or entry.Signature(self.function)
        return self._signature

    def _add(self, variant: Callable[..., Any], extend: Callable[[Callable[..., Any]], None]) -> Callable[..., Any]:
        extend(functools.partial(self._miss, self._chain, len(self._chain) + 1))
        self._chain.append(variant)
        self._extend(variant)
        self._extend = extend
        return variant

    def _add_entry(self, variant: FunctionType, shortcut: Callable[..., Any] | None = None) -> Callable[..., Any]:
        return self._add(shortcut or variant, functools.partial(entry.set_otherwise, variant))

    def _in_python(self, guards: Guards | None, target: Callable[..., Any]) -> Callable[..., Any]:
        is_residual = target is not self.function  # it would not follow a change of the function's code
        if not self._is_part:
            target = with_numpy_rules(self.function, target)
        if guards or is_residual:
            return self._add_entry(entry.python_entry(self.signature, guards or (), target))
        return self._add(target, lambda _: None)

    def _miss(self, chain: list[Callable[..., Any]], tried: int, /, *args: Any, **kwargs: Any) -> Any:
        with self.shared.budget:
            return self._action(chain, tried, args, kwargs)(*args, **kwargs)

    def _action(
        self, chain: list[Callable[..., Any]], tried: int, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[..., Any]:
        with _compiling:
            if self._signature and self._signature.code is not self.function.__code__:
                self.forget()
            if chain is not self._chain:
                action = self.__call__
            elif tried < len(chain):  # another thread has compiled in the meantime
                action = chain[tried]
            else:
                with signals.passing_on_signals(), _without_collections():
                    try:
                        action = self._new_variant(args, kwargs)
                    except RecursionError:
                        action = self._too_deep()
        return action

    def _too_deep(self) -> Callable[..., Any]:
        """The compiler has run out of stack, where Python may not."""
        function, code = self.function, self.function.__code__
        error = UnsupportedError(
            "its code or data are nested too deeply", Location(code.co_filename, code.co_firstlineno)
        )
        if self.shared.strict:
            raise error from None
        if _is_called_from_deep():
            return function
        self.shared.breaks[error.location, error.message] = None
        self.shared.warn("deep", f"{function.__qualname__} runs as plain Python: {error.message}", function)
        return self._in_python(None, function)

    def _new_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        shared, function = self.shared, self.function
        if environment.is_set("FUSEIR_DISABLE") and not shared.on_capture:
            return self._add(function, lambda _: None)
        if not shared.on_capture:
            devices.require_gpu(shared.options)
        arguments = self.signature.bind(*args, **kwargs)
        cause = self._latest and f"{function.__name__}: {causes.why_not(self._latest, arguments)}"
        if len(self._chain) >= MOST_VARIANTS:
            message = f"{function.__qualname__} has {MOST_VARIANTS} variants, and the last call needs another"
            if shared.strict:
                raise UnsupportedError(f"{message} ({cause})")
            shared.warn("cap", f"{message} ({cause}); such calls run as plain Python", function)
            return self._in_python(None, function)
        budget = None if shared.strict else shared.budget
        outcome = lazy.capture_call(function, arguments, len(self._chain), self._is_part, budget)
        if isinstance(outcome, Failure):
            if isinstance(outcome.error, RecursionError):
                raise outcome.error
            if isinstance(outcome.error, UnsupportedError):
                return self._split(outcome, arguments)
            return functools.partial(self._raise_for_real, outcome)
        # In Python, even `np.asarray(x)` would gather a Dask array.
        is_lazy = lazy.is_lazy(outcome)
        if self._is_part and not (is_lazy or devices.is_resident(outcome) or causes.has_array_work(outcome)):
            return self._in_python(outcome.on_arguments, function)
        if shared.strict:
            outcome = replace(outcome, recovery=outcome.recovery.without_limits())
        if outcome.objection and not shared.strict:
            return self._split(lazy.failure(function, arguments, outcome, outcome.objection), arguments)
        try:
            options = devices.options_for(outcome, shared.options)
            chunked = lazy.chunked_call(outcome, options, shared.count, self._is_part) if is_lazy else None
        except UnsupportedError as error:
            return self._split(lazy.failure(function, arguments, outcome, error), arguments)
        shared.budget.spent += outcome.effort
        if shared.on_capture:
            shared.on_capture(outcome)
            return self._in_python(None, function)
        try:
            traced = outcome.traced
            executable = (
                Executable(chunked, compiled=False)
                if chunked
                else pipeline.build(traced.function, traced.convention, options)
            )
        except UnsupportedError as error:
            return self._split(Failure(error, outcome.on_arguments), arguments)
        except (FuseIRError, MemoryError, RecursionError):
            raise
        except Exception as error:
            self._report_fault(error, function.__qualname__)
            return self._in_python(outcome.guards, function)
        shared.compiles += executable.compiled
        shared.programs += 1
        shared.causes += [cause] if cause else []
        self._latest = causes.Conditions.of(outcome)
        is_resident = devices.is_resident(outcome)
        call = devices.resident_call(outcome, executable.call) if is_resident else outcome.traced.adapt(executable.call)
        variant = entry.compiled_entry(self.signature, outcome, call, devices.python_can_take(outcome.inputs))
        if (shared.check or environment.is_set("FUSEIR_CHECK")) and not (chunked or is_resident):
            checked = checking.Checked(self.signature, outcome, variant, shared.options.fast_math)
            return self._add(checked, functools.partial(setattr, checked, "otherwise"))
        if chunked:  # under `np.errstate`, the entry runs the plain function
            return self._add_entry(variant, with_numpy_rules(function, variant))
        is_direct = not outcome.traced.adapter
        return self._add_entry(
            variant, shortcuts.past_guards(self.signature, outcome, call, variant) if is_direct else None
        )

    def _report_fault(self, error: BaseException, what: str) -> None:
        if self.shared.strict:
            error.add_note(f"This is a fault in the compiler, met while compiling {self.function.__qualname__}.")
            raise error
        self.shared.warn(
            "fault", f"{what} runs as plain Python, because of a fault in the compiler: {error!r}", self.function
        )

    def _split(self, failure: Failure, arguments: dict[str, Any]) -> Callable[..., Any]:
        shared, error = self.shared, as_unsupported(failure.error)
        if shared.strict:
            raise error.with_traceback(None) from error.__cause__
        shared.breaks[error.location, error.message] = None
        is_futile = isinstance(error, BudgetError) and not error.is_at_a_loop
        residual = (
            None
            if is_futile
            else segments.split(
                self.function, arguments.values(), failure, lambda part: Variants(part, shared, True), shared.callee
            )
        )
        variant = self._in_python(failure.guards, residual or self.function)
        reason = f"{error.location}: {error.message}" if error.location else error.message
        return variant if self._is_part else functools.partial(self._warn_if_all_in_python, variant, reason)

    def _warn_if_all_in_python(self, variant: Any, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        programs = self.shared.programs
        result = variant(*args, **kwargs)
        if programs == self.shared.programs:
            self.shared.warn("whole", f"{self.function.__qualname__} runs as plain Python: {reason}", self.function)
        return result

    def _raise_for_real(self, failure: Failure, /, *args: Any, **kwargs: Any) -> Any:
        """The trace met an error. Python has the last word on it, and makes the writes that come before it."""
        try:
            result = with_numpy_rules(self.function, self.function)(*args, **kwargs)
        except Exception as real:
            public = next(cls for cls in type(real).__mro__ if not cls.__module__.startswith("numpy._core"))
            if isinstance(failure.error, FuseIRError) and isinstance(failure.error, public):
                raise failure.error.with_traceback(real.__traceback__) from None
            raise
        if failure.is_fault:
            self._report_fault(failure.error, f"some or all of {self.function.__qualname__}")
        with _compiling:
            self._split(failure, self.signature.bind(*args, **kwargs))
        return result
