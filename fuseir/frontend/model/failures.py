"""The ways in which an evaluation may stop. Any other exception is a fault of the compiler."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from fuseir.errors import FuseIRError, UnsupportedError

_PACKAGE = __name__.partition(".")[0]


class IrregularError(UnsupportedError):
    """The paths through a loop or branch differ by more than a region can carry. Unrolling may help."""


class ZeroTripError(UnsupportedError):
    """It would help to know whether an earlier loop runs at all. Another trace may ask."""


class LostViewError(UnsupportedError):
    """A region carried a view of an input as a copy, and the difference shows. Another trace may keep the view."""


class ProgramError(Exception):
    """The traced program raises `error`.

    If that is not certain, a stand-in may have been the cause, and only running the function can tell.
    """

    def __init__(self, error: BaseException, is_certain: bool = True) -> None:
        super().__init__(error)
        self.error, self.is_certain = error, is_certain


def in_python(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Have Python do something for the program. What Python raises is the program's; what our code raises is not."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        _, *frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        if isinstance(error, RecursionError) or any(
            frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE for frame in frames
        ):
            raise
        raise ProgramError(error, is_certain=False) from None


def is_fault(error: BaseException) -> bool:
    """A warning is raised only because the user's filters ask for it."""
    return not isinstance(error, (ProgramError, FuseIRError, RecursionError, MemoryError, Warning))


def is_certain(error: BaseException) -> bool:
    """Whether the program itself is known to raise it."""
    if isinstance(error, ProgramError):
        return error.is_certain
    return isinstance(error, FuseIRError) and not isinstance(error, UnsupportedError)
