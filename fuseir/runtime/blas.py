"""Finds the BLAS and LAPACK that NumPy uses, for `native/matmul.ll` and `native/lapack.ll`."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from fuseir.ir.frame import DTYPE_CODES
from fuseir.ir.types import DType
from fuseir.runtime import capi
from fuseir.runtime.blas_threads import share_threads
from fuseir.runtime.core import core
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart
from fuseir.runtime.records import ROUTINES
from fuseir.runtime.system import system

PRODUCT_FILES, SOLVER_FILES = ("blas_threads", "matmul"), ("lapack",)

_LETTERS = {DType.F32: "s", DType.F64: "d", DType.C64: "c", DType.C128: "z"}

# How builds spell a routine's name: NumPy's wheels, other builds with 64-bit integers, Accelerate, and those with 32.
# Each integer of these routines has a register or 8 bytes of stack to itself, so a wide one passes for a narrow one.
_SPELLINGS = ["scipy_{}64_", "{}64_", "{}$NEWLAPACK$ILP64", "{}", "scipy_{}"]
_LAPACK_SPELLINGS = ["scipy_{}_64_", "{}_64_", "{}$NEWLAPACK$ILP64"]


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
    share_threads(part, partial(_find, "{}"), partial(_find, spelling))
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


def _find(spelling: str, name: str, module: str = "") -> int:
    """The address of a function, or 0."""
    extension = importlib.import_module(module) if module else capi.numpy_extension()
    return system.find_function(spelling.format(name), str(extension.__file__))
