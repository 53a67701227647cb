"""All that one evaluation knows. The layers above take it as `ev`, and reach the evaluator only through it."""

from __future__ import annotations

import ast
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fuseir.errors import Location, UnsupportedError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.model.budget import Budget, Meter
from fuseir.frontend.model.capacities import Capacities
from fuseir.frontend.model.failures import ProgramError
from fuseir.frontend.model.generators import Generators
from fuseir.frontend.model.identity import Identities
from fuseir.frontend.model.outside import Outside
from fuseir.frontend.model.precautions import Precautions
from fuseir.frontend.model.state import State
from fuseir.frontend.model.values import Closure, Frame, Operations
from fuseir.frontend.syntax.source import Definition
from fuseir.ir.builder import Scope
from fuseir.ir.core import Op, Value


class ExitTest(NamedTuple):
    """One evaluation of a test of shared state that may end a loop."""

    loop: Location
    truth: bool | Value
    scopes: Sequence[Scope]
    is_alone: bool  # nothing else can end the loop


class Evaluation(Operations):
    def __init__(self, trace: Trace, earlier_variants: int, precautions: Precautions, budget: Budget | None) -> None:
        self.precautions = precautions
        self.earlier_variants = earlier_variants  # the more there are, the less a trace specialises
        self.trace, self.graph = trace, trace.graph
        trace.is_exact = precautions.is_exact
        self.frames: list[Frame] = []
        self.meter = Meter(trace, budget)
        self.outside = Outside(trace, self.meter, self.call, earlier_variants)
        self.identities = Identities(trace)
        self.capacities = Capacities(trace, self.outside, may_grow=not precautions.fixes_capacities)
        self.generators = Generators()
        self.state = State(trace, self.outside, self.identities, self.frames)
        self.errors: dict[str, ProgramError] = {}  # what the program raises, by the message of its `check`
        self.failing_tests: set[Location | None] = set()  # where a branch has raised if its test was false
        self.stop_iterations = 0  # how many checks raise one
        self.derivatives: int | None = None  # how many are taken of the code under way; None outside any transform
        self.has_adapted = False
        self.labelled_operations = 0  # on the arrays of pandas or xarray
        self.outputs: set[Op] = set()  # those that print, warn or log
        self.catching: Location | None = None  # of a `try` around code that may raise when it runs
        self.first_catch: int | None = None  # how many of the function's own ops come before any such
        self.exit_tests: list[ExitTest] = []

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def is_in_a_loop(self) -> bool:
        return any(frame.loops for frame in self.frames)

    def locate(self, node: ast.expr | ast.stmt) -> None:
        self.graph.location = self.frames[-1].definition.location(node)

    def register(self, raised: ProgramError) -> str:
        """The message for a `check` that raises this. Two classes may have one name."""
        error, message = raised.error.with_traceback(None), repr(raised.error)
        own = ProgramError(error, is_whole=raised.is_whole)
        while type((known := self.errors.setdefault(message, own)).error) is not type(error):
            message += "'"
        self.stop_iterations += isinstance(error, StopIteration)
        known.is_whole &= raised.is_whole
        return message

    def frame_of(self, name: str) -> Frame | None:
        frame: Frame | None = self.frames[-1]
        while frame and name not in frame.definition.locals:
            frame = None if name in frame.definition.globals else frame.function.frame
        return frame

    def store(self, name: str, value: Any) -> None:
        frame = self.frame_of(name)
        if frame is None:
            raise UnsupportedError(f"assigning to {name}, which outlives the call, cannot be compiled")
        frame.variables[name] = value

    def close_over(self, definition: Definition, defaults: dict[str, Any] | None = None) -> Closure:
        around = self.frame.function
        return Closure(self.call, definition, around.real, around.origin, self.frame, defaults or {})

    def native(self, function: Any) -> Callable[..., Any]:
        """A value of the trace as something that Python itself can call."""
        return functools.partial(self.call, function)

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Any: ...
    @abstractmethod
    def execute(self, node: ast.stmt, rest: Sequence[ast.stmt] = ()) -> None: ...
    @abstractmethod
    def run_frame(self, frame: Frame) -> Any: ...
    @abstractmethod
    def load(self, name: str) -> Any: ...
