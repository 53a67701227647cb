"""Source locations, and every error that fuseir raises."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_LONGEST_EXCERPT = 160


@dataclass(frozen=True, slots=True)
class Location:
    """A place in a source file. Lines and columns count from 1; column 0 means the whole line."""

    file: str
    line: int
    column: int = 0
    length: int = 0
    text: str | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.column else f"{self.file}:{self.line}"

    def source_line(self) -> str:
        return (linecache.getline(self.file, self.line) if self.text is None else self.text).rstrip()

    def excerpt(self) -> list[str]:
        """The source line, with carets under the place."""
        line = self.source_line().replace("\t", " ")
        start = max(0, self.column - _LONGEST_EXCERPT // 2) if len(line) > _LONGEST_EXCERPT else 0
        line = line[start : start + _LONGEST_EXCERPT]
        if not line or not self.column:
            return [line] if line else []
        indent = self.column - 1 - start
        return [line, " " * indent + "^" * max(1, min(self.length, len(line) - indent))]


def is_ours(namespace: Mapping[str, object], *others: str) -> bool:
    """Whether these are the globals of fuseir's own code, or of one of the other packages."""
    return str(namespace.get("__name__")).partition(".")[0] in ("fuseir", *others)


def place_of_caller(*skipped: str) -> Location | None:
    """The innermost running line that is not fuseir's, or in one of the `skipped` packages."""
    stack = traceback.walk_stack(sys._getframe())
    places = (Location(frame.f_code.co_filename, at) for frame, at in stack if not is_ours(frame.f_globals, *skipped))
    return next(places, None)


class FuseIRError(Exception):
    """The base of fuseir's errors. It shows the place, the cause and the way out."""

    shown: tuple[int, ...] = ()  # for a failed `check`, the sizes in its message

    def __init__(self, message: str, location: Location | None = None, help: str | None = None) -> None:
        super().__init__(message)
        self.message, self.location, self.help = message, location, help

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            lines = [f"{self.location}: error: {self.message}", *self.location.excerpt()]
        return "\n".join([*lines, f"help: {self.help}"] if self.help else lines)


class ParseError(FuseIRError):
    """Text that is not a program."""


class VerifyError(FuseIRError):
    """IR that breaks a rule of the IR."""


class ShapeError(FuseIRError, ValueError):
    """Shapes, axes or values that an op cannot take."""


class DTypeError(FuseIRError, TypeError):
    """An element type, or a kind of argument, that an op cannot take."""


class UnsupportedError(FuseIRError):
    """Valid Python that fuseir cannot compile or differentiate."""


class MismatchError(FuseIRError, AssertionError):
    """Compiled code and its reference disagree."""


class BoundsError(FuseIRError, IndexError):
    """An index outside its axis."""


class FailedAssertionError(FuseIRError, AssertionError):
    """An `assert` in compiled code."""


class DivisionError(FuseIRError, ZeroDivisionError):
    """A Python scalar divided by zero."""


class RangeError(FuseIRError, OverflowError):
    """A Python scalar that does not fit its type."""


class DeviceError(FuseIRError, RuntimeError):
    """A GPU that is missing or has failed, or arrays that cannot be used on it together."""


class AllocationError(FuseIRError, MemoryError):
    """An array too large to allocate."""


class CapacityError(AllocationError):
    """A hidden capacity is too small. `jit` calls again with a larger one."""

    @property
    def number(self) -> int:
        return self.shown[0]

    @property
    def needed(self) -> int:
        return self.shown[1]


# What a `check` may raise, by the built-in exception that NumPy or Python would have raised.
RUN_TIME_ERRORS: dict[str, type[FuseIRError]] = {
    "ValueError": ShapeError,
    "TypeError": DTypeError,
    "IndexError": BoundsError,
    "AssertionError": FailedAssertionError,
    "ZeroDivisionError": DivisionError,
    "OverflowError": RangeError,
    "MemoryError": AllocationError,
    "CapacityError": CapacityError,
}


def failed_check(kind: str, message: str, shown: Sequence[int], location: Location | None) -> FuseIRError:
    """Each `{}` in `message` shows the next size."""
    for each in shown:
        message = message.replace("{}", str(each), 1)
    error = RUN_TIME_ERRORS[kind](message, location)
    error.shown = tuple(shown)
    return error
