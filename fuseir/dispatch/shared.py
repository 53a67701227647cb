"""The options and the findings of one jitted function."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import ClassVar

from fuseir import pipeline
from fuseir.dispatch import devices, gains, lazy
from fuseir.errors import Location
from fuseir.frontend.capture import Capture
from fuseir.frontend.model.budget import Budget
from fuseir.frontend.syntax.source import place_of


class FallbackWarning(UserWarning):
    """A function under `jit` runs as plain Python."""


@dataclass(eq=False)
class SharedState:
    """What a jitted function shares with the segments and helpers that it is split into."""

    weighs_gains: ClassVar[bool] = True  # tests of the compiler turn it off, to compile all array work

    options: pipeline.Options
    strict: bool = False
    check: bool = False
    on_capture: Callable[[Capture], None] | None = None  # if set, nothing is compiled
    budget: Budget = field(default_factory=Budget)
    compiles: int = 0
    programs: int = 0  # compiled, or loaded from disk
    breaks: dict[tuple[Location | None, str], None] = field(default_factory=dict)
    left_alone: dict[tuple[Location, str], None] = field(default_factory=dict)  # what could compile, and gains nothing
    causes: list[str] = field(default_factory=list)
    warned: set[str] = field(default_factory=set)

    @property
    def may_leave_alone(self) -> bool:
        return self.weighs_gains and not (self.strict or self.check) and self.options.gpu is None

    def is_worth_compiling(self, found: Capture, crossings: int) -> bool:
        is_remote = lazy.is_lazy(found) or devices.is_resident(found)
        return is_remote or found.has_derivatives or not self.may_leave_alone or gains.pays(found, crossings)

    def count(self) -> None:
        """A task has compiled one of its kernels in this process."""
        self.compiles += 1

    def warn(self, topic: str, message: str, function: FunctionType) -> None:
        if topic not in self.warned and not self.on_capture:
            self.warned.add(topic)
            place = place_of(function)
            warnings.warn_explicit(message, FallbackWarning, place.file, place.line)
