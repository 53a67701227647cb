"""Calls a program through plain ctypes: the slow way, for an interpreter whose objects are laid out otherwise.

It does what `native/entry.ll` and `native/arguments.ll` do, and is tested against them.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int32, c_void_p, py_object
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from fuseir.ir.convention import Convention, Holder, Passing
from fuseir.ir.frame import FrameLayout, Status
from fuseir.runtime.core import core
from fuseir.runtime.program import Array, Program, view_of


def portable_entry(program: Program, convention: Convention) -> Callable[..., Any]:
    layout = FrameLayout.of(convention)
    params, results = convention.params, convention.results
    run = core().function("fuseir_run", c_int32, c_void_p, c_void_p, py_object)
    free = core().function("fuseir_free", None, c_void_p)

    def call(*arguments: Any) -> Any:
        if len(arguments) != len(params) or not all(map(Passing.takes, params, arguments)):
            return NotImplemented
        arrays = [
            np.asarray(argument, passing.dtype.numpy) for passing, argument in zip(params, arguments, strict=True)
        ]
        if not writes_are_apart(arrays, [passing.written for passing in params]):
            return NotImplemented
        frame = (ctypes.c_int64 * layout.slots)()
        for slot, array in zip(layout.params, arrays, strict=True):
            strides = (stride // array.itemsize for stride in array.strides)
            frame[slot : slot + 1 + 2 * array.ndim] = [array.ctypes.data, *array.shape, *strides]
        scalars = np.zeros(len(results), np.complex128)
        for at, slot in enumerate(layout.results):
            frame[slot] = scalars[at:].ctypes.data
        if run(program.run_address, frame, program) == Status.REFUSED:
            return NotImplemented
        placed = list(zip(results, layout.results, strict=True))
        try:
            return tuple(_copy_out(each, frame[slot], frame[slot + 1 : slot + 1 + each.rank]) for each, slot in placed)
        finally:
            for passing, slot in placed:
                if passing.holder is Holder.ARRAY:
                    free(frame[slot])

    return call


def writes_are_apart(arrays: Sequence[Array], written: Sequence[bool]) -> bool:
    """Whether each written array is clear of itself and, by address range, of every other."""
    present = [(array, writes) for array, writes in zip(arrays, written, strict=True) if array.size]
    if any(writes and may_overlap_itself(array) for array, writes in present):
        return False
    reach = written_reach = 0
    for (start, end), writes in sorted((byte_bounds(array), writes) for array, writes in present):
        if start < (reach if writes else written_reach):
            return False
        reach, written_reach = max(reach, end), max(written_reach, end if writes else 0)
    return True


def may_overlap_itself(array: Array) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride <= reach:
            return array.size > 0
        reach += stride * (extent - 1)
    return False


def _copy_out(passing: Passing, address: int, shape: Sequence[int]) -> Any:
    strides, step = [0] * passing.rank, 1
    for axis in reversed(passing.order):
        strides[axis], step = step, step * shape[axis]
    view = view_of(address, passing.dtype, shape, strides, writeable=False)
    if passing.holder is Holder.ARRAY:
        return view.copy(order="K")
    return view[()] if passing.holder is Holder.SCALAR else view.item()
