"""Finds cuBLAS. The driver does not include it, so it may be missing."""

from __future__ import annotations

import ctypes
import sys
from contextlib import suppress
from pathlib import Path

from fuseir.runtime.locking import once

_VERSIONS = (13, 12, 11)
_PRODUCTS = [f"cublas{letter}gemmStridedBatched" for letter in "SDCZ"]  # in the order of `PRODUCT_DTYPES`


@once
def _library() -> ctypes.CDLL | None:
    """The one that CuPy or torch has loaded or the system offers, and else one from NVIDIA's wheels."""
    names = [f"libcublas.so.{version}" for version in _VERSIONS]
    in_wheels = (
        str(found) for folder in sys.path for name in names for found in Path(folder).glob(f"nvidia/*/lib/{name}")
    )
    for candidates in (names, in_wheels):
        for candidate in candidates:
            with suppress(OSError):
                return ctypes.CDLL(candidate)
    return None


def open_on(stream: int) -> list[int]:
    """A handle for the current context and this stream, then the products' addresses. Nothing, without cuBLAS.

    A new handle's mode does not use TF32.
    """
    library, handle = _library(), ctypes.c_void_p()
    if not library or library.cublasCreate_v2(ctypes.byref(handle)):
        return []
    if library.cublasSetStream_v2(handle, ctypes.c_void_p(stream)):
        return []
    return [handle.value or 0, *(ctypes.cast(library[name], ctypes.c_void_p).value or 0 for name in _PRODUCTS)]
