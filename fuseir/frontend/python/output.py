"""`print`, `warnings.warn` and logging, as ordered calls from compiled code back into Python."""

from __future__ import annotations

import contextvars
import functools
import io
import itertools
import sys
import threading
import traceback
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fuseir.errors import Location, UnsupportedError, is_ours
from fuseir.frontend.model.constants import as_constant
from fuseir.frontend.model.evaluation import Evaluation
from fuseir.frontend.model.guards import Computed, Test
from fuseir.frontend.model.outside import is_open
from fuseir.frontend.model.values import Frame, Instance, Opaque, Partial, parts
from fuseir.frontend.python.callbacks import Deferred, call_back
from fuseir.frontend.syntax import names
from fuseir.ir.types import DType, TensorType

_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "critical": 50}
# Compiled code calls Python in a context of its own, which lacks the caller's print options.
_caller, _NO_CONTEXT = threading.local(), contextvars.Context()


def _logger_call(function: Any) -> tuple[Instance | None, int] | None:
    """The logger and the level. The module's own functions have no logger."""
    is_method = type(function) is Partial and len(function.args) == 1
    plain = function.function if is_method else function
    if type(plain) is not FunctionType or plain.__name__ not in _LEVELS or not (logging := sys.modules.get("logging")):
        return None
    logger, level = function.args[0] if is_method else None, _LEVELS[plain.__name__]
    if not is_method:
        return (None, level) if vars(logging)[plain.__name__] is plain else None
    is_logger = isinstance(logger, Instance) and logger.cls in (logging.Logger, logging.RootLogger)
    return (logger, level) if is_logger and vars(logging.Logger)[plain.__name__] is plain else None


def _is_heard(logger: Any, level: int) -> bool:
    root = sys.modules["logging"].root
    # The module's own functions first give the root a handler.
    return bool(logger.isEnabledFor(level) if logger else root.isEnabledFor(level) or not root.handlers)


def is_silent(ev: Evaluation, function: Any) -> bool:
    """Whether it logs below the logger's level. A guard sees that change."""
    if not (found := _logger_call(function)):
        return False
    (logger, level), outside = found, ev.outside
    real, origin = (None, None) if logger is None else (logger.real, logger.origin)
    source = Computed(_is_heard, (origin or outside.known(None), outside.known(level)))
    outside.guard(source, Test.IS, is_heard := _is_heard(real, level), "a logger's level")
    return not is_heard


def is_compiled(ev: Evaluation, function: Any) -> bool:
    """Whether it is output that compiled code makes. Elsewhere a break is as quick."""
    if not (function is print or function is warnings.warn or _logger_call(function)):
        return False
    if ev.derivatives is not None:  # no break is possible
        return True
    if not ev.meter.budget and any(isinstance(each, names.LOOPS) for each in names.walk(ev.frame.definition.body)):
        return True
    is_on_each_trip = ev.state.growth and ev.state.growth[-1].depth == len(ev.graph.scopes)
    return bool(ev.state.open or ev.is_in_a_loop) and not (is_on_each_trip and ev.meter.budget)


def emit(ev: Evaluation, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    if ev.derivatives is None:
        _require_plain([args, {key: x for key, x in kwargs.items() if not (key == "file" and _is_a_stream(x))}])
    level = 1
    if function is warnings.warn:
        level = max(1, as_constant(args.pop(2) if len(args) == 3 else kwargs.pop("stacklevel", 1)))
    if (len(args) > 3 and function is warnings.warn) or (
        function is not print and kwargs.keys() - {"message", "category"}
    ):
        raise UnsupportedError("a warning or a log record with these options cannot be compiled")
    call = Partial(functools.partial(_in_callers_context, _caller_at(ev, level)), (function, *args), kwargs)
    (done,) = call_back(ev, call, [TensorType(DType.BOOL)], lambda _: np.True_)
    if done.op and ev.derivatives is None:
        ev.outputs.add(done.op)


def _is_a_stream(value: Any) -> bool:
    if not isinstance(value, Instance):
        return False
    return (
        value.real is sys.stdout
        or value.real is sys.stderr
        or (issubclass(value.cls, io.IOBase) and not is_open(value.cls))
    )


def _require_plain(value: Any) -> None:
    """An object's own code would miss the stores that wait for the end of the call."""
    if isinstance(value, Instance):
        raise UnsupportedError(f"showing {value.describe()} cannot be compiled")
    inside = (
        value.making.references()
        if isinstance(value, Deferred)
        else value.references()
        if isinstance(value, Opaque)
        else parts(value)
    )
    for each in inside:
        _require_plain(each)


def _caller_at(ev: Evaluation, level: int) -> Callable[..., Any]:
    """What makes the call seem to come from the line that is `level` frames up."""
    frames = [each for each in reversed(ev.frames) if not is_ours(each.function.real.__globals__)]
    if level > len(frames) or not (place := frames[level - 2].called_at if level > 1 else ev.graph.location):
        beyond = level - len(frames) - 1
        return lambda function, args, kwargs: function(*args, **kwargs, **_levels(function, beyond))
    return _standing_at(frames[level - 1], place)


def _levels(function: Any, beyond: int) -> dict[str, int]:
    """For a warning that blames a frame outside the compiled call."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    ours = sum(1 for _ in itertools.takewhile(lambda frame: is_ours(frame.f_globals), stack))
    return {"stacklevel": ours + 1 + beyond} if function is warnings.warn else {}


def _standing_at(frame: Frame, place: Location) -> Callable[..., Any]:
    code = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
    code = code.replace(co_filename=place.file, co_firstlineno=place.line, co_name=frame.definition.name)
    return FunctionType(code, frame.function.real.__globals__)


def _in_callers_context(caller: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> None:
    getattr(_caller, "context", _NO_CONTEXT).copy().run(caller, function, args, kwargs)


def noting_context(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a compiled call that makes output."""

    def noted(*inputs: Any) -> Any:
        _caller.context = contextvars.copy_context()
        return call(*inputs)

    return noted
