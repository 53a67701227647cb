"""Measurements for `fuseir bench`. Each is the best of several, since noise only ever adds time."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from fuseir import interpreter
from fuseir.cli.inputs import copies
from fuseir.ir.builder import Builder
from fuseir.ir.core import Family, Function, Op, Value
from fuseir.ir.rewriter import Rewriter
from fuseir.ops import views
from fuseir.tolerance import with_reference

BUDGET = 0.4  # seconds for each measurement
_SHORTEST_BATCH = 2e-4  # far above the clock's resolution
_COPY_BYTES = 2**26  # too many for a cache


def seconds_per_call(function: Callable[..., Any], arguments: Sequence[Any]) -> float:
    arguments = copies(arguments)
    with np.errstate(all="ignore"):
        function(*arguments)
        best, calls, deadline = math.inf, 1, time.perf_counter() + BUDGET
        while True:
            start = time.perf_counter()
            for _ in range(calls):
                function(*arguments)
            end = time.perf_counter()
            best = min(best, (end - start) / calls)
            if end > deadline:
                return best
            calls *= 2 if end - start < _SHORTEST_BATCH else 1


def copy_bandwidth(threads: int) -> float:
    """Bytes read and written in a second, when this many threads copy main memory."""
    sources, targets = (np.array_split(np.ones(_COPY_BYTES, np.uint8), threads) for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:
        return 2 * _COPY_BYTES / seconds_per_call(lambda: list(pool.map(np.copyto, targets, sources)), ())


def op_by_op_seconds(function: Function, arguments: Sequence[Any]) -> float:
    """The time inside NumPy when it runs one op after another. The interpreter's own work is left out."""
    stopwatch = _Stopwatch()
    timed = stopwatch.function(function)
    best, deadline = math.inf, time.perf_counter() + BUDGET
    while best == math.inf or time.perf_counter() < deadline:
        stopwatch.seconds = 0.0
        interpreter.evaluate(timed, copies(arguments))
        best = min(best, stopwatch.seconds)
    return best


def _as_users_write_it(op: Op) -> Callable[..., Any] | None:
    """Some references take care that NumPy's users do not: wider sums, or a copy for each write."""
    if op.family is Family.REDUCE and not op.definition.exact:
        reduce = getattr(np, op.name.removeprefix("reduce_"))
        return lambda x, axes, **attrs: reduce(x, axes, **attrs)
    if op.name == "update":
        return lambda x, part, **window: np.copyto(_scratch(part.shape, part.dtype), part)
    if op.name == "expit":
        return lambda x: 1 / (1 + np.exp(-x))
    if op.name in ("erf", "erfc"):
        return np.tanh  # NumPy has no erf, and SciPy's costs no less than this
    return None if op.definition is views.broadcast or not op.operands else op.definition.reference


@functools.lru_cache(maxsize=4)
def _scratch(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.empty(shape, dtype)


class _Stopwatch(Rewriter[Builder]):
    def __init__(self) -> None:
        super().__init__(Builder(simplify=False))
        self.seconds = 0.0

    def rewrite(self, op: Op, operands: list[Value], attrs: dict[str, Any]) -> Sequence[Value]:
        reference, plain = op.definition.reference, _as_users_write_it(op)
        if not (reference and plain):
            return super().rewrite(op, operands, attrs)

        def timed(*arrays: Any, **attrs: Any) -> Any:
            # The first call leaves freed memory for the second, as earlier temporaries would.
            plain(*arrays, **attrs)
            start = time.perf_counter()
            plain(*arrays, **attrs)
            self.seconds += time.perf_counter() - start
            return reference(*arrays, **attrs)

        return super().rewrite(with_reference(op, timed), operands, attrs)
