"""Finds the BLAS and LAPACK that NumPy uses, for `native/matmul.ll` and `native/lapack.ll`."""

from __future__ import annotations

import ctypes
import importlib
import mmap
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.ir.frame import DTYPE_CODES
from fuseir.ir.types import DType
from fuseir.runtime import capi, limits
from fuseir.runtime.core import core
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart
from fuseir.runtime.records import ROUTINES

PRODUCT_FILES, SOLVER_FILES = ("matmul",), ("lapack",)

_LETTERS = {DType.F32: "s", DType.F64: "d", DType.C64: "c", DType.C128: "z"}

# How builds spell a routine's name: NumPy's wheels, other builds with 64-bit integers, and Accelerate.
_SPELLINGS = ["scipy_{}64_", "{}64_", "{}$NEWLAPACK$ILP64"]
if sys.platform == "linux":
    _SPELLINGS += ["scipy_{}", "{}"]  # there, a 64-bit argument passes for a 32-bit one

_LAPACK_SPELLINGS = ["scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64"]
_MOST_CALLERS = 64  # as in `native/matmul.ll`
_PREFETCHED_BYTES = 2 << 20


@once
def products() -> NativePart:
    part = NativePart(PRODUCT_FILES, core().addresses)
    spelling = next((each for each in _SPELLINGS if _find(each, "cblas_dgemm")), "")
    width = len(ROUTINES.fields)
    table = (ctypes.c_int64 * width * len(DType)).from_address(part.addresses["fuseir_blas_routines"])
    for dtype, letter in _LETTERS.items():
        gemm, gemv = (_find(spelling, f"cblas_{letter}{name}") for name in ("gemm", "gemv"))
        code = DTYPE_CODES[dtype]
        table[code][:] = [*ROUTINES.pack(dtype=code, item=dtype.bytes, gemm=gemv and gemm, gemv=gemv)]
    _share_threads(part, spelling)
    return part


@once
def solvers() -> NativePart:
    """Only a LAPACK with 64-bit integers will do, since its pivots are read."""
    part = NativePart(SOLVER_FILES, {})
    for name in ("dgesv", "dgetrf"):
        found = (_find(spelling, name, "numpy.linalg._umath_linalg") for spelling in _LAPACK_SPELLINGS)
        part.word(f"fuseir_{name}").value = next(filter(None, found), 0)
    return part


def fall_back(_: int, inputs: Sequence[np.ndarray[Any, Any]], outputs: Sequence[np.ndarray[Any, Any]]) -> None:
    with np.errstate(all="ignore"):
        np.matmul(inputs[0], inputs[1], out=outputs[0])


def _share_threads(part: NativePart, spelling: str) -> None:
    """Only OpenBLAS with threads of its own making can be held to one, and be called from many."""
    kind, get, put = (_find(spelling, f"openblas_{x}") for x in ("get_parallel", "get_num_threads", "set_num_threads"))
    if not (kind and get and put) or ctypes.CFUNCTYPE(ctypes.c_int)(kind)() != 1:
        return
    part.word("fuseir_blas_get_threads").value = get
    part.word("fuseir_blas_set_threads").value = put
    # Tiles come in powers of two, so other numbers of cores need smaller ones to stay evenly busy.
    cpus = limits.usable_cpus()
    part.word("fuseir_blas_tiles").value = cpus if cpus.bit_count() == 1 else 2 * cpus
    _map_work_buffers(min(cpus, _MOST_CALLERS))

    def end_other_threads_holds() -> None:
        if former := part.word("fuseir_blas_former_threads").value:
            ctypes.CFUNCTYPE(None, ctypes.c_int)(put)(former)
        for name in ("lock", "holders", "former_threads"):
            part.word(f"fuseir_blas_{name}").value = 0

    os.register_at_fork(after_in_child=end_other_threads_holds)


def _map_work_buffers(count: int) -> None:
    """OpenBLAS's kernels prefetch past the part of their buffer that they have filled. While those pages are
    unmapped, each prefetch walks the page table, and a mid-sized product runs at a third of its speed.
    Reading a byte of each maps the shared zero page, which takes no memory.
    """
    alloc, free = _find("{}", "blas_memory_alloc"), _find("{}", "blas_memory_free")
    if alloc and free:
        buffers = [ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(alloc)(0) for _ in range(count)]
        for buffer in filter(None, buffers):
            bytes(memoryview((ctypes.c_char * _PREFETCHED_BYTES).from_address(buffer)).cast("B")[:: mmap.PAGESIZE])
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(free)(buffer)


def _find(spelling: str, name: str, module: str = "") -> int:
    """The address of a function, or 0. A search of NumPy's extension goes on to the libraries that it needs."""
    extension = importlib.import_module(module) if module else capi.numpy_extension()
    try:
        function = ctypes.CDLL(extension.__file__)[spelling.format(name)]
    except (OSError, AttributeError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0
