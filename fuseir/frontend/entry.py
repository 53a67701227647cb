"""Generates the Python function that stands before a variant: guards, the native call, and the result."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from numpy._core import umath

from fuseir.errors import FuseIRError
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.guards import PREFIX, Guards, Read
from fuseir.frontend.results import RESULTS

_OTHERWISE = f"{PREFIX}otherwise"
ERROR_STATE = umath._extobj_contextvar
_errstate = ERROR_STATE.get
QUIET: list[object] = [None]  # the last floating-point error state that was found not to raise


def _numpy_has_to_run() -> bool:
    state = _errstate()
    if any(mode in ("raise", "call", "log") for mode in np.geterr().values()):
        return True
    QUIET[0] = state
    return False


class Signature:
    """A function's parameters, as source text."""

    def __init__(self, function: FunctionType) -> None:
        self.function, code = function, function.__code__
        names = list(code.co_varnames)
        positional = names[: code.co_argcount]
        keywords = names[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        rest = iter(names[len(positional) + len(keywords) :])
        star = [f"*{next(rest)}"] if code.co_flags & inspect.CO_VARARGS else []
        stars = [f"**{next(rest)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
        slash = code.co_posonlyargcount
        declared = [*positional[:slash], *["/"] * bool(slash), *positional[slash:], *(star or ["*"] * bool(keywords))]
        self.declaration = ", ".join([*declared, *keywords, *stars])
        self.forwarding = ", ".join([*positional, *star, *(f"{name}={name}" for name in keywords), *stars])
        self.names = [*positional, *(each.lstrip("*") for each in star), *keywords, *(each[2:] for each in stars)]
        self.bind = self.define([f"return {{{', '.join(f'{name!r}: {name}' for name in self.names)}}}"], {})

    def define(self, lines: Sequence[str], constants: dict[str, Any]) -> FunctionType:
        namespace = dict(constants)
        body = "\n ".join(lines)
        exec(compile(f"def {PREFIX}entry({self.declaration}):\n {body}", "<fuseir entry>", "exec"), namespace)
        made: FunctionType = namespace.pop(f"{PREFIX}entry")
        made.__defaults__, made.__kwdefaults__ = self.function.__defaults__, self.function.__kwdefaults__
        made.__qualname__ = self.function.__qualname__
        return made


def _guarded(signature: Signature, guards: Guards, action: Sequence[str], constants: dict[str, Any]) -> FunctionType:
    """A function that does `action` if the guards hold. That may `break`, to pass the call on."""
    tests = [f"{s.name} = {s.code}" if isinstance(s, Read) else f"if not ({s.code}): break" for s in guards.steps]
    lines = [
        "while True:",
        *([" try:", *(f"  {line}" for line in tests), f" except {PREFIX}Exception: break"] if tests else []),
        *(f" {line}" for line in action),
        f"return {_OTHERWISE}({signature.forwarding})",
    ]
    own = {f"{PREFIX}{name}": value for name, value in constants.items()}
    return signature.define(lines, {**guards.constants, **own, f"{PREFIX}Exception": Exception, _OTHERWISE: None})


def set_otherwise(entry: FunctionType, otherwise: Callable[..., Any]) -> None:
    """Say what takes the calls that `entry` does not."""
    entry.__globals__[_OTHERWISE] = otherwise


def python_entry(signature: Signature, guards: Guards, target: Callable[..., Any]) -> FunctionType:
    return _guarded(signature, guards, [f"return {PREFIX}target({signature.forwarding})"], {"target": target})


def input_reader(signature: Signature, capture: Capture) -> FunctionType:
    """Gives the compiled code's inputs for a call."""
    return _guarded(signature, capture.guards, [f"return [{', '.join(each.code for each in capture.origins)}]"], {})


def compiled_entry(signature: Signature, capture: Capture, call: Callable[..., Any]) -> FunctionType:
    """`call` takes the capture's inputs, and gives a tuple of its outputs or NotImplemented."""

    def programs_own(error: FuseIRError) -> BaseException:
        return copy.copy(errors[error.message]) if error.message in errors else error

    errors = capture.errors
    run = [f"{RESULTS} = {PREFIX}call({', '.join(each.code for each in capture.origins)})"]
    if errors:
        handler = f"except {PREFIX}error as {PREFIX}raised: raise {PREFIX}own({PREFIX}raised) from None"
        run = [f"try: {run[0]}", handler]
    action = [
        f"if {PREFIX}errstate() is not {PREFIX}quiet[0] and {PREFIX}loud():",
        f" return {PREFIX}plain({signature.forwarding})",
        *run,
        f"if {RESULTS} is {PREFIX}refused: break",
        *capture.rebuild,
    ]
    constants = {
        "call": capture.with_retries(call),
        "refused": NotImplemented,
        "error": FuseIRError,
        "own": programs_own,
    }
    constants |= {"errstate": _errstate, "quiet": QUIET, "loud": _numpy_has_to_run, "plain": signature.function}
    return _guarded(signature, capture.guards, action, constants)


def try_guards(guards: Guards, arguments: dict[str, Any]) -> str | dict[str, Any]:
    """What has changed, if a guard fails; else the value of each name that the guards read."""
    namespace = {**guards.constants, **arguments}
    for step in guards.steps:
        try:
            outcome = eval(step.code, namespace)
        except Exception:
            return step.label
        if isinstance(step, Read):
            namespace[step.name] = outcome
        elif not outcome:
            return step.label
    return namespace
