"""Assertions for users' own test suites."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fuseir import dispatch
from fuseir.api import explain
from fuseir.ir.printer import to_text
from fuseir.program import Program, checked_arguments
from fuseir.report.records import counted
from fuseir.tolerance import check_against_interpreter

__all__ = ["assert_kernels", "assert_matches_numpy"]


def assert_kernels(fn: Callable[..., Any], /, *args: Any, at_most: int, **kwargs: Any) -> None:
    """Fail if a function or a compiled program needs more than `at_most` kernels for such arguments.

    Fail too if any of it runs in Python, since that would lower the count.
    """
    __tracebackhide__ = True
    report = explain(fn, *args, **kwargs)
    if report.breaks:
        problem = f"part of {report.name} runs in Python"
    elif report.kernels > at_most:
        problem = f"{report.name} has {counted(report.kernels, 'kernel')}, more than {at_most}"
    else:
        return
    fused = (to_text(segment.compilation.fused) for segment in report._segments)
    raise AssertionError("\n\n".join([problem, str(report), *fused]))


def assert_matches_numpy(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Fail if compiled code's results, or its writes, differ from NumPy's by more than rounding allows."""
    __tracebackhide__ = True
    if isinstance(fn, Program):
        function, before = fn.module.function, checked_arguments(fn.module, args)
        after = [each.copy() for each in before]
        results = fn(*after, **kwargs)
        results = (results,) if len(function.results) == 1 else results
        check_against_interpreter(function, before, results, after, fn._options.fast_math)
    else:
        dispatch.assert_matches_numpy(fn, *args, **kwargs)
