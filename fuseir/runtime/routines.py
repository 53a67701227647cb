"""Calls NumPy for a program. `native/routines.ll` does the same, without running any Python of ours."""

from __future__ import annotations

import contextvars
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseir.ir.frame import DTYPE_CODES

Array = np.ndarray[Any, Any]

# For each dtype code.
_KINDS = tuple((np.ndarray, dtype.numpy, dtype.bytes, dtype.numpy.type) for dtype in DTYPE_CODES)
# NumPy keeps its error state in a context variable, and entering a context is far quicker than `np.errstate`.
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


class Routine(NamedTuple):
    function: Callable[..., Any]  # of the inputs
    store: Callable[[Any, Sequence[Array]], None]  # checks what that returned, and copies it to the outputs
    on_numbers: Callable[..., Any] | None = None  # does the same on Python's ints and floats, which is quicker


class Routines(NamedTuple):
    """A `Library`. Native code reads its items."""

    routines: tuple[Routine, ...]
    kinds: tuple[Any, ...] = _KINDS
    quiet: contextvars.Context = _QUIET
    clear_frames: Callable[..., None] = traceback.clear_frames

    def __call__(self, number: int, inputs: list[Array], outputs: list[Array]) -> None:
        function, store, _ = self.routines[number]
        store(self.quiet.copy().run(function, *inputs), outputs)
