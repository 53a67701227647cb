"""Finds out whether a call will meet a limit before it writes anything, so that no array has to be saved for a replay.

A *dry run* is the part of a program that its limits depend on. It is used where that is arithmetic on scalars alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from fuseir import pipeline
from fuseir.errors import FuseIRError
from fuseir.frontend.capture import Capture
from fuseir.frontend.library import limits
from fuseir.frontend.recovery import depending_on_data
from fuseir.ir.core import Function, Op, Region, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops import control
from fuseir.ops.callbacks import callbacks_of
from fuseir.ops.graph import Graph
from fuseir.passes.dead_code import backward_slice

Call = Callable[..., Any]


def in_place_of_copies(capture: Capture, call: Call, options: pipeline.Options) -> tuple[Capture, Call]:
    """Both as they are, if the program has no dry run."""
    if not (function := _dry_run_of(capture.traced.function)):
        return capture, call
    recovery = replace(capture.recovery, saved_for_limits=(), hard_limits=frozenset())
    dry_run = pipeline.build(function, replace(capture.traced.convention, results=()), options).call

    def after_a_dry_run(*arguments: Any) -> Any:
        try:
            dry_run(*arguments)
        except FuseIRError as error:  # the call raises any other itself, after the writes that come before it
            if limits.met_by(error):
                raise
        return call(*arguments)

    return replace(capture, recovery=recovery), after_a_dry_run


def _dry_run_of(function: Function) -> Function | None:
    every = list(function.body.walk())
    if callbacks_of(function) or any(limits.of(op) and op.definition is not control.check for op in every):
        return None
    # A check may be all that ends a `while`.
    may_not_end = any(op.definition is control.while_ for op in every)
    from_data = set() if may_not_end else depending_on_data(every)
    without_results = Function(function.name, Region(function.params, function.body.ops, ()))
    sliced = backward_slice(_WithoutWrites(from_data).function(without_results))
    has_arrays = any(value.shape for op in sliced.body.walk() for value in (*op.operands, *op.results))
    return None if has_arrays else sliced


class _WithoutWrites(Rewriter[Graph]):
    """It also drops the checks of `from_data`, other than limits."""

    def __init__(self, from_data: set[Value | str]) -> None:
        super().__init__(Graph())
        self.from_data = from_data

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        if op.is_commit:
            return operands[1:]
        is_of_data = not self.from_data.isdisjoint((*op.operands, *op.symbols))
        if op.definition is control.check and is_of_data and not limits.of(op):
            return ()
        return super().rewrite(op, operands, attrs)
