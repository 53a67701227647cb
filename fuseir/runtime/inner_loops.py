"""Finds a ufunc's inner loop, for generated code to call."""

from __future__ import annotations

import ctypes
from functools import cache

import numpy as np


class _Ufunc(ctypes.Structure):
    """The start of `PyUFuncObject`, which is part of NumPy's C interface."""

    _fields_ = (
        ("head", ctypes.c_byte * object.__basicsize__),
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
        ("ntypes", ctypes.c_int),
    )


@cache
def _words(ufunc: np.ufunc, loop: str) -> ctypes.Array[ctypes.c_void_p]:
    fields, at, words = _Ufunc.from_address(id(ufunc)), ufunc.types.index(loop), (ctypes.c_void_p * 2)()
    if (fields.nin, fields.nout, fields.ntypes) == (ufunc.nin, ufunc.nout, ufunc.ntypes) and fields.functions:
        words[:] = [fields.functions[at], fields.data[at] if fields.data else None]
    return words


def address_of(ufunc: np.ufunc, loop: str) -> int:
    """Of two words that are never freed: the function, or null if it cannot be found, and the data that it takes."""
    return ctypes.addressof(_words(ufunc, loop))
