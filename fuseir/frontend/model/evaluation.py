"""All that one evaluation knows. The layers above take it as `ev`, and reach the evaluator only through it."""

from __future__ import annotations

import ast
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from fuseir.errors import UnsupportedError
from fuseir.frontend.arrays import Trace
from fuseir.frontend.model.capacities import Capacities
from fuseir.frontend.model.identity import Aliases
from fuseir.frontend.model.outside import Outside
from fuseir.frontend.model.state import State
from fuseir.frontend.model.values import Closure, Frame, Operations, Precautions
from fuseir.frontend.syntax.source import Definition


class Evaluation(Operations):
    def __init__(self, trace: Trace, earlier_variants: int, precautions: Precautions) -> None:
        self.precautions = precautions
        self.earlier_variants = earlier_variants  # the more there are, the less a trace specialises
        self.trace, self.graph = trace, trace.graph
        self.frames: list[Frame] = []
        self.outside = Outside(trace, self.call, earlier_variants)
        self.aliases = Aliases(trace)
        self.capacities = Capacities(trace, self.outside)
        self.state = State(trace, self.outside, self.aliases, self.frames)
        self.errors: dict[str, BaseException] = {}  # what the program raises, by the message of its `check`

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def locate(self, node: ast.expr | ast.stmt) -> None:
        self.graph.location = self.frames[-1].definition.location(node)

    def _owner(self, name: str) -> Frame | None:
        frame: Frame | None = self.frames[-1]
        while frame and name not in frame.definition.locals:
            frame = None if name in frame.definition.globals else frame.function.frame
        return frame

    def store(self, name: str, value: Any) -> None:
        frame = self._owner(name)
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
    def load(self, name: str) -> Any: ...
