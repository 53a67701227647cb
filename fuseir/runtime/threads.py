"""How many threads compiled code uses. `native/launch.ll` says how they share work."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int64

from fuseir.errors import DTypeError, ShapeError
from fuseir.runtime.core import core
from fuseir.runtime.limits import MOST_THREADS


def get_num_threads() -> int:
    """How many threads a call from this thread may use, itself included."""
    return int(core().function("fuseir_threads", c_int64)())


def set_num_threads(count: int) -> None:
    try:
        count = operator.index(count)
    except TypeError:
        raise DTypeError(f"the number of threads must be an integer, not {type(count).__name__}") from None
    if count < 1:
        raise ShapeError(f"the number of threads must be 1 or more, not {count}")
    core().word("fuseir_thread_count").value = min(count, MOST_THREADS)


@contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls to itself: for callers that already have a thread on each core."""
    swap_limit = core().function("fuseir_swap_own_limit", c_int64, c_int64)
    before = swap_limit(1)
    try:
        yield
    finally:
        swap_limit(before)
