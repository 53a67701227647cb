"""A function's variants, as a chain: each passes the calls that it cannot take to the next, and the last compiles."""

from __future__ import annotations

import copy
import functools
import gc
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

from fuseir import environment, pipeline
from fuseir.chunked import with_numpy_rules
from fuseir.dispatch import causes, checking, devices, dry_runs, gains, lazy, shortcuts, signals, sites
from fuseir.dispatch.shared import SharedState
from fuseir.errors import FuseIRError, UnsupportedError
from fuseir.executable import Executable
from fuseir.frontend import entry
from fuseir.frontend.breaks import segments
from fuseir.frontend.capture import Capture, Failure, as_unsupported, sources_of
from fuseir.frontend.model.failures import BudgetError
from fuseir.frontend.model.guards import Guards, Source
from fuseir.frontend.syntax.source import place_of
from fuseir.runtime.system import system

MOST_VARIANTS = 32

_TOO_MANY_BREAKS = "it follows a long run of breaks with nothing worth compiling between them"
_WITHOUT_STRICT = "move this out of the function, or leave out strict=True to let it run in Python"

_compiling = threading.RLock()
# A child would otherwise inherit the lock from a thread that it does not have.
system.at_fork(before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release)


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


def _is_caught_alike(ours: FuseIRError, real: Exception) -> bool:
    public = next(cls for cls in type(real).__mro__ if not cls.__module__.startswith("numpy._core"))
    built_in = (cls for cls in type(ours).__mro__ if cls.__module__ == "builtins")
    return isinstance(ours, public) and all(isinstance(real, cls) for cls in built_in)


class Variants:
    # Calling an instance goes straight to the function in this slot, with no frame in between.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, function: FunctionType, shared: SharedState, part: sites.Part | None = None) -> None:
        self.function, self.shared, self._part, self._is_part = function, shared, part, part is not None
        self._plain: Callable[..., Any] = function  # or what it wraps, if it only passes its arguments on
        self.forget()

    def forget(self) -> None:
        with _compiling:
            self._chain: list[Callable[..., Any]] = []
            self._extend: Callable[[Callable[..., Any]], None] = functools.partial(setattr, self, "__call__")
            self._lengths: dict[Source, int] = {}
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

    def _targets(self, function: FunctionType) -> entry.Targets:
        target = self._plain if function is self.function else function
        return entry.Targets(target, target if self._is_part else with_numpy_rules(self.function, target))

    def _in_python(self, guards: Guards | None, function: FunctionType) -> Callable[..., Any]:
        is_residual = function is not self.function  # it would not follow a change of the function's code
        if guards or is_residual:
            return self._add_entry(entry.python_entry(self.signature, guards or (), self._targets(function)))
        return self._add(self._targets(function).with_dask, lambda _: None)

    def _leave_alone(self, reason: str, guards: Guards, arguments: dict[str, Any]) -> Callable[..., Any]:
        self.shared.left_alone[place_of(self.function), reason] = None
        guards = [*guards, *gains.at_this_scale(sources_of(self.function, arguments))]
        if self._is_part or not guards:  # the site of a part soon closes
            return self._in_python(guards, self.function)
        variant = entry.python_entry(self.signature, guards, targets := self._targets(self.function))
        return self._add_entry(variant, shortcuts.to_python(self.signature, guards, targets.usual, variant))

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
        function = self.function
        help = "split its longest expression into several statements"
        error = UnsupportedError("its code or data are nested too deeply", place_of(function), help)
        if self.shared.strict:
            raise error from None
        if _is_called_from_deep():
            return function
        self.shared.breaks[error.location, error.message] = None
        message = f"{function.__qualname__} runs as plain Python: {error.message}\nhelp: {help}"
        self.shared.warn("deep", message, function)
        return self._in_python(None, function)

    def _too_many(self, cause: str | None) -> Callable[..., Any]:
        """Without a `cause`, no variant was compiled, so nothing is lost."""
        function = self.function
        message = f"{function.__qualname__} has {MOST_VARIANTS} variants, and the last call needs another ({cause})"
        help = "pass what varies as an array or a float, or keep it the same from call to call"
        if self.shared.strict:
            raise UnsupportedError(message, place_of(function), help)
        if cause:
            self.shared.warn("cap", f"{message}; such calls run as plain Python\nhelp: {help}", function)
        return self._in_python(None, function)

    def _new_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        shared, function = self.shared, self.function
        if environment.is_set("FUSEIR_DISABLE") and not shared.on_capture:
            return self._add(function, lambda _: None)
        if not shared.on_capture:
            devices.require_gpu(shared.options)
        arguments = self.signature.bind(*args, **kwargs)
        cause = f"{function.__name__}: {causes.why_not(self._latest, arguments)}" if self._latest else None
        if len(self._chain) >= MOST_VARIANTS:
            return self._too_many(cause)
        if part := self._part:
            if part.is_over_budget and shared.may_leave_alone and not lazy.has_remote_array(arguments):
                return self._leave_alone(_TOO_MANY_BREAKS, (), arguments)
            part.parts.fruitless_traces += 1
        budget = None if shared.strict else shared.budget
        outcome = lazy.capture_call(function, arguments, len(self._chain), self._is_part, budget, self._lengths)
        if isinstance(outcome, Failure):
            if isinstance(outcome.error, RecursionError):
                raise outcome.error
            if isinstance(outcome.error, UnsupportedError):
                return self._split(outcome, arguments)
            if not outcome.is_fault:  # its frames would keep the caller's variables alive until a collection
                outcome.error.__traceback__ = outcome.error.__context__ = outcome.error.__cause__ = None
            return functools.partial(self._raise_for_real, outcome)
        # In Python, even `np.asarray(x)` would gather a Dask array.
        if part and not (lazy.is_lazy(outcome) or devices.is_resident(outcome) or gains.has_array_work(outcome)):
            return self._leave_alone(gains.NO_ARRAYS, outcome.on_arguments, arguments)
        if not shared.is_worth_compiling(outcome, part.crossings() if part else 0):
            guards = outcome.on_arguments if part else gains.cheap_guards(outcome)
            return self._leave_alone(gains.TOO_LITTLE, guards, arguments)
        return self._compile(outcome, arguments, cause)

    def _objection_to(self, outcome: Capture) -> UnsupportedError | None:
        shared = self.shared
        is_remote = lazy.is_lazy(outcome) or devices.is_resident(outcome)
        # A check runs the function again, and would repeat its output.
        is_rerun = outcome.output and not shared.strict and (shared.check or environment.is_set("FUSEIR_CHECK"))
        refusal = outcome.refusal or (outcome.away_from_python() if is_remote or is_rerun else None)
        return refusal or (None if shared.strict else outcome.objection)

    def _compile(self, outcome: Capture, arguments: dict[str, Any], cause: str | None) -> Callable[..., Any]:
        shared, function, is_lazy = self.shared, self.function, lazy.is_lazy(outcome)
        if shared.strict:
            outcome = replace(outcome, recovery=outcome.recovery.without_limits())
        if objection := self._objection_to(outcome):
            return self._split(lazy.failure(function, arguments, outcome, objection), arguments)
        try:
            options = devices.options_for(outcome, shared.options)
            chunked = lazy.chunked_call(outcome, options, shared.count, self._is_part) if is_lazy else None
        except UnsupportedError as error:
            return self._split(lazy.failure(function, arguments, outcome, error), arguments)
        shared.budget.spent += outcome.effort
        if part := self._part:
            part.parts.fruitless_traces = 0
            part.note_gain()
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
            call = executable.call
            if outcome.recovery.saved_for_limits and not chunked and options.gpu is None:
                outcome, call = dry_runs.in_place_of_copies(outcome, call, options)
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
        return self._add_compiled(outcome, call, is_lazy)

    def _add_compiled(self, outcome: Capture, call: Callable[..., Any], is_lazy: bool) -> Callable[..., Any]:
        shared, is_resident = self.shared, devices.is_resident(outcome)
        call = devices.resident_call(outcome, call) if is_resident else outcome.traced.adapt(call)
        can_replay = devices.python_can_take(outcome.inputs)
        variant = entry.compiled_entry(self.signature, outcome, shortcuts.unlisted(self.signature, call), can_replay)
        entry.name_for_profilers(variant, self.function, len(self._chain) + 1)
        if (shared.check or environment.is_set("FUSEIR_CHECK")) and not (is_lazy or is_resident):
            checked = checking.Checked(self.signature, outcome, variant, shared.options.fast_math)
            return self._add(checked, functools.partial(setattr, checked, "otherwise"))
        if is_lazy:  # under `np.errstate`, the entry runs the plain function
            return self._add_entry(variant, with_numpy_rules(self.function, variant))
        return self._add_entry(variant, shortcuts.past_guards(self.signature, outcome, call, can_replay, variant))

    def _report_fault(self, error: BaseException, what: str) -> None:
        if self.shared.strict:
            error.add_note(f"This is a fault in the compiler, met while compiling {self.function.__qualname__}.")
            raise error
        message = f"{what} runs as plain Python, because of a fault in the compiler: {error!r}"
        self.shared.warn("fault", f"{message}\nhelp: strict=True shows the traceback, for a report", self.function)

    def _split(self, failure: Failure, arguments: dict[str, Any]) -> Callable[..., Any]:
        shared, function, error = self.shared, self.function, as_unsupported(failure.error)
        error.location = error.location or place_of(function)
        if shared.strict:
            error.help = error.help or _WITHOUT_STRICT
            raise error.with_traceback(None) from error.__cause__
        shared.breaks[error.location, error.message] = None
        part = self._part or sites.Parts(lambda inner, part: Variants(inner, shared, part)).root
        is_futile = isinstance(error, BudgetError) and not error.is_at_a_loop
        residual = None if is_futile else segments.split(function, arguments.values(), failure, part, shared.budget)
        scale = gains.at_this_scale(sources_of(function, arguments)) if residual and shared.may_leave_alone else ()
        variant = self._in_python([*failure.guards, *scale], residual or function)
        if self._is_part:
            return variant
        advice = error.help or "move the array work into a function of its own, and decorate that"
        reason = f"{error.location}: {error.message}\nhelp: {advice}"
        return functools.partial(self._first_call, variant, part.parts if residual else None, reason)

    def _first_call(self, variant: Any, parts: sites.Parts | None, reason: str, /, *args: Any, **kwargs: Any) -> Any:
        """Of a variant with a break. It shows which parts lead to compiled code."""
        shared, function = self.shared, self.function
        programs = shared.programs
        result = variant(*args, **kwargs)
        if parts and shared.may_leave_alone and not parts.settle():
            entry.set_targets(variant, self._targets(function))
        if programs == shared.programs and all(why == gains.NO_ARRAYS for _, why in shared.left_alone):
            shared.warn("whole", f"{function.__qualname__} runs as plain Python: {reason}", function)
        return result

    def _raise_for_real(self, failure: Failure, /, *args: Any, **kwargs: Any) -> Any:
        """The trace met an error. Python has the last word on it, and makes the writes that come before it."""
        try:
            result = with_numpy_rules(self.function, self.function)(*args, **kwargs)
        except Exception as real:
            if isinstance(failure.error, FuseIRError) and _is_caught_alike(failure.error, real):
                raise copy.copy(failure.error).with_traceback(real.__traceback__) from None
            raise
        if failure.is_fault:
            self._report_fault(failure.error, f"some or all of {self.function.__qualname__}")
        with _compiling:
            self._split(failure, self.signature.bind(*args, **kwargs))
        return result
