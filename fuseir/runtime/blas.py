"""Matrix products through the BLAS that NumPy uses."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseir.runtime import capi
from fuseir.runtime.core import core
from fuseir.runtime.locking import once
from fuseir.runtime.native import NativePart
from fuseir.runtime.records import FALLBACK_ROUTINE as FALLBACK_ROUTINE

PRODUCT_FILES = ("matmul",)


@once
def products() -> NativePart:
    return NativePart(PRODUCT_FILES, core().addresses)


def fall_back(_: int, inputs: Sequence[np.ndarray[Any, Any]], outputs: Sequence[np.ndarray[Any, Any]]) -> None:
    with np.errstate(all="ignore"):
        np.matmul(inputs[0], inputs[1], out=outputs[0])
