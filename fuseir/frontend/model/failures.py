"""The ways in which an evaluation may stop. Any other exception is a fault of the compiler."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from typing import Any

from fuseir.errors import FuseIRError, UnsupportedError

_PACKAGE = __name__.partition(".")[0]
# Python itself may catch these, as `hasattr` and `for` do, or give them an argument, so only it can raise them.
_PART_OF_A_PROTOCOL = (AttributeError, StopIteration, KeyError)


class IrregularError(UnsupportedError):
    """The paths through a loop or branch differ by more than a region can carry. Unrolling may help."""


class ZeroTripError(UnsupportedError):
    """It would help to know whether an earlier loop runs at all. Another trace may ask."""


class LostViewError(UnsupportedError):
    """A region carried a view of an input as a copy, and the difference shows. Another trace may keep the view."""


class SpentIteratorError(UnsupportedError):
    """An iterator is used again, and its position was not kept. Another trace may track those made at `location`."""


class BudgetError(UnsupportedError):
    """Unless it `is_at_a_loop`, which can stay in Python around its compiled body, no split would cost less."""

    def __init__(self, what: str, is_at_a_loop: bool = False) -> None:
        super().__init__(f"compiling {what} would take too long", help="strict=True compiles it, whatever that costs")
        self.is_at_a_loop = is_at_a_loop


class ProgramError(Exception):
    """The traced program raises `error`.

    If that is not certain, a stand-in may have been the cause, and only running the function can tell.
    If it is not whole, it has the right type, but its arguments are known only at run time.
    """

    def __init__(self, error: BaseException, is_certain: bool = True, is_whole: bool = True) -> None:
        super().__init__(error)
        self.error, self.is_certain = error, is_certain
        self.is_whole = is_whole and not isinstance(error, _PART_OF_A_PROTOCOL)


def in_python(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Have Python do something for the program. What Python raises is the program's; what our code raises is not."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if isinstance(error, RecursionError) or _PACKAGE in packages_behind(error):
            raise
        raise ProgramError(error, is_certain=False) from None


def packages_behind(error: BaseException) -> set[str]:
    """Those whose code the error has passed through, below the frame that has caught it."""
    _, *frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}


def is_fault(error: BaseException) -> bool:
    """A warning is raised only because the user's filters ask for it."""
    return not isinstance(error, (ProgramError, FuseIRError, RecursionError, MemoryError, Warning))


def is_certain(error: BaseException) -> bool:
    """Whether the program itself is known to raise it."""
    if isinstance(error, ProgramError):
        return error.is_certain
    return isinstance(error, FuseIRError) and not isinstance(error, UnsupportedError)
