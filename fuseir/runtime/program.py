"""A loaded program, and the two methods that its native code calls back."""

from __future__ import annotations

import ctypes
import itertools
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from fuseir.errors import AllocationError
from fuseir.ir.frame import DTYPE_CODES, RUNTIME_FUNCTIONS, RUNTIME_SLOTS, SHOWN_SLOTS, Status
from fuseir.ir.types import DType
from fuseir.runtime import blas
from fuseir.runtime.core import core
from fuseir.runtime.loader import LoadedCode
from fuseir.runtime.records import FALLBACK_ROUTINE
from fuseir.runtime.routines import Routines

Array = np.ndarray[Any, Any]
Fail = Callable[[int, Sequence[int]], BaseException]
Library = Callable[[int, list[Array], list[Array]], None] | Routines

_DTYPES = {code: dtype for dtype, code in DTYPE_CODES.items()}
_Words = ctypes.POINTER(ctypes.c_int64)


class Program:
    def __init__(
        self,
        object_code: bytes,
        fail: Fail,
        library: Library,
        imports: Mapping[str, int] | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> None:
        offered = dict(core().addresses)
        if b"fuseir_matmul" in object_code:
            offered |= blas.products().addresses
        if b"fuseir_solve" in object_code or b"fuseir_factorize" in object_code:
            offered |= blas.solvers().addresses
        imports = {name: offered[name] for name in RUNTIME_FUNCTIONS if name in offered} | dict(imports or {})
        self._code = LoadedCode(object_code, imports, ["run"], labels)
        self._fail, self.library = fail, library
        self.run_address = self._code.addresses["run"]

    def raise_for(self, status: int, frame: int) -> NoReturn:
        if status == Status.NO_MEMORY:
            raise AllocationError("not enough memory for the program's results and temporaries")
        raise self._fail(status, ctypes.cast(frame, _Words)[RUNTIME_SLOTS : RUNTIME_SLOTS + SHOWN_SLOTS])

    def call_routine(self, number: int, descriptors: int) -> None:
        try:
            _call(blas.fall_back if number == FALLBACK_ROUTINE else self.library, number, descriptors)
        except BaseException as error:
            # The frames hold views of memory that is about to be freed, which a debugger would print.
            traceback.clear_frames(error.__traceback__)
            raise


def view_of(address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int], writeable: bool) -> Array:
    """An array over memory that it does not keep alive. The strides are in elements."""
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    interface = {
        "version": 3,
        "data": (address, not writeable),
        "typestr": dtype.numpy.str,
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.bytes for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _call(library: Library, number: int, descriptors: int) -> None:
    words = map(ctypes.cast(descriptors, _Words).__getitem__, itertools.count())
    input_count, output_count = next(words), next(words)
    inputs = [_next_array(words, writeable=False) for _ in range(input_count)]
    outputs = [_next_array(words, writeable=True) for _ in range(output_count)]
    library(number, inputs, outputs)


def _next_array(words: Iterator[int], writeable: bool) -> Array:
    code, rank, address = itertools.islice(words, 3)
    shape, strides = list(itertools.islice(words, rank)), list(itertools.islice(words, rank))
    return view_of(address, _DTYPES[code], shape, strides, writeable)
